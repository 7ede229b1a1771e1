#pragma once

#include <atomic>
#include <mutex>
#include <stop_token>
#include <thread>

#include "base/file_descriptor.hpp"

namespace weir::cli {

/// Converts SIGINT, SIGTERM, SIGHUP and SIGQUIT to stop requests, so that a command can release its
/// messages. A signal that was ignored at start-up, as under nohup, stays ignored. Construct one
/// instance before any other thread starts, so that every thread inherits the signal mask.
class SignalWatcher {
 public:
  /// With `watch_stdout`, a hang-up on stdout also requests a stop.
  explicit SignalWatcher(bool watch_stdout = false);

  /// Triggered by the first signal.
  [[nodiscard]] std::stop_token stop_token() const noexcept { return stop_.get_token(); }
  /// Triggered by the second signal.
  [[nodiscard]] std::stop_token force_stop_token() const noexcept {
    return force_stop_.get_token();
  }
  /// Becomes readable when `stop_token()` is triggered.
  [[nodiscard]] int fd() const noexcept { return stop_event_.fd(); }

  /// Processes any pending signals, and returns `first_signal()`.
  int read_signals();
  /// The signal that triggered `stop_token()`, or 0. Takes no lock, so a stop callback may call it.
  [[nodiscard]] int first_signal() const noexcept { return first_signal_; }

  /// If a signal was received, terminates the process with it, so that a parent shell also stops.
  void reraise_signal();

 private:
  void run(const std::stop_token& shutdown, bool watch_stdout);
  void request_stop();

  base::FileDescriptor signal_fd_;
  base::EventFd stop_event_;
  base::EventFd shutdown_event_;
  std::stop_source stop_;
  std::stop_source force_stop_;
  std::mutex mutex_;  // Held from reading a signal until it is recorded.
  std::atomic<int> first_signal_ = 0;
  std::jthread thread_;
};

}  // namespace weir::cli
