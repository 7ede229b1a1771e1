find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

# Code shared by all subcommands.
add_library(weir_cli_common STATIC
  common/command.cpp
  common/command_error.cpp
  common/item_json.cpp
  common/output.cpp
  common/signal_watcher.cpp
  common/text.cpp
  common/units.cpp)
weir_target(weir_cli_common)
target_include_directories(weir_cli_common PUBLIC .)
target_include_directories(weir_cli_common SYSTEM PRIVATE ${WEIR_BOOST_INCLUDE_DIR})
target_compile_definitions(weir_cli_common PRIVATE WEIR_VERSION="${PROJECT_VERSION}")
target_link_libraries(weir_cli_common
  PUBLIC weir::weir weir_base nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE CLI11::CLI11)
# CLI11 is slow to optimise and runs once, so command.cpp is compiled separately with -Og.
set_source_files_properties(common/command.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS $<IF:$<CONFIG:Debug>,-O0,-Og>)

set(CURSES_NEED_NCURSES TRUE)
set(CURSES_NEED_WIDE TRUE)
find_package(Curses REQUIRED)

# Each subcommand registers itself, and the help lists them in this order.
add_library(weir_cli_queues OBJECT
  main.cpp
  commands/create.cpp
  commands/push.cpp
  commands/pop.cpp
  commands/work.cpp
  commands/dispatch.cpp
  commands/close.cpp
  commands/dead.cpp
  commands/resize.cpp
  commands/rm.cpp
  inspect/ls.cpp
  inspect/info.cpp
  inspect/peek.cpp
  inspect/top.cpp
  inspect/why.cpp
  inspect/graph.cpp
  inspect/metrics.cpp
  bench/bench.cpp
  commands/complete.cpp

  bench/measure.cpp
  commands/command_pool.cpp
  commands/item_reader.cpp
  commands/item_writer.cpp
  commands/output_relay.cpp
  commands/queue_options.cpp
  commands/stdout_cursor.cpp
  inspect/dashboard.cpp
  inspect/diagnosis.cpp
  inspect/failure_text.cpp
  inspect/info_json.cpp
  inspect/metric_set.cpp
  inspect/process_table.cpp
  inspect/screen.cpp
  inspect/queue_sampler.cpp)
weir_target(weir_cli_queues)
target_include_directories(weir_cli_queues SYSTEM PRIVATE ${CURSES_INCLUDE_DIRS})
# Otherwise curses.h defines macros named `erase`, `move` and `timeout`.
target_compile_definitions(weir_cli_queues PRIVATE NCURSES_NOMACROS)
target_link_libraries(weir_cli_queues PUBLIC weir_cli_common ${CURSES_LIBRARIES})

# jobs/job_support.hpp says why there are two programs.
add_executable(weir_cli jobs/job_support_exec.cpp)
weir_target(weir_cli)
weir_link_static_libstdcxx(weir_cli)
set_target_properties(weir_cli PROPERTIES OUTPUT_NAME weir)
target_link_libraries(weir_cli PRIVATE weir_cli_queues)

if(WEIR_BUILD_JOBS)
  add_subdirectory(jobs)
endif()
