#pragma once

// The arena allocator. There is no free operation, reference count or free list for a crash to
// corrupt. A producer scans for live extents, takes part of a gap as its allocation buffer, and
// bump-allocates records from that buffer.
//
// A1  A live record is covered by an allocation buffer, then the ring, then a pending entry, then
//     possibly a lease. Each covers it before the previous one stops, and a scan visits them in the
//     same order.
// A2  Within an epoch, buffers are allocated at increasing offsets, by a compare-and-swap on a
//     shared cursor. So a scan made in the current epoch stays valid above the cursor.
// A3  A buffer's extent is published before the cursor moves past it.
// A4  The reserve, at the end of the arena, fits the largest item and holds only single-use
//     buffers. A small item goes there only if the ring is empty and no ack could free a gap below,
//     so long-lived small records cannot exclude a large item.
// A5  A scan may reuse the extents of unchanged blocks of dead and waiting entries, and count small
//     gaps between them as used. That only overestimates, and an exact scan precedes any failure.

#include <vector>

#include "protocol/pending_entries.hpp"

namespace weir::protocol {

/// A private snapshot of the arena's extents that are in use.
class LiveExtentMap {
 public:
  enum Scope : std::uint8_t {
    kAll,
    kAllCached,    // A superset of kAll, at a cost that does not grow with the idle entries (A5).
    kUndroppable,  // What would remain if all items that are not held were dropped.
    kPermanent,    // Undroppable dead letters, and the buffers that idle producers retain.
  };

  explicit LiveExtentMap(const Segment& queue);

  void scan(Scope scope, Access access = Access::read_write);
  /// Whether the last scan found enough idle entries for kAllCached to be worthwhile.
  [[nodiscard]] bool has_many_idle_entries() const { return idle_count_ >= kMinCachedCount; }
  void invalidate_cache() { scans_until_refresh_ = 0; }
  /// Marks `extent` as in use.
  void add(Extent extent);

  /// Returns the first gap of at least `units` within [`from`, `limit`).
  [[nodiscard]] std::optional<Extent> find(Units from, Units units, Units limit) const;
  [[nodiscard]] u64 used_units() const { return used_units_; }
  [[nodiscard]] std::size_t extent_count() const { return extents_.size(); }
  /// The number of ring slots that the last scan visited.
  [[nodiscard]] u64 slot_count() const { return slot_count_; }

 private:
  static constexpr u64 kMinCachedCount = os::kSpinEnabled ? 4096 : 1;

  void refresh_cache();
  void add_ring(Access access);
  void add_record(Units record);
  void append_extent(Extent extent);
  /// Also merges extents that are at most `max_gap` apart.
  void sort_and_merge(Units max_gap = 0);

  const Segment& queue_;
  std::vector<Extent> extents_;  // Sorted and disjoint, except during scan().
  u64 used_units_ = 0;
  u64 slot_count_ = 0;
  u64 idle_count_ = 0;
  std::vector<Extent> cached_extents_;
  std::vector<u64> cached_versions_;  // By block. 0 if `cached_extents_` does not cover it.
  u64 cached_count_ = 0;
  u32 scans_until_refresh_ = 0;
};

/// Manages one producer's allocation buffers.
class Allocator {
 public:
  /// `unused` receives the unused part of the current buffer, which the fast path also consumes.
  Allocator(const Segment& queue, PeerId owner, Extent& unused);

  [[nodiscard]] Units get_aligned_offset(RecordHeader header) const {
    return header.align(unused_.begin);
  }
  [[nodiscard]] bool fits(RecordHeader header) const {
    return u64{get_aligned_offset(header)} + header.units() <= unused_.end;
  }
  /// Marks the current buffer as used up to `end`.
  void advance(Units end) { unused_.begin = end; }

  /// Replaces the current buffer with one that fits the record. Returns false if no gap does.
  bool refill(RecordHeader header);
  [[nodiscard]] bool was_last_scan_long() const { return live_extents_.slot_count() > 8192; }
  /// Call at the end of a push. Releases a buffer that was allocated for that record alone.
  void release_if_single_use() {
    if (single_use_) release();
  }

  /// Pins the current buffer until `end_loan` is called with the returned index.
  u32 begin_loan();
  /// `reserved` is the loan's extent. A committed record occupies the part before `used_end`.
  void end_loan(u32 buffer, Extent reserved, Units used_end);

  /// Whether `units` could be allocated if only the extents in `scope` were in use.
  [[nodiscard]] bool would_fit(Units units, LiveExtentMap::Scope scope);

 private:
  static constexpr u32 kNoBuffer = ~u32{0};

  [[gnu::noinline]] void release();
  void acquire_buffer_entry();
  void rewind_cursor(Units from);
  [[nodiscard]] bool belongs_in_reserve(Units units) const;
  bool fits_below(Units limit, Units units, LiveExtentMap::Scope scope);
  /// Whether no ack could free a gap of `units` below the reserve.
  bool requires_reserve(Units units);
  [[nodiscard]] std::optional<Extent> find_gap(Units from, Units units) const;
  bool allocate_from_cached_scan(u64& cursor, Units units);
  /// Returns how many units, beyond those in use, to allocate before the next scan.
  u64 choose_stride();
  bool allocate_after_scan(Units units);
  bool allocate_after_scan(Units units, LiveExtentMap::Scope scope);
  bool try_allocate(u64& cursor, u64 epoch, Extent gap, Units units);
  [[nodiscard]] Units reserve_offset() const { return queue_.records().reserve_offset; }
  [[nodiscard]] u64 get_epoch(u64 cursor) const { return cursor >> offset_bits_; }
  [[nodiscard]] Units get_offset(u64 cursor) const {
    return static_cast<Units>(cursor & ((u64{1} << offset_bits_) - 1));
  }

  Extent& unused_;
  bool single_use_ = false;
  bool may_use_reserve_ = false;  // For the `refill` in progress.
  const Segment& queue_;
  PeerId owner_;
  u32 buffer_index_ = kNoBuffer;
  u32 next_buffer_ = 0;
  unsigned offset_bits_;
  LiveExtentMap live_extents_;
  std::optional<u64> scan_epoch_;  // Set while `live_extents_` covers everything in use.
  u32 exact_scan_count_ = 0;  // How many more scans bypass the cache, after it caused a failure.
  u64 wrap_offset_ = 0;
  u64 allocated_units_ = 0;  // Since `last_scan_time_`.
  os::Time last_scan_time_{};
};

}  // namespace weir::protocol
