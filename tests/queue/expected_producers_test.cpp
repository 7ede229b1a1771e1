#include "queue/helpers.hpp"

namespace weir::test {
namespace {

class ExpectedProducers : public ModeTest {};

TEST_P(ExpectedProducers, QueueClosesWhenTheLastOneFinishes) {
  const Queue queue = create_queue({.expected_producers = 2});
  Child consumer = Child::fork([&] {
    Consumer in{queue};
    EXPECT_EQ(consume_items(in, 2), (Strings{"first", "second"}));
    EXPECT_EQ(ack_result(in.pop()), "<closed>");
  });
  for (const bool is_last : {false, true}) {
    wait_until_blocked(queue, consumer);
    Child producer = Child::fork([&] {
      Producer out{queue};
      EXPECT_EQ(out.push(is_last ? "second" : "first"), Outcome::ok);
      EXPECT_EQ(out.finish(), is_last);
    });
    EXPECT_EQ(producer.wait(), 0);
    EXPECT_EQ(queue.closed(), is_last);
  }
  EXPECT_EQ(consumer.wait(), 0);
}

TEST_P(ExpectedProducers, EachProducerCountsOnce) {
  const Queue queue = create_queue({.expected_producers = 2});
  Producer first{queue};
  EXPECT_FALSE(first.finish());
  EXPECT_FALSE(first.finish());
  EXPECT_EQ(queue.info().expected_producers, 2U);
  EXPECT_EQ(queue.info().finished_producers, 1U);
  EXPECT_TRUE(Producer{queue}.finish());
  EXPECT_TRUE(first.finish());
  EXPECT_EQ(queue.info().finished_producers, 2U);
  EXPECT_EQ(first.push("a"), Outcome::closed);
}

TEST_P(ExpectedProducers, DetachOrCrashDoesNotCountAsFinishing) {
  const Queue queue = create_queue({.expected_producers = 1}, {"a"});
  fork_until_ready([&](const auto& notify_ready) {
    Producer out{queue};
    ASSERT_EQ(out.push("b"), Outcome::ok);
    notify_ready();
  }).kill();
  Consumer in{queue};
  EXPECT_EQ(drain(in), (Strings{"a", "b"}));
  EXPECT_EQ(ack_result(in.try_pop()), "<empty>");
  EXPECT_TRUE(Producer{queue}.finish());
  EXPECT_EQ(ack_result(in.try_pop()), "<closed>");
}

TEST_P(ExpectedProducers, FinishHasNoEffectIfNoneIsExpected) {
  const Queue queue = create_queue();
  EXPECT_FALSE(Producer{queue}.finish());
  EXPECT_FALSE(queue.closed());
  EXPECT_EQ(queue.info().finished_producers, 0U);
}

TEST_P(ExpectedProducers, ExactlyAllItemsOfConcurrentProducersPrecedeTheClose) {
  const Queue queue = create_queue({.capacity = 4, .expected_producers = 4});
  std::vector<Child> producers = fork_children(4, [&] {
    Producer out{queue};
    for (const std::string& item : make_numbers(200)) ASSERT_EQ(out.push(item), Outcome::ok);
    out.finish();
  });
  Consumer in{queue};
  consume_items(in, 800);
  EXPECT_EQ(ack_result(in.pop({.timeout = kTestTimeout})), "<closed>");
  for (Child& producer : producers) EXPECT_EQ(producer.wait(), 0);
}

TEST_P(ExpectedProducers, ResizeToTheFinishedCountClosesTheQueue) {
  const Queue queue = create_queue({.expected_producers = 3}, {"a"});
  EXPECT_FALSE(Producer{queue}.finish());
  EXPECT_FALSE(Queue::resize("q", {.expected_producers = 2}).closed());
  EXPECT_TRUE(Queue::resize("q", {.expected_producers = 1}).closed());
  EXPECT_EQ(drain(queue), Strings{"a"});
}

INSTANTIATE_MODES(ExpectedProducers, Mode::shared, Mode::broadcast);

}  // namespace
}  // namespace weir::test
