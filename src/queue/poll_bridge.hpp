#pragma once

#include <atomic>
#include <cstdint>

#include "base/file_descriptor.hpp"
#include "os/futex_thread.hpp"
#include "protocol/readiness_watcher.hpp"

namespace weir::detail {

/// Forwards the wake-ups of a consumer's futex to an eventfd, on a thread of its own. So a waker
/// needs no descriptor of the consumer's, and the consumer's crash leaves nothing behind.
class PollBridge {
 public:
  PollBridge(protocol::ReadinessWatcher& watcher, os::Atomic<std::uint32_t>& futex);

  [[nodiscard]] int fd() const { return event_.fd(); }

  /// For the consumer's thread. Leaves `fd` readable if and only if a pop has something to report.
  void refresh();

 private:
  void notify() noexcept;
  void run(os::FutexThread& thread) noexcept;

  protocol::ReadinessWatcher& watcher_;
  os::Atomic<std::uint32_t>& futex_;
  base::EventFd event_;
  std::atomic<bool> notified_{false};
  std::atomic<std::uint64_t> activity_;  // At the last refresh.
  std::atomic<os::Time> due_time_{os::kNever};
  std::atomic<std::uint32_t> timer_wake_count_{0};  // The wake-ups that only announce `due_time_`.
  std::uint32_t wake_count_;
  os::FutexThread thread_;
};

}  // namespace weir::detail
