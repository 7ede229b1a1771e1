#pragma once

#include <atomic>
#include <chrono>

#include "stress/round_config.hpp"

namespace weir::stress {

/// Makes the calling process signal itself after a random number of instructions on x86-64, or of
/// nanoseconds elsewhere.
void schedule_signal(int signal, RandomGenerator& random);
/// The same after `delay`, which must be positive.
void start_signal_timer(int signal, std::chrono::nanoseconds delay);

/// A signal from another process usually finds its target blocked. This makes a running process
/// call `schedule_signal`.
class FaultInjector {
 public:
  /// Called by the supervisor. A `signal` of 0 disarms the injector.
  void arm_signal(int signal) { signal_ = signal; }
  /// Called by the target process immediately before a queue operation.
  void inject_if_armed(RandomGenerator& random) {
    if (signal_.load(std::memory_order_relaxed) != 0) inject_signal(random);
  }

  std::atomic<bool> is_kill_injected{false};  ///< The target has scheduled its own SIGKILL.

 private:
  void inject_signal(RandomGenerator& random);

  std::atomic<int> signal_{0};
};

}  // namespace weir::stress
