# libFuzzer comes with Clang, and needs AddressSanitizer to detect most invalid accesses.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR NOT WEIR_SANITIZE MATCHES "address")
  return()
endif()

# Edge counters are cheap enough for the other tests to share this build of the library.
target_compile_options(weir PRIVATE -O1 -fsanitize-coverage=inline-8bit-counters,pc-table)

add_executable(fuzz_damaged_queue
  bounded_fallocate.cpp corrupted_queue.cpp guarded_mmap.cpp seed_file.cpp)
weir_target(fuzz_damaged_queue)
target_compile_options(fuzz_damaged_queue PRIVATE -O1)
# `.ci/run non_unity` has no sanitizer, so only this build can compile these files alone.
set_target_properties(fuzz_damaged_queue PROPERTIES UNITY_BUILD OFF)
target_link_libraries(fuzz_damaged_queue PRIVATE weir::weir weir_test_helpers)
target_compile_definitions(fuzz_damaged_queue
  PRIVATE WEIR_FORMAT1="${PROJECT_SOURCE_DIR}/tests/queue/format1")
target_link_options(fuzz_damaged_queue
  PRIVATE -fsanitize=fuzzer LINKER:--wrap=fallocate,--wrap=mmap,--wrap=munmap)

add_test(NAME Fuzz.CorruptedQueueOnlyThrowsErrors
  COMMAND fuzz_damaged_queue -seed=1 -runs=5000 -max_len=66 -len_control=0 -timeout=20
    -malloc_limit_mb=64)
set_tests_properties(Fuzz.CorruptedQueueOnlyThrowsErrors PROPERTIES TIMEOUT 300 LABELS fuzz)
