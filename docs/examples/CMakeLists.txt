# weir_example(<name> <regular expression that its output must match> <argument>...)
function(weir_example name expected)
  add_executable(example_${name} ${name}.cpp)
  weir_target(example_${name})
  target_link_libraries(example_${name} PRIVATE weir::weir)
  if(WEIR_BUILD_TESTS)
    add_test(NAME example.${name} COMMAND sh -c "\"$@\" && echo finished" sh
             $<TARGET_FILE:example_${name}> ${ARGN})
    set_tests_properties(example.${name} PROPERTIES
      PASS_REGULAR_EXPRESSION "^${expected}\nfinished\n$" TIMEOUT 60 LABELS examples
      ENVIRONMENT WEIR_DIR=${CMAKE_CURRENT_BINARY_DIR})
  endif()
endfunction()

set(texts ${CMAKE_CURRENT_SOURCE_DIR}/texts)
weir_example(word_count "7 the\n5 water\n4 weir" ${texts}/river.txt ${texts}/mill.txt)
weir_example(custom_policy "fire\nflood\nnewsletter\ninvoice")
weir_example(epoll_consumer "1000 orders, 1000 quotes")
weir_example(camera "30 frames of 6220800 bytes, all intact")
