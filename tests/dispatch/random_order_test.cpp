// The order of each key's successful acks under random failures, requeues, restarts and kills.

#include <array>
#include <random>

#include "dispatch/fixtures.hpp"
#include "dispatch/processes.hpp"
#include "support/shared.hpp"

namespace weir::test {
namespace {

using namespace std::chrono_literals;

// The parameter is the seed. Item n has key n % `kKeyCount`.
class RandomFailures : public testing::TestWithParam<unsigned> {
 protected:
  static constexpr std::size_t kKeyCount = 6;
  static constexpr std::size_t kItemsPerKey = 500;
  static constexpr std::size_t kPartitions = 2;

  Child start_consumer(std::size_t partition) {
    const auto seed = random_();
    return Child::fork([&] {
      random_.seed(seed);
      while (run_consumer(partition)) {
      }
    });
  }

  void requeue_random_dead_letters() {
    if (draw_number(2) == 0) {
      queue_.requeue_dead_letters();
      return;
    }
    std::vector<std::uint64_t> sequences;
    for (const ItemInfo& item : queue_.info().dead) {
      if (draw_number(8) != 0) sequences.push_back(item.sequence);
    }
    try {
      queue_.requeue_dead_letters(sequences);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("would overtake"));
    }
  }

  /// Includes an ack whose process was killed during the call.
  [[nodiscard]] std::size_t count_acks() const {
    std::size_t count = 0;
    for (const auto& progress : *progress_) count += (progress + 1) / 2;
    return count;
  }

  std::size_t draw_number(std::size_t limit) { return random_() % limit; }

  Queue queue_ = Queue::create(
      "q", {.capacity = 64, .mode = Mode::dispatched, .max_attempts = 2, .backoff = 1ms});
  Counter violation_count_;

 private:
  /// Returns false at the end of the stream.
  bool run_consumer(std::size_t partition) {
    std::vector<Message> messages;  // May outlive the consumer.
    {
      const bool manual = draw_number(4) == 0;
      Consumer in{queue_,
                  {.max_demand = std::size_t{1} << draw_number(6),
                   .manual = manual,
                   .partition = partition,
                   .ack_timeout = draw_number(3) == 0 ? Timeout{1h} : Timeout{}}};
      do {
        settle_messages(messages);
        if (manual && in.demand() == 0) in.ask(1 + draw_number(8));
        if (!pop_messages(in, messages)) return false;
      } while (draw_number(40) != 0);
    }
    settle_messages(messages);
    return true;
  }

  bool pop_messages(Consumer& in, std::vector<Message>& messages) {
    if (draw_number(2) == 0) {
      Result<Message> message = in.pop();
      if (message) messages.push_back(*std::move(message));
    } else if (Result<Batch> batch = in.pop_batch(1 + draw_number(8))) {
      for (Message& message : *batch) messages.push_back(std::move(message));
    }
    return !messages.empty();
  }

  // A consumer that holds several items of a key must not ack one after an earlier one failed.
  void settle_messages(std::vector<Message>& messages) {
    std::array<bool, kKeyCount> failed{};
    for (Message& message : messages) {
      bool& key_failed = failed.at(message.as<std::size_t>() % kKeyCount);
      key_failed = key_failed || draw_number(6) == 0;
      if (!key_failed) {
        ack_and_check_order(message);
      } else if (draw_number(3) == 0) {
        message.release();
      } else {
        message.nack();
      }
    }
    messages.clear();
  }

  void ack_and_check_order(Message& message) {
    const auto item = message.as<std::size_t>();
    std::atomic<std::size_t>& progress = progress_->at(item % kKeyCount);
    std::size_t in_doubt = 2 * (item / kKeyCount) + 1;
    const std::size_t previous = progress.exchange(in_doubt);
    if (previous > in_doubt || previous + 2 < in_doubt) {
      ADD_FAILURE() << "item " << item << " was delivered at progress " << previous;
      ++*violation_count_;
    }
    EXPECT_TRUE(message.ack());
    progress.compare_exchange_strong(in_doubt, in_doubt + 1);  // A standby may have continued.
  }

  std::mt19937_64 random_{GetParam()};
  // For each key: twice the number of completed acks, plus 1 during an ack.
  Shared<std::array<std::atomic<std::size_t>, kKeyCount>> progress_;
};
INSTANTIATE_TEST_SUITE_P(Seeds, RandomFailures, testing::Values(1U, 2U, 3U));

TEST_P(RandomFailures, EachKeyIsAckedInOrder) {
  constexpr std::size_t kItemCount = kKeyCount * kItemsPerKey;
  Child dispatcher = start_dispatcher(queue_, "partition", kPartitions);
  Child producer = Child::fork([&] {
    Producer out{queue_};
    for (std::size_t item = 0; item < kItemCount; ++item) {
      // Bounds the dead letters, and so the cost of each requeue.
      ASSERT_TRUE(wait_until([&] { return item < count_acks() + 200; }));
      ASSERT_EQ(out.push_value(item, {.key = std::to_string(item % kKeyCount)}), Outcome::ok);
    }
  });
  std::vector<Child> consumers;  // An active one and a standby for each partition.
  while (consumers.size() < 2 * kPartitions) {
    consumers.push_back(start_consumer(consumers.size() % kPartitions));
  }

  while (count_acks() < kItemCount) {
    const std::size_t target_count = std::min(count_acks() + 20 + draw_number(60), kItemCount);
    ASSERT_TRUE(wait_until([&] {
      requeue_random_dead_letters();
      return count_acks() >= target_count || *violation_count_ != 0;
    })) << testing::PrintToString(describe_items(queue_.info().items));
    ASSERT_EQ(violation_count_->load(), 0);
    if (const std::size_t index = draw_number(consumers.size() + 1); index < consumers.size()) {
      ASSERT_TRUE(consumers[index].running());
      consumers[index].kill();
      consumers[index] = start_consumer(index % kPartitions);
    } else {
      ASSERT_TRUE(dispatcher.running());
      dispatcher.kill();
      dispatcher = start_dispatcher(queue_, "partition", kPartitions);
    }
  }

  EXPECT_EQ(producer.wait(), 0);
  ASSERT_TRUE(wait_until([&] {
    queue_.requeue_dead_letters();
    const QueueInfo info = queue_.info();
    return info.depth + info.held + info.dead_letters == 0;
  }));
  queue_.close();
  for (Child& consumer : consumers) EXPECT_EQ(consumer.wait(), 0);
  EXPECT_EQ(violation_count_->load(), 0);
}

}  // namespace
}  // namespace weir::test
