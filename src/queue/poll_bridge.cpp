#include "queue/poll_bridge.hpp"

namespace weir::detail {

PollBridge::PollBridge(protocol::ReadinessWatcher& watcher, os::Atomic<std::uint32_t>& futex)
    : watcher_(watcher),
      futex_(futex),
      activity_(watcher.get_activity()),
      wake_count_(futex.load() / protocol::kWakeIncrement),
      thread_("weir-poll", futex, [this](os::FutexThread& thread) { run(thread); }) {}

void PollBridge::refresh() {
  // Cleared before arming, so that no later wake-up is discarded.
  if (notified_.exchange(false)) event_.clear();
  try {
    if (const std::optional<std::uint64_t> baseline = watcher_.arm()) {
      activity_.store(*baseline);
      if (const os::Time due_time = watcher_.get_due_time();
          due_time < due_time_.exchange(due_time)) {
        ++timer_wake_count_;
        futex_.fetch_add(protocol::kWakeIncrement);
        os::futex_wake(futex_);
      }
      return;
    }
  } catch (const Error&) {  // The next pop reports it.
  }
  notify();
}

void PollBridge::notify() noexcept {
  event_.notify();
  notified_.store(true);
}

void PollBridge::run(os::FutexThread& thread) noexcept {
  os::Time recheck_time = os::now() + protocol::kRecheckInterval;
  while (!thread.is_stopping()) {
    const std::uint32_t word = futex_.load();
    const std::uint32_t wake_count =
        (word - timer_wake_count_.load() * protocol::kWakeIncrement) / protocol::kWakeIncrement;
    bool changed = std::exchange(wake_count_, wake_count) != wake_count;
    if (os::now() >= recheck_time) {
      recheck_time = os::now() + protocol::kRecheckInterval;
      try {
        const std::uint64_t activity = watcher_.get_activity();
        changed |= activity_.exchange(activity) != activity;
      } catch (const Error&) {
        changed = true;
      }
    }
    os::Time due_time = due_time_.load();
    changed |= due_time <= os::now() && due_time_.compare_exchange_strong(due_time, os::kNever);
    if (changed) notify();
    thread.wait(word, std::min(recheck_time, due_time_.load()));
  }
}

}  // namespace weir::detail
