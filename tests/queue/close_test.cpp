#include "queue/helpers.hpp"

namespace weir::test {
namespace {

TEST(Close, RejectsLaterPushesAndDeliversEarlierItems) {
  const Queue queue = create_queue({.capacity = 2}, {"a", "b"});
  Producer out{queue};
  Loan loan = *out.loan(1);
  EXPECT_FALSE(queue.closed());
  queue.close();
  queue.close();
  EXPECT_TRUE(Queue::open_or_create("q").closed());
  EXPECT_EQ(out.push("c"), Outcome::closed);
  EXPECT_EQ(out.try_push("c"), Outcome::closed);
  EXPECT_EQ(loan.commit(), Outcome::closed);
  EXPECT_EQ(out.loan(1).outcome(), Outcome::closed);
  EXPECT_EQ(out.wait_for_room().outcome(), Outcome::closed);
  EXPECT_EQ(out.wait_for_subscribers(1), Outcome::closed);
  EXPECT_EQ(queue.info().depth, 2U);

  Consumer in{queue};
  EXPECT_EQ(drain(in), (Strings{"a", "b"}));
  EXPECT_EQ(ack_result(in.pop()), "<closed>");
  EXPECT_EQ(ack_result(in.try_pop()), "<closed>");
  EXPECT_EQ(in.pop_batch(4).outcome(), Outcome::closed);
  EXPECT_EQ(Producer{queue}.push("c"), Outcome::closed);
}

TEST(Close, EndsParkedPushesWithoutWaitingForThem) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  Child stopped = fork_parked_producer(queue, "b", Outcome::closed);
  Child blocked = fork_parked_producer(queue, "c", Outcome::closed);
  stopped.stop();
  queue.close();
  EXPECT_EQ(blocked.wait(), 0);
  EXPECT_EQ(drain(queue), Strings{"a"});
  stopped.resume();
  EXPECT_EQ(stopped.wait(), 0);
}

TEST(Close, WakesEveryBlockedConsumer) {
  const Queue queue = create_queue();
  std::vector<Child> consumers;
  while (consumers.size() < 3) consumers.push_back(fork_blocked_consumer(queue, "<closed>"));
  queue.close();
  for (Child& consumer : consumers) EXPECT_EQ(consumer.wait(), 0);
}

TEST(Close, HolderGetsClosedImmediatelyAndOthersAfterTheLastAck) {
  const Queue queue = create_queue({}, {"a"});
  queue.close();
  Consumer in{queue};
  Message held = pop_message(in);
  EXPECT_EQ(ack_result(in.pop()), "<closed>");
  EXPECT_EQ(ack_result(Consumer{queue}.try_pop()), "<empty>");
  Child idle = fork_blocked_consumer(queue, "<closed>");
  held.ack();
  EXPECT_EQ(idle.wait(), 0);
}

TEST(Close, IdleConsumerReceivesACrashedConsumersItem) {
  const Queue queue = create_queue({}, {"a"});
  Child holder = fork_holder(queue, 1);
  queue.close();
  Child idle = fork_blocked_consumer(queue, "a");
  holder.kill();
  EXPECT_EQ(idle.wait(), 0);
}

TEST(Close, NackedItemIsRedeliveredAndADeadLetterDoesNotDelayClosed) {
  const Queue queue = create_queue({.max_attempts = 2}, {"a"});
  queue.close();
  Consumer in{queue};
  pop_message(in).nack();
  Message last = pop_message(in);
  Child idle = fork_blocked_consumer(queue, "<closed>");
  last.nack();
  EXPECT_EQ(idle.wait(), 0);
  EXPECT_EQ(queue.requeue_dead_letters(), 1U);
  EXPECT_EQ(drain(queue), Strings{"a"});
}

TEST(Close, ManualConsumerWithoutDemandGetsClosed) {
  const Queue queue = create_queue({}, {"a"});
  Consumer in{queue, {.manual = true}};
  in.ask(1);
  queue.close();
  EXPECT_EQ(ack_result(in.pop()), "a");
  EXPECT_EQ(ack_result(in.pop({.timeout = kTestTimeout})), "<closed>");
}

TEST(Close, RacingPushesAreDeliveredExactlyWhenTheyReportOk) {
  for (std::size_t round = 0; round < 20; ++round) {
    const Queue queue = create_queue({.capacity = 2, .memory = kMiB});
    const Counter admitted;
    std::vector<Child> producers = fork_children(3, [&] {
      Producer out{queue};
      while (out.push("x") == Outcome::ok) ++*admitted;
    });
    Consumer in{queue};
    std::int64_t delivered = std::ssize(consume_items(in, 10 * round));
    queue.close();
    while (ack_result(in.pop()) == "x") ++delivered;
    for (Child& producer : producers) ASSERT_EQ(producer.wait(), 0);
    ASSERT_EQ(delivered, admitted->load());
    Queue::remove("q");
  }
}

}  // namespace
}  // namespace weir::test
