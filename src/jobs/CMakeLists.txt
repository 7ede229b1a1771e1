find_package(SQLite3 3.35 REQUIRED)
find_package(PostgreSQL 14 REQUIRED)
find_path(WEIR_CCTZ_INCLUDE_DIR cctz/time_zone.h REQUIRED DOC "cctz's headers (Debian: libcctz-dev)")
find_library(WEIR_CCTZ_LIBRARY cctz REQUIRED DOC "cctz (Debian: libcctz-dev)")

add_library(weir_jobs STATIC
  queue_key.cpp
  validation.cpp
  schedule.cpp
  store/rate_limiter.cpp
  store/lock_file.cpp
  store/postgres.cpp
  store/postgres_connection.cpp
  store/recurring.cpp
  store/schema.cpp
  store/sqlite.cpp
  store/sqlite_connection.cpp
  store/store.cpp
  store/transaction.cpp
  scheduler/fair_queue.cpp
  scheduler/scheduler.cpp
  scheduler/maintenance.cpp
  workers/command.cpp
  workers/worker_channel.cpp
  workers/worker_handle.cpp
  workers/supervisor.cpp
  workers/worker.cpp
  processor.cpp)
add_library(weir::jobs ALIAS weir_jobs)
weir_target(weir_jobs)
set_target_properties(weir_jobs PROPERTIES EXPORT_NAME jobs POSITION_INDEPENDENT_CODE ON)
# The databases do the heavy work, so heavier optimisation would only slow the build.
target_compile_options(weir_jobs PRIVATE $<$<CONFIG:Release>:-O1>)
target_include_directories(weir_jobs PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_include_directories(weir_jobs SYSTEM
  PRIVATE ${WEIR_CCTZ_INCLUDE_DIR} ${WEIR_XXHASH_INCLUDE_DIR})
target_link_libraries(weir_jobs
  PUBLIC weir::weir
  PRIVATE SQLite3::SQLite3 PostgreSQL::PostgreSQL ${WEIR_CCTZ_LIBRARY})

if(WEIR_INSTALL)
  install(TARGETS weir_jobs EXPORT weir-jobs-targets)
  install(EXPORT weir-jobs-targets NAMESPACE weir:: DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/weir)
endif()
