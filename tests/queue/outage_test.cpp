// Back-pressure from consecutive failures: F1 and F2 in protocol/failure_streak.hpp.

#include <algorithm>
#include <thread>

#include "queue/helpers.hpp"
#include "queue/untimed_thread.hpp"

namespace weir::test {
namespace {

/// This many consecutive failures count against the capacity.
constexpr std::size_t kFailureThreshold = 8;

/// Pushes and nacks `count` items, one at a time.
void fail_items(const Queue& queue, Consumer& in, std::size_t count) {
  for (const std::string& item : make_numbers(count)) {
    push_all(queue, {item});
    pop_message(in).nack();
  }
}

class Outage : public ModeTest {};

TEST_P(Outage, ParksTheProducerMakesNoDeadLetterAndDrainsAfterwards) {
  constexpr std::size_t kCapacity = 16;
  const Queue queue = create_queue({.capacity = kCapacity});
  Strings sent = make_numbers(10000);
  Child producer = Child::fork([&] {
    Producer out{queue};
    for (const std::string& item : sent) ASSERT_EQ(out.push(item), Outcome::ok);
    queue.close();
  });
  Consumer in{queue};
  std::uint32_t max_attempt = 0;
  wait_or_throw("a retry has failed, and failures fill the capacity", [&] {
    while (Result<Message> message = in.try_pop())
      max_attempt = std::max(max_attempt, message->attempt());
    return max_attempt >= 2 && queue.info().failure_charge == kCapacity;
  });
  wait_until_blocked(queue, producer);
  const QueueInfo info = queue.info();
  EXPECT_EQ(info.parked.size(), 1U);
  EXPECT_LE(info.pushed, kCapacity + kFailureThreshold);
  EXPECT_TRUE(info.failing_for.has_value());

  Strings received = consume_items(in, sent.size());
  EXPECT_EQ(ack_result(in.pop({.timeout = kTestTimeout})), "<closed>");
  EXPECT_EQ(producer.wait(), 0);
  std::ranges::sort(received);
  std::ranges::sort(sent);
  EXPECT_TRUE(received == sent);
  EXPECT_EQ(queue.info().dead_letters, 0U);
  EXPECT_FALSE(queue.info().failing_for.has_value());
}

TEST_P(Outage, LongOneCostsAboutOneCapacityPerRetryCycle) {
  constexpr std::size_t kCapacity = 32;
  constexpr std::size_t kMaxUnfinished = kCapacity + kFailureThreshold;
  constexpr auto kShortestCycle = 2 * 34ms;
  const Queue queue = create_queue(
      {.capacity = kCapacity, .max_attempts = 3, .backoff = 40ms, .max_backoff = 40ms});
  const auto start = Clock::now();
  Child producer = Child::fork([&] {
    for (Producer out{queue};;) ASSERT_EQ(out.push("x"), Outcome::ok);
  });
  Consumer in{queue};
  for (std::size_t dead_count = 0; dead_count < 5 * kCapacity;) {
    pop_message(in).nack();
    const QueueInfo info = queue.info({.items = 0});
    dead_count = info.dead_letters;
    ASSERT_LE(info.pushed, dead_count + kMaxUnfinished);
    ASSERT_LE(dead_count,
              kMaxUnfinished * static_cast<std::size_t>((Clock::now() - start) / kShortestCycle));
  }
  const std::size_t dead_count = queue.info().dead_letters;
  consume_items(in, 1000);
  EXPECT_EQ(queue.info().dead_letters, dead_count);
}

TEST_P(Outage, ScatteredOrAFewConsecutiveFailuresUseNoCapacity) {
  for (const std::size_t capacity : {1U, 2U, 64U}) {
    const Queue queue = create_queue({.capacity = capacity, .backoff = 1h});
    Producer out{queue};
    Consumer in{queue};
    std::size_t failure_count = 0;
    for (std::size_t round = 0; round < 40; ++round) {
      const std::size_t streak_length = round % kFailureThreshold;
      for (std::size_t index = 0; index <= streak_length; ++index) {
        ASSERT_EQ(*out.wait_for_room({.timeout = 0s}), capacity) << round;
        ASSERT_EQ(out.try_push("x"), Outcome::ok);
        Message message = pop_message(in);
        if (index == streak_length) message.ack();
      }
      failure_count += streak_length;
    }
    EXPECT_EQ(queue.info().retrying, failure_count);
    EXPECT_FALSE(queue.info().failing_for.has_value());
    Queue::remove("q");
  }
}

TEST_P(Outage, RepeatedFailuresOfOneItemUseNoCapacity) {
  const Queue queue = create_queue({.capacity = 2, .max_attempts = 100, .max_backoff = 1ms}, {"a"});
  Consumer in{queue};
  for (std::size_t attempt = 0; attempt < 3 * kFailureThreshold; ++attempt) pop_message(in).nack();
  EXPECT_EQ(count_free_slots(queue), 2U);
}

TEST_P(Outage, ConsecutiveFailuresUseCapacityFromTheThresholdOn) {
  const Queue queue = create_queue({.capacity = 20, .backoff = 1h});
  Consumer in{queue};
  fail_items(queue, in, kFailureThreshold - 1);
  EXPECT_EQ(count_free_slots(queue), 20U);
  EXPECT_EQ(queue.info().failure_charge, 0U);
  for (std::size_t count = kFailureThreshold; count <= 20; ++count) {
    fail_items(queue, in, 1);
    ASSERT_EQ(count_free_slots(queue), 20 - count);
    ASSERT_EQ(queue.info().failure_charge, count);
  }
  EXPECT_EQ(Producer{queue}.try_push("x"), Outcome::full);
  EXPECT_TRUE(wait_until([&] { return queue.info().failing_for >= 300ms; }));
}

TEST_P(Outage, EveryKindOfAckAdmitsAParkedProducerWithoutTheRecheck) {
  const std::function<void(Batch&)> acks[] = {
      [](Batch& batch) { batch.ack(); },
      [](Batch& batch) { batch[0].ack(); },
      [](Batch& batch) { std::thread{[&] { batch[0].ack(); }}.join(); },
  };
  for (const Timeout ack_timeout : {Timeout{}, Timeout{1h}}) {
    for (const auto& ack : acks) {
      const Queue queue = create_queue({.capacity = 2, .backoff = 1h}, {"good"});
      Consumer in{queue, {.ack_timeout = ack_timeout}};
      Batch batch = *in.pop_batch(1);
      fail_items(queue, in, kFailureThreshold);
      {
        const UntimedThread producer{[&] { EXPECT_EQ(Producer{queue}.push("next"), Outcome::ok); }};
        producer.wait_until_blocked();
        ack(batch);
      }
      EXPECT_EQ(drain(in), Strings{"next"});
      EXPECT_EQ(count_free_slots(queue), 2U);
      Queue::remove("q");
    }
  }
}

TEST_P(Outage, AckOfABatchWhoseMessagesWereAllNackedDoesNotEndIt) {
  const Queue queue = create_queue({.capacity = 10, .backoff = 1h}, make_numbers(10));
  Consumer in{queue};
  Batch batch = *in.pop_batch(10);
  batch.nack();
  batch.ack();
  EXPECT_EQ(count_free_slots(queue), 0U);
}

TEST_P(Outage, BackPressureSurvivesTheConsumersCrash) {
  const Queue queue = create_queue({.capacity = 10, .backoff = 1h}, make_numbers(10));
  fork_failing_consumer(queue, 10, kWorker).kill();
  EXPECT_EQ(count_free_slots(queue), 0U);
  const Consumer restarted{queue, kWorker};
  EXPECT_EQ(count_free_slots(queue), 0U);
}

TEST_P(Outage, ItemsThatCrashesMakeDeadLettersReturnTheirCapacity) {
  const Queue queue =
      create_queue({.capacity = 10, .max_attempts = 2, .backoff = 1ms}, make_numbers(10));
  Consumer in{queue, kWorker};
  (*in.pop_batch(10)).nack();
  Child holder = fork_holder(queue, 10, kWorker);
  Child producer = fork_parked_producer(queue, "next");
  holder.kill();
  EXPECT_EQ(producer.wait(), 0);
  EXPECT_EQ(queue.info().dead_letters, 10U);
  EXPECT_TRUE(wait_until([&] { return count_free_slots(queue) == 9; }));
}

TEST_P(Outage, DropOldestNeverParks) {
  const Queue queue =
      create_queue({.capacity = 2, .overflow = Overflow::drop_oldest, .backoff = 1h});
  Consumer in{queue};
  fail_items(queue, in, 3 * kFailureThreshold);
  push_all(queue, {"a", "b"});
  EXPECT_EQ(drain(in), (Strings{"a", "b"}));
}

INSTANTIATE_MODES(Outage, Mode::shared, Mode::broadcast);

TEST(SubscriptionOutage, IsNotEndedByOtherAcksAndEndsWithTheSubscription) {
  const Queue queue = create_queue({.capacity = 10, .mode = Mode::broadcast, .backoff = 1h});
  Consumer healthy{queue, {.name = "healthy"}};
  push_all(queue, make_numbers(10));
  fork_failing_consumer(queue, 10, {.name = "failing"}).kill();
  EXPECT_EQ(drain(healthy), make_numbers(10));
  Child producer = fork_parked_producer(queue, "next");

  EXPECT_EQ(get_subscription(queue, "failing").retrying, 10U);
  EXPECT_TRUE(get_subscription(queue, "failing").failing_for.has_value());
  EXPECT_EQ(get_subscription(queue, "healthy").retrying, 0U);
  EXPECT_FALSE(get_subscription(queue, "healthy").failing_for.has_value());

  EXPECT_TRUE(queue.remove_subscription("failing"));
  EXPECT_EQ(producer.wait(), 0);
  const Consumer successor{queue, {.name = "failing"}};
  EXPECT_EQ(count_free_slots(queue), 9U);
  EXPECT_EQ(drain(healthy), Strings{"next"});
}

TEST(SubscriptionOutage, EndsWithTheCrashOfAnUnnamedSubscriber) {
  const Queue queue =
      create_queue({.capacity = 10, .mode = Mode::broadcast, .backoff = 1h}, make_numbers(10));
  Consumer healthy{queue};
  Child failing = fork_failing_consumer(queue, 10, {});
  EXPECT_EQ(drain(healthy), make_numbers(10));
  Child producer = fork_parked_producer(queue, "next");
  failing.kill();
  EXPECT_EQ(producer.wait(), 0);
  EXPECT_EQ(drain(healthy), Strings{"next"});
}

TEST(SubscriptionOutage, LosesNoItemOfEitherSubscription) {
  const Queue queue = create_queue({.capacity = 4, .mode = Mode::broadcast, .max_attempts = 1000});
  const Strings sent = make_numbers(500);
  Consumer failing{queue, {.name = "failing"}};
  Child healthy = Child::fork([&] {
    Consumer in{queue};
    EXPECT_EQ(consume_items(in, sent.size()), sent);
  });
  Child producer = Child::fork([&] {
    Producer out{queue};
    ASSERT_EQ(out.wait_for_subscribers(2), Outcome::ok);
    for (const std::string& item : sent) ASSERT_EQ(out.push(item), Outcome::ok);
  });
  while (queue.info().failure_charge == 0) pop_message(failing).nack(50ms);
  EXPECT_TRUE(std::ranges::is_permutation(consume_items(failing, sent.size()), sent));
  EXPECT_EQ(producer.wait() + healthy.wait(), 0);
}

}  // namespace
}  // namespace weir::test
