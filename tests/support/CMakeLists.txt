# Child processes, polling and temporary directories, for programs that define their own main().
add_library(weir_test_helpers STATIC child.cpp temp_directory.cpp wait.cpp)
weir_target(weir_test_helpers)
target_include_directories(weir_test_helpers PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(weir_test_helpers PUBLIC weir_base GTest::gtest)

add_library(weir_test_support STATIC main.cpp)
weir_target(weir_test_support)
target_link_libraries(weir_test_support PUBLIC weir_test_helpers GTest::gmock)
