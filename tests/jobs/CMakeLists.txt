find_package(PostgreSQL REQUIRED)
find_package(SQLite3 REQUIRED)

add_executable(jobs_test_worker worker.cpp)
weir_target(jobs_test_worker)
target_link_libraries(jobs_test_worker PRIVATE weir::jobs)

weir_test(jobs_tests THREADED
  SOURCES schedule_test.cpp store_test.cpp scheduler_test.cpp processor_test.cpp run_test.cpp
          outage_test.cpp
  LIBRARIES weir::jobs weir_base PostgreSQL::PostgreSQL SQLite3::SQLite3)
add_dependencies(jobs_tests jobs_test_worker weir_cli)

set(script ${CMAKE_CURRENT_SOURCE_DIR}/postgres)
set(server ${CMAKE_CURRENT_BINARY_DIR}/server)
target_include_directories(jobs_tests PRIVATE ${PROJECT_SOURCE_DIR}/src/jobs)
target_compile_definitions(jobs_tests PRIVATE
  WEIR_COMMAND="$<TARGET_FILE:weir_cli>" WEIR_WORKER="$<TARGET_FILE:jobs_test_worker>"
  WEIR_POSTGRES_SCRIPT="${script}" WEIR_POSTGRES_SERVER="${server}")

add_test(NAME jobs_postgres_start COMMAND ${script} start ${server})
add_test(NAME jobs_postgres_stop COMMAND ${script} stop ${server})
set_tests_properties(jobs_postgres_start PROPERTIES FIXTURES_SETUP postgres)
set_tests_properties(jobs_postgres_stop PROPERTIES FIXTURES_CLEANUP postgres)
# The tests' names are known only once ctest has discovered them.
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_SOURCE_DIR}/fixture.cmake)
