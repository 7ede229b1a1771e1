#pragma once

// Conversion of values and errors between Python and C++. Every function requires the GIL.

#include <pybind11/pybind11.h>

#include <chrono>
#include <concepts>
#include <cstddef>
#include <format>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "weir/error.hpp"
#include "weir/options.hpp"
#include "weir/outcome.hpp"

namespace weir::python {

namespace py = pybind11;

/// Calls `function` at the end of its scope.
template <class Function>
struct ScopeExit {
  ~ScopeExit() { function(); }
  Function function;
};

/// Takes ownership of the new reference that a C API call returned, or throws if the call failed.
inline py::object steal_result(PyObject* result) {
  if (result == nullptr) throw py::error_already_set{};
  return py::reinterpret_steal<py::object>(result);
}

/// Whether an optional argument was passed and is not None. `parse_arguments` leaves null for none.
inline bool is_given(py::handle argument) {
  return argument && !argument.is_none();
}

/// The bytes of a `str`, as UTF-8, or of any contiguous buffer. They stay valid without the GIL.
class ByteView {
 public:
  ByteView(py::handle source, const char* parameter);
  ByteView(const ByteView&) = delete;
  ByteView& operator=(const ByteView&) = delete;
  ~ByteView() {
    if (buffer_.obj != nullptr) PyBuffer_Release(&buffer_);
  }

  [[nodiscard]] std::string_view view() const { return view_; }

 private:
  std::string_view view_;
  py::object owner_;
  Py_buffer buffer_{};
};

// In these functions, `parameter` is the name to use in an error message.
[[noreturn]] void throw_type_error(py::handle value, const char* parameter, const char* expected);
std::string to_text(py::handle value, const char* parameter);
std::size_t to_count(py::handle value, const char* parameter);
std::optional<std::size_t> to_optional_count(py::handle value, const char* parameter);
/// From seconds or a `timedelta`.
std::chrono::duration<double> to_seconds(py::handle value, const char* parameter);
/// None means no timeout.
Timeout to_timeout(py::handle value, const char* parameter = "timeout");

/// An integer from 0 to the maximum of `T`.
template <std::unsigned_integral T>
T to_unsigned(py::handle value, const char* parameter) {
  const std::size_t count = to_count(value, parameter);
  if (std::in_range<T>(count)) return static_cast<T>(count);
  throw Error{ErrorCode::invalid_argument, std::format("{} must be at most {}, not {}", parameter,
                                                       std::numeric_limits<T>::max(), count)};
}

/// The choice whose `to_string` is `value`.
template <class Enum>
std::optional<Enum> to_choice(py::handle value, const char* parameter,
                              std::initializer_list<Enum> choices) {
  if (!is_given(value)) return std::nullopt;
  const std::string text = to_text(value, parameter);
  std::string names;
  for (const Enum choice : choices) {
    if (text == to_string(choice)) return choice;
    names += std::format("{}'{}'", names.empty() ? "" : ", ", to_string(choice));
  }
  throw py::value_error{std::format("{} must be one of {}, not '{}'", parameter, names, text)};
}

/// By default, invalid UTF-8 bytes become lone surrogates, which `ByteView` restores.
py::object from_text(std::string_view text, const char* errors = "surrogateescape");
py::object from_bytes(std::string_view bytes);

/// Text becomes a `str`, an enumerator its name, and an empty optional None.
template <class T>
py::object to_python(const T& value) {
  if constexpr (std::is_base_of_v<py::object, T>) {
    return value;
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    return from_text(value);
  } else if constexpr (std::is_enum_v<T>) {
    return from_text(to_string(value));
  } else if constexpr (requires { value.has_value(); }) {
    return value ? to_python(*value) : py::none();
  } else {
    return py::cast(value);
  }
}

/// A class of the module `weir._types`.
py::object get_type(const char* name);
/// An instance of a data class. `fields` are in the order of its definition.
py::object make_record(py::handle type, const auto&... fields) {
  return type(to_python(fields)...);
}

py::list make_list(const auto& range, auto convert) {
  py::list list;
  for (const auto& element : range) list.append(convert(element));
  return list;
}

[[noreturn]] void raise_error(py::handle type, std::string_view message);
/// Raises `Cancelled` or `TimedOut` for `operation`, according to `outcome`.
[[noreturn]] void raise_wait_error(Outcome outcome, std::string_view operation);
/// Sets Python's current exception from the C++ exception that is being handled.
void set_python_error() noexcept;

/// Runs the body of a function that the interpreter calls directly.
PyObject* translate_exceptions(auto body) noexcept {
  try {
    return py::object{body()}.release().ptr();
  } catch (...) {
    set_python_error();
    return nullptr;
  }
}

/// Stores the arguments of a `METH_FASTCALL` call in `values`, in the order of `names`. The first
/// `positional_count` may be positional, and all but the last `optional_count` of those are
/// required.
void parse_arguments(const char* function, std::span<const char* const> names,
                     std::size_t positional_count, PyObject* const* arguments, Py_ssize_t count,
                     PyObject* keywords, std::span<py::handle> values,
                     std::size_t optional_count = 0);

using FastCall = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*);

/// Adds a method that bypasses pybind11's dispatch, which costs more than a push or pop does.
void define_fastcall(py::handle type, const char* name, FastCall function, const char* doc);

/// An immutable type that Python code cannot instantiate. It is never freed.
PyTypeObject* create_type(const char* name, int instance_size, PyType_Slot* slots);

}  // namespace weir::python
