// Every attempt of every consumer fails for a while.

#include <array>

#include "dispatch/fixtures.hpp"
#include "dispatch/processes.hpp"
#include "support/shared.hpp"

namespace weir::test {
namespace {

using namespace std::chrono_literals;

// A producer of `kKeyCount` alternating keys, and two consumers that fail until `recovered_`.
class Outage : public PolicyTest {
 protected:
  static constexpr std::size_t kCapacity = 16;
  static constexpr std::int64_t kKeyCount = 4;

  void start_peers(const Queue& queue, std::int64_t item_count) {
    peers_.push_back(start_dispatcher(queue, GetParam(), 2));
    for (std::size_t index = 0; index < 2; ++index) {
      peers_.push_back(Child::fork([&] { run_consumer(queue, index); }));
      ASSERT_TRUE(wait_until_attached(queue, peers_.back()));
    }
    peers_.push_back(Child::fork([&] {
      Producer out{queue};
      for (std::int64_t item = 0; item < item_count; ++item) {
        const std::string key = std::to_string(item % kKeyCount);
        ASSERT_EQ(out.push_value(item, {.key = key, .type = std::to_string(item % 2)}),
                  Outcome::ok);
      }
    }));
  }

  void expect_clean_exit(const Queue& queue) {
    EXPECT_EQ(peers_.back().wait(), 0);
    queue.close();
    for (Child& peer : peers_) EXPECT_EQ(peer.wait(), 0);
    EXPECT_EQ(queue.info().dead_letters, 0U);
  }

  Counter recovered_;
  Counter acked_count_;
  Counter failed_retry_count_;

 private:
  void run_consumer(const Queue& queue, std::size_t index) {
    Consumer in{queue,
                {.max_demand = 4,
                 .type = GetParam() == "scoped" ? std::to_string(index) : "",
                 .partition = index}};
    std::array<std::int64_t, kKeyCount> acked_counts{};
    while (Result<Message> message = in.pop()) {
      if (*recovered_ == 0) {
        if (message->attempt() > 1) ++*failed_retry_count_;
        message->nack();
        continue;
      }
      const auto item = message->as<std::int64_t>();
      if (GetParam() == "partition") {
        ASSERT_EQ(item / kKeyCount, acked_counts.at(static_cast<std::size_t>(item % kKeyCount))++);
      }
      message->ack();
      ++*acked_count_;
    }
  }

  std::vector<Child> peers_;
};
INSTANTIATE_TEST_SUITE_P(Policies, Outage,
                         testing::Values("demand", "broadcast", "partition", "scoped"),
                         get_parameter_name);

TEST_P(Outage, ParksTheProducerAndMakesNoDeadLetterUnderDefaultOptions) {
  constexpr std::int64_t kItemCount = 500;
  const Queue queue = create_dispatched_queue(kCapacity);
  start_peers(queue, kItemCount);
  ASSERT_TRUE(wait_until([&] {
    const QueueInfo info = queue.info();
    return info.dead_letters != 0 || (*failed_retry_count_ >= kKeyCount && !info.parked.empty());
  }));
  const QueueInfo info = queue.info();
  ASSERT_EQ(info.dead_letters, 0U);
  EXPECT_LE(info.pushed, 3 * kCapacity);
  ++*recovered_;
  expect_clean_exit(queue);
  EXPECT_EQ(acked_count_->load(), GetParam() == "broadcast" ? 2 * kItemCount : kItemCount);
}

TEST_P(Outage, LongOneCostsAboutOneCapacityPerRetryCycle) {
  constexpr std::int64_t kItemCount = 3000;
  constexpr auto kMinCycle = 85ms;  // The back-off, less the maximum jitter.
  const Queue queue = Queue::create(
      "q", {.capacity = kCapacity, .mode = Mode::dispatched, .max_attempts = 2, .backoff = 100ms});
  const auto start_time = std::chrono::steady_clock::now();
  start_peers(queue, kItemCount);
  ASSERT_TRUE(wait_until([&] { return queue.info().dead_letters >= 4 * kCapacity; }));
  const std::size_t pushed_count = queue.info().pushed;
  const auto cycle_count =
      static_cast<std::size_t>((std::chrono::steady_clock::now() - start_time) / kMinCycle);
  EXPECT_LE(pushed_count, 2 * kCapacity * (cycle_count + 2));

  ++*recovered_;
  const std::int64_t delivery_count = GetParam() == "broadcast" ? 2 * kItemCount : kItemCount;
  ASSERT_TRUE(wait_until([&] {
    queue.requeue_dead_letters();
    return *acked_count_ >= delivery_count;
  })) << acked_count_->load();
  expect_clean_exit(queue);
  EXPECT_EQ(acked_count_->load(), delivery_count);
}

}  // namespace
}  // namespace weir::test
