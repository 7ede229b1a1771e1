weir_test(queue_tests THREADED
  SOURCES helpers.cpp untimed_thread.cpp ack_timeout_test.cpp broadcast_test.cpp close_test.cpp
          dead_letters_test.cpp delivery_test.cpp drop_oldest_test.cpp errors_test.cpp
          exclusive_ring_test.cpp expected_producers_test.cpp files_test.cpp format_test.cpp
          ids_test.cpp info_test.cpp interrupt_test.cpp items_test.cpp keep_latest_test.cpp
          limits_test.cpp liveness_test.cpp load_test.cpp memory_test.cpp migration_test.cpp
          model_test.cpp namespaces_test.cpp outage_test.cpp parking_test.cpp resize_test.cpp
          retry_test.cpp temporary_test.cpp waiting_test.cpp)
target_link_options(queue_tests PRIVATE LINKER:--wrap=syscall) # See untimed_thread.cpp.
if(NOT WEIR_SANITIZE)
  target_sources(queue_tests PRIVATE interposed_test.cpp)
  target_link_libraries(queue_tests PRIVATE ${CMAKE_DL_LIBS})
endif()

foreach(program global_handles push_item)
  add_executable(${program} ${program}.cpp)
  weir_target(${program})
  target_link_libraries(${program} PRIVATE weir::weir)
  add_dependencies(queue_tests ${program})
endforeach()
target_compile_definitions(queue_tests PRIVATE WEIR_GLOBAL_HANDLES="$<TARGET_FILE:global_handles>"
                                               WEIR_PUSH_ITEM="$<TARGET_FILE:push_item>"
                                               WEIR_EMULATOR="${CMAKE_CROSSCOMPILING_EMULATOR}")

target_compile_definitions(queue_tests PRIVATE WEIR_FORMAT1="${CMAKE_CURRENT_SOURCE_DIR}/format1")
# Built only so that it is checked: it writes format 1 only when linked with the old release.
add_executable(write_fixture format1/write_fixture.cpp)
weir_target(write_fixture)
target_link_libraries(write_fixture PRIVATE weir::weir)
