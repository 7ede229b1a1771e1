// Dispatchers and consumers in separate processes, killed with SIGKILL.

#include <array>
#include <list>
#include <random>

#include "dispatch/fixtures.hpp"
#include "dispatch/processes.hpp"
#include "support/child.hpp"
#include "support/shared.hpp"
#include "support/wait.hpp"

namespace weir::test {
namespace {

constexpr std::size_t kPartitionCount = 2;

// Pushes 0, 1, 2, ... to alternating partitions until the queue is closed.
Child start_counting_producer(const Queue& queue, const Counter& pushed_count) {
  return Child::fork([&] {
    Producer out{queue};
    for (std::uint64_t item = 0;; ++item, ++*pushed_count) {
      const std::string partition = std::to_string(item % kPartitionCount);
      if (out.push_value(item, {.key = partition, .type = partition}) != Outcome::ok) return;
    }
  });
}

using DispatcherCrash = PolicyTest;

TEST_P(DispatcherCrash, NoItemIsLostDuplicatedOrReordered) {
  const bool is_broadcast = GetParam() == "broadcast";
  const bool is_partitioned = !is_broadcast && GetParam() != "demand";
  const Queue queue = create_dispatched_queue(256);
  const Counter pushed_count;
  const Counter received_count;
  const Counter sum;

  std::vector<Child> consumers;
  consumers.reserve(kPartitionCount);
  for (std::size_t partition = 0; partition < kPartitionCount; ++partition) {
    consumers.push_back(Child::fork([&] {
      Consumer in{queue,
                  {.max_demand = partition == 0 ? 64U : 7U,
                   .type = is_broadcast ? "" : std::to_string(partition),
                   .partition = partition}};
      std::uint64_t expected = is_partitioned ? partition : 0;
      while (Result<Message> message = in.pop()) {
        const std::uint64_t item = message->as<std::uint64_t>();
        ASSERT_TRUE(is_broadcast || is_partitioned ? item == expected : item >= expected)
            << item << ", expected " << expected;
        ASSERT_EQ(message->attempt(), 1U);
        expected = item + (is_partitioned ? kPartitionCount : 1);
        *sum += static_cast<std::int64_t>(item);
        ++*received_count;
        message->ack();
      }
    }));
  }
  ASSERT_TRUE(wait_until([&] { return queue.info().consumers.size() == kPartitionCount; }));
  Child producer = start_counting_producer(queue, pushed_count);

  // A standby exists at two of every three kills.
  std::mt19937 random{3};
  std::list<Child> dispatchers;
  for (int kill = 0; kill < 60; ++kill) {
    while (kill % 3 == 0 && dispatchers.size() < 3) {
      dispatchers.push_back(start_dispatcher(queue, GetParam(), kPartitionCount));
    }
    const std::int64_t target_count =
        received_count->load() + 200 + static_cast<int>(random() % 500);
    ASSERT_TRUE(wait_until([&] { return received_count->load() >= target_count; }));
    const int active = wait_for_active_dispatcher(queue);
    ASSERT_EQ(dispatchers.remove_if([&](const Child& peer) { return peer.pid() == active; }), 1U);
  }

  Child last = start_dispatcher(queue, GetParam(), kPartitionCount);
  queue.close();
  EXPECT_EQ(producer.wait(), 0);
  for (Child& peer : consumers) EXPECT_EQ(peer.wait(), 0);
  EXPECT_EQ(last.wait(), 0);
  const std::int64_t item_count = pushed_count->load();
  const std::int64_t copy_count = is_broadcast ? kPartitionCount : 1;
  EXPECT_EQ(received_count->load(), copy_count * item_count);
  EXPECT_EQ(sum->load(), copy_count * item_count * (item_count - 1) / 2);
}

INSTANTIATE_TEST_SUITE_P(Policies, DispatcherCrash,
                         testing::Values("demand", "broadcast", "partition", "scoped"),
                         get_parameter_name);

TEST(ConsumerCrash, KeyOrderIsPreservedAndOnlyTheInFlightItemRepeats) {
  const Queue queue =
      Queue::create("q", {.capacity = 256, .mode = Mode::dispatched, .max_attempts = 1000});
  const Counter pushed_count;
  const Shared<std::array<std::atomic<std::uint64_t>, kPartitionCount>> processed_counts;
  const auto start_consumer = [&](std::size_t partition) {
    Child child = Child::fork([&] {
      Consumer in{queue, {.max_demand = 32, .partition = partition}};
      while (Result<Message> message = in.pop()) {
        const std::uint64_t count = message->as<std::uint64_t>() / kPartitionCount + 1;
        const std::uint64_t previous_count = (*processed_counts)[partition].exchange(count);
        ASSERT_TRUE(count == previous_count + 1 ||
                    (count == previous_count && message->attempt() > 1))
            << count << " after " << previous_count;
        message->ack();
      }
    });
    EXPECT_TRUE(wait_until_attached(queue, child));
    return child;
  };

  Child dispatcher = start_dispatcher(queue, "partition", kPartitionCount);
  Child producer = start_counting_producer(queue, pushed_count);
  Child other = start_consumer(1);
  Child active = start_consumer(0);
  for (int kill = 0; kill < 40; ++kill) {
    Child standby = start_consumer(0);
    const std::uint64_t target_count = (*processed_counts)[0] + 100;
    ASSERT_TRUE(wait_until([&] { return (*processed_counts)[0] >= target_count; }));
    ASSERT_TRUE(active.running());
    if (kill % 4 == 0) dispatcher.kill();
    active.kill();
    if (kill % 4 == 0) dispatcher = start_dispatcher(queue, "partition", kPartitionCount);
    active = std::move(standby);
  }

  queue.close();
  for (Child* peer : {&producer, &active, &other, &dispatcher}) EXPECT_EQ(peer->wait(), 0);
  EXPECT_EQ((*processed_counts)[0] + (*processed_counts)[1], pushed_count->load());
}

TEST(StoppedDispatcher, StaysActiveAndItsStandbyWaits) {
  const Queue queue = create_dispatched_queue();
  Child first = start_dispatcher(queue, "demand");
  ASSERT_EQ(wait_for_active_dispatcher(queue), first.pid());
  first.stop();
  Dispatcher standby{queue, policy::Demand{}};
  Consumer in = attach_and_ask(queue, 1);
  push_all(queue, {"1"});
  EXPECT_EQ(standby.step(), 0U);
  first.kill();
  EXPECT_EQ(standby.wait(), Outcome::ok);
  EXPECT_EQ(standby.step(), 1U);
}

TEST(StuckConsumer, IsEvictedIfItsLeaseExpiredBeforeTheDispatcherTookOver) {
  const Queue queue = create_dispatched_queue(4);
  Consumer stuck{queue, {.manual = true, .partition = 0, .ack_timeout = std::chrono::hours{1}}};
  stuck.ask(1);
  Consumer standby{queue, {.partition = 0}};
  push_all(queue, {"1"});
  ASSERT_EQ(Dispatcher(queue, policy::Partition{1}).step(), 1U);
  Message late = *stuck.try_pop();
  late.extend_timeout(std::chrono::nanoseconds{1});
  ASSERT_TRUE(wait_until([&] { return !standby.try_pop() && queue.info().expired_acks == 1; }));

  Dispatcher successor{queue, policy::Partition{1}};
  ASSERT_EQ(successor.step(), 1U);
  EXPECT_TRUE((*standby.try_pop()).ack());
  EXPECT_FALSE(late.ack());
}

TEST(SlowSubscriber, ParksTheProducerAndReportsZeroDemand) {
  const Queue queue = create_dispatched_queue(4);
  const Counter pushed_count;
  Consumer slow = attach_and_ask(queue, 1, {.name = "slow"});
  Consumer fast = attach_and_ask(queue, 100, {.name = "fast"});
  const Child dispatcher = start_dispatcher(queue, "broadcast");
  const Child producer = start_counting_producer(queue, pushed_count);
  ASSERT_TRUE(
      wait_until([&] { return pushed_count->load() == 5 && queue.info().parked.size() == 1; }));
  (*fast.pop()).ack();
  EXPECT_FALSE(fast.try_pop());
  for (const ConsumerInfo& peer : queue.info().consumers) {
    EXPECT_EQ(peer.demand, peer.name == "slow" ? 0U : 99U);
  }
}

}  // namespace
}  // namespace weir::test
