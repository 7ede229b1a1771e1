#include "python/waiting.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <exception>
#include <thread>

#include "python/module.hpp"

namespace weir::python {
namespace {

constinit unsigned fork_generation = 0;

bool is_main_thread() noexcept {
  return ::gettid() == ::getpid();
}

}  // namespace

unsigned get_fork_generation() noexcept {
  return fork_generation;
}

void exit_forked_child() noexcept {
  if (PyErr_Occurred() == nullptr) {
    PyErr_SetString(PyExc_RuntimeError,
                    "a child forked by a signal handler or callback returned into the parent's "
                    "weir call; end it with os._exit()");
  }
  PyErr_Print();  // For SystemExit, this exits with its status.
  ::_exit(1);
}

bool check_signals() noexcept {
  const unsigned generation = fork_generation;
  const bool raised = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  if (generation != fork_generation) exit_forked_child();
  return raised;
}

bool check_interrupt() noexcept {
  if (!is_main_thread()) return false;  // Python runs signal handlers on no other.
  const WithGil gil;
  return check_signals();
}

WithGil::WithGil() {
  // A finalizing interpreter accepts no new thread. For existing ones, see daemon_threads.cpp.
  while (Py_IsInitialized() == 0 && PyGILState_GetThisThreadState() == nullptr) ::pause();
  state_ = PyGILState_Ensure();
}

bool InterruptibleSemaphore::wait_without_gil(Clock::time_point deadline) {
  const std::chrono::nanoseconds end =
      std::min(deadline, Clock::now() + kSignalPollInterval).time_since_epoch();
  const timespec until{end.count() / std::nano::den, end.count() % std::nano::den};
  return call_without_gil([&] { return ::sem_clockwait(&semaphore_, CLOCK_MONOTONIC, &until); }) ==
         0;
}

std::stop_token to_stop_token(py::handle stop) {
  if (!is_given(stop)) return {};
  if (!py::isinstance<std::stop_source>(stop)) throw_type_error(stop, "stop", "a weir.Stop");
  return stop.cast<std::stop_source&>().get_token();
}

Timeout get_remaining(Timeout timeout, Clock::time_point start) {
  return timeout.forever() ? timeout : Timeout{timeout.duration() - (Clock::now() - start)};
}

void BlockingCall::run(const Body& body) {
  try {
    if (!check_signals()) call_without_gil([&] { body(source_.get_token()); });
  } catch (...) {
    if (PyErr_Occurred() == nullptr) throw;  // A handler's exception takes precedence.
  }
  if (check_signals()) throw py::error_already_set{};
}

void BlockingCall::run_off_main_thread(const Body& body, const std::function<void()>& abort) {
  if (!is_main_thread()) return run(body);
  InterruptibleSemaphore finished;
  std::exception_ptr failure;
  const std::jthread thread{[&] {
    ::pthread_setname_np(::pthread_self(), "weir-wait");
    try {
      body(source_.get_token());
    } catch (...) {
      failure = std::current_exception();
    }
    finished.post();
  }};
  std::exception_ptr interruption;
  while (!finished.wait_without_gil()) {
    if (!check_signals()) continue;
    const bool repeated = interruption != nullptr;
    interruption = std::make_exception_ptr(py::error_already_set{});
    cancel();
    if (repeated && abort) call_without_gil(abort);
  }
  if (interruption) std::rethrow_exception(interruption);
  if (failure) std::rethrow_exception(failure);
}

void bind_waiting(py::module_& module) {
  ::pthread_atfork(nullptr, nullptr, [] { ++fork_generation; });
  py::class_<std::stop_source>(module, "Stop", py::is_final(), py::module_local(),
                               "Cancels the calls that take it as `stop`, from any thread or a "
                               "signal handler. It cannot be reset.")
      .def(py::init<>())
      .def("request", [](std::stop_source& self) { self.request_stop(); })
      .def_property_readonly("requested",
                             [](const std::stop_source& self) { return self.stop_requested(); });
}

}  // namespace weir::python
