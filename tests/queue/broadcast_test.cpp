#include <unistd.h>

#include <algorithm>
#include <optional>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

Queue create_broadcast(QueueOptions options = {}, const Strings& items = {}) {
  options.mode = Mode::broadcast;
  return create_queue(options, items);
}

TEST(Broadcast, SubscribersShareOneCopy) {
  const Queue queue = create_broadcast();
  Consumer first{queue};
  Consumer second{queue};
  Child third = fork_blocked_consumer(queue, "a");
  push_all(queue, {"a"});
  const Message first_message = pop_message(first);
  const Message second_message = pop_message(second);
  EXPECT_EQ(first_message.text(), "a");
  EXPECT_EQ(first_message.bytes().data(), second_message.bytes().data());
  EXPECT_EQ(third.wait(), 0);
}

TEST(Broadcast, SlowestSubscriberAppliesBackPressureAndInfoReportsItsLag) {
  const Queue queue = create_broadcast({.capacity = 2});
  Consumer fast{queue};
  Consumer slow{queue, {.name = "slow"}};
  push_all(queue, {"a", "b"});
  EXPECT_EQ(drain(fast), (Strings{"a", "b"}));
  Child producer = fork_parked_producer(queue, "c");
  const QueueInfo info = queue.info();
  EXPECT_EQ(info.depth, 2U);
  EXPECT_EQ(info.subscriptions.size(), 2U);
  for (const ConsumerInfo& entry : info.consumers)
    EXPECT_EQ(entry.lag, entry.name == "slow" ? 2U : 0U);
  EXPECT_EQ(ack_result(slow.pop()), "a");
  EXPECT_EQ(producer.wait(), 0);
  EXPECT_EQ(drain(fast), Strings{"c"});
  EXPECT_EQ(drain(slow), (Strings{"b", "c"}));
}

TEST(Broadcast, ItemsAreRetainedWithoutSubscribers) {
  const Queue queue = create_broadcast({.capacity = 2}, {"a", "b"});
  Child producer = fork_parked_producer(queue, "c");
  Consumer in{queue};
  EXPECT_EQ(consume_items(in, 3), (Strings{"a", "b", "c"}));
}

TEST(Broadcast, NewSubscriberStartsAtTheOldestRetainedItem) {
  const Queue queue = create_broadcast({}, make_numbers(5));
  Consumer slow{queue};
  Consumer fast{queue};
  consume_items(slow, 2);
  consume_items(fast, 4);
  EXPECT_EQ(drain(queue), (Strings{"2", "3", "4"}));
  drain(slow);
  drain(fast);
  EXPECT_EQ(drain(queue), Strings{});
}

TEST(Broadcast, DetachOrCrashOfSlowestSubscriberUnblocksTheProducer) {
  const Queue queue = create_broadcast({.capacity = 1});
  Consumer stable{queue};
  std::optional<Consumer> detaching{queue};
  push_all(queue, {"a"});
  consume_items(stable, 1);
  Child first = fork_parked_producer(queue, "b");
  detaching.reset();
  EXPECT_EQ(first.wait(), 0);

  Child crashing = fork_holder(queue, 0);
  consume_items(stable, 1);
  Child second = fork_parked_producer(queue, "c");
  crashing.kill();
  EXPECT_EQ(second.wait(), 0);
  EXPECT_EQ(drain(stable), Strings{"c"});
}

TEST(Broadcast, CrashedSubscribersItemsAreNeitherRedeliveredNorLeaked) {
  const Queue queue = create_broadcast({.memory = kMiB});
  Consumer stable{queue};
  Producer out{queue};
  const std::string item = make_payload(kMiB / 4);
  for (int round = 0; round < 10; ++round) {
    ASSERT_EQ(out.push(item, {.timeout = kTestTimeout}), Outcome::ok);
    fork_holder(queue, 1).kill();
    ASSERT_TRUE(drain(stable) == Strings{item});
  }
  EXPECT_EQ(drain(queue).size(), 0U);
}

