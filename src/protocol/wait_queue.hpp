#pragma once

// Admission to the ring, and the FIFO wait queue of parked producers: one `WaitEntry` per peer.
//
// L1  A peer that fills a position has first completed the previous one: indexed its id and, if it
//     was parked, set its entry to kAdmitted. So only the last descriptor can be incomplete.
// L2  kHasParkedProducers is set whenever a producer has finished parking, and no later push
//     overtakes an entry in kWaiting.
// L3  Any peer can admit a waiting item, in two steps: it binds the entry to one position, then the
//     compare-and-swap on that slot decides. A suspended producer or helper blocks no other peer.
// L4  An entry is never cancelled in kAdmitting, so a push that reports failure is not in the ring.
// L5  A producer's liveness is probed immediately before its entry is moved to kAdmitting.

#include "protocol/ring.hpp"
#include "protocol/wake.hpp"

namespace weir::protocol {

struct Tail {
  Position position;  // The first empty position. All before it are complete.
  bool closed;
};
/// Finds the tail and completes the last descriptor. `from` is 0, or any position up to the tail.
Tail complete_tail(const Segment& queue, Position from = 0);
/// Also closes the exclusive ring, so that the caller may fill the position (E3).
Tail acquire_tail(const Segment& queue, Position from = 0);

/// Returns the first position that the capacity does not yet allow to be filled.
Position get_admission_limit(const Segment& queue, Position tail);

/// The producers that remain parked.
struct WaitQueueState {
  bool waiting = false;              // At least one waits for a ring slot.
  std::optional<u32> memory_waiter;  // The peer slot of the oldest that waits for memory.
};
/// Admits parked items in ticket order while ring slots are free. `self` needs no liveness probe.
[[gnu::noinline]] WaitQueueState admit_waiters(const Segment& queue, PeerId self);

[[nodiscard]] inline bool has_parked_producers(const Segment& queue) {
  return (queue.control().push_flags.load() & Control::kHasParkedProducers) != 0;
}

/// Call after freeing ring slots. That write and the load of `push_flags` here pair with the write
/// in `park` and the parked producer's load of the minimum position (W1).
[[gnu::always_inline]] inline void notify_slots_free(const Segment& queue, PeerId self) {
  if (has_parked_producers(queue)) admit_waiters(queue, self);
  notify_not_full(queue);
}

/// Adds the caller's `entry` to the wait queue. `slot` is its peer slot.
void park(const Segment& queue, u32 slot, WaitEntry entry);

/// Removes the entry of `owner`, which is the caller or a dead peer, after resolving any admission
/// in progress. Returns the removed entry.
WaitEntry remove_waiter(const Segment& queue, PeerId owner);

/// Appends the close marker, unless it is present, and wakes every peer.
void close(const Segment& queue);
/// Closes the queue, and returns true, if `expected_producers` have finished.
bool close_if_producers_finished(const Segment& queue);
/// Counts one producer as finished, and then does the same.
bool finish_producer(const Segment& queue);

}  // namespace weir::protocol
