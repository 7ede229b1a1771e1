#include "python/convert.hpp"

#include <algorithm>
#include <cmath>
#include <new>

#include "python/module.hpp"

namespace weir::python {
namespace {

/// The exception classes, indexed by `ErrorCode`. It is a list that is never freed.
constinit PyObject* error_classes = nullptr;

void set_error(py::handle type, std::string_view text, int error_number = 0) {
  const py::object error = type(from_text(text, "backslashreplace"));
  if (error_number != 0) error.attr("errno") = error_number;
  PyErr_SetObject(type.ptr(), error.ptr());
}

}  // namespace

void bind_errors(py::module_& module) {
  const py::object base = get_type("Error");
  py::list classes;
  classes.append(base);  // For `ErrorCode::other`.
  for (std::uint8_t index = 1; to_string(ErrorCode{index}) != "unknown"; ++index) {
    const std::string_view code = to_string(ErrorCode{index});
    // `not_found` becomes NotFoundError. SystemError is a built-in name.
    const py::str words{ErrorCode{index} == ErrorCode::system ? "system_call" : code};
    const py::str name = words.attr("title")().attr("replace")("_", "") + py::str{"Error"};
    module.attr(name) =
        py::type::of(base)(name, py::make_tuple(base),
                           py::dict{py::arg("code") = code, py::arg("__module__") = "weir"});
    classes.append(module.attr(name));
  }
  error_classes = classes.release().ptr();
  py::register_local_exception_translator([](std::exception_ptr error) {
    try {
      std::rethrow_exception(std::move(error));
    } catch (...) {
      set_python_error();
    }
  });
}

void throw_type_error(py::handle value, const char* parameter, const char* expected) {
  throw py::type_error{
      std::format("{} must be {}, not {}", parameter, expected, Py_TYPE(value.ptr())->tp_name)};
}

ByteView::ByteView(py::handle source, const char* parameter)
    : owner_(py::reinterpret_borrow<py::object>(source)) {
  if (PyUnicode_Check(source.ptr())) {
    Py_ssize_t size = 0;
    if (const char* text = PyUnicode_AsUTF8AndSize(source.ptr(), &size)) {
      view_ = {text, static_cast<std::size_t>(size)};
      return;
    }
    PyErr_Clear();
    owner_ = steal_result(PyUnicode_AsEncodedString(source.ptr(), "utf-8", "surrogateescape"));
  }
  if (PyBytes_Check(owner_.ptr())) {
    view_ = {PyBytes_AS_STRING(owner_.ptr()),
             static_cast<std::size_t>(PyBytes_GET_SIZE(owner_.ptr()))};
    return;
  }
  if (PyObject_CheckBuffer(source.ptr()) == 0)
    throw_type_error(source, parameter, "bytes-like or a str");
  // With other flags, `ItemBuffer::export_view` would pin a message that is pushed directly.
  if (PyObject_GetBuffer(source.ptr(), &buffer_, PyBUF_FULL_RO) != 0) throw py::error_already_set{};
  if (PyBuffer_IsContiguous(&buffer_, 'C') == 0) {
    PyBuffer_Release(&buffer_);
    raise_error(PyMemoryView_Check(source.ptr()) ? PyExc_BufferError : PyExc_ValueError,
                std::format("{} must be C-contiguous", parameter));
  }
  // In a struct format string, colons delimit a field's name.
  bool in_name = false;
  for (const char code : std::string_view{buffer_.format != nullptr ? buffer_.format : ""}) {
    in_name ^= code == ':';
    if (code != 'O' || in_name) continue;
    PyBuffer_Release(&buffer_);
    throw py::type_error{
        std::format("{} holds Python objects, which are invalid in another process", parameter)};
  }
  view_ = {static_cast<const char*>(buffer_.buf), static_cast<std::size_t>(buffer_.len)};
}

std::string to_text(py::handle value, const char* parameter) {
  return std::string{ByteView{value, parameter}.view()};
}

std::size_t to_count(py::handle value, const char* parameter) {
  if (PyIndex_Check(value.ptr()) == 0) throw_type_error(value, parameter, "an int");
  const Py_ssize_t count = PyNumber_AsSsize_t(value.ptr(), PyExc_OverflowError);
  if (PyErr_Occurred() != nullptr) throw py::error_already_set{};
  if (count < 0)
    throw py::value_error{std::format("{} must be 0 or more, not {}", parameter, count)};
  return static_cast<std::size_t>(count);
}

std::optional<std::size_t> to_optional_count(py::handle value, const char* parameter) {
  return is_given(value) ? std::optional{to_count(value, parameter)} : std::nullopt;
}

std::chrono::duration<double> to_seconds(py::handle value, const char* parameter) {
  if (PyNumber_Check(value.ptr()) == 0) {
    if (!py::hasattr(value, "total_seconds"))
      throw_type_error(value, parameter, "seconds or a timedelta");
    return to_seconds(value.attr("total_seconds")(), parameter);
  }
  const double seconds = PyFloat_AsDouble(value.ptr());
  if (PyErr_Occurred() != nullptr) throw py::error_already_set{};
  if (std::isnan(seconds)) throw py::value_error{std::format("{} must not be NaN", parameter)};
  return std::chrono::duration<double>{seconds};
}

Timeout to_timeout(py::handle value, const char* parameter) {
  return is_given(value) ? Timeout{to_seconds(value, parameter)} : Timeout{};
}

py::object from_text(std::string_view text, const char* errors) {
  return steal_result(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), errors));
}

