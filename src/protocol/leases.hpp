#pragma once

// Ack timeouts. A consumer that has one takes a lease on each item that it delivers.
//
// Y1  While its item's state is kLeased and names the lease, any peer may expire it after its
//     deadline. One compare-and-swap on that state decides between the holder and an expiry.
// Y2  The state includes the lease's use count, which grows with each use and extension. So a
//     delayed expiry affects no later delivery, unless it is delayed for a multiple of 2^25 uses.
// Y3  A lease keeps its record live until the holder frees it, also after the expiry. The allocator
//     scans the leases after the entries, so it finds the lease if the entry is already free.

#include "protocol/pending_entries.hpp"

namespace weir::protocol {

/// Takes leases for one consumer.
class LeaseAllocator {
 public:
  LeaseAllocator(const Segment& queue, PeerId self) : queue_(queue), self_(self) {}

  /// Counts an attempt of the prefetched `entry`, and returns the lease's `view` for the cursor to
  /// deliver. Null if the dispatcher has taken the entry back. Throws if all leases are in use.
  PendingEntry* try_lease(PendingEntry& entry, os::Time timeout);

 private:
  u32 acquire_lease(EntryState owner);

  const Segment& queue_;
  PeerId self_;
  u32 next_index_ = 0;
};

// These two are for any of the holder's threads. `view` is from `try_lease`.

/// Frees the lease. Returns the item's entry, in the state kDelivered, or null if it had expired.
PendingEntry* end_lease(const Segment& queue, PendingEntry& view);
/// Moves the deadline to `timeout` from now. False if it had expired.
bool extend_lease(const Segment& queue, PendingEntry& view, os::Time timeout);

/// Expires the overdue leases, and returns the earliest deadline of the others. The calling process
/// must have a peer slot, so that its crash is recovered (C3).
os::Time expire_leases(const Segment& queue);

/// Turns the leases of a dead peer into ordinary deliveries, for `requeue_entries_of`.
void release_leases_of(const Segment& queue, PeerId dead_peer);

/// For a reader: `state`, but as kDelivered to the lease's holder if it is kLeased.
[[nodiscard]] inline EntryState resolve_lease(const Segment& queue, EntryState state) {
  if (!state.is(EntryState::kLeased) || state.lease_index() >= queue.lease_count()) return state;
  return state.delivered_to(queue.lease(state.lease_index()).view.state.load().holder());
}

}  // namespace weir::protocol
