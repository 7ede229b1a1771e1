get_target_property(preload_asan weir_python WEIR_PRELOAD_ASAN)
if(CMAKE_CROSSCOMPILING OR (WEIR_SANITIZE AND NOT preload_asan))
  return()
endif()

set(environment PYTHONPATH=${PROJECT_BINARY_DIR}/python WEIR_COMMAND=${PROJECT_BINARY_DIR}/bin/weir)
set(areas buffers memory_safety)
if(preload_asan)
  # The interpreter links neither library, and ASan must find __cxa_throw when it starts.
  set(preload)
  foreach(library libasan.so libstdc++.so)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${library}
      OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    string(APPEND preload "${path}:")
  endforeach()
  # pymalloc would hide freed objects from ASan, and the interpreter leaks at exit by design.
  list(APPEND environment LD_PRELOAD=${preload} PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0)
else()
  list(APPEND areas ack_timeout aio cancellation dispatch errors operations processes queue retry
    waiting)
  if(TARGET weir::jobs)
    list(APPEND areas jobs)
  endif()
  if(WEIR_BUILD_TOOLS)
    list(APPEND areas command)
  endif()
endif()
foreach(area IN LISTS areas)
  # With --capture=sys, a sanitizer's report on descriptor 2 survives the abort.
  add_test(NAME Python.${area}
    COMMAND ${WEIR_PYTHON} -X dev -B -m pytest -q -p no:cacheprovider --capture=sys
            ${CMAKE_CURRENT_SOURCE_DIR}/test_${area}.py)
  set_tests_properties(Python.${area} PROPERTIES
    TIMEOUT 120 LABELS python ENVIRONMENT "${environment}")
endforeach()
