// Consumers that have an `ack_timeout`, and are alive but hung or suspended.

#include "dispatch/fixtures.hpp"
#include "dispatch/processes.hpp"
#include "support/shared.hpp"

namespace weir::test {
namespace {

using namespace std::chrono_literals;

constexpr auto kAckTimeout = 100ms;

bool wait_until_evicted(const Queue& queue, const Child& child, bool evicted = true) {
  return wait_until([&] { return find_consumer(queue, child).value().evicted == evicted; });
}

/// Starts a consumer of partition 0 that hangs on its first message.
Child start_hung_consumer(const Queue& queue) {
  const Counter holding;
  Child child = Child::fork([&] {
    Consumer in{queue, {.max_demand = 4, .partition = 0, .ack_timeout = kAckTimeout}};
    const Message message = pop_message(in);
    ++*holding;
    sleep_until_killed();
  });
  EXPECT_TRUE(wait_until([&] { return *holding == 1; }));
  return child;
}

class Eviction : public PolicyTest {
 protected:
  Queue queue_ = create_dispatched_queue();
  Child dispatcher_ = start_dispatcher(queue_, GetParam());
};
INSTANTIATE_TEST_SUITE_P(Policies, Eviction, testing::Values("demand", "partition", "scoped"),
                         get_parameter_name);

TEST_P(Eviction, HungConsumersItemsGoToAnotherInOrder) {
  push_keyed(queue_, {"a1", "a2", "a3"});
  const Child hung = start_hung_consumer(queue_);
  ASSERT_TRUE(wait_until_evicted(queue_, hung));
  Consumer other{queue_, {.partition = 0}};
  push_keyed(queue_, {"a4"});
  EXPECT_EQ(ack_messages(other, 4), (Payloads{"a1:2", "a2:1", "a3:1", "a4:1"}));
  EXPECT_EQ(queue_.info().expired_acks, 1U);
  EXPECT_EQ(find_consumer(queue_, hung).value().late, 1U);
}

TEST_P(Eviction, SuspendedIdleConsumerIsEvictedAndRejoins) {
  const Counter acked_count;
  const Child suspended = Child::fork([&] {
    Consumer in{queue_, {.max_demand = 8, .partition = 0, .ack_timeout = kAckTimeout}};
    while (Result<Message> message = in.pop()) {
      ASSERT_EQ(message->text(), "a4");
      if (message->ack()) ++*acked_count;
    }
  });
  ASSERT_TRUE(wait_until_asleep(queue_, suspended));
  suspended.stop();
  {
    Consumer other{queue_, {.partition = 0}};
    push_keyed(queue_, {"a1", "a2", "a3"});
    EXPECT_EQ(ack_messages(other, 3), (Payloads{"a1:1", "a2:1", "a3:1"}));
  }
  EXPECT_TRUE(find_consumer(queue_, suspended).value().evicted);
  suspended.resume();
  ASSERT_TRUE(wait_until_evicted(queue_, suspended, false));
  push_keyed(queue_, {"a4"});
  EXPECT_TRUE(wait_until([&] { return *acked_count == 1; }));
}

TEST_P(Eviction, SoleConsumerRejoinsAfterALateAck) {
  push_keyed(queue_, {"a1", "a2", "a3"});
  Consumer in{queue_, {.max_demand = 4, .partition = 0, .ack_timeout = 1s}};
  Message late = pop_message(in);
  ASSERT_TRUE(wait_until([&] { return queue_.info().consumers.at(0).evicted; }));
  EXPECT_EQ(late.text(), "a1");
  EXPECT_FALSE(late.ack());
  EXPECT_EQ(ack_messages(in, 3), (Payloads{"a1:2", "a2:1", "a3:1"}));
  EXPECT_FALSE(queue_.info().consumers.at(0).evicted);
}

TEST_P(Eviction, EvictionSurvivesTheDispatchersCrash) {
  push_keyed(queue_, {"a1", "a2"});
  const Child hung = start_hung_consumer(queue_);
  ASSERT_TRUE(wait_until_evicted(queue_, hung));
  dispatcher_.kill();
  dispatcher_ = start_dispatcher(queue_, GetParam());
  Consumer other{queue_, {.partition = 0}};
  EXPECT_EQ(ack_messages(other, 2), (Payloads{"a1:2", "a2:1"}));
}

TEST(PartitionEviction, HungConsumerDoesNotBlockThePushesOfOtherPartitions) {
  constexpr std::int64_t kItemCount = 200;
  const Queue queue = create_dispatched_queue(4);
  const Child dispatcher = start_dispatcher(queue, "partition", 2);
  Child producer = Child::fork([&] {
    Producer out{queue};
    for (std::int64_t item = 0; item < kItemCount; ++item) {
      ASSERT_EQ(out.push_value(item, {.key = std::to_string(item % 2)}), Outcome::ok);
    }
  });
  const Child hung = start_hung_consumer(queue);
  Consumer standby{queue, {.partition = 0}};
  Consumer other{queue, {.partition = 1}};
  for (std::int64_t item = 0; item < kItemCount; ++item) {
    Message message = pop_message(item % 2 == 0 ? standby : other);
    ASSERT_EQ(message.as<std::int64_t>(), item);
    message.ack();
  }
  EXPECT_EQ(producer.wait(), 0);
}

TEST(PartitionEviction, StandbyWaitsForAnEvictedConsumersUnexpiredMessage) {
  const Queue queue = create_dispatched_queue();
  const Child dispatcher = start_dispatcher(queue, "partition");
  Consumer evicted{queue, {.max_demand = 8, .partition = 0, .ack_timeout = 1h}};
  Consumer standby{queue, {.max_demand = 8, .partition = 0}};
  push_keyed(queue, {"a1", "b1", "a2", "b2"});
  Message unexpired = pop_message(evicted);
  Message expiring = pop_message(evicted);
  expiring.extend_timeout(1ms);
  EXPECT_EQ(ack_messages(standby, 2), (Payloads{"b1:2", "b2:1"}));
  EXPECT_FALSE(standby.try_pop());
  EXPECT_TRUE(unexpired.ack());
  EXPECT_EQ(ack_messages(standby, 1), Payloads{"a2:1"});
}

TEST(PartitionEviction, RejoinedConsumerStaysAStandbyAfterADispatcherRestart) {
  const Queue queue = create_dispatched_queue();
  Child dispatcher = start_dispatcher(queue, "partition");
  Consumer first{queue, {.partition = 0, .ack_timeout = 1h}};
  Consumer second{queue, {.partition = 0}};
  push_keyed(queue, {"a1"});
  Message late = pop_message(first);
  late.extend_timeout(1ms);
  EXPECT_EQ(ack_messages(second, 1), Payloads{"a1:2"});
  EXPECT_FALSE(late.ack());
  EXPECT_FALSE(first.try_pop());
  dispatcher.kill();
  dispatcher = start_dispatcher(queue, "partition");
  push_keyed(queue, {"a2"});
  EXPECT_EQ(ack_messages(second, 1), Payloads{"a2:1"});
}

// The parameter is the type of the other subscriber: with "b", the items of type "a" have no copy.
class BroadcastAckTimeout : public testing::TestWithParam<std::string> {
 protected:
  /// Pushes `payload` with type "a", and waits until the dispatcher has routed or discarded it.
  void push_and_route(const std::string& payload) {
    push_all(queue_, {payload}, "a");
    push_all(queue_, {"marker"}, GetParam());
    const Payloads expected =
        GetParam() == "a" ? Payloads{payload + ":1", "marker:1"} : Payloads{"marker:1"};
    EXPECT_EQ(ack_messages(other_, expected.size()), expected);
  }

