#include <algorithm>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

TEST(Ids, RetryIsADuplicateAfterTheFirstProducerCrashes) {
  const Queue queue = create_queue();
  fork_until_ready([&](const auto& notify_ready) {
    Producer out{queue};
    EXPECT_EQ(out.push("first", {.id = "order-17"}), Outcome::ok);
    notify_ready();
  }).kill();
  Producer out{queue};
  EXPECT_EQ(out.push("again", {.id = "order-17"}), Outcome::duplicate);
  EXPECT_EQ(drain(queue), Strings{"first"});
  EXPECT_EQ(out.push("after the ack", {.id = "order-17"}), Outcome::duplicate);
  Loan loan = *out.loan(1);
  EXPECT_EQ(loan.commit({.id = "order-17"}), Outcome::duplicate);
  EXPECT_EQ(queue.info().pushed, 1U);
}

TEST(Ids, OnlyIdsWithinDedupWindowAreDuplicates) {
  constexpr std::size_t kWindow = 50;
  const Queue queue = create_queue({.capacity = 4, .dedup_window = kWindow});
  Producer out{queue};
  Consumer in{queue};
  const Strings ids = make_numbers(20 * kWindow);
  for (std::size_t latest = 0; latest < ids.size(); ++latest) {
    ASSERT_EQ(out.push("x", {.id = ids[latest]}), Outcome::ok);
    ASSERT_EQ(out.push("an item without an id does not use the window"), Outcome::ok);
    for (std::size_t age = 0; age < kWindow && age <= latest; ++age) {
      ASSERT_EQ(out.try_push("x", {.id = ids[latest - age]}), Outcome::duplicate)
          << latest << " minus " << age;
    }
    consume_items(in, 2);
  }
  EXPECT_EQ(out.push("x", {.id = ids[0]}), Outcome::ok);
}

TEST(Ids, IdsThatDifferInOneByteOrInLengthAreDistinct) {
  Producer out{create_queue()};
  const std::string prefix(254, 'i');
  for (const std::string& id : {prefix, prefix + 'a', prefix + 'b', prefix + '\0'}) {
    EXPECT_EQ(out.push("x", {.id = id}), Outcome::ok);
    EXPECT_EQ(out.push("x", {.id = id}), Outcome::duplicate);
  }
}

TEST(Ids, ZeroWindowDisablesDeduplication) {
  Producer out{create_queue({.dedup_window = 0})};
  EXPECT_EQ(out.push("x", {.id = "same"}), Outcome::ok);
  EXPECT_EQ(out.push("x", {.id = "same"}), Outcome::ok);
}

TEST(Ids, DuplicateDoesNotParkOnAFullQueue) {
  Producer out{create_queue({.capacity = 1})};
  ASSERT_EQ(out.push("a", {.id = "a"}), Outcome::ok);
  EXPECT_EQ(out.push("a", {.id = "a"}), Outcome::duplicate);
}

TEST(Ids, IdOfAFailedPushIsNotRecorded) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  Producer out{queue};
  EXPECT_EQ(out.try_push("refused", {.id = "b"}), Outcome::full);
  EXPECT_EQ(out.push("timed out", {.timeout = 1ms, .id = "b"}), Outcome::timed_out);
  fork_parked_producer(queue, "died", Outcome::ok, {.id = "b"}).kill();
  EXPECT_EQ(drain(queue), Strings{"a"});
  EXPECT_EQ(out.push("retried", {.id = "b"}), Outcome::ok);
  EXPECT_EQ(drain(queue), Strings{"retried"});
}

TEST(Ids, ParkedDuplicateUsesNoSlot) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  Child first = fork_parked_producer(queue, "first", Outcome::ok, {.id = "same"});
  Child second = fork_parked_producer(queue, "second", Outcome::duplicate, {.id = "same"});
  Child third = fork_parked_producer(queue, "third");
  Consumer in{queue};
  EXPECT_EQ(consume_items(in, 3), (Strings{"a", "first", "third"}));
  for (Child* producer : {&first, &second, &third}) EXPECT_EQ(producer->wait(), 0);
}

TEST(Ids, ConcurrentProducersAdmitEachIdOnce) {
  const Queue queue = create_queue({.capacity = 8});
  const Strings ids = make_numbers(3000);
  const Counter admitted;
  std::vector<Child> producers = fork_children(4, [&] {
    Producer out{queue};
    for (const std::string& id : ids) *admitted += out.push(id, {.id = id}) == Outcome::ok;
  });
  Consumer in{queue};
  EXPECT_EQ(consume_items(in, ids.size()), ids);
  for (Child& producer : producers) EXPECT_EQ(producer.wait(), 0);
  EXPECT_EQ(admitted->load(), 3000);
}

}  // namespace
}  // namespace weir::test