TEST(Broadcast, LastSubscribersUnackedItemsGoToTheNextSubscriber) {
  const Queue queue = create_broadcast({}, make_numbers(5));
  fork_holder(queue, 2, {.max_demand = 3}).kill();
  EXPECT_EQ(ack_result(Consumer{queue, {.max_demand = 3}}.pop()), "0");
  EXPECT_EQ(drain(queue), (Strings{"1", "2", "3", "4"}));
}

TEST(Broadcast, NacksAttemptsAndDeadLettersArePerSubscriber) {
  const Queue queue = create_broadcast({.max_attempts = 2, .backoff = 0s});
  Consumer failing{queue};
  Consumer working{queue};
  push_all(queue, {"a"});
  pop_message(failing).nack();
  Message message = pop_message(working);
  EXPECT_EQ(message.attempt(), 1U);
  message.ack();
  EXPECT_EQ(drain(working), Strings{});
  EXPECT_EQ(pop_message(failing).attempt(), 2U);
  EXPECT_EQ(drain(failing), Strings{});
  EXPECT_EQ(queue.requeue_dead_letters(), 1U);
  EXPECT_EQ(drain(working), Strings{});
  EXPECT_EQ(drain(failing), Strings{"a"});
}

TEST(Broadcast, HeldItemIsIntactAfterTheArenaWraps) {
  const Queue queue = create_broadcast({.memory = 256 * kKiB});
  Producer out{queue};
  std::array<Consumer, 2> subscribers{Consumer{queue}, Consumer{queue}};
  ASSERT_EQ(out.push("kept"), Outcome::ok);
  const Message kept = pop_message(subscribers[0]);
  consume_items(subscribers[1], 1);
  for (std::size_t round = 0; round < 2000; ++round) {
    ASSERT_EQ(out.try_push(make_payload(1000, round)), Outcome::ok);
    for (Consumer& in : subscribers)
      ASSERT_TRUE(ack_result(in.try_pop()) == make_payload(1000, round));
  }
  EXPECT_EQ(kept.text(), "kept");
}

TEST(Broadcast, EachSubscriberGetsClosedAfterItsOwnLastItem) {
  const Queue queue = create_broadcast();
  Consumer first{queue};
  Consumer second{queue};
  push_all(queue, {"a", "b"});
  queue.close();
  const Message held = pop_message(second);
  EXPECT_EQ(drain(first), (Strings{"a", "b"}));
  EXPECT_EQ(ack_result(first.try_pop()), "<closed>");
  EXPECT_EQ(drain(second), Strings{"b"});
}

TEST(Broadcast, ProducerWaitsForLiveSubscribers) {
  const Queue queue = create_broadcast();
  fork_holder(queue, 0).kill();
  Consumer first{queue};
  EXPECT_EQ(Producer{queue}.wait_for_subscribers(2, {.timeout = 5ms}), Outcome::timed_out);
  Child producer = Child::fork([&] {
    EXPECT_EQ(Producer{queue}.wait_for_subscribers(2), Outcome::ok);
    push_all(queue, {"go"});
  });
  wait_until_blocked(queue, producer);
  Consumer second{queue};
  EXPECT_EQ(consume_items(first, 1), Strings{"go"});
  EXPECT_EQ(consume_items(second, 1), Strings{"go"});
}

TEST(Broadcast, DropOldestDropsOnlyForTheSlowSubscriberAndCountsExactly) {
  const Queue queue = create_broadcast({.capacity = 4, .overflow = Overflow::drop_oldest});
  Producer out{queue};
  Consumer fast{queue};
  Consumer slow{queue};
  for (const std::string& item : make_numbers(100)) {
    ASSERT_EQ(out.push(item), Outcome::ok);
    ASSERT_EQ(ack_result(fast.try_pop()), item);
    if (item == "0") consume_items(slow, 1);
  }
  Message resumed = pop_message(slow);
  EXPECT_EQ(resumed.sequence(), 96U);
  resumed.ack();
  EXPECT_EQ(queue.info().dropped, 95U);
  EXPECT_EQ(drain(slow), (Strings{"97", "98", "99"}));
}

