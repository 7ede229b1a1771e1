cmake_minimum_required(VERSION 4.4)
project(weir VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "Lock-free shared-memory messaging between Linux processes")
include(cmake/CheckCompiler.cmake)

# Inside another project, only the library is built.
option(WEIR_BUILD_TOOLS "Build the weir command" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_BUILD_BENCH "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_BUILD_JOBS "Build weir::jobs, which needs SQLite and libpq" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_BUILD_PYTHON "Build the Python module" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_INSTALL "Generate install rules" ${PROJECT_IS_TOP_LEVEL})
option(WEIR_WERROR "Treat warnings as errors" OFF)
set(WEIR_SANITIZE "" CACHE STRING "Sanitizers for -fsanitize=, such as address,undefined or thread")

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()

include(GNUInstallDirs)
include(cmake/Targets.cmake)

add_subdirectory(src)

if(WEIR_BUILD_JOBS)
  add_subdirectory(src/jobs)
endif()

if(WEIR_BUILD_PYTHON)
  add_subdirectory(src/python)
endif()

if(WEIR_BUILD_TOOLS)
  add_subdirectory(tools)
endif()

if(WEIR_BUILD_TESTS)
  enable_testing()
  include(cmake/Tests.cmake)
  add_subdirectory(tests)
endif()

if(WEIR_BUILD_EXAMPLES)
  add_subdirectory(docs/examples)
endif()

if(WEIR_BUILD_BENCH)
  add_subdirectory(bench)
endif()

if(WEIR_INSTALL)
  include(cmake/Install.cmake)
  if(PROJECT_IS_TOP_LEVEL)
    include(cmake/Package.cmake)
  endif()
endif()
