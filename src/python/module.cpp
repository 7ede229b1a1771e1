#include "python/module.hpp"

#include "python/item_buffer.hpp"

namespace weir::python {
namespace {

/// Closes the routes by which Python can reach an invalid C++ object through a pybind11 class.
void harden_class(py::handle type) {
  auto* type_object = reinterpret_cast<PyTypeObject*>(type.ptr());
  py::detail::type_info* info = py::detail::get_type_info(type_object);
  if (info == nullptr) return;
  // After `__new__` without `__init__`, pybind11 calls this to allocate uninitialized storage.
  info->operator_new = [](std::size_t) -> void* {
    throw py::type_error{"a weir object was used before its __init__()"};
  };
  // With pickle protocols 0 and 1, the default `__reduce__` makes pybind11 abort.
  if (!type.attr("__dict__").contains("__reduce__")) {
    const auto reject = [](py::handle self) {
      throw py::type_error{std::format("cannot pickle '{}' object", Py_TYPE(self.ptr())->tp_name)};
    };
    type.attr("__reduce__") = py::cpp_function{reject, py::is_method(type)};
  }
  // All pybind11 classes have one layout, so mutable ones accept `producer.__class__ = Consumer`.
  type_object->tp_flags |= Py_TPFLAGS_IMMUTABLETYPE;
}

}  // namespace
}  // namespace weir::python

PYBIND11_MODULE(_weir, module) {
  using namespace weir::python;

  module.attr("__version__") = WEIR_VERSION;
  ItemBuffer::initialize();
  bind_errors(module);
  bind_waiting(module);
  bind_queue(module);
  bind_message(module);
  bind_consumer(module);
  bind_producer(module);
  bind_policies(module);
  bind_dispatcher(module);
#ifdef WEIR_WITH_JOBS
  bind_store(module);
  bind_processor(module);
#endif
  for (const auto& [name, value] : py::dict{module.attr("__dict__")}) {
    if (PyType_Check(value.ptr())) harden_class(value);
  }
}
