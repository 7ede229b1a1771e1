// The order of each key when its consumer, the dispatcher or the policy changes.

#include "dispatch/fixtures.hpp"
#include "dispatch/processes.hpp"
#include "support/shared.hpp"

namespace weir::test {
namespace {

using namespace std::chrono_literals;

// The parameter is how the destroyed consumer's message is settled.
using DestroyedConsumer = testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(Settlements, DestroyedConsumer, testing::Values("ack", "nack", "release"),
                         get_parameter_name);

TEST_P(DestroyedConsumer, StandbyWaitsForItsUnsettledMessage) {
  const Queue queue = create_dispatched_queue();
  const Child dispatcher = start_dispatcher(queue, "partition");
  std::optional<Consumer> active{std::in_place, queue,
                                 ConsumerOptions{.max_demand = 8, .partition = 0}};
  Consumer standby{queue, {.max_demand = 8, .partition = 0}};
  push_keyed(queue, {"a1", "a2", "b1"});
  Message message = pop_message(*active);
  active.reset();
  ASSERT_EQ(ack_messages(standby, 1), Payloads{"b1:1"});
  EXPECT_FALSE(standby.try_pop());

  if (GetParam() == "ack") {
    message.ack();
  } else if (GetParam() == "nack") {
    message.nack();
    EXPECT_EQ(ack_messages(standby, 1), Payloads{"a1:2"});
  } else {
    message.release();
    EXPECT_EQ(ack_messages(standby, 1), Payloads{"a1:1"});
  }
  EXPECT_EQ(ack_messages(standby, 1), Payloads{"a2:1"});
}

// The parameter is which processes are killed.
using Handover = testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(Kills, Handover, testing::Values("consumer", "consumer_and_dispatcher"),
                         get_parameter_name);

TEST_P(Handover, StandbyKeepsDelayedBlockedAndDeadItemsInOrder) {
  const Queue queue = Queue::create("q", {.mode = Mode::dispatched, .max_attempts = 2});
  Child dispatcher = start_dispatcher(queue, "partition");
  // Key d is dead, l has a long delay, s has a short delay, and h is held at the kill.
  push_keyed(queue, {"d1", "d2", "l1", "l2", "s1", "h1", "s2", "h2"});
  const Counter holding;
  const auto start_time = std::chrono::steady_clock::now();
  Child active = Child::fork([&] {
    Consumer in{queue, {.max_demand = 16, .partition = 0}};
    pop_message(in).nack(0ms);
    pop_message(in).nack();
    pop_message(in).nack(1h);
    Message short_delay = pop_message(in);
    const Message held = pop_message(in);
    ASSERT_EQ(held.text(), "h1");
    short_delay.nack(300ms);
    ++*holding;
    sleep_until_killed();
  });
  ASSERT_TRUE(wait_until([&] { return *holding == 1; }));
  Consumer standby{queue, {.max_demand = 16, .partition = 0}};
  if (GetParam() != "consumer") dispatcher.kill();
  active.kill();
  if (GetParam() != "consumer") dispatcher = start_dispatcher(queue, "partition");
  push_keyed(queue, {"d3", "l3", "s3", "h3"});

  Payloads received = ack_messages(standby, 6);
  EXPECT_GE(std::chrono::steady_clock::now() - start_time, 300ms);
  std::ranges::stable_sort(received, {}, [](const std::string& text) { return text.front(); });
  EXPECT_EQ(received, (Payloads{"h1:2", "h2:1", "h3:1", "s1:2", "s2:1", "s3:1"}));
  EXPECT_FALSE(standby.try_pop());
  EXPECT_EQ(describe_items(queue.info().items), (Payloads{"l1:1", "l2:0", "l3:0"}));
  EXPECT_EQ(describe_items(queue.info().dead), (Payloads{"d1:2", "d2:0", "d3:0"}));
  queue.requeue_dead_letters();
  EXPECT_EQ(ack_messages(standby, 3), (Payloads{"d1:1", "d2:1", "d3:1"}));
}

TEST(DispatcherHandover, StandbyKeepsALiveConsumersKeysBlocked) {
  const Queue queue = Queue::create("q", {.mode = Mode::dispatched, .max_attempts = 2});
  Child first = start_dispatcher(queue, "partition");
  ASSERT_EQ(wait_for_active_dispatcher(queue), first.pid());
  const Child second = start_dispatcher(queue, "partition");
  Consumer in{queue, {.max_demand = 16, .partition = 0}};
  push_keyed(queue, {"d1", "l1", "d2", "l2", "b1"});
  pop_message(in).nack(0ms);
  pop_message(in).nack();
  pop_message(in).nack(1h);
  ASSERT_EQ(ack_messages(in, 1), Payloads{"b1:1"});

  first.kill();
  push_keyed(queue, {"d3", "l3", "b2"});
  ASSERT_EQ(ack_messages(in, 1), Payloads{"b2:1"});
  EXPECT_EQ(describe_items(queue.info().items), (Payloads{"l1:1", "l2:0", "l3:0"}));
  queue.requeue_dead_letters();
  EXPECT_EQ(ack_messages(in, 3), (Payloads{"d1:1", "d2:1", "d3:1"}));
}

// Key "3" belongs to partition 1 of 2, and to partition 0 of 3.
class PolicyChange : public testing::Test {
 protected:
  PolicyChange() {
    push_all(queue_, {"first"}, "3");
    message_.emplace(pop_message(old_owner_));
  }

