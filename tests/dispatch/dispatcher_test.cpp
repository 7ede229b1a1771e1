// The dispatcher on a real queue, in one process.

#include <functional>
#include <future>
#include <stdexcept>
#include <thread>

#include "dispatch/fixtures.hpp"
#include "support/wait.hpp"

namespace weir::test {
namespace {

using testing::AllOf, testing::HasSubstr;
using Routing = DispatchedQueueTest;
using Removal = DispatchedQueueTest;

// A policy whose `dispatch` calls `script`.
class ScriptedPolicy final : public policy::Policy {
 public:
  using Script = std::function<void(std::span<const policy::Item>, policy::ConsumerId last_consumer,
                                    policy::Outbox&)>;
  explicit ScriptedPolicy(Script script) : script_(std::move(script)) {}

  void subscribe(const policy::Subscriber& consumer) override { last_consumer_ = consumer.id; }
  void ask(policy::ConsumerId /*consumer*/, std::size_t /*count*/) override {}
  void cancel(policy::ConsumerId /*consumer*/) override {}
  void dispatch(std::span<const policy::Item> arrived, policy::Outbox& out) override {
    if (!arrived.empty()) script_(arrived, last_consumer_, out);
  }

 private:
  Script script_;
  policy::ConsumerId last_consumer_ = 0;
};

// With 3 items and a demand of 2, `script` must fail with `cause` and leave the queue unchanged.
void expect_rollback(const ScriptedPolicy::Script& script, const std::string& cause) {
  const Queue queue = create_dispatched_queue();
  push_all(queue, {"1", "2", "3"});
  Consumer in = attach_and_ask(queue, 2);
  Dispatcher faulty{queue, ScriptedPolicy{script}};
  const auto throws_policy_error = throws_error(ErrorCode::policy_failed, "'q'", cause);
  EXPECT_THAT([&] { faulty.step(); }, throws_policy_error);
  EXPECT_THAT([&] { faulty.run(); }, throws_policy_error);
  EXPECT_FALSE(faulty.active());
  EXPECT_EQ(drain_consumer(in), Payloads{});

  Dispatcher next{queue, policy::Demand{}};
  next.step();
  EXPECT_EQ(drain_consumer(in), (Payloads{"1", "2"}));
  in.ask(9);
  next.step();
  EXPECT_EQ(drain_consumer(in), Payloads{"3"});
}

TEST(FaultyPolicy, ExceptionRollsBackTheRound) {
  expect_rollback(
      [](auto items, auto consumer, auto& out) {
        out.send(items[0], consumer);
        out.discard(items[1]);
        throw std::runtime_error("injected failure");
      },
      "injected failure");
}

TEST(FaultyPolicy, NonStandardExceptionRollsBackTheRound) {
  expect_rollback([](auto, auto, auto&) { throw 7; }, "std::exception");
}

TEST(FaultyPolicy, ExceedingDemandRollsBackTheRound) {
  expect_rollback(
      [](auto items, auto consumer, auto& out) {
        for (const policy::Item& item : items) out.send(item, consumer);
      },
      "no demand");
}

TEST(FaultyPolicy, UnknownConsumerRollsBackTheRound) {
  expect_rollback([](auto items, auto, auto& out) { out.send(items[0], 9999); }, "consumer 9999");
}

TEST(FaultyPolicy, UnknownItemRollsBackTheRound) {
  expect_rollback([](auto, auto consumer,
                     auto& out) { out.send({.sequence = 77, .handle = 4'000'000'000}, consumer); },
                  "item 77");
}

TEST(FaultyPolicy, SendAfterDiscardRollsBackTheRound) {
  expect_rollback(
      [](auto items, auto consumer, auto& out) {
        out.discard(items[0]);
        out.send(items[0], consumer);
      },
      "item 0");
}

TEST(FaultyPolicy, ItemCannotBeSentAgainInALaterRound) {
  const Queue queue = create_dispatched_queue();
  Consumer in = attach_and_ask(queue, 9);
  std::optional<policy::Item> first;
  Dispatcher faulty{queue, ScriptedPolicy{[&](auto items, auto consumer, auto& out) {
                      if (!first) first = items[0];
                      out.send(*first, consumer);
                    }}};
  push_all(queue, {"1"});
  faulty.step();
  EXPECT_EQ(drain_consumer(in), Payloads{"1"});
  push_all(queue, {"2"});
  EXPECT_THAT([&] { faulty.step(); }, throws_error(ErrorCode::policy_failed, "item 0"));
  Dispatcher{queue, policy::Demand{}}.step();
  EXPECT_EQ(drain_consumer(in), Payloads{"2"});
}

TEST(Dispatcher, RequiresADispatchedQueueAndAPolicy) {
  EXPECT_THAT([] { Dispatcher(Queue::create("plain"), policy::Demand{}); },
              throws_error(ErrorCode::invalid_argument, "plain", "dispatched"));
  EXPECT_THAT([] { Dispatcher(create_dispatched_queue(), nullptr); },
              throws_error(ErrorCode::invalid_argument, "policy", "null"));
}

TEST_F(Routing, PayloadIsNotCopied) {
  Consumer in = attach_and_ask(queue, 1);
  const void* policy_data = nullptr;
  Dispatcher dispatcher{queue, ScriptedPolicy{[&](auto items, auto consumer, auto& out) {
                          EXPECT_EQ(items[0].text(), "body");
                          EXPECT_EQ(items[0].key, "key");
                          EXPECT_EQ(items[0].type, "type");
                          policy_data = items[0].bytes.data();
                          out.send(items[0], consumer);
                        }}};
  ASSERT_EQ(Producer{queue}.push("body", {.id = "id", .key = "key", .type = "type"}), Outcome::ok);
  dispatcher.step();
  const Result<Message> message = in.try_pop();
  EXPECT_EQ(message->bytes().data(), policy_data);
}

TEST(Dispatcher, OneStepRoutesAWholeLargeBacklog) {
  constexpr std::size_t kItemCount = 20'000;
  const Queue queue = create_dispatched_queue(kItemCount + 1);
  push_all(queue, Payloads(kItemCount, "unmatched"), "a");
  push_all(queue, {"matched"}, "b");
  Consumer in = attach_and_ask(queue, 1, {.type = "b"});
  EXPECT_EQ(Dispatcher(queue, policy::Scoped{}).step(), 1U);
  EXPECT_EQ(drain_consumer(in), Payloads{"matched"});
}

TEST_F(Routing, RefusedConsumerIsReportedAndOthersAreUnaffected) {
  Payloads lines;
  Dispatcher dispatcher{queue,
                        make_numeric_partition(2),
                        {.on_refusal = [&](std::string_view line) { lines.emplace_back(line); }}};
  std::optional<Consumer> refused = attach_and_ask(queue, 5, {.partition = 2, .name = "name\x1b"});
  Consumer in = attach_and_ask(queue, 5, {.partition = 0});
  push_all(queue, {"a"}, "0");
  dispatcher.step();
  EXPECT_THAT([&] { (void)refused->pop(); }, throws_error(ErrorCode::refused, "partition is 2"));

  refused.reset();
  Consumer successor = attach_and_ask(queue, 5, {.partition = 1});
  push_all(queue, {"b"}, "1");
  dispatcher.step();
  EXPECT_EQ(drain_consumer(in), Payloads{"a"});
  EXPECT_EQ(drain_consumer(successor), Payloads{"b"});
  EXPECT_THAT(lines, testing::ElementsAre(AllOf(HasSubstr("name\\x1b"), HasSubstr("0 to 1"))));
}

TEST_F(Routing, StandbyTakesOverWhenTheActiveOneDetaches) {
  std::optional<Dispatcher> first{std::in_place, queue, policy::Demand{}};
  first->step();
  Dispatcher second{queue, policy::Demand{}};
  Consumer in = attach_and_ask(queue, 9);
  push_all(queue, {"1"});
  EXPECT_EQ(second.step(), 0U);
  EXPECT_FALSE(second.active());
  first.reset();
  EXPECT_EQ(second.step(), 1U);
  EXPECT_TRUE(second.active());
}

TEST_F(Routing, RestartPreservesTheStandbyOrderOfAPartition) {
  std::optional<Dispatcher> dispatcher{std::in_place, queue, make_numeric_partition(1)};
  std::optional<Consumer> first = attach_and_ask(queue, 1, {.partition = 0});
  Consumer successor = attach_and_ask(queue, 1, {.partition = 0});
  push_all(queue, {"a", "b"}, "0");
  dispatcher->step();
  first.reset();
  Consumer latest = attach_and_ask(queue, 9, {.partition = 0});  // Reuses the slot of `first`.
  dispatcher->step();
  dispatcher.emplace(queue, make_numeric_partition(1));
  successor.ask(1);
  dispatcher->step();
  EXPECT_EQ(drain_consumer(successor), (Payloads{"a", "b"}));
  EXPECT_EQ(drain_consumer(latest), Payloads{});
}

TEST_F(Routing, NackKeepsAPartitionInOrder) {
  Dispatcher dispatcher{queue, make_numeric_partition(1)};
  Consumer in = attach_and_ask(queue, 9, {.partition = 0});
  push_all(queue, {"a", "b", "c"}, "0");
  dispatcher.step();
  (*in.try_pop()).nack();
  dispatcher.step();
  EXPECT_EQ(ack_messages(in, 3), (Payloads{"a:2", "b:1", "c:1"}));
  EXPECT_EQ(drain_consumer(in), Payloads{});
}

TEST_F(Routing, BroadcastNackIsRedeliveredOnlyToThatSubscriber) {
  Dispatcher dispatcher{queue, policy::Broadcast{}};
  Consumer nacking = attach_and_ask(queue, 9);
  Consumer acking = attach_and_ask(queue, 9);
  push_all(queue, {"a"});
  dispatcher.step();
  (*nacking.try_pop()).nack();
  dispatcher.step();
  EXPECT_EQ(ack_messages(nacking, 1), Payloads{"a:2"});
  dispatcher.step();
  EXPECT_EQ(drain_consumer(nacking), Payloads{});
  EXPECT_EQ(drain_consumer(acking), Payloads{"a"});
}

TEST(Dispatcher, ItemsOfADetachedSubscriberAreNeitherDuplicatedNorLost) {
  for (const bool restart : {false, true}) {
    const Queue queue = create_dispatched_queue(16, restart ? "restarted" : "continuous");
    std::optional<Dispatcher> dispatcher{std::in_place, queue, policy::Broadcast{}};
    std::optional<Consumer> detaching = attach_and_ask(queue, 9);
    push_all(queue, {"single"});
    dispatcher->step();
    Consumer remaining = attach_and_ask(queue, 9);
    push_all(queue, {"shared"});
    dispatcher->step();
    if (restart) dispatcher.emplace(queue, policy::Broadcast{});
    detaching.reset();
    dispatcher->step();
    EXPECT_THAT(drain_consumer(remaining), testing::UnorderedElementsAre("single", "shared"));
    EXPECT_EQ(queue.info().depth, 0U);
  }
}

TEST(Dispatcher, SubscriberGetsAnItemPushedImmediatelyAfterItAttaches) {
  const Queue queue = Queue::create("q", {.mode = Mode::dispatched, .max_peers = 512});
  Producer out{queue};
  std::optional<Consumer> subscriber{std::in_place, queue};
  // Scanning these later slots widens the race window after the scan of the subscriber's slot.
  std::vector<Consumer> idle_consumers;
  while (idle_consumers.size() < 300)
    idle_consumers.push_back(attach_and_ask(queue, 0, {.type = "other"}));
  const std::jthread dispatcher_thread{[&](const std::stop_token& stop) {
    Dispatcher dispatcher{queue, policy::Broadcast{}};
    while (!stop.stop_requested()) dispatcher.step();
  }};
  for (int round = 0; round < 300; ++round) {
    subscriber.emplace(queue);
    ASSERT_EQ(out.push("x"), Outcome::ok);
    Result<Message> message = subscriber->pop({.timeout = kTestTimeout});
    ASSERT_TRUE(message) << "in round " << round;
    message->ack();
  }
}

TEST(Dispatcher, PoisonItemBecomesADeadLetterAndCanBeRequeued) {
  for (const std::string name : {"demand", "broadcast", "partition", "scoped"}) {
    SCOPED_TRACE(name);
    const Queue queue = create_queue_without_backoff(name);
    Dispatcher dispatcher{queue, make_policy(name)};
    Consumer in = attach_and_ask(queue, 99, {.type = "0", .partition = 0});
    Consumer other = attach_and_ask(queue, 99, {.type = "0", .partition = 0});
    push_all(queue, {"poison"}, "0");
    std::uint32_t attempts = 0;
    for (int round = 0; round < 20; ++round) {
      dispatcher.step();
      for (Consumer* consumer : {&in, &other}) {
        Result<Message> message = consumer->try_pop();
        if (message && consumer == &other && name == "broadcast") {
          message->ack();
        } else if (message) {
          EXPECT_EQ(message->attempt(), ++attempts);
        }
      }
    }
    EXPECT_EQ(attempts, 5U);
    EXPECT_EQ(queue.requeue_dead_letters(), 1U);
    dispatcher.step();
    EXPECT_GE(drain_consumer(in).size() + drain_consumer(other).size(), 1U);
  }
}

TEST_F(Routing, RunEndsOnStopOrOnceClosedAndDrained) {
  Dispatcher dispatcher{queue, policy::Demand{}};
  const auto is_asleep = [&] { return queue.info().dispatchers.at(0).asleep; };
  {
    const std::jthread stopped{[&](const std::stop_token& stop) { dispatcher.run(stop); }};
    ASSERT_TRUE(wait_until(is_asleep));
  }

  push_all(queue, {"1"});
  queue.close();
  std::jthread active{[&] { dispatcher.run(); }};
  const std::jthread standby{[&] { Dispatcher(queue, policy::Demand{}).run(); }};
  Consumer in{queue};
  (*in.pop()).nack();  // The dispatcher must keep running, to reroute it.
  (*in.pop()).ack();
  EXPECT_EQ(in.pop().outcome(), Outcome::closed);
  active.join();
  EXPECT_EQ(dispatcher.wait(), Outcome::closed);
}

TEST_F(Routing, WaitReportsWorkOrItsTimeout) {
  Dispatcher dispatcher{queue, policy::Demand{}};
  Producer out{queue};
  EXPECT_EQ(dispatcher.wait(), Outcome::ok);
  dispatcher.step();
  EXPECT_EQ(dispatcher.wait({.timeout = std::chrono::milliseconds{1}}), Outcome::timed_out);
  ASSERT_EQ(out.push("1"), Outcome::ok);
  EXPECT_EQ(dispatcher.wait(), Outcome::ok);
}

TEST(Dispatcher, SingleItemsAreDistributedOverIdleConsumers) {
  for (const char* name : {"demand", "scoped"}) {
    const Queue queue = create_dispatched_queue(16, name);
    Dispatcher dispatcher{queue, make_policy(name)};
    std::vector<Consumer> consumers;
    for (int count = 0; count < 4; ++count) {
      EXPECT_FALSE(consumers.emplace_back(queue, ConsumerOptions{.max_demand = 500}).try_pop());
    }
    for (int item = 0; item < 4; ++item) {
      push_all(queue, {"slow"});
      dispatcher.step();
    }
    for (Consumer& in : consumers) EXPECT_EQ(drain_consumer(in), Payloads{"slow"}) << name;
  }
}

TEST(Dispatcher, PartitionOrTypeWithoutDemandBlocksNoOtherUntilTheQueueIsFull) {
  for (const char* name : {"partition", "scoped"}) {
    const Queue queue = create_dispatched_queue(4, name);
    Dispatcher dispatcher{queue, make_policy(name, 2)};
    Consumer blocked = attach_and_ask(queue, 0, {.type = "0", .partition = 0});
    Consumer unblocked = attach_and_ask(queue, 10'000, {.type = "1", .partition = 1});
    push_all(queue, {"a", "b", "c"}, "0");
    Producer out{queue};
    for (int item = 0; item < 10'000; ++item) {  // Wraps the ring many times.
      ASSERT_EQ(out.try_push("x", {.key = "1", .type = "1"}), Outcome::ok);
      dispatcher.step();
      ASSERT_EQ(drain_consumer(unblocked), Payloads{"x"});
    }
    push_all(queue, {"d"}, "0");
    dispatcher.step();
    EXPECT_EQ(out.try_push("x", {.key = "1", .type = "1"}), Outcome::full);
    blocked.ask(9);
    dispatcher.step();
    EXPECT_EQ(drain_consumer(blocked), (Payloads{"a", "b", "c", "d"}));
  }
}

TEST_F(Removal, PopThrowsIfAReturnedItemHasNoDispatcher) {
  push_all(queue, {"a"});
  Consumer in{queue};
  EXPECT_EQ(Dispatcher(queue, policy::Demand{}).step(), 1U);
  Message message = *in.try_pop();
  Queue::remove("q");
  message.nack();
  EXPECT_THAT([&] { (void)in.pop({.timeout = kTestTimeout}); },
              throws_error(ErrorCode::removed, "no dispatcher"));
}

TEST_F(Removal, RoutableItemsAreDeliveredAndThenEveryWaitThrows) {
  push_all(queue, {"unroutable"}, "unserved");
  push_all(queue, {"a", "b"}, "served");
  Consumer in{queue, {.type = "served"}};
  auto dispatcher_thread =
      std::async(std::launch::async, [&] { Dispatcher{queue, policy::Scoped{}}.run(); });
  Message first = *in.pop({.timeout = kTestTimeout});
  Queue::remove("q");
  first.ack();
  Message second = *in.pop({.timeout = kTestTimeout});
  EXPECT_EQ(second.text(), "b");
  second.ack();
  EXPECT_THAT([&] { (void)in.pop({.timeout = kTestTimeout}); },
              throws_error(ErrorCode::removed, "removed with items left, and no dispatcher"));
  EXPECT_THAT([&] { dispatcher_thread.get(); },
              throws_error(ErrorCode::removed, "none of its consumers takes"));
}

}  // namespace
}  // namespace weir::test
