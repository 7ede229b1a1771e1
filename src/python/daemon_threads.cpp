// A finalizing interpreter terminates a daemon thread that requests the GIL, by unwinding its
// stack. The binding's destructors would then access Python objects without the GIL. The process is
// about to exit, so the thread blocks indefinitely instead.
//
// Any function that acquires the GIL or runs Python code can start that unwinding, and pybind11
// calls many. The linker's --wrap redirects the module's calls here: see CMakeLists.txt.

#include <Python.h>
#include <unistd.h>

namespace weir::python {
namespace {

template <class Result, class... Arguments>
Result call_or_block(Result (*function)(Arguments...), Arguments... arguments) noexcept {
  try {
    return function(arguments...);
  } catch (...) {  // The C API throws nothing else.
    for (;;) ::pause();
  }
}

}  // namespace

#define WEIR_WRAP(name, parameters, ...)                          \
  decltype(name) real_##name asm("__real_" #name);                \
  decltype(name) wrapped_##name asm("__wrap_" #name);             \
  auto wrapped_##name parameters->decltype(name(__VA_ARGS__)) {   \
    return call_or_block(real_##name __VA_OPT__(, ) __VA_ARGS__); \
  }

WEIR_WRAP(PyGILState_Ensure, (), )
WEIR_WRAP(PyEval_RestoreThread, (PyThreadState * state), state)
WEIR_WRAP(PyEval_AcquireThread, (PyThreadState * state), state)
WEIR_WRAP(PyObject_Call, (PyObject * callable, PyObject* values, PyObject* keywords), callable,
          values, keywords)
WEIR_WRAP(PyObject_CallObject, (PyObject * callable, PyObject* values), callable, values)
WEIR_WRAP(PyIter_Next, (PyObject * iterator), iterator)
WEIR_WRAP(PySequence_Tuple, (PyObject * iterable), iterable)
WEIR_WRAP(PyObject_Repr, (PyObject * object), object)
WEIR_WRAP(PyObject_Str, (PyObject * object), object)
WEIR_WRAP(PyObject_IsInstance, (PyObject * object, PyObject* type), object, type)
WEIR_WRAP(PyObject_GetAttrString, (PyObject * object, const char* name), object, name)
WEIR_WRAP(PyImport_ImportModule, (const char* name), name)
WEIR_WRAP(_Py_Dealloc, (PyObject * object), object)

}  // namespace weir::python
