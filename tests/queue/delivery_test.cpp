#include <algorithm>
#include <csignal>
#include <optional>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

TEST(Demand, ByDefaultNothingIsPrefetched) {
  const Queue queue = create_queue({}, make_numbers(3));
  Consumer slow{queue};
  const Message held = pop_message(slow);
  EXPECT_EQ(drain(queue), (Strings{"1", "2"}));
}

TEST(Demand, PrefetchStaysWithinMaxDemandAndIsRenewedAtMinDemand) {
  const Queue queue = create_queue({}, make_numbers(100));
  Consumer in{queue, {.max_demand = 10, .min_demand = 4}};
  for (int popped = 0; popped < 50; ++popped) {
    Message message = pop_message(in);
    const std::size_t held = queue.info().held;
    ASSERT_LE(held, 10U) << popped;
    ASSERT_GE(held, 4U) << popped;
    message.ack();
  }
}

TEST(Demand, HoldingMoreThanMaxDemandNeverDeadlocks) {
  const Queue queue = create_queue({}, make_numbers(1000));
  Consumer in{queue, {.max_demand = 2}};
  std::vector<Message> held;
  while (Result<Message> message = in.try_pop()) held.push_back(*std::move(message));
  ASSERT_EQ(held.size(), 1000U);
  for (std::size_t index = 0; index < held.size(); ++index) {
    ASSERT_EQ(held[index].text(), std::to_string(index));
  }
}

TEST(Demand, ManualIsNeverClampedOrRefilled) {
  const Queue queue = create_queue({}, make_numbers(600));
  Consumer in{queue, {.manual = true}};
  EXPECT_EQ(ack_result(in.try_pop()), "<empty>");
  in.ask(200);
  in.ask(300);
  EXPECT_EQ(drain(in), make_numbers(500));
  EXPECT_EQ(ack_result(in.pop({.timeout = 1ms})), "<timed_out>");
  in.ask(2);
  EXPECT_EQ(get_payloads(*in.pop_batch(50)), (Strings{"500", "501"}));
  EXPECT_EQ(queue.info().depth, 100U);
}

TEST(Demand, ManualBatchesNeverExceedDemandDuringRedelivery) {
  const Queue queue = create_queue({.max_attempts = limits::kAttempts, .backoff = 0s});
  const Child nacker = Child::fork([&] {
    for (Consumer in{queue};;) pop_message(in).nack();
  });
  Producer out{queue};
  Consumer in{queue, {.manual = true}};
  for (int round = 0; round < 20000; ++round) {
    for (int count = 0; count < 5; ++count) (void)out.try_push("x");
    in.ask(4);
    for (std::size_t demand = 4; demand > 0;) {
      Result<Batch> batch = in.try_pop_batch(4);
      if (!batch) {
        (void)out.try_push("x");
        continue;
      }
      ASSERT_LE(batch->size(), demand) << round;
      demand -= batch->size();
      batch->ack();
    }
  }
}

TEST(Demand, AccessorReturnsAskedMinusDelivered) {
  Consumer in{create_queue({.backoff = 0s}, make_numbers(6)), {.manual = true}};
  EXPECT_EQ(in.demand(), 0U);
  in.ask(10);
  for (std::size_t expected = 10; expected > 7; --expected) {
    EXPECT_EQ(in.demand(), expected);
    pop_message(in).ack();
  }
  pop_message(in).nack();
  pop_message(in).ack();  // A redelivery also uses demand.
  EXPECT_EQ(in.demand(), 5U);
  (*in.pop_batch(4)).ack();
  EXPECT_EQ(ack_result(in.try_pop()), "<empty>");
  EXPECT_EQ(in.demand(), 3U);
  in.ask(2);
  EXPECT_EQ(in.demand(), 5U);
}

TEST(Demand, AccessorOfAnAutomaticConsumerCountsPrefetchedItems) {
  const Queue queue = create_queue({}, make_numbers(100));
  Consumer in{queue, {.max_demand = 10, .min_demand = 4}};
  for (int round = 0; round < 30; ++round) {
    pop_message(in).ack();
    ASSERT_EQ(in.demand(), queue.info().held) << round;
  }
}

TEST(Demand, LargeAsksDoNotOverflow) {
  const Queue queue = create_queue({}, make_numbers(3));
  Consumer in{queue, {.manual = true}};
  in.ask(SIZE_MAX);
  in.ask(2);
  EXPECT_EQ(drain(in), make_numbers(3));
}

