#include "weir/producer.hpp"

#include <array>
#include <deque>
#include <vector>

#include "python/handle.hpp"
#include "python/item_buffer.hpp"
#include "python/module.hpp"

namespace weir::python {
namespace {

/// The keyword arguments of a push or commit.
struct PushArguments {
  PushArguments(WaitOptions wait_options, py::handle item_id, py::handle item_key,
                py::handle item_type)
      : wait(std::move(wait_options)) {
    if (is_given(item_id)) id = labels[0].emplace(item_id, "id").view();
    if (is_given(item_key)) key = labels[1].emplace(item_key, "key").view();
    if (is_given(item_type)) type = labels[2].emplace(item_type, "type").view();
  }

  [[nodiscard]] PushOptions to_options(Timeout timeout, const std::stop_token& stop) const {
    return {timeout, id, key, type, stop};
  }

  WaitOptions wait;
  std::string_view id, key, type;
  std::array<std::optional<ByteView>, 3> labels;
};

Pushed to_pushed(Outcome outcome) {
  return {outcome == Outcome::ok ? 1U : 0U, outcome};
}

/// A `try_` call reports `full` where a blocking call with a timeout of zero reports `timed_out`.
enum class CallMode : std::uint8_t { blocking, nonblocking };

class PythonProducer final : public Handle {
 public:
  PythonProducer(const Queue& queue, bool busy_poll)
      : Handle(queue.name(), "producer"),
        alias_pool(std::make_shared<AliasMappingPool>(queue)),
        producer_(std::in_place, queue, ProducerOptions{busy_poll, check_interrupt}) {}

  bool push(std::string_view item, PushArguments& arguments, CallMode mode) {
    const HandleLock lock{*this, arguments.wait};
    require_open();
    const auto call = [&](const PushOptions& options, Pushed& pushed) {
      pushed = to_pushed(producer_->push(item, options));
    };
    return send(lock, arguments, item.size(), mode, call) != 0;
  }

  std::size_t push_batch(py::handle items, PushArguments& arguments) {
    if (PyUnicode_Check(items.ptr()) || PyBytes_Check(items.ptr())) {
      throw py::type_error{"push_batch() takes an iterable of items; push one item with push()"};
    }
    std::deque<ByteView> owners;
    std::vector<std::string_view> views;
    std::size_t size = 0;
    for (const py::handle item : py::iter(items)) {
      size += views.emplace_back(owners.emplace_back(item, "an item").view()).size();
    }
    const HandleLock lock{*this, arguments.wait};
    require_open();
    const auto call = [&](const PushOptions& options, Pushed& pushed) {
      if (is_blocking(options.timeout)) return push_remaining(views, options, pushed);
      try {
        pushed = producer_->push_batch(views, options);
      } catch (const PartialBatchError& error) {
        // Omits the count from the message: `weir.aio` splits a batch, and corrects only `pushed`.
        pushed.count = error.count();
        const std::string message = error.what();
        throw Error{error.code(), message.substr(0, message.rfind(" (the first ")),
                    error.system_error()};
      }
    };
    return send(lock, arguments, size, CallMode::blocking, call);
  }

  /// Calls `call(options, pushed)` with a zero timeout, then blocking if that timed out. Returns
  /// the admitted count on `ok` or `duplicate`. Otherwise raises, with that count in `pushed`.
  std::size_t send(const HandleLock& lock, const PushArguments& arguments, std::size_t size,
                   CallMode mode, auto call) const {
    const WaitOptions& wait = arguments.wait;
    Pushed pushed{0, lock.outcome()};
    try {
      if (lock.outcome() == Outcome::ok) {
        const auto try_once = [&] { call(arguments.to_options(kNoWait, wait.stop), pushed); };
        size < kZeroCopyThreshold ? try_once() : call_without_gil(try_once);
        if (pushed.outcome == Outcome::timed_out && is_blocking(wait.timeout)) {
          lock.begin_blocking_call(wait.stop).run([&](const std::stop_token& stop) {
            call(arguments.to_options(wait.timeout, stop), pushed);
          });
        }
      }
      const auto [count, outcome] = pushed;
      if (outcome == Outcome::ok || outcome == Outcome::duplicate) return count;
      const bool full = mode == CallMode::nonblocking && outcome == Outcome::timed_out;
      raise_outcome(full ? Outcome::full : outcome, "push");
    } catch (...) {
      set_python_error();
      const py::error_already_set error;
      if (PyObject_SetAttrString(error.value().ptr(), "pushed", py::cast(pushed.count).ptr()) !=
          0) {
        PyErr_Clear();  // A signal handler's exception need not accept attributes.
      }
      throw py::error_already_set{error};
    }
  }

