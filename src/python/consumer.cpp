#include "weir/consumer.hpp"

#include <array>

#include "python/handle.hpp"
#include "python/message.hpp"
#include "python/module.hpp"

namespace weir::python {
namespace {

class PythonConsumer final : public Handle {
 public:
  PythonConsumer(const Queue& queue, const ConsumerOptions& options)
      : Handle(queue.name(), "consumer"),
        consumer_(std::in_place, queue, options),
        context_{std::make_shared<AliasMappingPool>(queue)},
        manual_(options.manual) {}

  Result<py::object> pop(const WaitOptions& options) {
    settle_deferred_messages();
    auto message = wait_for_result<Message>(*this, options, [&](const WaitOptions& wait) {
      return consumer_->pop({wait.timeout, is_endless(options) ? options.stop : wait.stop});
    });
    if (!message) return message.outcome();
    return from_message(*std::move(message), context_);
  }

  Result<py::object> pop_batch(py::handle most, const WaitOptions& options, Timeout linger) {
    const auto call = [&, max_count = to_count(most, "most")](const WaitOptions& wait) {
      return consumer_->pop_batch(
          max_count, {wait.timeout, linger, is_endless(options) ? options.stop : wait.stop});
    };
    settle_deferred_messages();
    auto batch = wait_for_result<Batch>(*this, options, call, !is_blocking(linger));
    if (!batch) return batch.outcome();
    return from_batch(*std::move(batch), context_);
  }

  /// The value of `result`. A `try_` call passes `none_on_timeout`.
  [[nodiscard]] py::object unwrap_result(Result<py::object> result,
                                         bool none_on_timeout = false) const {
    if (result) return *std::move(result);
    if (none_on_timeout && result.outcome() == Outcome::timed_out) return py::none();
    raise_outcome(result.outcome(), "pop");
  }

  void ask(py::handle count) {
    const std::size_t demand = to_count(count, "count");
    const HandleLock lock{*this};
    consumer_->ask(demand);
  }

  int fileno() {
    const HandleLock lock{*this};
    return consumer_->fd();
  }

 private:
  /// The library rejects such a wait, but only if it is passed without `BlockingCall`'s stop token.
  [[nodiscard]] bool is_endless(const WaitOptions& options) const {
    return manual_ && options.timeout.forever() && !options.stop.stop_possible() &&
           consumer_->demand() == 0;
  }

  void run_cleanup() noexcept override { consumer_.reset(); }

  std::optional<Consumer> consumer_;
  MessageContext context_;
  bool manual_;
};

PythonConsumer& get_consumer(PyObject* self) {
  return py::handle{self}.cast<PythonConsumer&>();
}

PyObject* call_pop(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                   PyObject* keywords) {
  return translate_exceptions([=] {
    static constexpr std::array kNames{"timeout", "stop"};
    std::array<py::handle, kNames.size()> values;
    parse_arguments("pop", kNames, 0, arguments, count, keywords, values);
    PythonConsumer& consumer = get_consumer(self);
    return consumer.unwrap_result(consumer.pop(to_wait_options(values[0], values[1])));
  });
}

PyObject* call_try_pop(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                       PyObject* keywords) {
  return translate_exceptions([=] {
    parse_arguments("try_pop", {}, 0, arguments, count, keywords, {});
    PythonConsumer& consumer = get_consumer(self);
    return consumer.unwrap_result(consumer.pop({kNoWait}), true);
  });
}

/// Returns null with no exception, which ends the iteration, on `closed` or after `close()`.
PyObject* get_next_message(PyObject* self) {
  return translate_exceptions([self] {
    PythonConsumer& consumer = get_consumer(self);
    Result<py::object> message = consumer.closed() ? Outcome::closed : consumer.pop({});
    return message ? *std::move(message) : py::object{};
  });
}

PyObject* iterate_consumer(PyObject* self) {
  return translate_exceptions([self] {
    get_consumer(self).require_open();
    return py::reinterpret_borrow<py::object>(self);
  });
}

}  // namespace

void bind_consumer(py::module_& module) {
  py::class_<PythonConsumer> type{
      module,
      "Consumer",
      py::is_final(),
      py::module_local(),
      "Pops items. Iteration ends once the queue is closed and drained, or the consumer closed.",
      py::custom_type_setup{[](PyHeapTypeObject* heap) {
        heap->ht_type.tp_iter = iterate_consumer;
        heap->ht_type.tp_iternext = get_next_message;
      }}};
  define_handle_methods(type);
  define_fastcall(
      type, "pop", call_pop,
      "pop($self, /, *, timeout=None, stop=None)\n--\n\n"
      "Wait for a Message. Raises TimedOut, Cancelled, or Closed once the queue is drained.");
  define_fastcall(
      type, "try_pop", call_try_pop,
      "try_pop($self, /)\n--\n\nA Message, or None if there is none now. Raises Closed.");
  type.def(py::init([](const Queue& queue, py::handle max_demand, py::handle min_demand,
                       bool manual, py::handle item_type, py::handle partition, py::handle name,
                       bool busy_poll, py::handle ack_timeout, py::handle keep_latest) {
             return std::make_unique<PythonConsumer>(
                 queue, ConsumerOptions{.max_demand = to_count(max_demand, "max_demand"),
                                        .min_demand = to_optional_count(min_demand, "min_demand"),
                                        .manual = manual,
                                        .type = to_text(item_type, "type"),
                                        .partition = to_optional_count(partition, "partition"),
                                        .name = to_text(name, "name"),
                                        .busy_poll = busy_poll,
                                        .interrupt_check = check_interrupt,
                                        .ack_timeout = to_timeout(ack_timeout, "ack_timeout"),
                                        .keep_latest = to_count(keep_latest, "keep_latest")});
           }),
           py::arg("queue"), py::kw_only(), py::arg("max_demand") = ConsumerOptions{}.max_demand,
           optional_arg("min_demand"), py::arg("manual") = false, py::arg("type") = "",
           optional_arg("partition"), py::arg("name") = "", py::arg("busy_poll") = false,
           optional_arg("ack_timeout"), py::arg("keep_latest") = 0)
      .def(
          "pop_batch",
          [](PythonConsumer& self, py::handle max_count, py::handle timeout, py::handle linger,
             py::handle stop) {
            return self.unwrap_result(self.pop_batch(max_count, to_wait_options(timeout, stop),
                                                     to_seconds(linger, "linger")));
          },
          py::arg("most"), py::kw_only(), optional_arg("timeout"), py::arg("linger") = 0,
          optional_arg("stop"),
          "From 1 to `most` items: wait `timeout` for the first, then `linger` for the rest.")
      .def(
          "try_pop_batch",
          [](PythonConsumer& self, py::handle max_count) {
            return self.unwrap_result(self.pop_batch(max_count, {kNoWait}, kNoWait), true);
          },
          py::arg("most"), "A Batch, or None if there is no item now. Raises Closed.")
      .def("ask", &PythonConsumer::ask, py::arg("count"), "Add to a manual consumer's demand.")
      .def("fileno", &PythonConsumer::fileno,
           "A descriptor that becomes readable when try_pop may return an item or raise.");
}

}  // namespace weir::python