py::object from_bytes(std::string_view bytes) {
  return steal_result(
      PyBytes_FromStringAndSize(bytes.data(), static_cast<Py_ssize_t>(bytes.size())));
}

py::object get_type(const char* name) {
  // Leaked, because code that runs during finalization needs it. `bind_errors` does the import.
  static const py::handle types = py::module_::import("weir._types").release();
  return types.attr(name);
}

void raise_error(py::handle type, std::string_view message) {
  set_error(type, message);
  throw py::error_already_set{};
}

void raise_wait_error(Outcome outcome, std::string_view operation) {
  const bool cancelled = outcome == Outcome::cancelled;
  raise_error(get_type(cancelled ? "Cancelled" : "TimedOut"),
              std::format("{} {}", operation, cancelled ? "was cancelled" : "timed out"));
}

void set_python_error() noexcept {
  try {
    try {
      throw;
    } catch (const Error& error) {
      set_error(PyList_GET_ITEM(error_classes, std::to_underlying(error.code())), error.what(),
                error.system_error().value());
    }
  } catch (py::error_already_set& error) {
    // Not `restore`, which pybind11 allows only once for all copies of an exception.
    PyErr_Restore(error.type().inc_ref().ptr(), error.value().inc_ref().ptr(),
                  error.trace().inc_ref().ptr());
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

void parse_arguments(const char* function, std::span<const char* const> names,
                     std::size_t positional_count, PyObject* const* arguments, Py_ssize_t count,
                     PyObject* keywords, std::span<py::handle> values, std::size_t optional_count) {
  if (std::cmp_greater(count, positional_count)) {
    throw py::type_error{std::format("{}() takes {} positional arguments but {} were given",
                                     function, positional_count, count)};
  }
  std::copy_n(arguments, count, values.begin());
  for (Py_ssize_t i = 0; keywords != nullptr && i < PyTuple_GET_SIZE(keywords); ++i) {
    PyObject* keyword = PyTuple_GET_ITEM(keywords, i);
    const auto name = std::ranges::find_if(names, [keyword](const char* candidate) {
      return PyUnicode_CompareWithASCIIString(keyword, candidate) == 0;
    });
    if (name == names.end()) {
      throw py::type_error{
          std::format("{}() has no argument '{}'", function, to_text(keyword, "a keyword"))};
    }
    py::handle& value = values[static_cast<std::size_t>(name - names.begin())];
    if (value) throw py::type_error{std::format("{}() got '{}' twice", function, *name)};
    value = arguments[count + i];
  }
  for (std::size_t i = 0; i < positional_count - optional_count; ++i) {
    if (!values[i]) throw py::type_error{std::format("{}() requires '{}'", function, names[i])};
  }
}

void define_fastcall(py::handle type, const char* name, FastCall function, const char* doc) {
  // The descriptor points to its definition for the life of the process.
  auto* definition =
      new PyMethodDef{name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function)),
                      METH_FASTCALL | METH_KEYWORDS, doc};
  type.attr(name) =
      steal_result(PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(type.ptr()), definition));
}

PyTypeObject* create_type(const char* name, int instance_size, PyType_Slot* slots) {
  PyType_Spec spec{
      name, instance_size, 0,
      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  return reinterpret_cast<PyTypeObject*>(steal_result(PyType_FromSpec(&spec)).release().ptr());
}

}  // namespace weir::python
