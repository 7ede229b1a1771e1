#include "protocol/wake.hpp"

#include <bit>

namespace weir::protocol {
namespace {

constexpr u32 kBitmapWidth = 64;

/// Wakes the peer if it is armed for any of `reasons`. Returns all its armed reasons, or else 0.
WaitReasons wake_if(const Segment& queue, u32 slot, WaitReasons reasons, u32 propagate_flag = 0) {
  Atomic<u32>& futex = queue.peer(slot).futex;
  for (u32 value = futex.load(); (value & reasons) != 0;) {
    if (futex.compare_exchange(value, ((value & ~kAllReasons) + kWakeIncrement) | propagate_flag)) {
      os::futex_wake(futex);
      return value & kAllReasons;
    }
  }
  return 0;
}

}  // namespace

u32 arm_waiter(const Segment& queue, u32 slot, WaitReasons reasons) {
  // Set `reasons` in `futex` before the waiter bit: `wake_waiters` clears that bit, and its later
  // load of `futex` in `wake_if` must observe `reasons`.
  const u32 armed = queue.peer(slot).futex.fetch_or(reasons) | reasons;
  const u64 bit = u64{1} << (slot % kBitmapWidth);
  if ((reasons & kWaitNotEmpty) != 0) queue.control().not_empty_waiters.fetch_or(bit);
  if ((reasons & kWaitNotFull) != 0) queue.control().not_full_waiters.fetch_or(bit);
  return armed;
}

bool disarm_waiter(const Segment& queue, u32 slot) {
  return (queue.peer(slot).futex.fetch_and(~(kAllReasons | kPropagate)) & kPropagate) != 0;
}

void wake_peer(const Segment& queue, u32 slot) {
  wake_if(queue, slot, kAllReasons);
}

void interrupt_wait(const Segment& queue, u32 slot) {
  // Write even if the peer is not armed. This pairs with the `fetch_or` in its next `arm_waiter`,
  // after which it observes the stop request.
  Atomic<u32>& futex = queue.peer(slot).futex;
  if ((futex.fetch_add(kWakeIncrement) & kAllReasons) != 0) os::futex_wake(futex);
}

void wake_all(const Segment& queue) {
  for (u32 slot = 0, slot_count = queue.peer_high_water(); slot < slot_count; ++slot) {
    // A waker that crashed between its compare-and-swap and futex_wake left the peer blocked.
    if (wake_if(queue, slot, kAllReasons) == 0 && queue.peer_table(slot).status.load().id()) {
      os::futex_wake(queue.peer(slot).futex);
    }
  }
}

void wake_waiters(const Segment& queue, Atomic<u64>& waiters, WaitReasons reason,
                  WakeCount wake_count) {
  const auto start = static_cast<int>(queue.next_wake_index().load(kRelaxed) % kBitmapWidth);
  u64 bits = waiters.load();
  const u32 slot_count = queue.peer_high_water();
  while (bits != 0) {
    const int bit_index = (std::countr_zero(std::rotr(bits, start)) + start) % int{kBitmapWidth};
    const u64 bit = u64{1} << bit_index;
    bits &= ~bit;
    waiters.fetch_and(~bit);
    bool woke_active_waiter = false;
    for (auto slot = static_cast<u32>(bit_index); slot < slot_count; slot += kBitmapWidth) {
      const WaitReasons armed =
          wake_if(queue, slot, reason, wake_count == WakeCount::one ? kPropagate : 0);
      woke_active_waiter |= armed != 0 && (armed & kPassive) == 0;
    }
    if (woke_active_waiter && wake_count == WakeCount::one) {
      queue.next_wake_index().store(static_cast<u32>(bit_index) + 1, kRelaxed);
      return;
    }
  }
}

}  // namespace weir::protocol
