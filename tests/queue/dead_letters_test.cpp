#include <array>
#include <stdexcept>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

TEST(DeadLetters, AreRetainedUntilRequeueResetsTheirAttempts) {
  const Queue queue = create_queue({.capacity = 1, .max_attempts = 1});
  for (const char* item : {"a", "b"}) {
    push_all(queue, {item});
    EXPECT_TRUE(Consumer{queue}.try_pop());
  }
  push_all(queue, {"c"});
  EXPECT_EQ(get_payloads(queue.info().dead), (Strings{"a", "b"}));
  EXPECT_EQ(queue.requeue_dead_letters(), 2U);
  EXPECT_EQ(drain_attempts(queue), (Strings{"a#1", "b#1", "c#1"}));
  EXPECT_EQ(queue.requeue_dead_letters(), 0U);
}

TEST(DeadLetters, RequeueWakesABlockedConsumer) {
  const Queue queue = create_queue({.max_attempts = 1}, {"a"});
  fork_holder(queue, 1).kill();
  Child consumer = fork_blocked_consumer(queue, "a");
  EXPECT_EQ(queue.requeue_dead_letters(), 1U);
  EXPECT_EQ(consumer.wait(), 0);
}

TEST(DeadLetters, PurgeDiscardsOnlyDeadLetters) {
  const Queue queue = create_queue({.max_attempts = 1}, {"dead", "alive"});
  fork_holder(queue, 1).kill();
  EXPECT_EQ(queue.purge_dead_letters(), 1U);
  EXPECT_EQ(queue.info().dead_letters, 0U);
  EXPECT_EQ(drain(queue), Strings{"alive"});
}

class SelectedDeadLetters : public ModeTest {
 protected:
  /// Creates a queue whose dead letters are `items`, with sequences from 100.
  static Queue create_dead_letters(const Strings& items) {
    const Queue queue = create_queue({.max_attempts = 1, .first_sequence = 100}, items);
    Consumer in{queue, kWorker};
    while (Result<Message> message = in.try_pop()) message->nack();
    return queue;
  }
  static Queue::DeadLetterSink make_collecting_sink(Strings& payloads) {
    return [&payloads](std::span<const ItemInfo> items) {
      for (const ItemInfo& item : items) payloads.push_back(item.bytes);
    };
  }
};

TEST_P(SelectedDeadLetters, RequeueAndPurgeChangeOnlyTheSelected) {
  const Queue queue = create_dead_letters(make_numbers(6));
  EXPECT_EQ(queue.requeue_dead_letters(std::vector<std::uint64_t>{104, 101, 104}), 2U);
  EXPECT_EQ(queue.purge_dead_letters(std::vector<std::uint64_t>{105, 100}), 2U);
  EXPECT_EQ(get_payloads(queue.info().dead), (Strings{"2", "3"}));
  Consumer in{queue, kWorker};
  EXPECT_EQ(drain_attempts(in), (Strings{"1#1", "4#1"}));
}

TEST_P(SelectedDeadLetters, EmptySelectionOrSequenceOfNoDeadLetterChangesNothing) {
  const Queue queue = create_dead_letters({"dead"});
  push_all(queue, {"held", "waiting"});
  Consumer in{queue, kWorker};
  Message held = pop_message(in);
  Strings drained;
  for (const std::vector<std::uint64_t>& sequences :
       {std::vector<std::uint64_t>{}, {0, 99, 101, 102, 103, UINT64_MAX}}) {
    EXPECT_EQ(queue.requeue_dead_letters(sequences), 0U);
    EXPECT_EQ(queue.purge_dead_letters(sequences), 0U);
    EXPECT_EQ(queue.drain_dead_letters(make_collecting_sink(drained), sequences), 0U);
  }
  EXPECT_EQ(drained, Strings{});
  EXPECT_EQ(get_payloads(queue.info().dead), Strings{"dead"});
  held.release();
  EXPECT_EQ(drain(in), (Strings{"held", "waiting"}));
}

TEST_P(SelectedDeadLetters, DrainPassesWholeItemsOldestFirstAndPurgesThem) {
  Strings expected = make_numbers(1000);
  expected[500] = make_payload(kMiB);
  expected[501] = "";
  const Queue queue = create_dead_letters(expected);
  Strings drained;
  EXPECT_EQ(
      queue.drain_dead_letters(make_collecting_sink(drained), std::vector<std::uint64_t>{107, 103}),
      2U);
  EXPECT_EQ(std::exchange(drained, {}), (Strings{"3", "7"}));
  std::erase(expected, "3");
  std::erase(expected, "7");
  EXPECT_EQ(queue.drain_dead_letters(make_collecting_sink(drained)), 998U);
  EXPECT_TRUE(drained == expected);
  EXPECT_EQ(queue.info().dead_letters, 0U);
}

