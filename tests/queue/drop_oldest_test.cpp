#include "queue/helpers.hpp"

namespace weir::test {
namespace {

TEST(DropOldest, RetainsTheNewestItemsAndCountsTheDropped) {
  const Queue queue =
      create_queue({.capacity = 3, .overflow = Overflow::drop_oldest}, make_numbers(10));
  EXPECT_EQ(queue.info().dropped, 7U);
  EXPECT_EQ(peek_waiting(queue), (Strings{"7", "8", "9"}));
  Consumer in{queue};
  EXPECT_EQ(pop_message(in).sequence(), 7U);
}

TEST(DropOldest, DropsWhenMemoryIsFull) {
  const Queue queue = create_queue({.memory = kMiB, .overflow = Overflow::drop_oldest});
  Producer out{queue};
  for (std::size_t frame = 0; frame < 50; ++frame) {
    ASSERT_EQ(out.push(make_payload(100 * kKiB, frame)), Outcome::ok);
  }
  const Strings retained = drain(queue);
  ASSERT_GE(retained.size(), 5U);
  EXPECT_EQ(queue.info().dropped + retained.size(), 50U);
  for (std::size_t index = 0; index < retained.size(); ++index) {
    EXPECT_TRUE(retained[index] == make_payload(100 * kKiB, 50 - retained.size() + index));
  }
}

TEST(DropOldest, ReportsFullWhenHeldItemsFillTheMemory) {
  const Queue queue = create_queue({.memory = kMiB, .overflow = Overflow::drop_oldest});
  Producer out{queue};
  Consumer in{queue};
  const std::string frame = make_payload(200 * kKiB);
  std::vector<Message> held;
  while (out.push(frame) == Outcome::ok) held.push_back(pop_message(in));
  EXPECT_EQ(out.push(frame), Outcome::full);
  EXPECT_EQ(out.loan(frame.size()).outcome(), Outcome::full);
  for (Message& message : held) EXPECT_TRUE(ack_result(std::move(message)) == frame);
  EXPECT_EQ(out.push(frame), Outcome::ok);
  EXPECT_EQ(queue.info().dropped, 0U);
}

TEST(DropOldest, NeverDropsADeliveredItem) {
  const Queue queue = create_queue({.capacity = 1, .overflow = Overflow::drop_oldest}, {"taken"});
  fork_holder(queue, 1).kill();
  push_all(queue, make_numbers(100));
  EXPECT_EQ(drain(queue), (Strings{"taken", "99"}));
}

TEST(DropOldest, DropsDeadLettersAndRetriesWhenMemoryIsFull) {
  for (const std::size_t max_attempts : {1U, 5U}) {
    const Queue queue = create_queue({.memory = kMiB,
                                      .overflow = Overflow::drop_oldest,
                                      .max_attempts = max_attempts,
                                      .backoff = 1h});
    Producer out{queue};
    Consumer in{queue};
    for (std::size_t frame = 0; frame < 50; ++frame) {
      ASSERT_EQ(out.push(make_payload(100 * kKiB, frame)), Outcome::ok);
      (*in.try_pop()).nack();
    }
    const QueueInfo info = queue.info();
    const std::vector<ItemInfo>& retained = max_attempts == 1 ? info.dead : info.items;
    ASSERT_GE(retained.size(), 5U);
    EXPECT_EQ(info.dropped + retained.size(), 50U);
    EXPECT_EQ(retained.front().sequence, info.dropped);
    Queue::remove("q");
  }
}

TEST(DropOldest, DropsDeadLettersAtMaxHeld) {
  const Queue queue = create_queue(
      {.overflow = Overflow::drop_oldest, .max_attempts = 1, .max_peers = 2, .max_held = 40});
  Producer out{queue};
  Consumer in{queue};
  for (const std::string& item : make_numbers(1000)) {
    ASSERT_EQ(out.push(item), Outcome::ok);
    (*in.try_pop()).nack();
  }
  EXPECT_EQ(queue.info().dropped + queue.info().dead_letters, 1000U);
  EXPECT_GT(queue.info().dropped, 800U);
}

TEST(DropOldest, DuplicateOfADroppedItemIsDetectedAndDropsNothing) {
  const Queue queue = create_queue({.capacity = 1, .overflow = Overflow::drop_oldest});
  Producer out{queue};
  EXPECT_EQ(out.push("a", {.id = "a"}), Outcome::ok);
  EXPECT_EQ(out.push("b"), Outcome::ok);
  EXPECT_EQ(out.push("a", {.id = "a"}), Outcome::duplicate);
  EXPECT_EQ(drain(queue), Strings{"b"});
}

TEST(DropOldest, EveryItemIsDeliveredIntactOrCountedUnderLoad) {
  constexpr std::size_t kItemsPerProducer = 20000;
  const Queue queue =
      create_queue({.capacity = 4, .memory = kMiB, .overflow = Overflow::drop_oldest});
  const Counter finished;
  const auto produce = [&] {
    Producer out{queue};
    for (std::size_t index = 0; index < kItemsPerProducer; ++index) {
      const std::size_t size = index % 300;
      ASSERT_EQ(out.push(make_payload(size, size)), Outcome::ok);
    }
    if (++*finished == 2) queue.close();
  };
  Child first = Child::fork(produce);
  Child second = Child::fork(produce);
  Consumer in{queue};
  std::size_t delivered = 0;
  for (; Result<Message> message = in.pop({.timeout = kTestTimeout}); ++delivered) {
    const std::string_view text = message->text();
    ASSERT_TRUE(text == make_payload(text.size(), text.size()));
    message->ack();
  }
  EXPECT_EQ(first.wait() + second.wait(), 0);
  EXPECT_EQ(delivered + queue.info().dropped, 2 * kItemsPerProducer);
}

}  // namespace
}  // namespace weir::test
