// The order of each key through retries, dead letters and requeues.

#include <poll.h>

#include <deque>
#include <format>

#include "dispatch/fixtures.hpp"
#include "dispatch/processes.hpp"
#include "support/shared.hpp"

namespace weir::test {
namespace {

using namespace std::chrono_literals;

/// Each blocked key as "key sequence state items".
Payloads describe_blocked_keys(const QueueInfo& info) {
  Payloads descriptions;
  for (const BlockedKeyInfo& key : info.keys) {
    descriptions.push_back(
        std::format("{} {} {} {}", key.key, key.sequence, key.dead ? "dead" : "retry", key.items));
  }
  return descriptions;
}

// The parameter selects how the consumer pops.
class KeyOrder : public testing::TestWithParam<std::string> {
 protected:
  std::optional<Message> receive_message(std::chrono::milliseconds timeout = kTestTimeout) {
    if (GetParam() == "manual" && consumer_.demand() == 0) consumer_.ask(2);
    if (GetParam() == "descriptor") return receive_by_descriptor(timeout);
    if (GetParam() == "batch") return receive_from_batch(timeout);
    Result<Message> message = consumer_.pop({.timeout = timeout});
    return message ? std::optional{*std::move(message)} : std::nullopt;
  }

  Payloads receive_and_ack(std::size_t count) {
    Payloads descriptions;
    while (descriptions.size() < count) {
      Message message = receive_message().value();
      descriptions.push_back(describe_message(message));
      message.ack();
    }
    return descriptions;
  }

  /// Pops a1, and then pushes `payloads`, which a prefetching consumer gets before it settles a1.
  Message pop_first_and_push(const Payloads& payloads) {
    push_keyed(queue_, {"a1"});
    Message first = receive_message().value();
    push_keyed(queue_, payloads);
    if (GetParam() == "prefetch") {
      EXPECT_TRUE(wait_until([&] { return queue_.info().held == 1 + payloads.size(); }));
    }
    return first;
  }

  Queue queue_ = Queue::create("q", {.mode = Mode::dispatched, .max_attempts = 2});
  Child dispatcher_ = start_dispatcher(queue_, "partition");

 private:
  std::optional<Message> receive_by_descriptor(std::chrono::milliseconds timeout) {
    pollfd descriptor{.fd = consumer_.fd(), .events = POLLIN, .revents = 0};
    while (poll(&descriptor, 1, static_cast<int>(timeout.count())) == 1) {
      if (Result<Message> message = consumer_.try_pop()) return *std::move(message);
    }
    return std::nullopt;
  }

  std::optional<Message> receive_from_batch(std::chrono::milliseconds timeout) {
    if (batched_.empty()) {
      Result<Batch> batch = consumer_.pop_batch(8, {.timeout = timeout, .linger = 2ms});
      if (!batch) return std::nullopt;
      for (Message& message : *batch) batched_.push_back(std::move(message));
    }
    Message message = std::move(batched_.front());
    batched_.pop_front();
    return message;
  }

