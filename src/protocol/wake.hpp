#pragma once

// Wakeups. Each peer blocks on its own futex word, an event count: a wake counter, kPropagate, and
// a byte of wait reasons that is zero unless the peer is armed. Two bitmaps in `Control`, indexed
// by peer slot modulo 64, list the peers that may be armed.
//
// W1  A waiter arms, rechecks its condition, then blocks. A waker changes the queue, then loads the
//     bitmap. All are sequentially consistent, so at least one observes the other's write.
// W2  Only an armed peer costs a system call. A stale bitmap bit costs none, and there is no waiter
//     count for a crash to leak.
// W3  A push wakes one waiter and sets its kPropagate. That peer wakes others if work remains, so
//     the cost of a push does not depend on the number of waiters.
// W4  Recovery wakes every peer, which covers a crash during a wakeup or just after receiving one.
// W5  An ack is exempt from W1, because a fence would double its cost: its store may be buffered
//     while it loads an empty bitmap. So a kWaitNotFull waiter rechecks after kStoreDelay, and then
//     every kRecheckInterval. Only latency depends on these timers.

#include "protocol/common.hpp"

namespace weir::protocol {

using WaitReasons = u32;
inline constexpr WaitReasons kWaitNotEmpty = 1;  // An item may be available.
inline constexpr WaitReasons kWaitNotFull = 2;   // A ring slot, entry or memory may be free.
inline constexpr WaitReasons kWaitDirect = 4;    // In no bitmap: see wake_peer().
inline constexpr WaitReasons kPassive = 8;       // May respond late, so W3 wakes another too.
inline constexpr WaitReasons kAllReasons = 0xff;
inline constexpr u32 kPropagate = 0x100;
inline constexpr u32 kWakeIncrement = 0x200;

inline constexpr os::Time kStoreDelay = std::chrono::milliseconds{2};

/// Registers the peer as waiting for `reasons`. Returns the expected value for `futex_wait`.
u32 arm_waiter(const Segment& queue, u32 slot, WaitReasons reasons);
/// Whether a waker can miss a peer that has just armed for `reasons` (W5).
[[nodiscard]] inline bool can_miss_wakeup(WaitReasons reasons) {
  return (reasons & kWaitNotFull) != 0;
}
/// Returns whether kPropagate was set (W3).
bool disarm_waiter(const Segment& queue, u32 slot);

void wake_peer(const Segment& queue, u32 slot);
/// Wakes the peer for a condition, such as a stop request, whose accesses do not satisfy W1.
void interrupt_wait(const Segment& queue, u32 slot);
void wake_all(const Segment& queue);

enum class WakeCount : bool { one, all };
[[gnu::noinline]] void wake_waiters(const Segment& queue, Atomic<u64>& waiters, WaitReasons reason,
                                    WakeCount wake_count);

[[gnu::always_inline]] inline void notify_not_empty(const Segment& queue,
                                                    WakeCount wake_count = WakeCount::one) {
  Atomic<u64>& waiters = queue.control().not_empty_waiters;
  if (waiters.load() != 0) wake_waiters(queue, waiters, kWaitNotEmpty, wake_count);
}

[[gnu::always_inline]] inline void notify_not_full(const Segment& queue) {
  Atomic<u64>& waiters = queue.control().not_full_waiters;
  if (waiters.load() != 0) wake_waiters(queue, waiters, kWaitNotFull, WakeCount::all);
}

}  // namespace weir::protocol
