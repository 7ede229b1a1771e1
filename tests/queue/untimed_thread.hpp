#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "support/shared.hpp"

namespace weir::test {

/// A thread whose queue waits have no periodic recheck, so only a wake-up or a signal ends them.
/// If neither arrives within `kTestTimeout`, the test fails and the recheck is restored.
class UntimedThread {
 public:
  explicit UntimedThread(std::function<void()> body);

  /// Returns once the thread is blocked in a queue wait. Fails the test on timeout.
  void wait_until_blocked() const;
  void send_signal(int signal_number);

 private:
  std::atomic<pid_t> waiting_thread_id_{0};  // 0 outside a queue wait.
  std::jthread thread_;
};

/// While this exists, children forked by this process ignore the timeouts of their queue waits,
/// including the periodic recheck, on all threads. Only a wake-up ends a wait.
class TimerFilter {
 public:
  TimerFilter();
  TimerFilter(const TimerFilter&) = delete;
  TimerFilter& operator=(const TimerFilter&) = delete;
  ~TimerFilter();

  /// Calls `start_timer`. Waits that begin from then on honour a timeout only if it expires at most
  /// `delay` after that call, so a later recheck cannot replace a missing timer. `start_timer`
  /// must not block on a queue.
  void allow_timer(std::chrono::milliseconds delay, const std::function<void()>& start_timer) const;

 private:
  Counter latest_deadline_;  // In nanoseconds, on the monotonic clock.
};

}  // namespace weir::test
