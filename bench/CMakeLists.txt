find_package(benchmark REQUIRED)
find_package(Boost CONFIG REQUIRED)

add_executable(weir_bench
  harness/process.cpp
  harness/process_group.cpp
  harness/row.cpp
  rows/command.cpp
  rows/dispatch.cpp
  rows/headline.cpp
  rows/parameter_sweep.cpp
  rows/recovery.cpp
  rows/single_process.cpp
  rows/stage.cpp)
weir_target(weir_bench)
target_include_directories(weir_bench PRIVATE .)
target_include_directories(weir_bench SYSTEM PRIVATE ${WEIR_CONCURRENTQUEUE_INCLUDE_DIR})
target_link_libraries(weir_bench PRIVATE weir_base benchmark::benchmark Boost::headers)

if(NOT TARGET weir_cli)
  message(FATAL_ERROR "The benchmarks time the weir command: "
                      "set WEIR_BUILD_TOOLS=ON, or WEIR_BUILD_BENCH=OFF.")
endif()
add_dependencies(weir_bench weir_cli)
target_compile_definitions(weir_bench PRIVATE BENCH_WEIR="$<TARGET_FILE:weir_cli>")

# Each baseline is included if it is found. Name the installations of Aeron and iceoryx2 in
# CMAKE_PREFIX_PATH.
find_package(aeron QUIET CONFIG)
if(TARGET aeron::aeron_driver_static)
  target_link_libraries(weir_bench PRIVATE aeron::aeron_driver_static)
  target_compile_definitions(weir_bench PRIVATE BENCH_AERON)
  # The driver looks up its own strategies by name.
  set_target_properties(weir_bench PROPERTIES ENABLE_EXPORTS ON)
endif()

find_package(iceoryx_binding_c QUIET CONFIG)
find_program(WEIR_ROUDI iox-roudi)
if(iceoryx_binding_c_FOUND AND WEIR_ROUDI)
  target_link_libraries(weir_bench PRIVATE iceoryx_binding_c::iceoryx_binding_c)
  target_compile_definitions(weir_bench PRIVATE BENCH_ROUDI="${WEIR_ROUDI}")
endif()

find_package(iceoryx2-c 0.9 QUIET CONFIG)
if(TARGET iceoryx2-c::static-lib)
  target_link_libraries(weir_bench PRIVATE iceoryx2-c::static-lib)
  target_compile_definitions(weir_bench PRIVATE BENCH_ICEORYX2)
endif()

find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(ZEROMQ QUIET IMPORTED_TARGET libzmq)
endif()
if(ZEROMQ_FOUND)
  target_link_libraries(weir_bench PRIVATE PkgConfig::ZEROMQ)
  target_compile_definitions(weir_bench PRIVATE BENCH_ZEROMQ)
endif()

if(WEIR_BUILD_JOBS)
  add_subdirectory(jobs)
endif()

include(ProcessorCount)
ProcessorCount(core_count)
if(WEIR_BUILD_TESTS AND core_count GREATER 1)
  # Each row checks the items that it delivers. This covers every kind of workload, with no speed target.
  set(workloads
    stream/64B batch/256 copy/64KiB crowd/8x8 trip/waiting loan/4MiB trickle/100Hz load/5MHz
    pipe/short recovery/.* dispatch/.* types/64 fanout/16 size/mixed calls/.* broadcast/4
    open/16MiB stage/.*)
  list(JOIN workloads "|" workloads)
  add_test(NAME BenchmarkRowsDeliverEveryItem
    COMMAND weir_bench --seconds=0.004 "--benchmark_filter=^(${workloads})/(weir|boost|socket|ring)/")
  set_tests_properties(BenchmarkRowsDeliverEveryItem PROPERTIES LABELS bench TIMEOUT 120)
endif()
