# The tests need the interpreter that the system's pytest belongs to, not the first on PATH.
if(WEIR_BUILD_TESTS AND NOT DEFINED ENV{VIRTUAL_ENV} AND EXISTS /usr/bin/python3)
  set(Python_EXECUTABLE /usr/bin/python3 CACHE FILEPATH "The Python to build the module for")
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
set(WEIR_PYTHON ${Python_EXECUTABLE} CACHE INTERNAL "")
find_path(WEIR_PYBIND11_INCLUDE_DIR pybind11/pybind11.h REQUIRED
  DOC "pybind11's headers (Debian: pybind11-dev)")

Python_add_library(weir_python MODULE WITH_SOABI
  consumer.cpp
  convert.cpp
  daemon_threads.cpp
  dispatcher.cpp
  handle.cpp
  item_buffer.cpp
  message.cpp
  module.cpp
  policy.cpp
  producer.cpp
  queue.cpp
  waiting.cpp)
weir_target(weir_python)
weir_link_static_libstdcxx(weir_python)
# The whole package is laid out in the build directory, for PYTHONPATH=build/python.
set(package_dir ${PROJECT_BINARY_DIR}/python/weir)
set_target_properties(weir_python PROPERTIES
  OUTPUT_NAME _weir LIBRARY_OUTPUT_DIRECTORY ${package_dir} CXX_VISIBILITY_PRESET hidden)
target_include_directories(weir_python PRIVATE ..)
target_include_directories(weir_python SYSTEM PRIVATE ${WEIR_PYBIND11_INCLUDE_DIR})
target_compile_definitions(weir_python PRIVATE WEIR_VERSION="${PROJECT_VERSION}")
# pybind11 is slow to optimise, and the time per item is spent in the library.
target_compile_options(weir_python PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_options(weir_python PRIVATE LINKER:--exclude-libs,ALL)
file(STRINGS daemon_threads.cpp wrapped REGEX "^WEIR_WRAP")
list(TRANSFORM wrapped REPLACE "^WEIR_WRAP.([A-Za-z_]+).*" "LINKER:--wrap=\\1")
target_link_options(weir_python PRIVATE ${wrapped})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS daemon_threads.cpp)

if(TARGET weir::jobs)
  target_sources(weir_python PRIVATE jobs_processor.cpp jobs_store.cpp)
  target_compile_definitions(weir_python PRIVATE WEIR_WITH_JOBS)
  target_link_libraries(weir_python PRIVATE weir::jobs)
endif()
target_link_libraries(weir_python PRIVATE weir::weir)  # Last, because weir::jobs needs its members.

# The tests load a sanitized module by preloading GCC's shared ASan runtime. Under any other
# sanitizer or compiler, the target exists only for clang-tidy.
if(WEIR_SANITIZE MATCHES "address" AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_target_properties(weir_python PROPERTIES WEIR_PRELOAD_ASAN ON)
elseif(WEIR_SANITIZE)
  set_target_properties(weir_python PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

foreach(file __init__.py _cancellation.py _job_types.py _types.py _weir.pyi aio.py jobs.py policy.py
    py.typed)
  configure_file(weir/${file} ${package_dir}/${file} COPYONLY)
endforeach()