TEST(Broadcast, NewOrOverrunSubscribersReadNoTornItemUnderLoad) {
  for (const Overflow overflow : {Overflow::park, Overflow::drop_oldest}) {
    const Queue queue =
        create_broadcast({.capacity = 4, .memory = 64 * kKiB, .overflow = overflow});
    const Child producer = Child::fork([&] {
      Producer out{queue};
      for (std::size_t index = 0;;) index += out.push(make_payload(3000, index)) == Outcome::ok;
    });
    const auto attach_repeatedly = [&] {
      for (int round = 0; round < 100; ++round) {
        Consumer in{queue};
        for (int count = 0; count < 10; ++count) {
          Message message = pop_message(in);
          ASSERT_TRUE(message.text() == make_payload(3000, message.sequence()));
          message.ack();
        }
      }
    };
    Child peer = Child::fork(attach_repeatedly);
    attach_repeatedly();
    EXPECT_EQ(peer.wait(), 0);
    Queue::remove("q");
  }
}

TEST(Subscriptions, NamedSubscriptionKeepsItsPositionAndItemsAcrossACrash) {
  const Queue queue = create_broadcast({.backoff = 0s});
  Consumer peer{queue};
  push_all(queue, {"done", "held"});
  EXPECT_EQ(ack_result(Consumer{queue, {.name = "audit"}}.pop()), "done");
  fork_holder(queue, 1, {.name = "audit"}).kill();
  push_all(queue, {"missed"});
  EXPECT_EQ(drain(peer), (Strings{"done", "held", "missed"}));
  Consumer restarted{queue, {.name = "audit"}};
  EXPECT_EQ(pop_message(restarted).attempt(), 2U);
  EXPECT_EQ(drain(restarted), (Strings{"held", "missed"}));
}

TEST(Subscriptions, ConsumersWithTheSameNameShareItems) {
  const Queue queue = create_broadcast();
  Consumer first{queue, {.name = "pool"}};
  Consumer second{queue, {.name = "pool"}};
  Consumer unnamed{queue};
  EXPECT_EQ(Producer{queue}.wait_for_subscribers(3, {.timeout = 0s}), Outcome::timed_out);
  push_all(queue, {"a", "b"});
  EXPECT_EQ(ack_result(first.pop()), "a");
  EXPECT_EQ(drain(second), Strings{"b"});
  EXPECT_EQ(drain(unnamed), (Strings{"a", "b"}));
}

TEST(Subscriptions, ConcurrentConsumersWithTheSameNameCreateOneSubscription) {
  const Queue queue = create_broadcast();
  const Counter attached;
  std::vector<Child> consumers = fork_children(8, [&] {
    const Consumer in{queue, {.name = "pool"}};
    ++*attached;
    sleep_until_killed();
  });
  wait_or_throw("all are attached", [&] { return *attached == 8; });
  const QueueInfo info = queue.info();
  ASSERT_EQ(info.subscriptions.size(), 1U);
  EXPECT_EQ(info.subscriptions[0].consumers, 8U);
}

TEST(Subscriptions, DetachedSubscriptionBlocksProducersUntilRemoved) {
  const Queue queue = create_broadcast({.capacity = 1});
  Consumer peer{queue};
  {
    const Consumer audit{queue, {.name = "audit"}};
    EXPECT_ERROR(queue.remove_subscription("audit"), busy, "audit", std::to_string(getpid()));
  }
  push_all(queue, {"a"});
  consume_items(peer, 1);
  Child producer = fork_parked_producer(queue, "b");

  EXPECT_TRUE(std::ranges::any_of(queue.info().subscriptions, [](const SubscriptionInfo& entry) {
    return entry.name == "audit" && entry.lag == 1 && entry.consumers == 0;
  }));
  EXPECT_TRUE(queue.remove_subscription("audit"));
  EXPECT_EQ(producer.wait(), 0);
  EXPECT_FALSE(queue.remove_subscription("audit"));
}

}  // namespace
}  // namespace weir::test
