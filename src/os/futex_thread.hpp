#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "os/host.hpp"

namespace weir::os {

/// Starts a thread that has every signal blocked.
[[nodiscard]] std::thread start_thread(std::function<void()> body);

/// A background thread, with all signals blocked, that waits on a futex word that it does not own.
class FutexThread {
 public:
  /// `body` must return promptly once `is_stopping()` is true, and must not throw.
  FutexThread(const char* name, const Atomic<std::uint32_t>& word,
              std::function<void(FutexThread&)> body);
  FutexThread(const FutexThread&) = delete;
  FutexThread& operator=(const FutexThread&) = delete;
  ~FutexThread();

  [[nodiscard]] bool is_stopping() const { return stopping_.load(); }
  void wait(std::uint32_t expected, Time deadline);

 private:
  const Atomic<std::uint32_t>& word_;
  std::uint32_t bitset_;  // Derived from the PID, so that stopping wakes few other waiters.
  std::atomic<bool> stopping_{false};
  std::atomic<bool> waiting_{false};
  std::thread thread_;
};

}  // namespace weir::os
