#include "weir/queue.hpp"

#include <algorithm>
#include <type_traits>
#include <vector>

#include "python/module.hpp"
#include "python/waiting.hpp"
#include "queue/queue_options.hpp"
#include "weir/info_fields.hpp"

namespace weir::python {
namespace {

template <class T>
std::optional<T> to_option(py::handle value, const char* parameter) {
  if (!is_given(value)) return std::nullopt;
  if constexpr (std::is_same_v<T, Mode>) {
    return to_choice(value, parameter, {Mode::shared, Mode::broadcast, Mode::dispatched});
  } else if constexpr (std::is_same_v<T, Overflow>) {
    return to_choice(value, parameter, {Overflow::park, Overflow::drop_oldest});
  } else if constexpr (std::is_same_v<T, std::chrono::nanoseconds>) {
    // The library checks the range. This bound only prevents an overflow.
    constexpr std::chrono::duration<double> kBound = std::chrono::years{100};
    return std::chrono::round<T>(std::clamp(to_seconds(value, parameter), -kBound, kBound));
  } else {
    return to_unsigned<T>(value, parameter);
  }
}

/// The names of the members of `QueueOptions`, separated by commas.
std::string join_option_names() {
  std::string names;
  detail::for_each_option([&](const char* name, auto) {
    names += std::format("{}{}", names.empty() ? "" : ", ", name);
  });
  return names;
}

QueueOptions to_queue_options(const py::kwargs& keywords) {
  QueueOptions options;
  for (const auto& [keyword, value] : keywords) {
    const std::string option = to_text(keyword, "a keyword");
    bool known = false;
    detail::for_each_option(
        [&]<class T>(const char* name, std::optional<T> QueueOptions::* member) {
          if (option != name) return;
          known = true;
          options.*member = to_option<T>(value, name);
        });
    if (!known) {
      throw py::type_error{std::format("{} is not a queue option; the options are {}",
                                       std::string{py::repr(keyword)}, join_option_names())};
    }
  }
  return options;
}

std::string add_option_names(std::string_view doc) {
  return std::format("{}\n\nOptions: {}.", doc, join_option_names());
}

using Opener = Queue (*)(std::string_view, const QueueOptions&);

void define_opener(py::class_<Queue>& type, const char* method, Opener opener, const char* doc) {
  type.def_static(
      method,
      [opener](py::handle name, const py::kwargs& keywords) {
        const QueueOptions options = to_queue_options(keywords);
        const std::string text = to_text(name, "name");
        return call_without_gil([&] { return opener(text, options); });
      },
      py::arg("name"), add_option_names(doc).c_str());
}

Queue create_temporary_queue(const py::kwargs& keywords) {
  const QueueOptions options = to_queue_options(keywords);
  return call_without_gil([&] { return Queue::create_temporary(options); });
}

bool remove_queue(py::handle name) {
  const std::string text = to_text(name, "name");
  return call_without_gil([&] { return Queue::remove(text); });
}

Queue open_queue(py::handle name) {
  const std::string text = to_text(name, "name");
  return call_without_gil([&] { return Queue::open(text); });
}

/// The data class in `weir._types` for a struct of weir/info.hpp.
template <class T>
constexpr std::string_view kClassName;
template <>
constexpr std::string_view kClassName<ItemInfo> = "ItemInfo";
template <>
constexpr std::string_view kClassName<BlockedKeyInfo> = "BlockedKeyInfo";
template <>
constexpr std::string_view kClassName<ParkedInfo> = "ParkedInfo";
template <>
constexpr std::string_view kClassName<ProducerInfo> = "ProducerInfo";
template <>
constexpr std::string_view kClassName<ConsumerInfo> = "ConsumerInfo";
template <>
constexpr std::string_view kClassName<DispatcherInfo> = "DispatcherInfo";
template <>
constexpr std::string_view kClassName<SubscriptionInfo> = "SubscriptionInfo";
template <>
constexpr std::string_view kClassName<QueueInfo> = "QueueInfo";

/// Converts a `QueueInfo`, or any part of one.
template <class T>
py::object from_info(const T& value) {
  if constexpr (!kClassName<T>.empty()) {
    py::dict fields;
    for_each_field(
        value, [&fields](const char* name, const auto& field) { fields[name] = from_info(field); });
    if constexpr (std::is_same_v<T, ItemInfo>) fields["bytes"] = from_bytes(value.bytes);
    return get_type(std::string{kClassName<T>}.c_str())(**fields);
  } else if constexpr (requires { value.has_value(); }) {
    return value ? from_info(*value) : py::none();
  } else if constexpr (requires { requires !kClassName<typename T::value_type>.empty(); }) {
    return make_list(value, from_info<typename T::value_type>);
  } else if constexpr (std::is_same_v<T, std::chrono::milliseconds>) {
    return py::float_{std::chrono::duration<double>{value}.count()};
  } else {
    return to_python(value);
  }
}

py::object get_queue_info(const Queue& queue, py::handle items, py::handle bytes) {
  const InfoOptions options{to_count(items, "items"), to_count(bytes, "bytes")};
  return from_info(call_without_gil([&] { return queue.info(options); }));
}

/// The queues for which this thread is inside `drain_dead_letters`.
thread_local std::vector<std::string> draining_queue_names;

/// Rejects a call that would wait, uninterruptibly, for a lock that this thread holds.
void throw_if_draining(std::string_view name) {
  if (!std::ranges::contains(draining_queue_names, name)) return;
  throw Error{ErrorCode::invalid_state,
              std::format("queue '{}': consume cannot requeue, purge, drain or resize the queue "
                          "that it is draining",
                          name)};
}

Queue resize_queue(std::string_view name, const QueueOptions& options) {
  throw_if_draining(name);
  return Queue::resize(name, options);
}

Queue::Sequences to_sequences(py::handle sequences) {
  if (!is_given(sequences)) return std::nullopt;
  if (PyBytes_Check(sequences.ptr()) || !py::isinstance<py::iterable>(sequences))
    throw_type_error(sequences, "sequences", "an iterable of ints");
  std::vector<std::uint64_t> result;
  for (const py::handle sequence : py::iter(sequences))
    result.push_back(to_count(sequence, "a sequence"));
  return result;
}

/// Releases the GIL, which a concurrent `drain_dead_letters` needs before it releases its lock.
template <auto method>
std::size_t change_dead_letters(const Queue& queue, py::handle sequences) {
  throw_if_draining(queue.name());
  const Queue::Sequences selection = to_sequences(sequences);
  return call_without_gil([&] { return (queue.*method)(selection); });
}

std::size_t drain_dead_letters(const Queue& queue, py::handle consume, py::handle sequences) {
  throw_if_draining(queue.name());
  if (PyCallable_Check(consume.ptr()) == 0) throw_type_error(consume, "consume", "callable");
  const Queue::Sequences selection = to_sequences(sequences);
  const auto sink = [&, generation = get_fork_generation()](std::span<const ItemInfo> items) {
    const WithGil gil;
    const py::tuple arguments = py::make_tuple(make_list(items, from_info<ItemInfo>));
    PyObject* result = PyObject_CallObject(consume.ptr(), arguments.ptr());
    if (generation != get_fork_generation()) exit_forked_child();
    // The items would be purged although the coroutine has not run.
    if (const py::object value = steal_result(result); PyCoro_CheckExact(value.ptr())) {
      value.attr("close")();
      throw py::type_error{"consume returned a coroutine, but must be synchronous"};
    }
  };
  draining_queue_names.push_back(queue.name());
  const ScopeExit end_draining{[] { draining_queue_names.pop_back(); }};
  return call_without_gil([&] { return queue.drain_dead_letters(sink, selection); });
}

}  // namespace

void bind_queue(py::module_& module) {
  py::class_<Queue> type{module, "Queue", py::is_final(), py::module_local(),
                         "A handle to a queue file, for any thread. It pickles by name."};
  define_opener(type, "create", &Queue::create,
                "Create the queue. Raises AlreadyExistsError if it exists.");
  define_opener(type, "open_or_create", &Queue::open_or_create,
                "Raises Error if the queue exists and differs in an option that was passed.");
  define_opener(type, "resize", &resize_queue,
                "Change options, and keep all content. Raises BusyError while peers are attached.");
  type.def_static("create_temporary", &create_temporary_queue,
                  add_option_names("A queue with no file, freed when no process has it.").c_str())
      .def_static("open", &open_queue, py::arg("name"),
                  "Raises NotFoundError if it does not exist.")
      .def_static("remove", &remove_queue, py::arg("name"),
                  "Close the queue and delete it with its items. False if there is none.")
      .def_static(
          "list", [] { return make_list(Queue::list(), to_python<std::string>); },
          "The queues' names, sorted.")
      .def_property_readonly("name", [](const Queue& self) { return from_text(self.name()); })
      .def_property_readonly("closed", &Queue::closed)
      .def("info", &get_queue_info, py::kw_only(), py::arg("items") = InfoOptions{}.items,
           py::arg("bytes") = InfoOptions{}.bytes,
           "A snapshot, with the first `bytes` of up to `items` waiting items and dead letters.")
      .def(
          "close", [](const Queue& self) { call_without_gil([&] { self.close(); }); },
          "End all pushes, in every process, permanently. Admitted items are still delivered.")
      .def("requeue_dead_letters", &change_dead_letters<&Queue::requeue_dead_letters>,
           optional_arg("sequences"),
           "Requeue the dead letters that have these sequences, or all. Returns the count.")
      .def("purge_dead_letters", &change_dead_letters<&Queue::purge_dead_letters>,
           optional_arg("sequences"),
           "Delete the dead letters that have these sequences, or all. Returns the count.")
      .def("drain_dead_letters", &drain_dead_letters, py::arg("consume"), optional_arg("sequences"),
           "Pass whole dead letters to `consume` as lists of ItemInfo, oldest first, and purge "
           "each list for which it returns. Returns the count.")
      .def(
          "remove_subscription",
          [](const Queue& self, py::handle name) {
            const std::string text = to_text(name, "name");
            return call_without_gil([&] { return self.remove_subscription(text); });
          },
          py::arg("name"), "Remove a named broadcast subscription. False if there is none.")
      .def("__repr__",
           [](const Queue& self) {
             return py::str("<weir.Queue {!r}>").format(from_text(self.name()));
           })
      .def("__reduce__",
           [](py::handle self) { return py::module_::import("weir").attr("_reduce_queue")(self); });
}

}  // namespace weir::python