  Consumer consumer_{queue_,
                     {.max_demand = GetParam() == "prefetch" ? 64U : 1U,
                      .manual = GetParam() == "manual",
                      .partition = 0,
                      .ack_timeout = GetParam() == "ack_timeout" ? Timeout{1h} : Timeout{}}};
  std::deque<Message> batched_;
};
INSTANTIATE_TEST_SUITE_P(Consumers, KeyOrder,
                         testing::Values("single", "prefetch", "batch", "manual", "descriptor",
                                         "ack_timeout"),
                         get_parameter_name);

TEST_P(KeyOrder, OtherKeysAreDeliveredWhileAKeyAwaitsARetry) {
  pop_first_and_push({"a2", "b1", "a3", "b2"}).nack(1h);
  EXPECT_EQ(receive_and_ack(2), (Payloads{"b1:1", "b2:1"}));
  EXPECT_FALSE(receive_message(10ms));

  const QueueInfo info = queue_.info();
  EXPECT_EQ(describe_items(info.items), (Payloads{"a1:1", "a2:0", "a3:0"}));
  EXPECT_GT(info.items.at(0).retry_in, 50min);
  EXPECT_TRUE(info.items.at(1).blocked);
  EXPECT_EQ(info.retrying, 1U);
  EXPECT_EQ(info.blocked, 2U);
  EXPECT_EQ(info.blocked_keys, 1U);
  EXPECT_EQ(describe_blocked_keys(info), Payloads{"a 0 retry 3"});
}

TEST_P(KeyOrder, RetryPrecedesTheLaterItemsOfItsKey) {
  pop_first_and_push({"a2", "a3", "a4"}).nack();
  EXPECT_EQ(receive_and_ack(4), (Payloads{"a1:2", "a2:1", "a3:1", "a4:1"}));
  EXPECT_EQ(queue_.info().blocked_keys, 0U);
}

TEST_P(KeyOrder, LaterItemsFollowADeadLetterAndARequeueRestoresTheOrder) {
  pop_first_and_push({"a2", "a3"}).nack();
  receive_message().value().nack();
  push_keyed(queue_, {"a4", "b1"});
  ASSERT_EQ(receive_and_ack(1), Payloads{"b1:1"});
  EXPECT_FALSE(receive_message(10ms));
  EXPECT_EQ(describe_items(queue_.info().dead), (Payloads{"a1:2", "a2:0", "a3:0", "a4:0"}));

  EXPECT_EQ(queue_.requeue_dead_letters(), 4U);
  push_keyed(queue_, {"a5"});
  EXPECT_EQ(receive_and_ack(5), (Payloads{"a1:1", "a2:1", "a3:1", "a4:1", "a5:1"}));
}

// Starts with the dead letters a1, b1, a2, b2, a3, whose sequences are 0 to 4.
class DeadKeys : public testing::Test {
 protected:
  DeadKeys() {
    push_keyed(queue_, {"a1", "b1", "a2", "b2", "a3"});
    dispatcher_.step();
    while (Result<Message> message = consumer_.try_pop()) message->nack();
  }

  Payloads route_and_drain() {
    dispatcher_.step();
    return drain_consumer(consumer_);
  }

  Queue queue_ = Queue::create("q", {.mode = Mode::dispatched, .max_attempts = 1});
  Dispatcher dispatcher_{queue_, policy::Partition{1}};
  Consumer consumer_{queue_, {.max_demand = 64, .partition = 0}};
};

TEST_F(DeadKeys, InfoListsThemOldestFirst) {
  EXPECT_EQ(describe_blocked_keys(queue_.info()), (Payloads{"a 0 dead 3", "b 1 dead 2"}));
  const QueueInfo truncated = queue_.info({.items = 1});
  EXPECT_EQ(truncated.blocked_keys, 2U);
  EXPECT_EQ(describe_blocked_keys(truncated), Payloads{"a 0 dead 3"});
}

TEST_F(DeadKeys, RequeueOfOneKeyLeavesTheOtherBlocked) {
  EXPECT_EQ(queue_.requeue_dead_letters({{3, 1}}), 2U);
  push_keyed(queue_, {"a4", "b3"});
  EXPECT_EQ(route_and_drain(), (Payloads{"b1", "b2", "b3"}));
  EXPECT_EQ(describe_items(queue_.info().dead), (Payloads{"a1:1", "a2:0", "a3:0", "a4:0"}));
}

TEST_F(DeadKeys, RequeueOfAPrefixLeavesTheRestOfTheKeyBlocked) {
  EXPECT_EQ(queue_.requeue_dead_letters({{0, 2}}), 2U);
  push_keyed(queue_, {"a4"});
  EXPECT_EQ(route_and_drain(), (Payloads{"a1", "a2"}));
  EXPECT_EQ(queue_.requeue_dead_letters({{4, 5}}), 2U);
  EXPECT_EQ(route_and_drain(), (Payloads{"a3", "a4"}));
}

TEST_F(DeadKeys, RequeueThatWouldReorderAKeyIsRefusedAndChangesNothing) {
  const auto requeue_without_a2 = [&] { queue_.requeue_dead_letters({{0, 1, 4}}); };
  EXPECT_THAT(requeue_without_a2,
              throws_error(ErrorCode::invalid_argument, "4 would overtake dead letter 2", "\"a\""));
  EXPECT_EQ(route_and_drain(), Payloads{});
  EXPECT_EQ(queue_.info().dead_letters, 5U);
}

TEST_F(DeadKeys, PurgeUnblocksEveryKey) {
  EXPECT_EQ(queue_.purge_dead_letters(), 5U);
  push_keyed(queue_, {"a4", "b3"});
  EXPECT_EQ(route_and_drain(), (Payloads{"a4", "b3"}));
  EXPECT_EQ(queue_.info().blocked_keys, 0U);
}

TEST_F(DeadKeys, PurgeOfTheFailedItemKeepsItsFollowersInOrder) {
  EXPECT_EQ(queue_.purge_dead_letters({{0}}), 1U);
  push_keyed(queue_, {"a4"});
  EXPECT_EQ(route_and_drain(), Payloads{});
  EXPECT_EQ(queue_.requeue_dead_letters({{2, 4, 5}}), 3U);
  EXPECT_EQ(route_and_drain(), (Payloads{"a2", "a3", "a4"}));
}

TEST_F(DeadKeys, RequeuedItemThatFailsAgainBlocksItsKeyAgain) {
  EXPECT_EQ(queue_.requeue_dead_letters(), 5U);
  dispatcher_.step();
  (*consumer_.try_pop()).nack();
  EXPECT_EQ(route_and_drain(), (Payloads{"b1", "b2"}));
  EXPECT_EQ(describe_items(queue_.info().dead), (Payloads{"a1:1", "a2:0", "a3:0"}));
}

TEST_F(DeadKeys, ItemsWithoutAKeyDoNotBlockEachOther) {
  push_all(queue_, {"x", "y"});
  dispatcher_.step();
  (*consumer_.try_pop()).nack();
  EXPECT_EQ(route_and_drain(), Payloads{"y"});
}

TEST_F(DeadKeys, ClosedQueueEndsWithTheFollowersAsDeadLetters) {
  push_keyed(queue_, {"a4"});
  queue_.close();
  dispatcher_.step();
  EXPECT_EQ(consumer_.pop({.timeout = kTestTimeout}).outcome(), Outcome::closed);
  EXPECT_EQ(dispatcher_.wait({.timeout = kTestTimeout}), Outcome::closed);
  EXPECT_EQ(queue_.info().dead_letters, 6U);
}

// The keys a and b await a retry, and an ack has ended their failure streak.
class InterruptedOutage : public testing::Test {
 protected:
  static constexpr std::size_t kCapacity = 32;