  void expect_refusal(std::shared_ptr<policy::Policy> policy, const std::string& description) {
    Dispatcher standby{queue_, std::move(policy)};
    dispatcher_.kill();
    push_all(queue_, {"second"}, "3");
    EXPECT_THAT([&] { standby.step(); },
                throws_error(ErrorCode::busy, "routed by 2 partitions", "by " + description));
    EXPECT_FALSE(standby.active());
    EXPECT_EQ(drain_consumer(new_owner_), Payloads{});
  }

  Queue queue_ = Queue::create("q", {.mode = Mode::dispatched, .max_attempts = 2});
  Child dispatcher_ = start_dispatcher(queue_, "partition", 2);
  Consumer new_owner_{queue_, {.max_demand = 8, .partition = 0}};
  Consumer old_owner_{queue_, {.max_demand = 4, .partition = 1}};
  std::optional<Message> message_;
};

TEST_F(PolicyChange, AnotherCountIsRefusedWhileAMessageIsUnsettled) {
  expect_refusal(make_policy("partition", 3), "3 partitions");
  message_->release();
  Dispatcher{queue_, make_policy("partition", 2)}.step();
  EXPECT_EQ(drain_consumer(old_owner_), (Payloads{"first", "second"}));
}

TEST_F(PolicyChange, AnotherCountIsRefusedWhileAnItemAwaitsARetry) {
  message_->nack(1h);
  expect_refusal(make_policy("partition", 3), "3 partitions");
}

TEST_F(PolicyChange, AnotherPolicyIsRefused) {
  expect_refusal(make_policy("demand"), "a policy with no key order");
}

TEST_F(PolicyChange, AnotherFunctionIsRefused) {
  expect_refusal(std::make_shared<policy::Partition>(2), "2 partitions could");
}

TEST_F(PolicyChange, AnotherCountIsAcceptedOnceEveryRoutedItemIsSettled) {
  expect_refusal(make_policy("partition", 3), "3 partitions");
  message_->ack();
  Dispatcher{queue_, make_policy("partition", 3)}.step();
  EXPECT_EQ(drain_consumer(new_owner_), Payloads{"second"});
}

TEST_F(PolicyChange, DeadLetterBlocksItsKeyUnderTheNewCount) {
  message_->nack(0ms);
  pop_message(old_owner_).nack();
  dispatcher_.kill();
  Dispatcher successor{queue_, make_policy("partition", 3)};
  push_all(queue_, {"second"}, "3");
  successor.step();
  EXPECT_EQ(drain_consumer(new_owner_), Payloads{});
  EXPECT_EQ(queue_.requeue_dead_letters(), 2U);
  successor.step();
  EXPECT_EQ(drain_consumer(old_owner_), Payloads{});
  EXPECT_EQ(drain_consumer(new_owner_), (Payloads{"first", "second"}));
}

TEST(UnorderedPolicyChange, OnlyAnotherUnorderedPolicyTakesOverUnsettledItems) {
  const Queue queue = create_dispatched_queue();
  const Consumer in{queue, {.max_demand = 8, .partition = 0}};
  push_keyed(queue, {"a1"});
  EXPECT_EQ(Dispatcher(queue, policy::Demand{}).step(), 1U);
  push_keyed(queue, {"a2"});
  EXPECT_THAT([&] { Dispatcher(queue, policy::Partition{1}).step(); },
              throws_error(ErrorCode::busy, "routed by a policy with no key order"));
  EXPECT_EQ(Dispatcher(queue, policy::Scoped{}).step(), 1U);
}

}  // namespace
}  // namespace weir::test
