#pragma once

// Discarding items, for `Overflow::drop_oldest` and `ConsumerOptions::keep_latest`.
//
// O1  An item is dropped by one compare-and-swap: of a head or `min_consumer_position` if it is in
//     the ring, and of its state if it is pending. A held item is never dropped.
// O2  A `keep_latest` subscription loses items only through its own head and entries. If it alone
//     keeps a producer from a slot or memory, the producer drops its items instead of parking.

#include "protocol/pending_entries.hpp"

namespace weir::protocol {

/// Returns whether `count` is not 0. Crash between a drop and this addition: the count is too low.
inline bool count_drops(Atomic<u64>& counter, u64 count) {
  if (count != 0) counter.fetch_add(count);
  return count != 0;
}

/// For `drop_oldest`: drops the unclaimed items below `end`, which is at most the tail.
void drop_before(const Segment& queue, Position end);

/// Moves the head of a `keep_latest` subscription to its newest items.
void skip_to_latest(const Segment& queue, u32 group);
/// Drops a prefetched retry of such a subscription, if it is no longer among the newest items.
bool drop_if_stale(const Segment& queue, u32 group, PendingEntry& entry);

/// For a producer that needs the items below `end` to leave the ring. Moves every `keep_latest`
/// subscription to its newest items, and as far as `end` if no other subscription is below it.
/// Returns whether any moved.
bool skip_lagging_subscriptions(const Segment& queue, Position tail, Position end);

/// Whether the entry is waiting or dead, and its queue or subscription allows drops.
[[nodiscard]] bool is_droppable(const Segment& queue, u32 index, EntryState state);
/// Drops the oldest droppable entries: at least one, and at most an eighth. False if there is none.
bool drop_pending_entries(const Segment& queue);

}  // namespace weir::protocol