TEST(Demand, IsDiscardedWhenItsConsumerCrashes) {
  const Queue queue = create_queue();
  fork_until_ready([&](const auto& notify_ready) {
    Consumer in{queue, {.manual = true}};
    in.ask(10);
    notify_ready();
  }).kill();
  push_all(queue, make_numbers(5));
  Consumer in{queue, {.manual = true}};
  EXPECT_EQ(drain(in), Strings{});
  in.ask(10);
  EXPECT_EQ(drain(in), make_numbers(5));
}

TEST(Demand, SingleItemsAreDistributedOverIdleConsumers) {
  const Queue queue = create_queue();
  const Counter busy;
  std::vector<Child> consumers;
  while (consumers.size() < 4) {
    consumers.push_back(Child::fork([&] {
      Consumer in{queue, {.max_demand = 1000}};
      const Message slow = pop_message(in);
      ++*busy;
      sleep_until_killed();
    }));
    wait_until_blocked(queue, consumers.back());
  }
  for (int pushed = 1; pushed <= 4; ++pushed) {
    push_all(queue, {"slow"});
    ASSERT_TRUE(wait_until([&] { return *busy == pushed; }));
  }
}

TEST(Demand, InvalidOptionsAreRejected) {
  const Queue queue = create_queue();
  const auto attach = [&](const ConsumerOptions& options) { return Consumer{queue, options}; };
  EXPECT_ERROR(attach({.max_demand = 0}), invalid_argument, "max_demand", "0");
  EXPECT_ERROR(attach({.max_demand = 4, .min_demand = 5}), invalid_argument, "min_demand", "5",
               "4");
  EXPECT_ERROR(attach({.type = "resize"}), invalid_argument, "type");
  EXPECT_ERROR(attach({.partition = 1}), invalid_argument, "partition");
  EXPECT_ERROR(Consumer{queue}.ask(1), invalid_state, "manual");
}

TEST(Redelivery, NackAndDropCountAnAttemptAndReleaseDoesNot) {
  const Queue queue = create_queue({.backoff = 0s}, {"nacked", "dropped", "released", "fresh"});
  Consumer in{queue};
  Message nacked = pop_message(in);
  std::optional<Message> dropped = pop_message(in);
  Message released = pop_message(in);
  released.release();
  dropped.reset();
  nacked.nack();
  EXPECT_EQ(drain_attempts(queue), (Strings{"nacked#2", "dropped#2", "released#1", "fresh#1"}));
}

TEST(Redelivery, RequeuedItemKeepsItsSequenceAndLabels) {
  const Queue queue = create_queue({.first_sequence = 9});
  ASSERT_EQ(Producer{queue}.push("a", {.id = "i", .key = "k", .type = "t"}), Outcome::ok);
  fork_holder(queue, 1).kill();
  Consumer in{queue};
  const Message message = pop_message(in);
  EXPECT_EQ(message.sequence(), 9U);
  EXPECT_TRUE(message.id() == "i" && message.key() == "k" && message.type() == "t");
}

TEST(Redelivery, CrashCountsAnAttemptOnlyForDeliveredItems) {
  const Queue queue = create_queue({}, make_numbers(5));
  fork_holder(queue, 2, {.max_demand = 4}).kill();
  wait_or_throw("the items are requeued", [&] { return queue.info().depth == 5; });
  EXPECT_EQ(drain_attempts(queue), (Strings{"0#2", "1#2", "2#1", "3#1", "4#1"}));
}

TEST(Redelivery, DetachRequeuesPrefetchedItemsWithoutCountingAnAttempt) {
  const Queue queue = create_queue({}, make_numbers(4));
  EXPECT_EQ(ack_result(Consumer{queue, {.max_demand = 3}}.pop()), "0");
  EXPECT_EQ(drain_attempts(queue), (Strings{"1#1", "2#1", "3#1"}));
}

TEST(Redelivery, DetachRequeuesPrefetchedItemsWhileAMessageIsHeld) {
  const Queue queue = create_queue({}, make_numbers(3));
  const Message kept = *Consumer{queue, {.max_demand = 3}}.pop();
  EXPECT_EQ(drain_attempts(queue), (Strings{"1#1", "2#1"}));
}

