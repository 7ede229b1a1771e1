#include <thread>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

/// Waits until the ring contains `items` and the producer wait queue contains `parked`.
testing::AssertionResult wait_for_contents(const Queue& queue, const Strings& items,
                                           const Strings& parked) {
  if (wait_until([&] { return peek_waiting(queue) == items && peek_parked(queue) == parked; })) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "items " << testing::PrintToString(peek_waiting(queue))
                                     << ", parked " << testing::PrintToString(peek_parked(queue));
}

TEST(WalkThrough, EachPopAdmitsOneParkedItem) {
  const Queue queue = create_queue({.capacity = 2});
  Child producer = Child::fork([] {
    Producer out{Queue::open("q")};
    for (const char* item : {"1", "2", "3", "4", "5"}) EXPECT_EQ(out.push(item), Outcome::ok);
  });
  ASSERT_TRUE(wait_for_contents(queue, {"1", "2"}, {"3"}));
  EXPECT_TRUE(wait_until([&] { return is_blocked_in_futex(producer.pid()); }));

  Consumer in{queue};
  EXPECT_EQ(ack_result(in.pop()), "1");
  ASSERT_TRUE(wait_for_contents(queue, {"2", "3"}, {"4"}));
  EXPECT_EQ(ack_result(in.pop()), "2");
  ASSERT_TRUE(wait_for_contents(queue, {"3", "4"}, {"5"}));
  EXPECT_EQ(consume_items(in, 3), (Strings{"3", "4", "5"}));
  EXPECT_EQ(producer.wait(), 0);
}

TEST(WalkThrough, ParkedItemOfDeadProducerIsNeverAdmitted) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  Child b = fork_parked_producer(queue, "b");
  Child c = fork_parked_producer(queue, "c");
  Child d = fork_parked_producer(queue, "d");
  EXPECT_EQ(peek_parked(queue), (Strings{"b", "c", "d"}));
  c.kill();
  Consumer in{queue};
  EXPECT_EQ(consume_items(in, 3), (Strings{"a", "b", "d"}));
  EXPECT_EQ(b.wait(), 0);
  EXPECT_EQ(d.wait(), 0);
  EXPECT_EQ(drain(in), Strings{});
}

TEST(WalkThrough, TimedOutPushIsNeverDelivered) {
  const Queue queue = create_queue({.capacity = 1}, {"first"});
  Child producer = Child::fork([&] {
    const auto start = Clock::now();
    EXPECT_EQ(Producer{queue}.push("timed_out", {.timeout = 50ms}), Outcome::timed_out);
    EXPECT_GE(Clock::now() - start, 50ms);
  });
  EXPECT_EQ(producer.wait(), 0);
  EXPECT_EQ(drain(queue), Strings{"first"});
  EXPECT_TRUE(wait_for_contents(queue, {}, {}));
}

TEST(Capacity, IsExactAcrossWraparound) {
  for (const std::size_t capacity : {1U, 2U, 3U, 7U, 8U, 1000U, 1024U}) {
    const Queue queue = create_queue({.capacity = capacity});
    Producer out{queue};
    for (int lap = 0; lap < 5; ++lap) {
      push_all(queue, make_numbers(capacity));
      ASSERT_EQ(out.try_push("over"), Outcome::full) << capacity;
      ASSERT_EQ(drain(queue), make_numbers(capacity));
    }
    Queue::remove("q");
  }
}

TEST(Capacity, CountsNeitherHeldNorRequeuedItems) {
  const Queue queue = create_queue({.capacity = 1, .backoff = 0s}, {"a"});
  Producer out{queue};
  Consumer in{queue};
  Message held = pop_message(in);
  EXPECT_EQ(out.try_push("b"), Outcome::ok);
  held.nack();
  EXPECT_EQ(out.try_push("c"), Outcome::full);
  EXPECT_EQ(drain(in), (Strings{"a", "b"}));
}

TEST(Parking, EachFreedSlotAdmitsOnlyTheFirstWaiter) {
  const Queue queue = create_queue({.capacity = 1}, {"start"});
  Strings parked = make_numbers(6);
  std::vector<Child> producers;
  for (const std::string& item : parked) producers.push_back(fork_parked_producer(queue, item));
  Consumer in{queue};
  for (Child& producer : producers) {
    consume_items(in, 1);
    const std::string admitted = parked.front();
    parked.erase(parked.begin());
    EXPECT_EQ(producer.wait(), 0);
    ASSERT_TRUE(wait_for_contents(queue, {admitted}, parked));
  }
}

TEST(Parking, AdmissionFollowsParkOrderNotAttachOrder) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  Producer early{queue};
  Child late = fork_parked_producer(queue, "b");
  const std::jthread producer_thread([&] { EXPECT_EQ(early.push("c"), Outcome::ok); });
  EXPECT_TRUE(wait_for_contents(queue, {"a"}, {"b", "c"}));
  Consumer in{queue};
  EXPECT_EQ(consume_items(in, 3), (Strings{"a", "b", "c"}));
}

