# These test weir as users get it, without a sanitizer. `.ci/run install` runs the routes that
# compile weir again.
if(WEIR_SANITIZE OR CMAKE_CROSSCOMPILING OR NOT WEIR_INSTALL)
  return()
endif()

function(weir_install_test name script)
  add_test(NAME Install.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  set_tests_properties(Install.${name} PROPERTIES TIMEOUT 300 LABELS install
    ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};CXXFLAGS=${CMAKE_CXX_FLAGS}")
endfunction()

foreach(route build-tree find_package pkg-config)
  weir_install_test(DeliversItems.${route} try-route ${route} ${PROJECT_BINARY_DIR})
endforeach()
weir_install_test(HeadersCompileAloneAsCxx20 check-headers)
weir_install_test(LibraryRunsNothingBeforeMain check-no-static-initializers $<TARGET_FILE:weir>)
weir_install_test(OldToolchainIsRefused check-old-toolchain)
