#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <utility>

namespace weir::detail {

/// Sleeps for `duration`. Returns false, as soon as possible, if `stop` is requested.
inline bool sleep_unless_stopped(std::chrono::milliseconds duration, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock{mutex};
  std::condition_variable_any{}.wait_for(lock, stop, duration, [] { return false; });
  return !stop.stop_requested();
}

class ExponentialBackoff {
 public:
  static constexpr std::chrono::milliseconds kMaxDelay{100};

  /// Sleeps, then doubles the delay up to `kMaxDelay`. Returns false if `stop` is requested.
  bool sleep(const std::stop_token& stop) {
    return sleep_unless_stopped(std::exchange(delay_, std::min(2 * delay_, kMaxDelay)), stop);
  }

 private:
  std::chrono::milliseconds delay_{1};
};

}  // namespace weir::detail
