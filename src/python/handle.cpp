#include "python/handle.hpp"

#include <algorithm>

namespace weir::python {

void Handle::close() {
  closed_ = true;
  if (blocking_call_ && fork_generation_ == get_fork_generation()) blocking_call_->cancel();
  schedule_cleanup();
}

void Handle::raise_outcome(Outcome outcome, std::string_view operation) const {
  if (outcome == Outcome::full || outcome == Outcome::closed) {
    raise_error(get_type(outcome == Outcome::full ? "Full" : "Closed"),
                std::format("queue '{}' is {}", queue_name_, to_string(outcome)));
  }
  raise_wait_error(outcome, std::format("queue '{}': the {}", queue_name_, operation));
}

void Handle::throw_invalid_state(std::string_view predicate) const {
  throw Error{ErrorCode::invalid_state,
              std::format("queue '{}': a {} {}", queue_name_, role_, predicate)};
}

void Handle::schedule_cleanup() noexcept {
  cleanup_pending_ = true;
  if (owner_ == nullptr) transfer_lock();
}

Outcome Handle::wait_for_lock(WaitOptions& options) {
  if (fork_generation_ != get_fork_generation()) {
    throw_invalid_state(
        "was inherited through fork and belongs to the parent; create a new one in the child");
  }
  const void* self = __builtin_thread_pointer();
  if (owner_ == self || std::ranges::contains(waiters_, self, &LockWaiter::thread)) {
    throw_invalid_state(
        "was used from a signal handler or callback during its own call; use another");
  }

  const Clock::time_point start = Clock::now();
  const Clock::time_point deadline =
      options.timeout.forever() ? Clock::time_point::max() : start + options.timeout.duration();
  const auto waiter = waiters_.emplace(waiters_.end());
  waiter->thread = self;
  Outcome outcome = Outcome::ok;
  bool interrupted = false;
  {
    const std::stop_callback on_stop{options.stop, [&] { waiter->semaphore.post(); }};
    while (owner_ != nullptr && owner_ != self && outcome == Outcome::ok && !interrupted) {
      contended_ = true;
      waiter->notified = false;
      const Clock::time_point now = Clock::now();
      if (options.stop.stop_requested()) {
        outcome = Outcome::cancelled;
      } else if (now >= deadline && blocking_call_) {
        outcome = Outcome::timed_out;
      } else {
        // An owner that is only copying does not imply a full or empty queue, so the wait for it
        // continues past `deadline`.
        waiter->semaphore.wait_without_gil(std::max(deadline, now + std::chrono::milliseconds{1}));
        interrupted = check_signals();
      }
    }
  }
  waiters_.erase(waiter);
  if (interrupted) {
    const py::error_already_set interruption;
    if (owner_ == self) owner_ = nullptr;
    if (owner_ == nullptr) transfer_lock();
    throw py::error_already_set{interruption};
  }
  if (outcome == Outcome::ok) owner_ = self;
  options.timeout = get_remaining(options.timeout, start);
  return outcome;
}

void Handle::transfer_lock() noexcept {
  if (std::exchange(cleanup_pending_, false)) run_cleanup();
  // `run_cleanup` can run Python code, during which another thread may have taken the lock.
  if (owner_ != nullptr || waiters_.empty() || fork_generation_ != get_fork_generation()) return;
  // Direct handoff keeps a thread that blocks repeatedly from starving the waiters. After an
  // uncontended call it would cost a context switch for each item.
  LockWaiter& next = waiters_.front();
  if (std::exchange(contended_, false)) owner_ = next.thread;
  if (!std::exchange(next.notified, true)) next.semaphore.post();
}

BlockingCall& HandleLock::begin_blocking_call(const std::stop_token& stop) const {
  BlockingCall& call = handle_.blocking_call_.emplace(stop);
  if (handle_.closed_ && handle_.cleanup_pending_) call.cancel();  // Closed while locked.
  return call;
}

}  // namespace weir::python
