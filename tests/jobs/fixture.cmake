if(jobs_tests_TESTS)
  set_tests_properties(${jobs_tests_TESTS} PROPERTIES FIXTURES_REQUIRED postgres)
endif()
