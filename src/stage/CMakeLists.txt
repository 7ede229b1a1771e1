# Header-only, so it is not a dependency of programs that link weir.
find_path(WEIR_CONCURRENTQUEUE_INCLUDE_DIR blockingconcurrentqueue.h REQUIRED
  PATH_SUFFIXES concurrentqueue concurrentqueue/moodycamel
  DOC "moodycamel's ConcurrentQueue (Debian: libconcurrentqueue-dev)")
target_include_directories(weir SYSTEM PRIVATE ${WEIR_CONCURRENTQUEUE_INCLUDE_DIR})
target_sources(weir PRIVATE output.cpp source.cpp stage.cpp)
