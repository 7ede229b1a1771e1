#include <algorithm>
#include <thread>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

TEST(Limits, HundredBlockedConsumersEachReceiveAnItem) {
  const Queue queue = create_queue();
  std::vector<std::jthread> consumers;
  while (consumers.size() < 100) {
    consumers.emplace_back([in = Consumer{queue}]() mutable { pop_message(in).ack(); });
  }
  wait_or_throw("all consumers block",
                [&] { return std::ranges::all_of(queue.info().consumers, &PeerInfo::asleep); });
  push_all(queue, make_numbers(100));
  consumers.clear();
  EXPECT_EQ(queue.info().depth, 0U);
}

TEST(Limits, HundredParkedProducersAreAdmittedInOrder) {
  const Queue queue = create_queue({.capacity = 1}, {"0"});
  std::vector<std::jthread> producers;
  for (std::size_t index = 1; index <= 100; ++index) {
    producers.emplace_back(
        [&, index] { EXPECT_EQ(Producer{queue}.push(std::to_string(index)), Outcome::ok); });
    wait_or_throw("the producer parks", [&] { return queue.info().parked.size() == index; });
  }
  Consumer in{queue};
  EXPECT_EQ(consume_items(in, 101), make_numbers(101));
}

// The kernel processes at most ROBUST_LIST_LIMIT (2,048) robust futexes of an exiting thread.
TEST(Limits, PeersBeyondRobustListLimitAreRecovered) {
  constexpr std::size_t kPeers = 2100;
  const Queue queue = create_queue({.max_peers = kPeers + 3}, {"first", "last"});
  Consumer survivor{queue};
  Child child = fork_until_ready([&](const auto& notify_ready) {
    set_descriptor_limit(kPeers + 100);
    const Message first = *Consumer{queue}.pop();
    std::vector<Producer> others;
    while (others.size() < kPeers) others.emplace_back(queue);
    const Message last = *Consumer{queue}.pop();
    notify_ready();
  });
  child.kill();
  EXPECT_EQ(consume_items(survivor, 2).size(), 2U);
}

TEST(Limits, MaximumNumberOfLoansCanBeOpen) {
  const Queue queue = create_queue({.memory = 64 * kMiB, .max_peers = 2});
  Producer out{queue};
  std::vector<Loan> loans;
  while (loans.size() < limits::kLoans) loans.push_back(*out.try_loan(8 * kKiB));
  EXPECT_EQ(loans.back().commit(), Outcome::ok);
  loans.clear();
  EXPECT_EQ(out.try_push(make_payload(kMiB)), Outcome::ok);
}

TEST(Limits, LastSequenceIsDeliveredAndTheNextPushThrows) {
  const Queue queue = create_queue({.first_sequence = limits::kSequence - 2}, {"a", "b"});
  EXPECT_ERROR(push_all(queue, {"c"}), limit_exceeded, "sequence");
  queue.close();
  Consumer in{queue};
  EXPECT_EQ(drain(in), (Strings{"a", "b"}));
  EXPECT_EQ(ack_result(in.pop()), "<closed>");
}

}  // namespace
}  // namespace weir::test
