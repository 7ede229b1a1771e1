# One line a directory. support comes first: every weir_test links to it.
add_subdirectory(support)
add_subdirectory(project)
if(WEIR_BUILD_TOOLS)
  add_subdirectory(cli)
endif()
add_subdirectory(dispatch)
add_subdirectory(stage)