  /// Acks everything that has been routed to `stuck_`, and returns it without the markers.
  Payloads drain_stuck_subscriber() {
    Payloads payloads = drain_consumer(stuck_);
    std::erase(payloads, "marker");
    return payloads;
  }

  Queue queue_ = create_dispatched_queue();
  Child dispatcher_ = start_dispatcher(queue_, "broadcast");
  Consumer stuck_{queue_, {.max_demand = 16, .type = "a", .ack_timeout = 500ms}};
  Consumer other_{queue_, {.max_demand = 16, .type = GetParam()}};
};
INSTANTIATE_TEST_SUITE_P(OtherType, BroadcastAckTimeout, testing::Values("a", "b"),
                         get_parameter_name);

TEST_P(BroadcastAckTimeout, HungSubscriberLosesNothing) {
  push_and_route("1");
  Message late = pop_message(stuck_);
  ASSERT_TRUE(wait_until([&] { return queue_.info().expired_acks == 1; }));
  push_and_route("2");
  EXPECT_FALSE(late.ack());
  EXPECT_EQ(drain_stuck_subscriber(), (Payloads{"1", "2"}));
  EXPECT_FALSE(other_.try_pop());
}

TEST_P(BroadcastAckTimeout, IdleSubscriberLosesNothing) {
  push_and_route("1");
  // A consumer with no other work is evicted within two timeouts.
  EXPECT_FALSE(wait_until([&] { return queue_.info().consumers.at(0).evicted; }, 1500ms));
  push_and_route("2");
  EXPECT_EQ(drain_stuck_subscriber(), (Payloads{"1", "2"}));
}

}  // namespace
}  // namespace weir::test
