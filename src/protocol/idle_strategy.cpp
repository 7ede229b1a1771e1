#include "protocol/idle_strategy.hpp"

#include <thread>

namespace weir::protocol {

void IdleStrategy::yield(Deadline& deadline) {
  constexpr os::Time kMinContextSwitch = std::chrono::microseconds{1};
  // A thread that runs this long is not waiting for this one, and a futex wake would be faster.
  constexpr os::Time kMaxUsefulYield = std::chrono::milliseconds{1};
  // A yield has no timeout and can last this long, so it is skipped close to the deadline.
  constexpr os::Time kMaxTimeSlice = std::chrono::milliseconds{20};
  oversubscribed_ = false;
  if (busy_poll_ || yield_backoff_.should_skip()) return;
  const os::Time start = os::now();
  if (deadline.get_expiry_time() - start < kMaxTimeSlice) return;
  std::this_thread::yield();
  const os::Time elapsed = os::now() - start;
  if (elapsed > kMaxUsefulYield) {
    yield_backoff_.record_failure();
  } else if (elapsed > kMinContextSwitch) {
    yield_backoff_.record_success();
    oversubscribed_ = true;
  }
}

}  // namespace weir::protocol
