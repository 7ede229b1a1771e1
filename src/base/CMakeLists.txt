target_sources(weir PRIVATE
  error.cpp
  file_descriptor.cpp
  hash.cpp
  log.cpp
  units.cpp)

# Separate members of the archive, so that a program that only uses queues does not link them.
target_sources(weir PRIVATE process_watchdog.cpp subprocess.cpp)
set_source_files_properties(process_watchdog.cpp subprocess.cpp TARGET_DIRECTORY weir
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# For the project's own programs and libraries, which include these headers as "base/...".
add_library(weir_base INTERFACE)
target_include_directories(weir_base INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
target_link_libraries(weir_base INTERFACE weir)