TEST_P(SelectedDeadLetters, DrainPassesTheLabelsOfACrashedConsumersItem) {
  const Queue queue = create_dead_letters({});
  ASSERT_EQ(Producer{queue}.push("a", {.id = "i", .key = "k", .type = "t"}), Outcome::ok);
  fork_holder(queue, 1, kWorker).kill();
  ItemInfo item;
  EXPECT_EQ(queue.drain_dead_letters([&](std::span<const ItemInfo> items) { item = items[0]; }),
            1U);
  EXPECT_EQ((Strings{item.bytes, item.id, item.key, item.type}), (Strings{"a", "i", "k", "t"}));
  EXPECT_EQ(item.sequence, 100U);
  EXPECT_EQ(item.attempts, 1U);
}

TEST_P(SelectedDeadLetters, DrainKeepsWhatAThrowingSinkWasGiven) {
  const Queue queue = create_dead_letters(make_numbers(1000));
  Strings drained;
  const auto fail_second_call = [&](std::span<const ItemInfo> items) {
    if (!drained.empty()) throw std::length_error("the output is full");
    make_collecting_sink(drained)(items);
  };
  EXPECT_THROW(queue.drain_dead_letters(fail_second_call), std::length_error);
  EXPECT_EQ(queue.info().dead_letters, 1000 - drained.size());
  queue.drain_dead_letters(make_collecting_sink(drained));
  EXPECT_EQ(drained, make_numbers(1000));
}

TEST_P(SelectedDeadLetters, DrainKeepsWhatAKilledSinkWasGiven) {
  const Queue queue = create_dead_letters({"a", "b"});
  fork_until_ready([&](const auto& notify_ready) {
    queue.drain_dead_letters([&](std::span<const ItemInfo>) { notify_ready(); });
  }).kill();
  Strings drained;
  EXPECT_EQ(queue.drain_dead_letters(make_collecting_sink(drained)), 2U);
  EXPECT_EQ(drained, (Strings{"a", "b"}));
}

TEST_P(SelectedDeadLetters, DrainKeepsAnItemThatDiesMeanwhile) {
  const Queue queue = create_queue({.max_attempts = 1}, {"older", "dead", "newer"});
  Consumer in{queue};
  Batch batch = *in.pop_batch(3);
  batch[1].nack();
  const auto nack_the_others = [&](std::span<const ItemInfo> items) {
    EXPECT_EQ(get_payloads({items.begin(), items.end()}), Strings{"dead"});
    batch.nack();
  };
  EXPECT_EQ(queue.drain_dead_letters(nack_the_others), 1U);
  EXPECT_EQ(get_payloads(queue.info().dead), (Strings{"older", "newer"}));
}

TEST_P(SelectedDeadLetters, ConcurrentDrainsPassEachItemOnce) {
  const Queue queue = create_dead_letters(make_numbers(1000));
  const Shared<std::array<std::atomic<int>, 1000>> counts;
  std::vector<Child> children = fork_children(4, [&] {
    queue.drain_dead_letters([&](std::span<const ItemInfo> items) {
      for (const ItemInfo& item : items) ++counts->at(item.sequence - 100);
    });
  });
  for (Child& child : children) EXPECT_EQ(child.wait(), 0);
  for (const std::atomic<int>& count : *counts) ASSERT_EQ(count.load(), 1);
}

INSTANTIATE_MODES(SelectedDeadLetters, Mode::shared, Mode::broadcast);

TEST(DeadLetters, SequenceSelectsTheItemInEverySubscription) {
  const Queue queue = create_queue({.mode = Mode::broadcast, .max_attempts = 1}, {"a", "b"});
  std::array<Consumer, 2> subscribers{Consumer{queue}, Consumer{queue}};
  for (Consumer& in : subscribers) (*in.pop_batch(2)).nack();
  EXPECT_EQ(queue.requeue_dead_letters(std::vector<std::uint64_t>{1}), 2U);
  for (Consumer& in : subscribers) EXPECT_EQ(drain(in), Strings{"b"});
  EXPECT_EQ(get_payloads(queue.info().dead), (Strings{"a", "a"}));
}

}  // namespace
}  // namespace weir::test