TEST(Redelivery, NackOrCrashWakesABlockedConsumer) {
  const Queue queue = create_queue({}, {"nacked", "orphaned"});
  Consumer in{queue};
  Message message = pop_message(in);
  Child holder = fork_holder(queue, 1);
  Child first = fork_blocked_consumer(queue, "nacked");
  message.nack();
  EXPECT_EQ(first.wait(), 0);
  Child second = fork_blocked_consumer(queue, "orphaned");
  holder.kill();
  EXPECT_EQ(second.wait(), 0);
}

TEST(Redelivery, NonBlockingConsumerReceivesACrashedConsumersItem) {
  const Queue queue = create_queue({}, {"orphaned"});
  Child holder = fork_holder(queue, 1);
  Producer out{queue};
  Consumer in{queue};
  holder.kill();
  EXPECT_TRUE(wait_until(
      [&] { return out.push("filler") == Outcome::ok && ack_result(in.try_pop()) == "orphaned"; }));
}

TEST(Poison, RedeliveryIsNeverBatched) {
  const Queue queue = create_queue({.backoff = 0s}, make_numbers(5));
  Consumer in{queue, {.max_demand = 8}};
  (*in.pop_batch(2)).nack();
  Strings delivered;
  while (Result<Batch> batch = in.try_pop_batch(10)) {
    for (const Message& message : *batch) EXPECT_TRUE(message.attempt() == 1 || batch->size() == 1);
    for (const std::string& text : get_payloads(*batch)) delivered.push_back(text);
    batch->ack();
  }
  std::ranges::sort(delivered);
  EXPECT_EQ(delivered, make_numbers(5));
}

TEST(Poison, OnlyTheItemThatCrashesConsumersIsDeadLettered) {
  const Queue queue = create_queue({.max_attempts = 3}, {"a", "poison", "b"});
  const Counter done;
  int crash_count = 0;
  queue.close();
  const auto run_consumer = [&] {
    Consumer in{queue, {.max_demand = 8}};
    while (Result<Batch> batch = in.pop_batch(8)) {
      for (const Message& message : *batch) {
        if (message.text() == "poison") raise(SIGKILL);
      }
      *done += std::ssize(*batch);
      batch->ack();
    }
  };
  while (crash_count < 10 && Child::fork(run_consumer).wait() != 0) ++crash_count;
  EXPECT_EQ(crash_count, 3);
  EXPECT_EQ(done->load(), 2);
  EXPECT_EQ(get_payloads(queue.info().dead), Strings{"poison"});
}

TEST(Poison, FifthFailureMakesADeadLetterByDefault) {
  const Queue queue = create_queue({.backoff = 0s}, {"bad", "good"});
  Consumer in{queue};
  for (std::uint32_t attempt = 1; attempt <= 5; ++attempt) {
    const Message message = pop_message(in);
    EXPECT_EQ(message.text(), "bad");
    EXPECT_EQ(message.attempt(), attempt);
  }
  EXPECT_EQ(drain(in), Strings{"good"});
  const QueueInfo info = queue.info();
  EXPECT_EQ(info.dead_letters, 1U);
  EXPECT_EQ(info.dead.at(0).attempts, 5U);
}

TEST(Poison, ReleasingNeverMakesADeadLetter) {
  const Queue queue = create_queue({.max_attempts = 1}, {"a"});
  Consumer in{queue};
  for (int round = 0; round < 10; ++round) pop_message(in).release();
  (*in.pop_batch(1)).release();
  EXPECT_EQ(drain_attempts(queue), Strings{"a#1"});
}

TEST(Redelivery, FollowsCrashIsTrueOnlyAfterACrash) {
  const Queue queue = create_queue({.max_attempts = 3, .backoff = 0s}, {"delivered", "prefetched"});
  fork_holder(queue, 1, {.max_demand = 2}).kill();
  Consumer in{queue};
  for (int attempt = 2; attempt <= 3; ++attempt) EXPECT_TRUE(pop_message(in).follows_crash());
  EXPECT_FALSE(pop_message(in).follows_crash());
  EXPECT_FALSE(pop_message(in).follows_crash());  // The previous attempt was a nack.
  pop_message(in).ack();
  EXPECT_EQ(queue.requeue_dead_letters(), 1U);
  EXPECT_FALSE(pop_message(in).follows_crash());
}

}  // namespace
}  // namespace weir::test
