weir_test(stage_tests
  SOURCES ack_timeout_test.cpp moved_message_test.cpp output_test.cpp pipeline_test.cpp
    retry_test.cpp stage_test.cpp
  LIBRARIES weir_base THREADED)