TEST(Parking, StoppedProducerIsNotOvertakenAndBlocksNoPeer) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  Child stopped = fork_parked_producer(queue, "b");
  stopped.stop();
  Producer newcomer{queue};
  Consumer in{queue};
  EXPECT_EQ(ack_result(in.pop()), "a");
  EXPECT_EQ(newcomer.try_push("overtaker"), Outcome::full);
  Child behind = fork_parked_producer(queue, "c");
  EXPECT_EQ(consume_items(in, 2), (Strings{"b", "c"}));
  for (const std::string& item : make_numbers(100)) {
    ASSERT_EQ(newcomer.try_push(item), Outcome::ok);
    ASSERT_EQ(ack_result(in.try_pop()), item);
  }
  stopped.resume();
  EXPECT_EQ(stopped.wait(), 0);
  EXPECT_EQ(drain(in), Strings{});
}

TEST(Parking, ItemAdmittedWhileItsProducerWasStoppedReportsOkPastTheTimeout) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  constexpr auto kTimeout = 200ms;
  Child producer = Child::fork([&] {
    for (Producer out{queue}; out.push("b", {.timeout = kTimeout}) != Outcome::ok;) continue;
  });
  wait_or_throw("the producer is stopped while parked", [&] {
    producer.resume();
    wait_until_blocked(queue, producer);
    producer.stop();
    return peek_parked(queue) == Strings{"b"};
  });
  const auto expiry = Clock::now() + kTimeout;
  Consumer in{queue};
  EXPECT_EQ(consume_items(in, 2), (Strings{"a", "b"}));
  std::this_thread::sleep_until(expiry);
  producer.resume();
  EXPECT_EQ(producer.wait(), 0);
  EXPECT_EQ(drain(in), Strings{}) << "the push returned timed_out and was retried";
}

TEST(Parking, CrashedWaitersDoNotMakeTryPushFail) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  std::vector<Child> producers;
  for (const std::string& item : make_numbers(5))
    producers.push_back(fork_parked_producer(queue, item));
  producers.clear();
  EXPECT_EQ(drain(queue), Strings{"a"});
  EXPECT_EQ(Producer{queue}.try_push("b"), Outcome::ok);
  EXPECT_EQ(drain(queue), Strings{"b"});
}

TEST(Parking, CancelledPushIsRemovedFromTheMiddleOfTheWaitQueue) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  Child b = fork_parked_producer(queue, "b");
  std::jthread c([&](const std::stop_token& stop) {
    EXPECT_EQ(Producer{queue}.push("c", {.stop = stop}), Outcome::cancelled);
  });
  ASSERT_TRUE(wait_for_contents(queue, {"a"}, {"b", "c"}));
  Child d = fork_parked_producer(queue, "d");
  c.request_stop();
  c.join();
  EXPECT_EQ(peek_parked(queue), (Strings{"b", "d"}));
  Consumer in{queue};
  EXPECT_EQ(consume_items(in, 3), (Strings{"a", "b", "d"}));
}

TEST(Parking, WaitForRoomReturnsTheFreeSlotCount) {
  const Queue queue = create_queue({.capacity = 3}, {"a"});
  Producer out{queue};
  EXPECT_EQ(*out.wait_for_room(), 2U);
  push_all(queue, {"b", "c"});
  EXPECT_EQ(out.wait_for_room({.timeout = 1ms}).outcome(), Outcome::timed_out);
  Child waiter = Child::fork([&] { EXPECT_EQ(*Producer{queue}.wait_for_room(), 1U); });
  wait_until_blocked(queue, waiter);
  Consumer in{queue};
  consume_items(in, 1);
  EXPECT_EQ(waiter.wait(), 0);
}

TEST(Parking, PushRacingItsTimeoutIsDeliveredExactlyWhenItReportsOk) {
  const Queue queue = create_queue({.capacity = 1});
  Strings received;
  std::thread consumer([&] {
    Consumer in{queue};
    while (Result<Message> message = in.pop()) {
      received.push_back(ack_result(std::move(message)));
      std::this_thread::sleep_for(50us);
    }
  });
  Producer out{queue};
  Strings admitted;
  std::size_t timeouts = 0;
  for (std::size_t round = 0; admitted.size() < 500 || timeouts < 500; ++round) {
    const std::string item = std::to_string(round);
    if (out.push(item, {.timeout = std::chrono::microseconds(round % 60)}) == Outcome::ok) {
      admitted.push_back(item);
    } else {
      ++timeouts;
    }
  }
  queue.close();
  consumer.join();
  EXPECT_EQ(received, admitted);
}

TEST(Order, InterleavedPushesAreDeliveredInPushOrder) {
  const Queue queue = create_queue({.first_sequence = 40});
  std::array<Producer, 3> producers{Producer{queue}, Producer{queue}, Producer{queue}};
  for (std::size_t index = 0; index < 300; ++index) {
    ASSERT_EQ(producers.at(index * index % 7 % 3).push(std::to_string(index)), Outcome::ok);
  }
  Consumer in{queue, {.max_demand = 16}};
  for (std::size_t index = 0; index < 300; ++index) {
    Message message = pop_message(in);
    ASSERT_EQ(message.sequence(), 40 + index);
    ASSERT_EQ(ack_result(std::move(message)), std::to_string(index));
  }
}

}  // namespace
}  // namespace weir::test
