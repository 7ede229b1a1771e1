// Each pop creates a Message, so its type uses the C API: creating a pybind11 instance costs
// several times as much as the pop.

#include "python/message.hpp"

#include <array>

#include "python/module.hpp"
#include "python/waiting.hpp"

namespace weir::python {
namespace {

struct MessageState {
  [[nodiscard]] bool is_inherited() const { return fork_generation != get_fork_generation(); }
  [[nodiscard]] bool is_open() const { return !message.settled() && !is_inherited(); }

  /// Throws in a forked child, because the parent may have settled the item since the fork.
  [[nodiscard]] const Message& get_readable() const {
    if (!is_inherited()) return message;
    throw Error{ErrorCode::invalid_state,
                "a message was inherited through fork and belongs to the parent; copy it first"};
  }

  /// Returns `action(message)`, which must settle the message, move from it or throw.
  auto settle(auto action) {
    buffer.detach();
    const ScopeExit mark_if_settled{[this] {
      if (message.settled()) buffer.mark_settled();
    }};
    return action(message);
  }

  bool ack() {
    return settle([](Message& self) { return self.ack(); });
  }
  void nack(std::optional<Timeout> delay = {}) {
    settle([delay](Message& self) { delay ? self.nack(*delay) : self.nack(); });
  }
  void release() {
    settle([](Message& self) { self.release(); });
  }

