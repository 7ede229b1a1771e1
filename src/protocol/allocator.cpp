#include "protocol/allocator.hpp"

#include <unistd.h>

#include <bit>
#include <utility>

#include "protocol/drops.hpp"
#include "protocol/ring_claimer.hpp"
#include "protocol/subscriptions.hpp"

namespace weir::protocol {
namespace {

/// Records at most this far apart are coalesced into one extent, which avoids reading headers.
constexpr Units kMaxCoalesceDistance = 16;

/// A FIFO stream with no long-lived records occupies at most this many extents.
constexpr std::size_t kMaxStreamingExtents = 4;

/// Half the L3 cache size, up to 16 MiB, in units.
u64 get_cache_stride() {
  static const long bytes = std::clamp(::sysconf(_SC_LEVEL3_CACHE_SIZE) / 2, 0L, 16L << 20);
  return static_cast<u64>(bytes) / kUnit;
}

bool is_idle(EntryState state) {
  return state.is_waiting() || state.is(EntryState::kDead) || state.is(EntryState::kBlocked);
}

}  // namespace

LiveExtentMap::LiveExtentMap(const Segment& queue) : queue_(queue) {
  // Reserved up front so that a push does not allocate. Untouched pages use no physical memory.
  const u64 max_extent_count = queue.config().capacity + queue.entry_count() + queue.buffer_count();
  extents_.reserve(std::min({max_extent_count, u64{queue.arena_units()}, u64{1} << 21}));
}

void LiveExtentMap::refresh_cache() {
  constexpr u32 kScansPerRefresh = 64;
  extents_.clear();
  cached_versions_.assign(queue_.block_high_water(), 0);
  cached_count_ = 0;
  const auto add_entry = [this](u32 index, EntryState state) {
    if (is_idle(state)) {
      ++cached_count_;
      add_record(load_record(queue_.entry(index)));
    } else {
      cached_versions_[index / queue_.block_entries()] = 0;
    }
  };
  for_each_entry(queue_, add_entry, Access::read_write, [this](u32 block, u64 version, bool owned) {
    if (owned || block >= cached_versions_.size()) return false;
    cached_versions_[block] = version;
    return true;
  });
  sort_and_merge(static_cast<Units>(queue_.config().buffer_units / 8));
  cached_extents_ = extents_;
  scans_until_refresh_ = kScansPerRefresh;
}

void LiveExtentMap::scan(Scope scope, Access access) {
  const bool cached = scope == kAllCached;
  const bool complete = cached || scope == kAll;
  if (cached && scans_until_refresh_ == 0) refresh_cache();
  extents_.clear();
  if (cached) extents_.append_range(cached_extents_);
  for (u32 index = 0, buffer_count = queue_.buffer_high_water(); index < buffer_count; ++index) {
    const AllocationBuffer& buffer = queue_.buffer(index);
    if (!buffer.owner.load()) continue;
    const Extent extent = buffer.extent.load();
    const bool retained = extent.size() <= queue_.config().buffer_units &&
                          extent.end <= queue_.records().reserve_offset;
    if (!extent.empty() && (scope != kPermanent || retained)) append_extent(extent);
  }
  if (complete) add_ring(access);
  idle_count_ = 0;
  const auto add_entry = [&](u32 index, EntryState state) {
    idle_count_ += is_idle(state) ? 1U : 0U;
    if (scope == kPermanent && !state.is(EntryState::kDead)) return;
    if (!complete && is_droppable(queue_, index, state)) return;
    add_record(load_record(queue_.entry(index)));
  };
  for_each_item(queue_, add_entry, access, [&](u32 block, u64 version, bool) {
    return !cached || block >= cached_versions_.size() || cached_versions_[block] != version;
  });
  if (cached) {
    // Idle entries that the cache lacks bring its refresh forward, in proportion to their cost.
    const u64 cost = 1 + 32 * idle_count_ / (cached_count_ + 1);
    scans_until_refresh_ -= static_cast<u32>(std::min<u64>(cost, scans_until_refresh_));
    idle_count_ += cached_count_;
  }
  if (scope != kPermanent) {
    for_each_lease(queue_, [this](u32 index, EntryState) {
      add_record(load_record(queue_.lease(index).view));
    });
  }
  sort_and_merge();
}

void LiveExtentMap::add_ring(Access access) {
  // Once `min_consumer_position` is stored, no new subscription starts below it (S2).
  const bool publishes = queue_.mode() == Mode::broadcast && access == Access::read_write;
  const Position from = publishes ? advance_min_position(queue_) : find_oldest_position(queue_);
  // Records that were in the ring together cannot overlap, so each ends before the next begins.
  std::optional<Extent> run;  // From the start of its first record to the start of its last.
  const auto flush_run = [&] {
    if (!run) return;
    if (!run->empty()) append_extent(*run);
    add_record(run->end);
  };
  for (slot_count_ = 0; slot_count_ < queue_.config().capacity; ++slot_count_) {
    const Slot slot{queue_, from + slot_count_};
    if (slot.empty()) break;
    if (!slot.has_item()) continue;  // The close marker, or a later lap: pending entries cover it.
    const Units record = slot.descriptor().record();
    if (run && record > run->end && record - run->end <= kMaxCoalesceDistance) {
      run->end = record;
    } else {
      flush_run();
      run = Extent{record, record};
    }
  }
  flush_run();
}

void LiveExtentMap::add_record(Units record) {
  // An invalid header means that the item was acked and a newer buffer covers its memory (A1, A2).
  const std::optional<RecordHeader> header = queue_.find_header(record);
  if (header) append_extent({record, record + header->units()});
}

void LiveExtentMap::append_extent(Extent extent) {
  // Producers' records interleave, so `extent` may continue any of the last few extents.
  constexpr std::size_t kMaxLookBack = 8;
  constexpr Units kPadding = kLargeAlignment / kUnit - 1;
  for (std::size_t i = extents_.size(), stop = i - std::min(i, kMaxLookBack); i != stop; --i) {
    Extent& earlier = extents_[i - 1];
    if (earlier.begin <= extent.begin && extent.begin <= u64{earlier.end} + kPadding) {
      earlier.end = std::max(earlier.end, extent.end);
      return;
    }
  }
  extents_.push_back(extent);
}

void LiveExtentMap::add(Extent extent) {
  if (extent.empty()) return;
  extents_.push_back(extent);
  sort_and_merge();
}

void LiveExtentMap::sort_and_merge(Units max_gap) {
  std::ranges::sort(extents_, {}, &Extent::begin);
  std::size_t count = 0;
  for (const Extent extent : extents_) {
    if (count != 0 && extent.begin <= u64{extents_[count - 1].end} + max_gap) {
      extents_[count - 1].end = std::max(extents_[count - 1].end, extent.end);
    } else {
      extents_[count++] = extent;
    }
  }
  extents_.resize(count);
  used_units_ = 0;
  for (const Extent extent : extents_) used_units_ += extent.size();
}

std::optional<Extent> LiveExtentMap::find(Units from, Units units, Units limit) const {
  auto next = std::ranges::upper_bound(extents_, from, {}, &Extent::end);
  while (u64{from} + units <= limit) {
    if (next == extents_.end()) return Extent{from, limit};
    if (u64{from} + units <= next->begin) return Extent{from, std::min(next->begin, limit)};
    from = (next++)->end;
  }
  return std::nullopt;
}

Allocator::Allocator(const Segment& queue, PeerId owner, Extent& unused)
    : unused_(unused),
      queue_(queue),
      owner_(owner),
      offset_bits_(static_cast<unsigned>(std::bit_width(queue.arena_units()))),
      live_extents_(queue) {}

bool Allocator::belongs_in_reserve(Units units) const {
  return units >= get_max_record_units(queue_.config()) / 8 ||
         reserve_offset() < queue_.arena_units() / 2;
}

bool Allocator::fits_below(Units limit, Units units, LiveExtentMap::Scope scope) {
  scan_epoch_.reset();
  live_extents_.scan(scope);
  return live_extents_.find(0, units, limit).has_value();
}

bool Allocator::requires_reserve(Units units) {
  return !fits_below(reserve_offset(), units, LiveExtentMap::kPermanent);
}

bool Allocator::would_fit(Units units, LiveExtentMap::Scope scope) {
  const bool includes_reserve =
      scope == LiveExtentMap::kPermanent || belongs_in_reserve(units) || requires_reserve(units);
  return fits_below(includes_reserve ? queue_.arena_units() : reserve_offset(), units, scope);
}

std::optional<Extent> Allocator::find_gap(Units from, Units units) const {
  if (const auto gap = live_extents_.find(from, units, reserve_offset())) return gap;
  return may_use_reserve_ ? live_extents_.find(from, units, queue_.arena_units()) : std::nullopt;
}

void Allocator::acquire_buffer_entry() {
  for (u32 probe_count = 0; probe_count < queue_.buffer_count(); ++probe_count) {
    const u32 index = (next_buffer_ + probe_count) % queue_.buffer_count();
    AllocationBuffer& buffer = queue_.buffer(index);
    if (buffer.owner.load()) continue;
    raise_high_water(queue_.control().buffer_high_water, index + 1);
    if (!buffer.owner.compare_and_set({}, owner_)) continue;
    // Pairs with the load in `LiveExtentMap::scan`: a scan that misses the previous owner's extent
    // finds its records in the ring (A1). One that still reads it only overestimates.
    buffer.extent.store({}, kRelease);
    buffer.loan_count.store(0, kRelaxed);
    buffer_index_ = index;
    next_buffer_ = index + 1;
    return;
  }
  queue_.throw_error(ErrorCode::limit_exceeded,
                     "more than {} loans are open; commit or destroy a Loan first", limits::kLoans);
}

void Allocator::release() {
  single_use_ = false;
  if (buffer_index_ == kNoBuffer) return;
  AllocationBuffer& buffer = queue_.buffer(buffer_index_);
  const Extent extent = buffer.extent.load(kRelaxed);
  const bool has_loans = buffer.loan_count.load(kRelaxed) != 0;
  if (has_loans) buffer_index_ = kNoBuffer;  // The last `end_loan` frees the entry.
  const Extent retained = has_loans ? Extent{extent.begin, unused_.begin} : Extent{};
  unused_ = {};
  if (extent.empty()) return;
  // Pairs with the load in `LiveExtentMap::scan` of a producer that waits for memory (W1).
  buffer.extent.store(retained);
  notify_not_full(queue_);
}

bool Allocator::refill(RecordHeader header) {
  release();
  if (buffer_index_ == kNoBuffer) acquire_buffer_entry();
  u64 cursor = queue_.control().allocation_cursor.load();
  const Units units = header.required_units();
  may_use_reserve_ = belongs_in_reserve(units);
  if (allocate_from_cached_scan(cursor, units) || allocate_after_scan(units)) return true;
  if (may_use_reserve_ || Slot{queue_, load_min_position(queue_)}.has_item()) return false;
  may_use_reserve_ = requires_reserve(units);
  return may_use_reserve_ && allocate_after_scan(units);
}

bool Allocator::allocate_from_cached_scan(u64& cursor, Units units) {
  while (get_epoch(cursor) == scan_epoch_ && get_offset(cursor) < wrap_offset_) {
    // Only a new scan can prove that there is no gap below the reserve (A4).
    const Units from = get_offset(cursor);
    const std::optional<Extent> gap = from > reserve_offset()
                                          ? find_gap(from, units)
                                          : live_extents_.find(from, units, reserve_offset());
    if (!gap) return false;
    if (try_allocate(cursor, get_epoch(cursor), *gap, units)) return true;
  }
  return false;
}

u64 Allocator::choose_stride() {
  // Wrapping to offset 0 early keeps the working set small and long-lived records adjacent.
  const u64 min_stride = 32 * queue_.config().buffer_units;
  if (!os::kSpinEnabled) return min_stride;
  // But writing a cache line costs up to twice as much while the consumer's core caches it. So a
  // stream of 1 GB/s or more uses a longer stride, unless it leaves long-lived records.
  const os::Time now = os::now();
  const auto elapsed_ns = static_cast<u64>((now - std::exchange(last_scan_time_, now)).count());
  if (std::exchange(allocated_units_, 0) * kUnit <= elapsed_ns) return min_stride;
  if (live_extents_.extent_count() > kMaxStreamingExtents) return min_stride;
  return std::max(min_stride, get_cache_stride());
}

bool Allocator::allocate_after_scan(Units units) {
  constexpr u32 kExactScanCount = os::kSpinEnabled ? 8 : 0;
  if (exact_scan_count_ != 0) {
    --exact_scan_count_;
  } else if (live_extents_.has_many_idle_entries()) {
    // The reserve is only for an item that an exact scan cannot place below it (A4).
    const bool may_use_reserve = std::exchange(may_use_reserve_, false);
    const bool found = allocate_after_scan(units, LiveExtentMap::kAllCached);
    may_use_reserve_ = may_use_reserve;
    if (found) return true;
    live_extents_.invalidate_cache();
    exact_scan_count_ = kExactScanCount;
  }
  return allocate_after_scan(units, LiveExtentMap::kAll);
}

bool Allocator::allocate_after_scan(Units units, LiveExtentMap::Scope scope) {
  for (u64 cursor = queue_.control().allocation_cursor.load();;) {
    scan_epoch_ = get_epoch(cursor);
    Units scan_offset = get_offset(cursor);
    live_extents_.scan(scope);
    // Amortize the scan over several times as many items as it may have visited.
    const u64 used_units = live_extents_.used_units();
    const u64 amortization_units = std::min(3 * used_units, 3 * used_units * 1024 / units);
    const u64 stride = used_units + amortization_units + std::max(choose_stride(), u64{2} * units);
    wrap_offset_ = stride;
    while (!allocate_from_cached_scan(cursor, units)) {
      if (get_epoch(cursor) != scan_epoch_) break;
      // Other producers have allocated this range since the scan began.
      live_extents_.add({scan_offset, get_offset(cursor)});
      scan_offset = get_offset(cursor);
      const std::optional<Extent> gap = find_gap(0, units);
      if (!gap) return false;
      if (try_allocate(cursor, get_epoch(cursor) + 1, *gap, units)) {
        wrap_offset_ = gap->begin + stride;
        return true;
      }
    }
    if (!unused_.empty()) return true;
  }
}

bool Allocator::try_allocate(u64& cursor, u64 epoch, Extent gap, Units units) {
  // Round down to a multiple of `units`, or the unusable remainders could total half of the arena.
  const u64 length = queue_.config().buffer_units / units * units;
  const u64 end = std::min({u64{gap.end}, gap.begin + length, u64{reserve_offset()}});
  const bool single_use = u64{gap.begin} + units > end;
  const Extent extent{gap.begin, single_use ? gap.begin + units : static_cast<Units>(end)};

  // Pairs with the load in `LiveExtentMap::scan`, and precedes the cursor's update (A3).
  // Crash after this store: recovery frees the buffer, whether or not the cursor moved.
  queue_.buffer(buffer_index_).extent.store(extent, kRelease);
  if (!queue_.control().allocation_cursor.compare_exchange(cursor,
                                                           epoch << offset_bits_ | extent.end)) {
    release();
    return false;
  }
  scan_epoch_ = epoch;
  unused_ = extent;
  allocated_units_ += extent.size();
  single_use_ = single_use;
  return true;
}

/// Returns the unused end of a shrunk loan, or small records would fragment the whole arena.
void Allocator::rewind_cursor(Units from) {
  // Starts a new epoch, because the cursor only increases within one (A2).
  if (!scan_epoch_) return;
  const u64 expected = *scan_epoch_ << offset_bits_ | unused_.end;
  const u64 desired = (*scan_epoch_ + 1) << offset_bits_ | from;
  if (queue_.control().allocation_cursor.compare_and_set(expected, desired)) ++*scan_epoch_;
}

u32 Allocator::begin_loan() {
  Atomic<u32>& loans = queue_.buffer(buffer_index_).loan_count;
  loans.store(loans.load(kRelaxed) + 1, kRelaxed);
  return buffer_index_;
}

void Allocator::end_loan(u32 buffer, Extent reserved, Units used_end) {
  AllocationBuffer& entry = queue_.buffer(buffer);
  const u32 loans = entry.loan_count.load(kRelaxed) - 1;
  entry.loan_count.store(loans, kRelaxed);
  if (buffer == buffer_index_) {
    if (unused_.begin == reserved.end) unused_.begin = used_end;
    if (single_use_ && used_end - reserved.begin < reserved.size() / 2) rewind_cursor(used_end);
    release_if_single_use();
  } else if (loans == 0) {
    entry.owner.store({});
    next_buffer_ = std::min(next_buffer_, buffer);
    notify_not_full(queue_);
  }
}

}  // namespace weir::protocol
