// Costs that must not grow with subscribers or backlog, and the cost of opening a queue.
#include "workloads/single_process.hpp"

#include <fcntl.h>

namespace bench {
namespace {

constexpr std::size_t kItemsPerBurst = 1000;

Measurements measure_broadcast_push(std::size_t subscribers) {
  SingleProcessQueue fixture{{.consumers = subscribers, .mode = weir::Mode::broadcast}};
  return sample_rounds([&] {
    const double nanos = time_call([&] { fixture.push(kItemsPerBurst); });
    require(fixture.pop() == kItemsPerBurst * subscribers, "a subscriber missed an item");
    return nanos / kItemsPerBurst;
  });
}

// Averages over many bursts, because the costs that grow with a backlog are infrequent.
Measurements measure_with_backlog(std::size_t backlog) {
  SingleProcessQueue fixture{
      {.capacity = backlog + kItemsPerBurst, .memory = kBytesInFlight + 256 * backlog}};
  fixture.push(backlog);
  constexpr std::size_t kBurstCount = 200;
  return sample_rounds([&] {
    const double nanos = time_call([&] {
      for (std::size_t n = 0; n < kBurstCount; ++n) {
        fixture.push(kItemsPerBurst);
        require(fixture.pop(kItemsPerBurst) == kItemsPerBurst, "an item was lost");
      }
    });
    return nanos / (kBurstCount * kItemsPerBurst);
  });
}

template <class Step>
void add_timed(const std::string& name, Step step) {
  add_row(name, [step] { return sample_rounds([&] { return time_call(step); }); });
}

template <class Step>
void add_timed_on_queue(const std::string& name, const weir::QueueOptions& options, Step step) {
  add_row(name, [=] {
    const TempQueue queue{options};
    return sample_rounds([&] { return time_call([&] { step(*queue); }); });
  });
}

void open_push_and_pop(const weir::Queue& existing) {
  const auto queue = weir::Queue::open(existing.name());
  require_ok(weir::Producer{queue}.push("item"));
  weir::Consumer consumer{queue};
  auto message = consumer.try_pop();
  require(message->text() == "item", "the popped item is not the pushed one");
  message->ack();
}

void reserve_default_memory() {
  const TempPath temp_path;
  const FileDescriptor file{open(temp_path.path().c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0600),
                            "open"};
  check_call(fallocate(file.get(), 0, 0, kBytesInFlight), "fallocate");
}

}  // namespace

void add_single_process_rows() {
  for (const std::size_t subscribers : {1U, 16U}) {
    add_row(std::format("fanout/{}/weir", subscribers),
            [subscribers] { return measure_broadcast_push(subscribers); });
  }
  for (const std::size_t backlog : {0U, 10000U, 1000000U}) {
    add_row(std::format("backlog/{}/weir", backlog),
            [backlog] { return measure_with_backlog(backlog); });
  }

  add_timed("create/16MiB/weir", [] { const TempQueue queue; });
  add_timed("create/16MiB/fallocate", reserve_default_memory);

  const weir::QueueOptions large{.capacity = 1000000, .memory = 256 * kMiB};
  add_timed_on_queue("open/16MiB/weir", {}, open_push_and_pop);
  add_timed_on_queue("open/256MiB/weir", large, open_push_and_pop);
  const auto inspect = [](const weir::Queue& queue) {
    require(queue.info().depth == 0, "a new queue has a nonzero depth");
  };
  add_timed_on_queue("info/16MiB/weir", {}, inspect);
  add_timed_on_queue("info/256MiB/weir", large, inspect);
}

}  // namespace bench
