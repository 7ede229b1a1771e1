find_package(GTest REQUIRED)
include(GoogleTest)

# weir_test(<name> SOURCES <file>... [LIBRARIES <target>...] [THREADED])
#
# A GoogleTest executable whose tests ctest runs one per process, labelled <name>. It is linked to
# weir_test_support, which supplies main() and a private WEIR_DIR for each test. THREADED puts it
# in the target `threaded_tests`, under the label `threaded`, which is what ThreadSanitizer runs.
add_custom_target(threaded_tests)
function(weir_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "THREADED" "" "SOURCES;LIBRARIES")

  add_executable(${name} ${arg_SOURCES})
  weir_target(${name})
  target_link_libraries(${name} PRIVATE weir_test_support ${arg_LIBRARIES})
  # Optimising the test code would take longer than running it.
  target_compile_options(${name} PRIVATE -O0)

  set(label ${name})
  if(arg_THREADED)
    add_dependencies(threaded_tests ${name})
    string(APPEND label ".threaded")
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES TIMEOUT 120 LABELS ${label})
endfunction()
