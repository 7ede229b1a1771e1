#pragma once

#include "python/convert.hpp"

namespace weir::python {

void bind_errors(py::module_& module);
void bind_waiting(py::module_& module);
void bind_queue(py::module_& module);
void bind_message(py::module_& module);
void bind_consumer(py::module_& module);
void bind_producer(py::module_& module);
void bind_policies(py::module_& module);
void bind_dispatcher(py::module_& module);
void bind_store(py::module_& module);
void bind_processor(py::module_& module);

/// A keyword argument whose default is None.
inline py::arg_v optional_arg(const char* name) {
  return py::arg(name) = py::none();
}

}  // namespace weir::python