  /// Valid only while the handle is locked and open.
  Producer& get_producer() { return *producer_; }

  /// Destroying a loan uses its producer, so it is deferred while another call holds the lock.
  void discard(Loan loan) {
    discarded_.push_back(std::move(loan));
    schedule_cleanup();
  }

  const std::shared_ptr<AliasMappingPool> alias_pool;

 private:
  /// Pushes `items` from index `pushed.count`, without the GIL. The library's periodic interrupt
  /// check restarts with each item, so a batch that keeps advancing needs one of its own.
  void push_remaining(std::span<const std::string_view> items, PushOptions options,
                      Pushed& pushed) {
    const Timeout timeout = options.timeout;
    const Clock::time_point start = Clock::now();
    for (Clock::time_point last_check = start; pushed.count < items.size(); ++pushed.count) {
      if (const Clock::time_point now = Clock::now(); now - last_check > kSignalPollInterval) {
        if (check_interrupt()) return;
        last_check = now;
      }
      options.timeout = get_remaining(timeout, start);
      pushed.outcome = producer_->push(items[pushed.count], options);
      if (pushed.outcome != Outcome::ok) return;
    }
  }

  void run_cleanup() noexcept override {
    discarded_.clear();
    if (closed()) producer_.reset();
  }

  std::optional<Producer> producer_;
  std::vector<Loan> discarded_;
};

using SharedProducer = std::shared_ptr<PythonProducer>;

class PythonLoan {
 public:
  PythonLoan(SharedProducer producer, Loan loan)
      : producer_(std::move(producer)), loan_(std::move(loan)), buffer_(producer_->alias_pool) {}
  PythonLoan(const PythonLoan&) = delete;
  PythonLoan& operator=(const PythonLoan&) = delete;
  ~PythonLoan() {
    buffer_.free_storage();  // No view is left, so `discard` has nothing to copy.
    discard();
  }

  Loan& get_open_loan() {
    if (fork_generation_ != get_fork_generation()) {
      throw Error{ErrorCode::invalid_state,
                  "a loan was inherited through fork and belongs to the parent"};
    }
    if (loan_) return *loan_;
    throw Error{ErrorCode::invalid_state, "a loan was used after its commit() or discard()"};
  }

  bool commit(PushArguments& arguments, CallMode mode) {
    get_open_loan();
    const SharedProducer producer = producer_;
    commit_attempted_ = true;
    const HandleLock lock{*producer, arguments.wait};
    buffer_.write_back(get_open_loan().bytes());
    buffer_.detach();
    // Other threads must not view or discard the loan while the commit may deliver it.
    Loan loan = *std::exchange(loan_, std::nullopt);
    const ScopeExit restore_if_open{[&] {
      if (loan.bytes().data() == nullptr) return mark_settled();
      loan_ = std::move(loan);
    }};
    const auto call = [&](const PushOptions& options, Pushed& pushed) {
      pushed = to_pushed(loan.commit(options));
    };
    return producer->send(lock, arguments, 0, mode, call) != 0;
  }

  void discard() {
    if (!loan_) return;
    buffer_.detach();
    producer_->discard(*std::exchange(loan_, std::nullopt));
    mark_settled();
  }

  void exit_context(bool failed) {
    if (failed || commit_attempted_ || !loan_) return discard();
    try {
      PushArguments defaults{{}, {}, {}, {}};
      commit(defaults, CallMode::blocking);
    } catch (...) {
      discard();
      throw;
    }
  }

