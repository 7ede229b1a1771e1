find_package(Threads REQUIRED)
# Both are used as headers only, so nothing that links weir needs them.
find_path(WEIR_BOOST_INCLUDE_DIR boost/interprocess/mapped_region.hpp REQUIRED
  DOC "Boost's headers (Debian: libboost-dev)")
find_path(WEIR_XXHASH_INCLUDE_DIR xxhash.h REQUIRED DOC "xxHash's header (Debian: libxxhash-dev)")

add_library(weir STATIC
  os/file.cpp
  os/futex_thread.cpp
  os/host.cpp
  os/robust_futex_list.cpp
  format/config.cpp
  format/record.cpp
  format/segment.cpp
  protocol/allocator.cpp
  protocol/pending_entries.cpp
  protocol/dead_letters.cpp
  protocol/ids.cpp
  protocol/inspect.cpp
  protocol/exclusive_ring.cpp
  protocol/wait_queue.cpp
  protocol/cache_prefetcher.cpp
  protocol/receiver.cpp
  protocol/batch_gatherer.cpp
  protocol/drops.cpp
  protocol/failure_streak.cpp
  protocol/fetcher.cpp
  protocol/key_gate.cpp
  protocol/leases.cpp
  protocol/record_reader.cpp
  protocol/requeued_list.cpp
  protocol/retry_schedule.cpp
  protocol/router_eviction.cpp
  protocol/inbox_reader.cpp
  protocol/readiness_watcher.cpp
  protocol/settlement.cpp
  protocol/termination.cpp
  protocol/ring.cpp
  protocol/peer_table.cpp
  protocol/router.cpp
  protocol/router_round.cpp
  protocol/sender.cpp
  protocol/sender_memory.cpp
  protocol/idle_strategy.cpp
  protocol/subscriptions.cpp
  protocol/ring_claimer.cpp
  protocol/waiter.cpp
  protocol/wake.cpp
  queue/consumer.cpp
  queue/liveness_monitor.cpp
  queue/message.cpp
  queue/mapped_queue.cpp
  queue/outcome.cpp
  queue/peer.cpp
  queue/poll_bridge.cpp
  queue/producer.cpp
  queue/queue.cpp
  queue/queue_copy.cpp
  queue/queue_file.cpp
  queue/queue_handle.cpp
  queue/rebuild.cpp
  queue/temporary_queue.cpp
  queue/routing_channel.cpp)
add_library(weir::weir ALIAS weir)
weir_target(weir)
set_target_properties(weir PROPERTIES POSITION_INDEPENDENT_CODE ON)
# Without this, position-independent code inlines no call between the library's own functions.
target_compile_options(weir PRIVATE -fno-semantic-interposition)
target_include_directories(weir
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(weir SYSTEM PRIVATE ${WEIR_BOOST_INCLUDE_DIR} ${WEIR_XXHASH_INCLUDE_DIR})
target_link_libraries(weir PUBLIC Threads::Threads)

add_subdirectory(base)
add_subdirectory(dispatch)
add_subdirectory(stage)
