#pragma once

#include <chrono>
#include <future>

#include <weir/stage.hpp>

#include "dispatch/fixtures.hpp"
#include "support/wait.hpp"

namespace weir::test {

using namespace std::chrono_literals;
using stage::Emitter;

inline Queue create_queue(std::string_view name, const Payloads& payloads,
                          std::size_t capacity = 1024) {
  Queue queue = Queue::create(name, {.capacity = capacity, .memory = 1 << 20});
  push_all(queue, payloads, "label");
  return queue;
}

/// By default its retries are delayed, but so briefly that a test can exhaust the attempts.
inline Queue create_closed_input(const Payloads& payloads,
                                 const QueueOptions& options = {.backoff = 1ms,
                                                                .max_backoff = 5ms}) {
  Queue queue = Queue::create("in", options);
  push_all(queue, payloads, "label");
  queue.close();
  return queue;
}

inline Payloads drain_queue(const Queue& queue) {
  Consumer in{queue};
  return drain_consumer(in);
}

inline bool wait_until_parked(const Queue& queue) {
  return wait_until([&] { return !queue.info().parked.empty(); });
}

inline void forward_message(const Message& message, Emitter& out) {
  out.emit(message.bytes());
}

inline void forward_batch(const Batch& batch, Emitter& out) {
  for (const Message& message : batch) forward_message(message, out);
}

inline void ignore_failure(const stage::Failure& /*failure*/) {}

/// A test whose parameter is `stage::Options::threads`.
using ThreadCountTest = testing::TestWithParam<std::size_t>;

}  // namespace weir::test