  static int get_buffer(PyObject* object, Py_buffer* view, int flags) {
    try {
      view->obj = nullptr;
      auto& self = py::handle{object}.cast<PythonLoan&>();
      self.buffer_.export_view(object, view, flags, self.get_open_loan().bytes(), true);
      return 0;
    } catch (...) {
      set_python_error();
      return -1;
    }
  }

 private:
  void mark_settled() noexcept {
    buffer_.mark_settled();
    producer_.reset();
  }

  SharedProducer producer_;
  std::optional<Loan> loan_;
  ItemBuffer buffer_;
  unsigned fork_generation_ = get_fork_generation();
  bool commit_attempted_ = false;
};

// `try_push` takes only the first four.
constexpr std::array kPushNames{"item", "id", "key", "type", "timeout", "stop"};

template <CallMode mode>
PyObject* call_push(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                    PyObject* keywords) {
  return translate_exceptions([=] {
    constexpr bool kBlocking = mode == CallMode::blocking;
    std::array<py::handle, kPushNames.size()> values;
    parse_arguments(kBlocking ? "push" : "try_push", std::span{kPushNames}.first(kBlocking ? 6 : 4),
                    1, arguments, count, keywords, values);
    const ByteView item{values[0], "an item"};
    PushArguments options{kBlocking ? to_wait_options(values[4], values[5]) : WaitOptions{kNoWait},
                          values[1], values[2], values[3]};
    return py::bool_{py::handle{self}.cast<PythonProducer&>().push(item.view(), options, mode)};
  });
}

py::object create_loan(const SharedProducer& self, py::handle size, WaitOptions options,
                       CallMode mode) {
  const std::size_t bytes = to_count(size, "size");
  auto loan = wait_for_result<Loan>(*self, std::move(options), [&](const WaitOptions& wait) {
    return self->get_producer().loan(bytes, wait);
  });
  if (loan) return py::cast(std::make_unique<PythonLoan>(self, *std::move(loan)));
  const bool would_block = loan.outcome() == Outcome::timed_out || loan.outcome() == Outcome::full;
  if (mode == CallMode::blocking || !would_block) self->raise_outcome(loan.outcome(), "loan");
  return py::none();
}

void bind_loan(py::module_& module) {
  py::class_<PythonLoan>(
      module, "Loan", py::is_final(), py::module_local(),
      "A writable buffer in the queue's memory, not zeroed. `with` commits it, unless the block "
      "raises or has called commit. Dropped without a commit, it sends nothing.",
      py::custom_type_setup{[](PyHeapTypeObject* heap) {
        heap->ht_type.tp_as_buffer = &heap->as_buffer;
        heap->as_buffer = {PythonLoan::get_buffer, ItemBuffer::release_view};
      }})
      .def_property_readonly("size",
                             [](PythonLoan& self) { return self.get_open_loan().bytes().size(); })
      .def(
          "shrink",
          [](PythonLoan& self, py::handle size) {
            const std::size_t bytes = to_count(size, "size");  // `__index__` may end the loan.
            self.get_open_loan().shrink(bytes);
          },
          py::arg("size"), "Keep only the first `size` bytes.")
      .def(
          "commit",
          [](PythonLoan& self, py::handle id, py::handle key, py::handle type, py::handle timeout,
             py::handle stop) {
            PushArguments arguments{to_wait_options(timeout, stop), id, key, type};
            return self.commit(arguments, CallMode::blocking);
          },
          py::kw_only(), optional_arg("id"), optional_arg("key"), optional_arg("type"),
          optional_arg("timeout"), optional_arg("stop"),
          "As Producer.push. After Full, TimedOut or Cancelled the loan is still open.")
      .def(
          "try_commit",
          [](PythonLoan& self, py::handle id, py::handle key, py::handle type) {
            PushArguments arguments{{kNoWait}, id, key, type};
            return self.commit(arguments, CallMode::nonblocking);
          },
          py::kw_only(), optional_arg("id"), optional_arg("key"), optional_arg("type"),
          "As commit, but raises Full instead of waiting.")
      .def(
          "view", [](py::handle self) { return steal_result(PyMemoryView_FromObject(self.ptr())); },
          "The same as memoryview(self).")
      .def("discard", &PythonLoan::discard, "Free the memory, and send nothing.")
      .def("__enter__", [](py::object self) { return self; })
      .def("__exit__", [](PythonLoan& self, py::handle exception_type, const py::args&) {
        self.exit_context(!exception_type.is_none());
      });
}

}  // namespace

void bind_producer(py::module_& module) {
  bind_loan(module);
  py::class_<PythonProducer, SharedProducer> type{module, "Producer", py::is_final(),
                                                  py::module_local(), "Pushes items."};
  define_handle_methods(type);
  define_fastcall(
      type, "push", call_push<CallMode::blocking>,
      "push($self, /, item, *, id=None, key=None, type=None, timeout=None, stop=None)\n--\n\n"
      "Copy a buffer or str into the queue, parking while it is full. False if `id` "
      "was admitted before. Raises TimedOut, Cancelled or Closed, and then sends nothing.");
  define_fastcall(type, "try_push", call_push<CallMode::nonblocking>,
                  "try_push($self, /, item, *, id=None, key=None, type=None)\n--\n\n"
                  "As push, but raises Full instead of waiting.");
  type.def(py::init<const Queue&, bool>(), py::arg("queue"), py::kw_only(),
           py::arg("busy_poll") = false)
      .def(
          "push_batch",
          [](PythonProducer& self, py::handle items, py::handle key, py::handle item_type,
             py::handle timeout, py::handle stop) {
            PushArguments arguments{to_wait_options(timeout, stop), {}, key, item_type};
            return self.push_batch(items, arguments);
          },
          py::arg("items"), py::kw_only(), optional_arg("key"), optional_arg("type"),
          optional_arg("timeout"), optional_arg("stop"),
          "Push in order, and return the count. An exception's `pushed` is the admitted count.")
      .def(
          "loan",
          [](const SharedProducer& self, py::handle size, py::handle timeout, py::handle stop) {
            return create_loan(self, size, to_wait_options(timeout, stop), CallMode::blocking);
          },
          py::arg("size"), py::kw_only(), optional_arg("timeout"), optional_arg("stop"),
          "Wait for memory to fill in place.")
      .def(
          "try_loan",
          [](const SharedProducer& self, py::handle size) {
            return create_loan(self, size, {kNoWait}, CallMode::nonblocking);
          },
          py::arg("size"), "A Loan, or None if there is no memory now.")
      .def(
          "wait_for_room",
          [](PythonProducer& self, py::handle timeout, py::handle stop) {
            auto slots = wait_for_result<std::size_t>(
                self, to_wait_options(timeout, stop),
                [&](const WaitOptions& wait) { return self.get_producer().wait_for_room(wait); });
            if (!slots) self.raise_outcome(slots.outcome(), "wait for room");
            return *slots;
          },
          py::kw_only(), optional_arg("timeout"), optional_arg("stop"),
          "Wait until a push would not park, and return the number of free slots.")
      .def(
          "wait_for_subscribers",
          [](PythonProducer& self, py::handle count, py::handle timeout, py::handle stop) {
            const auto call = [&, minimum = to_count(count, "count")](const WaitOptions& wait) {
              return Result<bool>{self.get_producer().wait_for_subscribers(minimum, wait)};
            };
            const Outcome outcome =
                wait_for_result<bool>(self, to_wait_options(timeout, stop), call).outcome();
            if (outcome != Outcome::ok) self.raise_outcome(outcome, "wait for subscribers");
          },
          py::arg("count"), py::kw_only(), optional_arg("timeout"), optional_arg("stop"),
          "Wait until there are `count` consumers or, on a broadcast queue, subscriptions.")
      .def(
          "finish",
          [](PythonProducer& self) {
            const HandleLock lock{self};
            return self.get_producer().finish();
          },
          "Count this producer, once, towards `expected_producers`. Returns whether that many "
          "have finished, which closes the queue.");
}

}  // namespace weir::python