  Message message;
  ItemBuffer buffer;  // Destroyed first, since destroying `message` settles it.
  py::object cancellation_history;
  unsigned fork_generation = get_fork_generation();
};

struct MessageObject {
  PyObject base;
  MessageState state;
};

constinit PyTypeObject* message_type = nullptr;
/// A list that weir/_cancellation.py fills. It is never freed.
constinit PyObject* deferred_settlements = nullptr;

MessageState& get_state(py::handle self) {
  return reinterpret_cast<MessageObject*>(self.ptr())->state;
}

py::object create_message(Message&& message, std::shared_ptr<AliasMappingPool> alias_pool,
                          const py::object& cancellation_history) {
  py::object object = steal_result(PyObject_New(PyObject, message_type));
  new (&get_state(object))
      MessageState{std::move(message), ItemBuffer{std::move(alias_pool)}, cancellation_history};
  return object;
}

std::optional<Timeout> to_optional_timeout(py::handle value, const char* parameter) {
  return is_given(value) ? std::optional{to_timeout(value, parameter)} : std::nullopt;
}

py::object get_cancellation_function(const char* name) {
  return py::module_::import("weir._cancellation").attr(name);
}

/// Whether it is `asyncio.CancelledError`. It does not import asyncio.
bool is_cancellation(py::handle exception_type) {
  PyObject* exceptions = PyDict_GetItemString(PyImport_GetModuleDict(), "asyncio.exceptions");
  const py::object type =
      py::getattr(exceptions != nullptr ? exceptions : Py_None, "CancelledError", py::none());
  return PyErr_GivenExceptionMatches(exception_type.ptr(), type.ptr()) != 0;
}

/// For `__exit__`. KeyboardInterrupt and SystemExit do not count as an attempt.
void settle_on_exit(MessageState& state, py::handle exception_type) {
  if (!state.is_open()) return;
  if (exception_type.is_none()) {
    state.ack();
  } else if (PyErr_GivenExceptionMatches(exception_type.ptr(), PyExc_Exception) != 0) {
    state.nack();
  } else if (is_cancellation(exception_type)) {
    const py::object settle_cancelled = get_cancellation_function("settle_cancelled");
    if (!state.is_open()) return;  // The import can release the GIL.
    // The settlement may be deferred, so the item moves to an object that the caller cannot reach.
    const py::object moved =
        state.settle([](Message& message) { return create_message(std::move(message), {}, {}); });
    settle_cancelled(moved, state.cancellation_history);
  } else {
    state.release();
  }
}

void destroy_message(PyObject* self) {
  if (get_state(self).is_open()) {
    const py::error_scope keep_current_error;
    if (PyErr_WarnEx(PyExc_ResourceWarning,
                     "a weir.Message was dropped without an ack, which counts as a nack", 1) != 0) {
      PyErr_WriteUnraisable(nullptr);
    }
  }
  get_state(self).~MessageState();
  PyObject_Free(self);
  Py_DECREF(message_type);
}

PyObject* ack_message(PyObject* self, PyObject*) {
  return translate_exceptions([self] { return py::bool_{get_state(self).ack()}; });
}

PyObject* release_message(PyObject* self, PyObject*) {
  return translate_exceptions([self] {
    get_state(self).release();
    return py::none();
  });
}

/// The argument of a `METH_FASTCALL` function whose only parameter is an optional duration.
std::optional<Timeout> parse_duration(const char* function, const char* parameter,
                                      PyObject* const* arguments, Py_ssize_t count,
                                      PyObject* keywords) {
  py::handle value;
  parse_arguments(function, {&parameter, 1}, 1, arguments, count, keywords, {&value, 1}, 1);
  return to_optional_timeout(value, parameter);
}

PyObject* nack_message(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                       PyObject* keywords) {
  return translate_exceptions([=] {
    get_state(self).nack(parse_duration("nack", "delay", arguments, count, keywords));
    return py::none();
  });
}

PyObject* extend_message_timeout(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                                 PyObject* keywords) {
  return translate_exceptions([=] {
    const auto timeout = parse_duration("extend_timeout", "timeout", arguments, count, keywords);
    return py::bool_{get_state(self).message.extend_timeout(timeout)};
  });
}

PyObject* get_message_bytes(PyObject* self, PyObject*) {
  return translate_exceptions([self] { return from_bytes(get_state(self).get_readable().text()); });
}

PyObject* get_message_text(PyObject* self, PyObject*) {
  return translate_exceptions(
      [self] { return from_text(get_state(self).get_readable().text(), "strict"); });
}

PyObject* create_message_view(PyObject* self, PyObject*) {
  return PyMemoryView_FromObject(self);
}

PyObject* exit_message(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  return translate_exceptions([=] {
    if (count != 3) throw py::type_error{"__exit__() takes 3 arguments"};
    settle_on_exit(get_state(self), arguments[0]);
    return py::none();
  });
}

template <std::string_view (Message::*label)() const&>
PyObject* get_message_label(PyObject* self, void*) {
  return translate_exceptions(
      [self] { return from_text((get_state(self).get_readable().*label)()); });
}

template <auto property>
PyObject* get_message_property(PyObject* self, void*) {
  return translate_exceptions([self] { return py::cast((get_state(self).message.*property)()); });
}

PyObject* get_message_size(PyObject* self, void*) {
  return translate_exceptions(
      [self] { return py::cast(get_state(self).get_readable().bytes().size()); });
}

PyObject* get_retry_delay(PyObject* self, void*) {
  return translate_exceptions([self] {
    const std::chrono::duration<double> delay = get_state(self).get_readable().retry_delay();
    return py::float_{delay.count()};
  });
}

PyObject* format_message(PyObject* self) {
  const Message& message = get_state(self).message;
  return PyUnicode_FromFormat("<weir.Message %llu, attempt %u%s>",
                              static_cast<unsigned long long>(message.sequence()),
                              message.attempt(), message.settled() ? ", settled" : "");
}

int get_message_buffer(PyObject* self, Py_buffer* view, int flags) {
  try {
    view->obj = nullptr;
    get_state(self).buffer.export_view(self, view, flags, get_state(self).get_readable().bytes(),
                                       false);
    return 0;
  } catch (...) {
    set_python_error();
    return -1;
  }
}

PyCFunction to_method(auto* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

PyTypeObject* create_message_type() {
  static auto methods = std::to_array<PyMethodDef>(
      {{"ack", ack_message, METH_NOARGS,
        "ack($self, /)\n--\n\n"
        "Remove the item from the queue. False, with no effect, if `ack_timeout` had passed."},
       {"nack", to_method(nack_message), METH_FASTCALL | METH_KEYWORDS,
        "nack($self, /, delay=None)\n--\n\n"
        "Fail the attempt: the item is dead-lettered, or retried after `delay` or the back-off."},
       {"extend_timeout", to_method(extend_message_timeout), METH_FASTCALL | METH_KEYWORDS,
        "extend_timeout($self, /, timeout=None)\n--\n\n"
        "Restart `ack_timeout`, or set it to `timeout` from now. False if it had passed."},
       {"release", release_message, METH_NOARGS,
        "release($self, /)\n--\n\nRequeue the item without counting this attempt."},
       {"bytes", get_message_bytes, METH_NOARGS, "bytes($self, /)\n--\n\nA copy of the item."},
       {"text", get_message_text, METH_NOARGS, "text($self, /)\n--\n\nThe item, decoded as UTF-8."},
       {"view", create_message_view, METH_NOARGS,
        "view($self, /)\n--\n\nThe same as memoryview(self)."},
       {"__bytes__", get_message_bytes, METH_NOARGS, nullptr},
       {"__enter__", [](PyObject* self, PyObject*) { return Py_NewRef(self); }, METH_NOARGS,
        nullptr},
       {"__exit__", to_method(exit_message), METH_FASTCALL, nullptr},
       {}});
  static auto properties = std::to_array<PyGetSetDef>(
      {{"id", get_message_label<&Message::id>, nullptr, nullptr, nullptr},
       {"key", get_message_label<&Message::key>, nullptr, nullptr, nullptr},
       {"type", get_message_label<&Message::type>, nullptr, nullptr, nullptr},
       {"size", get_message_size, nullptr, "In bytes.", nullptr},
       {"sequence", get_message_property<&Message::sequence>, nullptr,
        "The item's position in the order of admission.", nullptr},
       {"attempt", get_message_property<&Message::attempt>, nullptr, "Starts at 1.", nullptr},
       {"retry_delay", get_retry_delay, nullptr,
        "The seconds of back-off that nack() applies, unless this is the last attempt.", nullptr},
       {"settled", get_message_property<&Message::settled>, nullptr, nullptr, nullptr},
       {}});
  static char doc[] =
      "An item, and a read-only buffer. `with` acks it, or nacks it if the block raises.";
  auto slots = std::to_array<PyType_Slot>(
      {{Py_tp_doc, doc},
       {Py_tp_dealloc, reinterpret_cast<void*>(destroy_message)},
       {Py_tp_repr, reinterpret_cast<void*>(format_message)},
       {Py_tp_methods, methods.data()},
       {Py_tp_getset, properties.data()},
       {Py_bf_getbuffer, reinterpret_cast<void*>(get_message_buffer)},
       {Py_bf_releasebuffer, reinterpret_cast<void*>(ItemBuffer::release_view)},
       {}});
  return create_type("weir._weir.Message", sizeof(MessageObject), slots.data());
}

struct PythonBatch {
  /// Calls `action` with the `MessageState` of each message that is not settled yet.
  void for_each_open(auto action) const {
    for (const py::handle message : messages) {
      if (get_state(message).is_open()) action(get_state(message));
    }
  }

  [[nodiscard]] bool ack() const {
    bool in_time = true;
    for_each_open([&](MessageState& state) { in_time &= state.ack(); });
    return in_time;
  }

  void nack(py::handle delay) const {
    const auto duration = to_optional_timeout(delay, "delay");
    for_each_open([&](MessageState& state) { state.nack(duration); });
  }

  void release() const {
    for_each_open([](MessageState& state) { state.release(); });
  }

  [[nodiscard]] bool extend_timeout(py::handle timeout) const {
    const auto duration = to_optional_timeout(timeout, "timeout");
    bool in_time = true;
    for_each_open([&](MessageState& state) { in_time &= state.message.extend_timeout(duration); });
    return in_time;
  }

  py::tuple messages;
};

}  // namespace

py::object from_message(Message&& message, const MessageContext& context) {
  const bool zero_copy = message.bytes().size() >= kZeroCopyThreshold;
  return create_message(std::move(message), zero_copy ? context.alias_pool : nullptr,
                        context.cancellation_history);
}

py::object from_batch(Batch&& batch, const MessageContext& context) {
  py::tuple messages{batch.size()};
  for (std::size_t i = 0; i < batch.size(); ++i) {
    PyTuple_SET_ITEM(messages.ptr(), static_cast<Py_ssize_t>(i),
                     from_message(std::move(batch[i]), context).release().ptr());
  }
  return py::cast(PythonBatch{std::move(messages)});
}

void settle_deferred_messages() {
  if (PyList_GET_SIZE(deferred_settlements) != 0) get_cancellation_function("settle_deferred")();
}

void bind_message(py::module_& module) {
  deferred_settlements = py::list{}.release().ptr();
  module.attr("deferred_settlements") = py::handle{deferred_settlements};
  message_type = create_message_type();
  module.attr("Message") = py::handle{reinterpret_cast<PyObject*>(message_type)};

  py::class_<PythonBatch>(module, "Batch", py::is_final(), py::module_local(),
                          "Messages popped together. Its methods and `with` apply to each one that "
                          "is not settled yet.")
      .def("ack", &PythonBatch::ack, "False if any was late.")
      .def("nack", &PythonBatch::nack, optional_arg("delay"))
      .def("release", &PythonBatch::release)
      .def("extend_timeout", &PythonBatch::extend_timeout, optional_arg("timeout"),
           "False if any was late.")
      .def("__len__", [](const PythonBatch& self) { return self.messages.size(); })
      .def("__iter__", [](const PythonBatch& self) { return py::iter(self.messages); })
      .def("__getitem__",
           [](const PythonBatch& self, py::handle index) {
             return steal_result(PyObject_GetItem(self.messages.ptr(), index.ptr()));
           })
      .def("__enter__", [](py::object self) { return self; })
      .def("__exit__", [](const PythonBatch& self, py::handle exception_type, const py::args&) {
        self.for_each_open([&](MessageState& state) { settle_on_exit(state, exception_type); });
      });
}

}  // namespace weir::python
