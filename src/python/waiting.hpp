#pragma once

// Blocking calls, which release the GIL and still let the main thread run signal handlers.

#include <semaphore.h>

#include <chrono>
#include <functional>
#include <stop_token>

#include "python/convert.hpp"

namespace weir::python {

using Clock = std::chrono::steady_clock;

/// Bounds the delay of a signal that arrives just before a sleep, or on another thread.
inline constexpr std::chrono::milliseconds kSignalPollInterval{200};

/// A counter that each fork increments in the child.
unsigned get_fork_generation() noexcept;
/// For a child whose signal handler or callback forked inside a library call. Resuming that call
/// would act as the parent's peer, so this exits as if the current exception were uncaught.
[[noreturn]] void exit_forked_child() noexcept;

/// Runs pending signal handlers. True if an exception is set. Requires the GIL.
bool check_signals() noexcept;
/// The `InterruptCheck` of every handle: `check_signals` for a thread that has released the GIL.
bool check_interrupt() noexcept;

auto call_without_gil(const auto& body) {
  const ScopeExit reacquire{[state = PyEval_SaveThread()] { PyEval_RestoreThread(state); }};
  return body();
}

/// Holds the GIL for its lifetime, on any thread.
class WithGil {
 public:
  WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_{};
};

/// Unlike `std::counting_semaphore`, its wait returns when a signal arrives.
class InterruptibleSemaphore {
 public:
  InterruptibleSemaphore() { ::sem_init(&semaphore_, 0, 0); }
  InterruptibleSemaphore(const InterruptibleSemaphore&) = delete;
  InterruptibleSemaphore& operator=(const InterruptibleSemaphore&) = delete;
  ~InterruptibleSemaphore() { ::sem_destroy(&semaphore_); }

  void post() noexcept { ::sem_post(&semaphore_); }
  /// True if it was posted. It may return before `deadline`, for the caller to check signals.
  bool wait_without_gil(Clock::time_point deadline = Clock::time_point::max());

 private:
  sem_t semaphore_{};
};

/// The token of a `weir.Stop`, or an empty one for None.
std::stop_token to_stop_token(py::handle stop);

/// The rest of a `timeout` that began at `start`.
Timeout get_remaining(Timeout timeout, Clock::time_point start);

/// Runs a body without the GIL. If a signal handler raises, the body is cancelled and the exception
/// is thrown once it has returned, so the body may have succeeded nevertheless.
class BlockingCall {
 public:
  using Body = std::function<void(const std::stop_token&)>;

  explicit BlockingCall(const std::stop_token& stop) : link_(stop, StopForwarder{&source_}) {}

  /// For a body that calls `check_interrupt` while it waits.
  void run(const Body& body);
  /// For a body that has no interrupt check, or calls Python code in which a handler must not
  /// raise. The main thread delegates it to a new thread, and calls `abort` if a second handler
  /// raises.
  void run_off_main_thread(const Body& body, const std::function<void()>& abort = {});

  void cancel() noexcept { source_.request_stop(); }

 private:
  struct StopForwarder {
    void operator()() const noexcept { source->request_stop(); }
    std::stop_source* source;
  };

  std::stop_source source_;
  std::stop_callback<StopForwarder> link_;
};

}  // namespace weir::python
