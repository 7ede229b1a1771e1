#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <thread>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

struct ItemId {
  std::size_t producer;
  std::size_t index;
};

/// Runs producers and consumers on threads. Each item must be delivered once (to each consumer in
/// broadcast mode), and each consumer must receive each producer's items in order.
void run_workload(const Queue& queue, std::size_t producer_count,
                  const std::vector<std::size_t>& demands, std::size_t items_per_producer) {
  std::vector<std::atomic<std::size_t>> deliveries(producer_count * items_per_producer);
  std::vector<std::jthread> consumer_threads;
  consumer_threads.reserve(demands.size());
  for (const std::size_t demand : demands) {
    consumer_threads.emplace_back([&, in = Consumer{queue, {.max_demand = demand}}]() mutable {
      std::vector<std::size_t> expected(producer_count);
      while (Result<Message> message = in.pop()) {
        const ItemId item_id = message->as<ItemId>();
        EXPECT_GE(item_id.index, std::exchange(expected.at(item_id.producer), item_id.index + 1));
        ++deliveries.at(item_id.producer * items_per_producer + item_id.index);
        message->ack();
      }
    });
  }
  std::vector<std::jthread> producer_threads;
  producer_threads.reserve(producer_count);
  for (std::size_t producer = 0; producer < producer_count; ++producer) {
    producer_threads.emplace_back([&, producer] {
      Producer out{queue};
      for (std::size_t index = 0; index < items_per_producer; ++index) {
        ASSERT_EQ(out.push_value(ItemId{producer, index}), Outcome::ok);
      }
    });
  }
  producer_threads.clear();
  queue.close();
  consumer_threads.clear();
  const std::size_t copies = queue.options().mode == Mode::broadcast ? demands.size() : 1;
  EXPECT_EQ(std::count(deliveries.begin(), deliveries.end(), copies), std::ssize(deliveries));
}

TEST(Load, EachItemIsDeliveredOnceAndInOrder) {
  run_workload(Queue::create("small", {.capacity = 1}), 4, {1, 1, 1}, 2000);
  run_workload(Queue::create("large"), 4, {1, 7, 256}, 20000);
  run_workload(Queue::create("low-memory", {.capacity = 10000, .memory = 64 * kKiB}), 4, {1, 64},
               20000);
}

TEST(Load, EverySubscriberReceivesEveryItemInOrder) {
  run_workload(Queue::create("small", {.capacity = 2, .mode = Mode::broadcast}), 3, {1, 4}, 2000);
  run_workload(Queue::create("large", {.memory = 64 * kKiB, .mode = Mode::broadcast}), 3,
               {1, 7, 256}, 10000);
}

TEST(Load, DeliveryIsCorrectWhenPositionsCrossAPowerOfTwo) {
  for (const int bits : {31, 32, 40, 48}) {
    for (const Mode mode : {Mode::shared, Mode::broadcast}) {
      const std::uint64_t first = (std::uint64_t{1} << bits) - 3;
      const Queue queue = create_queue({.capacity = 2, .mode = mode, .first_sequence = first});
      run_workload(queue, 3, {1, 3}, 200);
      EXPECT_EQ(queue.info().pushed, 600U);
      Queue::remove("q");
    }
  }
}

TEST(Load, SequencesAndIdsCrossAPowerOfTwo) {
  const std::uint64_t first = (std::uint64_t{1} << 32) - 3;
  const Queue queue = create_queue({.capacity = 2, .first_sequence = first});
  Producer out{queue};
  Consumer in{queue};
  for (std::size_t index = 0; index < 8; ++index) {
    ASSERT_EQ(out.push("x", {.id = std::to_string(index)}), Outcome::ok);
    EXPECT_EQ(out.push("x", {.id = "0"}), Outcome::duplicate);
    Message message = pop_message(in);
    EXPECT_EQ(message.sequence(), first + index);
    message.nack(0s);
    pop_message(in).ack();
  }
}

// If a waiter spun for its whole time slice, each item would cost milliseconds and this would
// exceed `kTestTimeout`.
TEST(Load, SixteenProducersAndANicedConsumerShareOneCore) {
  const Queue queue = create_queue({.capacity = 4});
  const int core = sched_getcpu();
  const auto pin_to_core = [&] {
    cpu_set_t cores{};
    CPU_SET(static_cast<std::size_t>(core), &cores);
    ASSERT_EQ(sched_setaffinity(0, sizeof cores, &cores), 0);
  };
  std::vector<Child> producers = fork_children(16, [&] {
    pin_to_core();
    for (Producer out{queue};;) ASSERT_EQ(out.push("x"), Outcome::ok);
  });
  Child consumer = Child::fork([&] {
    pin_to_core();
    ASSERT_EQ(setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 5), 0);
    Consumer in{queue};
    consume_items(in, 20000);
  });
  EXPECT_EQ(consumer.wait(), 0);
}

TEST(Load, SaturatingProducerDelaysAnotherByAtMostOneItem) {
  const Queue queue = create_queue({.capacity = 8});
  const Child saturating = Child::fork([&] {
    for (Producer out{queue};;) ASSERT_EQ(out.push("saturating"), Outcome::ok);
  });
  Consumer in{queue};
  for (int round = 0; round < 20; ++round) {
    consume_items(in, 100);
    wait_until_blocked(queue, saturating);
    wait_or_throw("the queue is full", [&] { return queue.info().depth == 8; });
    const Child occasional = fork_parked_producer(queue, "occasional");
    const Strings items = consume_items(in, 8 + 2);
    ASSERT_EQ(std::ranges::count(items, "occasional"), 1);
  }
}

}  // namespace
}  // namespace weir::test
