#include "protocol/ring_claimer.hpp"

#include "protocol/cache_prefetcher.hpp"
#include "protocol/drops.hpp"
#include "protocol/subscriptions.hpp"

namespace weir::protocol {
namespace {

/// The values that all entries of one claim share.
struct EntryWriter {
  EntryWriter(const Segment& queue, PeerId claimer)
      : state(EntryState::prefetched_by(claimer)),
        claim_time(queue.coarse_clock()),
        dispatched(queue.mode() == Mode::dispatched) {}

  /// `state` pairs with the load in `for_each_entry`. The other two stores pair with a scan that
  /// read the entry's previous state, so that it acquires the ack that freed the entry.
  [[gnu::always_inline]] void write(PendingEntry& entry, EntryPosition position,
                                    Units record) const {
    entry.position.store(position, kRelease);
    entry.record_ref.store({record, claim_time}, kRelease);
    if (dispatched) entry.routing.store(0, kRelaxed);
    entry.state.store(state, kRelease);
  }

  EntryState state;
  u32 claim_time;
  bool dispatched;
};

/// Fills `entries` from `slots` and lists them in `out`, until a slot has no item of this lap or an
/// entry is in use. It is compiled separately for each mode, so that its state stays in registers.
template <bool Dispatched>
[[gnu::noinline]] std::size_t fill_contiguous(std::span<const Atomic<u64>> slots,
                                              PendingEntry* entries, PendingEntry** out,
                                              EntryPosition position, u64 ring_mask,
                                              EntryWriter writer) {
  const u64 lap = get_lap(ring_mask, position.position());
  const u64 non_item_bits = ~get_descriptor_mask(ring_mask) | Descriptor::kClose;
  writer.dispatched = Dispatched;
  PendingEntry* entry = entries;
#pragma GCC unroll 4
  for (const Atomic<u64>& slot : slots) {
    const Descriptor descriptor{slot.load() ^ lap};
    if (descriptor.has(non_item_bits) || !PendingEntryAllocator::is_free(*entry)) break;
    writer.write(*entry, position, descriptor.record());
    position = position.next();
    *out++ = entry++;
  }
  return static_cast<std::size_t>(entry - entries);
}

}  // namespace

void confirm_claim(const Segment& queue, u32 group, GroupHead head) {
  if (head.claimer_slot() >= queue.peer_count()) return;
  Atomic<Claim>& word = queue.peer(head.claimer_slot()).claim;
  const Claim claim = word.load();
  if (claim.is_unconfirmed() && claim.end(group) == head.position()) {
    word.compare_and_set(claim, claim.as_confirmed());
  }
}

void undo_failed_claim(const Segment& queue, PeerId dead_peer) {
  // If the slot has been reused, these are the new peer's values, but no entry names `dead_peer`.
  const PeerSlot& peer = queue.peer(dead_peer.slot());
  const u32 group = peer.group.load();
  if (group >= queue.group_count()) return;
  // Load `head` before `claim`: by T2, the claim is confirmed once the head has moved again.
  const GroupHead head = queue.group(group).head.load();
  const Claim claim = peer.claim.load();
  if (!claim.is_unconfirmed() || head == GroupHead::make(claim.end(group), dead_peer.slot()))
    return;
  for_each_entry(queue, [&](u32 index, EntryState state) {
    if (state == EntryState::prefetched_by(dead_peer) &&
        queue.entry(index).position.load().position() >= claim.start(group)) {
      queue.entry(index).state.compare_and_set(state, {});
    }
  });
}

Position find_oldest_position(const Segment& queue) {
  if (queue.mode() != Mode::broadcast) return queue.group(0).head.load().position();
  return find_slowest_head(queue, load_min_position(queue));
}

inline u32 RingClaimer::fill_run(Position start, const Atomic<u64>* slots, u32 max_count,
                                 EntryQueue& out) {
  const u64 mask = queue_.ring_mask();
  const std::span<PendingEntry> entries = entries_.remaining();
  const std::span<PendingEntry*> storage = out.back_storage();
  // A run ends where any of the three arrays ends.
  const std::size_t length =
      std::min({std::size_t{max_count}, entries.size(), storage.size(), mask + 1 - (start & mask)});
  const EntryWriter writer{queue_, self_};
  const std::size_t count =
      (writer.dispatched ? fill_contiguous<true>
                         : fill_contiguous<false>)({slots + (start & mask), length}, entries.data(),
                                                   storage.data(),
                                                   EntryPosition::make(start, group_), mask,
                                                   writer);
  entries_.skip(count);
  out.commit_back(count);
  return static_cast<u32>(count);
}

inline u32 RingClaimer::fill_entries(Position start, Slot first, u32 max_count, EntryQueue& out) {
  u32 count = 0;
  for (std::optional<Slot> slot{first}; slot->has_item(); slot.emplace(queue_, start + count)) {
    PendingEntry* entry = entries_.allocate();
    if (entry == nullptr) {
      out_of_entries_ = true;
      break;
    }
    EntryWriter{queue_, self_}.write(*entry, EntryPosition::make(start + count, group_),
                                     slot->descriptor().record());
    out.push_back(entry);
    if (++count == max_count) break;

    // The following items are probably in the same ring. One later load of the exclusive ring's
    // state validates all of them (E1).
    const ExclusiveBoundary boundary = slot->open_exclusive_state();
    const bool exclusive = boundary.state() == ExclusiveState::open;
    const u32 run_length =
        fill_run(start + count, exclusive ? &queue_.exclusive_ring(0) : &queue_.ring(0),
                 max_count - count, out);
    if (exclusive && queue_.control().exclusive_state.load() != boundary) {
      free_entries(out.size() - run_length, run_length, out);
      out.erase(out.size() - run_length, run_length);
      break;
    }
    count += run_length;
    if (count == max_count) break;
  }
  return count;
}

inline bool RingClaimer::try_move_head(GroupHead head, Position start, u32 count) {
  if (queue_.mode() == Mode::broadcast) {
    // A drop does not move this head. The fence orders the entries' stores before the load below;
    // otherwise a producer's scan could miss the entries while this load misses its drop.
    if (queue_.drops_oldest()) os::fence();
    if (queue_.control().min_consumer_position.load().position() > start) return false;
  }
  if (head.claimer_slot() != self_.slot()) confirm_claim(queue_, group_, head);
  // Crash before the swap: the items stay in the ring. Crash after it: recovery requeues them.
  if (!head_.compare_and_set(head, GroupHead::make(start + count, self_.slot()))) return false;
  if (start != head.position()) [[unlikely]]
    count_drops(queue_.group(group_).dropped_count, start - head.position());
  return true;
}

void RingClaimer::free_entries(std::size_t index, std::size_t count, const EntryQueue& out) {
  for (std::size_t i = index; i != index + count; ++i) out[i]->state.store({}, kRelease);
  os::compiler_barrier();  // Like an ack, this frees entries with no fence (W5).
  if (count != 0) notify_not_full(queue_);
}

u32 RingClaimer::claim_remainder(Position start, u32 count, EntryQueue& out) {
  const std::size_t first = out.size() - count;
  u32 lost_count = 0;
  for (bool claimed = false; !claimed && lost_count != count;) {
    const GroupHead head = head_.load();
    const auto passed_count = static_cast<u32>(
        std::clamp<u64>(get_next_position(queue_, head) - start, lost_count, count));
    // Before the head moves, because a successful claim makes items of all its remaining entries.
    free_entries(first + lost_count, passed_count - lost_count, out);
    lost_count = passed_count;
    claimed = lost_count != count && try_move_head(head, start + lost_count, count - lost_count);
  }
  out.erase(first, lost_count);
  return count - lost_count;
}

inline u32 RingClaimer::claim_up_to(u32 max_count, EntryQueue& out) {
  out_of_entries_ = false;
  for (;;) {
    const GroupHead head = head_.load();
    const Position start = get_next_position(queue_, head);
    const Slot first{queue_, start};
    if (first.empty() || first.is_close_marker()) return 0;
    if (!first.is_current_lap()) {
      if (position() == start) queue_.throw_corrupted("an item is missing from the ring");
      continue;
    }

    CachePrefetcher::prefetch(queue_.records().header_address(first.descriptor().record()));
    // The stores to `claim_` pair with the loads in `confirm_claim` and `undo_failed_claim`. Until
    // the count is known, the claim matches no head.
    claim_.store(Claim::make(group_, start, 1), kRelease);
    entries_.rewind();
    const u32 count = fill_entries(start, first, max_count, out);
    if (count > 1) claim_.store(Claim::make(group_, start, count), kRelease);
    if (count != 0 && try_move_head(head, start, count)) return count;
    if (const u32 remainder = claim_remainder(start, count, out)) return remainder;

    claim_.store({}, kRelease);
    if (count == 0) return 0;
    // A long claim would lose to shorter ones every time.
    if (max_count > 1) max_count = std::max(count / 4, 1U);
  }
}

u32 RingClaimer::claim(u64 max_count, EntryQueue& out) {
  const auto count = static_cast<u32>(std::min<u64>(max_count, Claim::kMaxCount));
  out.reserve(count);
  return claim_up_to(count, out);
}

u32 RingClaimer::claim_one(EntryQueue& out) {
  out.reserve(1);
  return claim_up_to(1, out);
}

}  // namespace weir::protocol