  InterruptedOutage() {
    push_keyed(queue_, {"a1", "b1", "c1"});
    (*consumer_.pop()).nack(1h);
    (*consumer_.pop()).nack(1h);
    (*consumer_.pop()).ack();
  }

  /// Pushes an item of `key` if there is capacity, and lets the consumer block what it is sent.
  void offer_item(std::string_view key) {
    std::ignore = producer_.try_push("item", {.key = key});
    EXPECT_FALSE(consumer_.try_pop());
  }

  Queue queue_ = Queue::create("q", {.capacity = kCapacity, .mode = Mode::dispatched});
  Child dispatcher_ = start_dispatcher(queue_, "partition");
  Producer producer_{queue_};
  Consumer consumer_{queue_, {.max_demand = 8, .partition = 0}};
};

TEST_F(InterruptedOutage, TwoBlockedKeysParkTheProducer) {
  ASSERT_TRUE(wait_until([&] {
    offer_item("a");
    offer_item("b");
    return queue_.info().failure_charge == kCapacity;
  }));
  EXPECT_EQ(producer_.try_push("item", {.key = "a"}), Outcome::full);
  EXPECT_LE(queue_.info().blocked, 2 * kCapacity);
}

TEST_F(InterruptedOutage, OneBlockedKeyDoesNotParkTheProducer) {
  ASSERT_TRUE(wait_until([&] {
    offer_item("a");
    return queue_.info().blocked >= 4 * kCapacity;
  }));
  EXPECT_EQ(queue_.info().failure_charge, 0U);
}

TEST(KeyOrderOfBatches, FailedBatchIsRetriedInOrderWhateverItsDelays) {
  const Queue queue = create_dispatched_queue();
  const Child dispatcher = start_dispatcher(queue, "partition");
  Consumer in{queue, {.partition = 0}};
  push_keyed(queue, {"a1", "a2", "a3"});
  Batch batch = *in.pop_batch(3, {.timeout = kTestTimeout, .linger = kTestTimeout});
  ASSERT_EQ(batch.size(), 3U);
  batch[2].release();
  batch[1].nack(1ms);
  batch[0].nack(50ms);
  EXPECT_EQ(ack_messages(in, 3), (Payloads{"a1:2", "a2:2", "a3:1"}));
}

TEST(KeyOrderOfRequeues, RequeueConcurrentWithAStreamOfThatKeyKeepsTheOrder) {
  constexpr std::int64_t kItemCount = 3000;
  const Queue queue = Queue::create(
      "q", {.capacity = 32, .mode = Mode::dispatched, .max_attempts = 1, .backoff = 0ms});
  const Counter acked_count;
  const Child dispatcher = start_dispatcher(queue, "partition");
  const Child producer = Child::fork([&] {
    Producer out{queue};
    for (std::int64_t item = 0; item < kItemCount; ++item) {
      // The stream stays live for every requeue, instead of ending as dead letters at once.
      ASSERT_TRUE(wait_until([&] { return item < *acked_count + 100; }));
      ASSERT_EQ(out.push_value(item, {.key = "a"}), Outcome::ok);
    }
  });
  const Child requeuer = Child::fork([&] {
    while (*acked_count < kItemCount) queue.requeue_dead_letters();
  });

  Consumer in{queue, {.max_demand = 16, .partition = 0}};
  for (std::int64_t last_failed = -1; *acked_count < kItemCount;) {
    Message message = pop_message(in);
    const auto item = message.as<std::int64_t>();
    ASSERT_EQ(item, acked_count->load());
    if (item % 25 == 0 && std::exchange(last_failed, item) != item) {
      message.nack();
    } else {
      message.ack();
      ++*acked_count;
    }
  }
  EXPECT_EQ(queue.info().dead_letters, 0U);
}

// Sends everything to its latest consumer.
class SingleConsumerPolicy final : public policy::Policy {
 public:
  explicit SingleConsumerPolicy(policy::KeyOrder order) : order_(order) {}

