weir_test(cli_tests THREADED
  SOURCES
    arguments_test.cpp
    dead_test.cpp
    dispatch_test.cpp
    failure_report_test.cpp
    inspect_test.cpp
    jsonl_test.cpp
    manage_test.cpp
    pop_test.cpp
    push_test.cpp
    text_test.cpp
    walkthrough_test.cpp
    why_test.cpp
    work_output_test.cpp
    work_test.cpp
    work_timeout_test.cpp
  LIBRARIES weir::weir weir_cli_common)
add_dependencies(cli_tests weir_cli)
target_compile_definitions(cli_tests PRIVATE
  WEIR_BIN_DIR="$<TARGET_FILE_DIR:weir_cli>" WEIR_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
