#pragma once

// A C++ producer, consumer or dispatcher is for one thread at a time, but any Python thread may
// reach it, so each call locks its handle. The GIL guards the state of the lock.

#include <list>
#include <optional>
#include <string>

#include "python/waiting.hpp"

namespace weir::python {

class Handle {
 public:
  Handle(std::string queue_name, const char* role)
      : queue_name_(std::move(queue_name)), role_(role) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  virtual ~Handle() = default;

  /// Cancels the blocking call, if any, and detaches from the queue once the handle is unlocked.
  void close();
  [[nodiscard]] bool closed() const { return closed_; }
  void require_open() const {
    if (closed_) throw_invalid_state("was used after its close()");
  }

  /// Raises the exception for `full`, `timed_out`, `cancelled` or `closed`.
  [[noreturn]] void raise_outcome(Outcome outcome, std::string_view operation) const;
  [[noreturn]] void throw_invalid_state(std::string_view predicate) const;

 protected:
  /// Calls `run_cleanup` now or, if the handle is locked, when it is unlocked.
  void schedule_cleanup() noexcept;
  virtual void run_cleanup() noexcept = 0;

 private:
  friend class HandleLock;

  struct LockWaiter {
    const void* thread = nullptr;
    bool notified = false;
    InterruptibleSemaphore semaphore;
  };

  Outcome wait_for_lock(WaitOptions& options);
  void transfer_lock() noexcept;

  std::string queue_name_;
  const char* role_;
  unsigned fork_generation_ = get_fork_generation();
  bool closed_ = false;
  bool cleanup_pending_ = false;
  bool contended_ = false;       // A thread has waited for the current owner.
  const void* owner_ = nullptr;  // The thread that holds the lock.
  std::optional<BlockingCall> blocking_call_;
  std::list<LockWaiter> waiters_;
};

/// Exclusive use of a handle, for one call.
class HandleLock {
 public:
  /// Subtracts the time spent waiting for the lock from `options.timeout`.
  HandleLock(Handle& handle, WaitOptions& options) : handle_(handle) {
    if (handle.owner_ == nullptr) {
      handle.owner_ = __builtin_thread_pointer();
    } else {
      outcome_ = handle.wait_for_lock(options);
    }
  }
  /// Waits without a timeout, and throws if the handle is closed.
  explicit HandleLock(Handle& handle, WaitOptions&& unlimited = {})
      : HandleLock(handle, unlimited) {
    handle.require_open();
  }
  HandleLock(const HandleLock&) = delete;
  HandleLock& operator=(const HandleLock&) = delete;
  ~HandleLock() {
    if (outcome_ != Outcome::ok) return;
    handle_.blocking_call_.reset();
    handle_.owner_ = nullptr;
    if (handle_.cleanup_pending_ || !handle_.waiters_.empty()) handle_.transfer_lock();
  }

  /// `ok` if the lock was acquired.
  Outcome outcome() const { return outcome_; }

  /// A call that `stop` or `Handle::close` cancels.
  [[nodiscard]] BlockingCall& begin_blocking_call(const std::stop_token& stop) const;

 private:
  Handle& handle_;
  Outcome outcome_ = Outcome::ok;
};

inline constexpr Timeout kNoWait = std::chrono::seconds{0};

inline bool is_blocking(Timeout timeout) {
  return timeout.duration() != kNoWait.duration();
}

inline WaitOptions to_wait_options(py::handle timeout, py::handle stop) {
  if (!timeout && !stop) return {};
  return {to_timeout(timeout), to_stop_token(stop)};
}

/// Locks `handle`, and runs `call(WaitOptions)`. With `try_first` it first tries a zero timeout,
/// with the GIL held, and blocks only if that times out.
template <class T>
Result<T> wait_for_result(Handle& handle, WaitOptions options, auto call, bool try_first = true) {
  const HandleLock lock{handle, options};
  handle.require_open();
  if (lock.outcome() != Outcome::ok) return lock.outcome();
  Result<T> result = try_first ? call({kNoWait, options.stop}) : Result<T>{Outcome::timed_out};
  if (result.outcome() != Outcome::timed_out || (try_first && !is_blocking(options.timeout)))
    return result;
  try {
    lock.begin_blocking_call(options.stop).run([&](const std::stop_token& stop) {
      result = call({options.timeout, stop});
    });
  } catch (...) {
    // A signal handler raised, so the caller never receives the message or batch.
    if constexpr (requires { result->release(); }) {
      if (result) result->release();
    }
    throw;
  }
  return result;
}

/// Defines `close`, `closed` and the context manager protocol on a handle's class.
template <class Class>
void define_handle_methods(Class& type) {
  using Self = typename Class::type;
  type.def(
          "close", [](Self& self) { self.close(); },
          "Detach from the queue, which stays open. A blocked call is cancelled.")
      .def_property_readonly("closed", [](const Self& self) { return self.closed(); })
      .def("__enter__", [](const py::object& self) { return self; })
      .def("__exit__", [](Self& self, const py::args&) { self.close(); })
      .def("__reduce__", [](py::handle) {
        throw py::type_error{
            "a producer, consumer or dispatcher belongs to one process; send the Queue instead"};
      });
}

}  // namespace weir::python