  void subscribe(const policy::Subscriber& consumer) override { consumer_ = consumer.id; }
  void ask(policy::ConsumerId /*consumer*/, std::size_t /*count*/) override {}
  void cancel(policy::ConsumerId /*consumer*/) override { consumer_ = policy::kNoConsumer; }
  void dispatch(std::span<const policy::Item> arrived, policy::Outbox& out) override {
    for (const policy::Item& item : arrived) backlog_.push(item);
    for (; !backlog_.empty() && out.demand(consumer_) > 0; backlog_.pop()) {
      out.send(backlog_.front(), consumer_, policy::Retry::same_consumer);
    }
  }
  [[nodiscard]] policy::KeyOrder key_order() const override { return order_; }

 private:
  policy::KeyOrder order_;
  policy::ConsumerId consumer_ = policy::kNoConsumer;
  policy::Backlog backlog_;
};

TEST(CustomKeyOrder, KeysAreBlockedOnlyIfThePolicyDeclaresIt) {
  for (const std::uint32_t partition_count : {0U, 1U}) {
    const Queue queue = create_dispatched_queue(16, std::to_string(partition_count));
    Dispatcher dispatcher{queue, SingleConsumerPolicy{{.partition_count = partition_count}}};
    Consumer in{queue, {.max_demand = 8}};
    push_keyed(queue, {"a1", "a2", "b1"});
    dispatcher.step();
    (*in.try_pop()).nack(1h);
    const Payloads expected = partition_count == 0 ? Payloads{"a2", "b1"} : Payloads{"b1"};
    EXPECT_EQ(drain_consumer(in), expected);
    EXPECT_EQ(queue.info().blocked_keys, partition_count);
    EXPECT_EQ(queue.keeps_key_order(), partition_count != 0);
  }
}

TEST(CustomKeyOrder, AnotherFunctionIdCannotTakeOverUnsettledItems) {
  const Queue queue = create_dispatched_queue();
  const auto step_with_function_id = [&](std::uint16_t function_id) {
    return Dispatcher{queue, SingleConsumerPolicy{{1, function_id}}}.step();
  };
  const Consumer in{queue, {.max_demand = 8}};
  push_keyed(queue, {"a1"});
  EXPECT_EQ(step_with_function_id(7), 1U);
  push_keyed(queue, {"a2"});
  EXPECT_THAT([&] { step_with_function_id(8); }, throws_error(ErrorCode::busy, "reorder a key"));
  EXPECT_EQ(step_with_function_id(7), 1U);
}

}  // namespace
}  // namespace weir::test
