add_executable(kill_test
  attempt_history.cpp consumer.cpp delivery_log.cpp fault_injector.cpp item.cpp leak_checks.cpp
  main.cpp migration_round.cpp peers.cpp producer.cpp rebuild_killer.cpp resize_round.cpp round.cpp
  round_config.cpp)
weir_target(kill_test)
target_link_libraries(kill_test PRIVATE weir::weir weir_test_helpers)
target_compile_definitions(kill_test PRIVATE WEIR_FORMAT1="${PROJECT_SOURCE_DIR}/tests/queue/format1")
target_link_options(kill_test PRIVATE LINKER:--wrap=linkat)  # See rebuild_killer.cpp.

foreach(scenario shared drop_oldest named unnamed demand broadcast partition scoped retry ack_timeout
    key_order keep_latest drop_retries expected_producers resize migration)
  set(kill_count 300)
  if(scenario MATCHES "^(expected_producers|resize|migration)$")
    set(kill_count 150)  # Each kill costs more processes here.
  endif()
  add_test(NAME Kills.${scenario} COMMAND kill_test --scenario ${scenario} --kills ${kill_count})
  set_tests_properties(Kills.${scenario} PROPERTIES TIMEOUT 120 LABELS kill_test)
endforeach()
