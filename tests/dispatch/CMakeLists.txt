find_package(nlohmann_json REQUIRED)

weir_test(dispatch_tests
  SOURCES copy_limit_test.cpp crash_test.cpp data_structures_test.cpp dispatcher_test.cpp
    eviction_test.cpp genstage_test.cpp handover_test.cpp key_order_test.cpp outage_test.cpp
    policy_test.cpp random_order_test.cpp
  LIBRARIES weir::weir nlohmann_json::nlohmann_json)
target_compile_definitions(dispatch_tests PRIVATE
  WEIR_GENSTAGE_TRACES="${CMAKE_CURRENT_SOURCE_DIR}/genstage_traces.jsonl")
