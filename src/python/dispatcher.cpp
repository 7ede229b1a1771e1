#include "weir/dispatcher.hpp"

#include <atomic>

#include "python/handle.hpp"
#include "python/module.hpp"
#include "python/policy.hpp"

namespace weir::python {
namespace {

class PythonDispatcher final : public Handle {
 public:
  PythonDispatcher(const Queue& queue, py::handle policy, bool busy_poll,
                   const py::object& on_refusal)
      : Handle(queue.name(), "dispatcher") {
    DispatcherOptions options{.busy_poll = busy_poll, .interrupt_check = check_interrupt};
    if (is_given(on_refusal)) {
      options.on_refusal = [this, on_refusal](std::string_view line) {
        context_->call([&] { on_refusal(from_text(line)); });
      };
    }
    dispatcher_.emplace(queue, to_policy(policy, context_), std::move(options));
  }

  void run(py::handle stop) {
    WaitOptions options{.stop = to_stop_token(stop)};
    call_locked(options, [&](const HandleLock& lock) {
      // A KeyboardInterrupt inside a Python policy would make the dispatcher step down.
      lock.begin_blocking_call(options.stop)
          .run_off_main_thread([this](const std::stop_token& token) {
            while (dispatcher_->wait({.stop = token}) == Outcome::ok) run_step();
          });
    });
  }

  std::size_t step() {
    WaitOptions options;
    std::size_t deliveries = 0;
    call_locked(options, [&](const HandleLock&) {
      deliveries = call_without_gil([this] { return run_step(); });
    });
    return deliveries;
  }

  void wait(py::handle timeout, py::handle stop) {
    WaitOptions options = to_wait_options(timeout, stop);
    Outcome outcome{};
    call_locked(options, [&](const HandleLock& lock) {
      lock.begin_blocking_call(options.stop).run([&](const std::stop_token& token) {
        outcome = dispatcher_->wait({options.timeout, token});
      });
    });
    if (outcome != Outcome::ok) raise_outcome(outcome, "wait");
  }

  [[nodiscard]] bool active() const { return active_ && !closed(); }

 private:
  /// Also updates `active_`, which other threads read while `run` holds the lock.
  std::size_t run_step() {
    try {
      const std::size_t deliveries = dispatcher_->step();
      active_ = dispatcher_->active();
      return deliveries;
    } catch (...) {
      active_ = false;
      throw;
    }
  }

  /// Calls `body` with the lock. A callback's exception becomes the `__cause__` of the `Error`.
  void call_locked(WaitOptions& options, const std::function<void(const HandleLock&)>& body) {
    if (context_->calling_thread == __builtin_thread_pointer()) {
      throw_invalid_state("was used by its own policy");
    }
    const HandleLock lock{*this, options};
    require_open();
    if (lock.outcome() != Outcome::ok) raise_outcome(lock.outcome(), "wait");
    try {
      body(lock);
    } catch (const Error&) {
      if (!context_->cause) throw;
      py::object cause = std::move(context_->cause);
      if (PyErr_GivenExceptionMatches(cause.ptr(), PyExc_Exception) == 0) {
        PyErr_SetObject(py::type::handle_of(cause).ptr(), cause.ptr());  // Such as SystemExit.
        throw py::error_already_set{};
      }
      set_python_error();
      const py::error_already_set error;
      PyException_SetCause(error.value().ptr(), cause.release().ptr());
      throw py::error_already_set{error};
    }
  }

  // Destroying the policy can run Python code, which must find `dispatcher_` empty.
  void run_cleanup() noexcept override { std::exchange(dispatcher_, std::nullopt); }

  std::shared_ptr<CallbackContext> context_ = std::make_shared<CallbackContext>();
  std::optional<Dispatcher> dispatcher_;
  std::atomic<bool> active_{false};
};

}  // namespace

void bind_dispatcher(py::module_& module) {
  py::class_<PythonDispatcher> type{
      module, "Dispatcher", py::is_final(), py::module_local(),
      "Routes a dispatched queue's items by a policy. If the policy raises, the call raises Error, "
      "this dispatcher steps down permanently, and the next gets every item that was not routed."};
  define_handle_methods(type);
  type.def(py::init<const Queue&, py::handle, bool, const py::object&>(), py::arg("queue"),
           py::arg("policy"), py::kw_only(), py::arg("busy_poll") = false,
           optional_arg("on_refusal"))
      .def("run", &PythonDispatcher::run, py::kw_only(), optional_arg("stop"),
           "Route until the queue is closed and drained, or until `stop` or close().")
      .def("step", &PythonDispatcher::step,
           "Route all that can be routed now. Returns the number of deliveries.")
      .def("wait", &PythonDispatcher::wait, py::kw_only(), optional_arg("timeout"),
           optional_arg("stop"),
           "Wait until step() may have work. Raises TimedOut, Cancelled, or Closed once drained.")
      .def_property_readonly("active", &PythonDispatcher::active,
                             "False while it stands by, and before its first step.");
}

}  // namespace weir::python
