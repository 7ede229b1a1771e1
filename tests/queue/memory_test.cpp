#include <algorithm>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

constexpr std::size_t kQuarter = kMiB / 4;  // The largest item in a queue of 1 MiB.

/// Pushes `item` until `try_push` fails, and returns the number admitted.
std::size_t push_until_full(const Queue& queue, const std::string& item) {
  Producer out{queue};
  std::size_t count = 0;
  while (out.try_push(item) == Outcome::ok) ++count;
  return count;
}

/// Leaves no memory for even the smallest item.
void exhaust_memory(const Queue& queue) {
  for (std::size_t size = kQuarter; size > 0; size /= 4) push_until_full(queue, make_payload(size));
}

void expect_max_message_fits(const Queue& queue) {
  Producer out{queue};
  Consumer in{queue};
  const std::string item = make_payload(*queue.options().max_message);
  for (int round = 0; round < 20; ++round) {
    ASSERT_EQ(out.push(item, {.timeout = 5s}), Outcome::ok) << round;
    ASSERT_TRUE(ack_result(in.try_pop()) == item);
  }
}

/// Sends 64 MiB through a default queue, and passes a small item to `retain` after every 256 KiB.
/// The backlog spreads those items over the whole arena.
void fragment_memory(const Queue& queue, const std::function<void(Message)>& retain) {
  Producer out{queue};
  Consumer in{queue};
  const std::string filler = make_payload(16 * kKiB);
  const auto handle_message = [&](Message message) {
    if (message.text().size() == filler.size()) {
      message.ack();
    } else {
      retain(std::move(message));
    }
  };
  for (const std::string& small : make_numbers(256)) {
    for (int index = 0; index <= 16; ++index) {
      while (out.try_push(index == 16 ? small : filler) == Outcome::full)
        handle_message(pop_message(in));
    }
  }
  while (Result<Message> message = in.try_pop()) handle_message(*std::move(message));
}

TEST(Memory, BoundsTheBacklogAndAtLeast60PercentIsUsable) {
  for (const std::size_t size : {100U, 1000U, 5000U, 70000U}) {
    const Queue queue = create_queue({.capacity = 100000, .memory = kMiB});
    const std::size_t count = push_until_full(queue, make_payload(size));
    EXPECT_LE(count * size, kMiB);
    EXPECT_GE(count * size, kMiB * 6 / 10) << size;
    EXPECT_EQ(drain(queue).size(), count);
    EXPECT_EQ(push_until_full(queue, make_payload(size)), count);
    Queue::remove("q");
  }
}

TEST(Memory, HeldItemsUseMemoryAndInfoReportsTheHolder) {
  const Queue queue = create_queue({.memory = kMiB});
  const std::string item = make_payload(kQuarter);
  const std::size_t count = push_until_full(queue, item);
  Child holder = fork_holder(queue, count);
  Child producer = fork_parked_producer(queue, item);
  const QueueInfo info = queue.info();
  EXPECT_TRUE(info.parked.at(0).needs_memory);
  EXPECT_EQ(info.parked.at(0).item.size, kQuarter);
  EXPECT_EQ(info.consumers.at(0).pid, holder.pid());
  EXPECT_GE(info.consumers.at(0).held_bytes, count * kQuarter);
  holder.kill();
  Consumer in{queue};
  EXPECT_TRUE(consume_items(in, count + 1) == Strings(count + 1, item));
  EXPECT_EQ(producer.wait(), 0);
}

TEST(Memory, SmallItemCannotOvertakeALargeItemWaitingForMemory) {
  const Queue queue = create_queue({.memory = kMiB});
  const std::size_t count = push_until_full(queue, make_payload(kQuarter / 4));
  Consumer in{queue};
  consume_items(in, 2);
  const std::string large = make_payload(kQuarter);
  Child first = fork_parked_producer(queue, large);
  EXPECT_EQ(Producer{queue}.try_push("newcomer"), Outcome::full);
  Child second = fork_parked_producer(queue, "small");
  consume_items(in, count - 2);
  EXPECT_TRUE(consume_items(in, 2) == (Strings{large, "small"}));
}

TEST(Memory, ProducerWithAnAllocationBufferCannotOvertakeAWaiter) {
  const Queue queue = create_queue({.memory = kMiB});
  Producer early{queue};
  ASSERT_EQ(early.push("reserves a buffer"), Outcome::ok);
  push_until_full(queue, make_payload(kQuarter));
  Child first = fork_parked_producer(queue, make_payload(kQuarter));
  EXPECT_EQ(early.try_push("overtaker"), Outcome::full);
}

TEST(Memory, StoppedOrCrashedMemoryWaiterBlocksNoProducer) {
  for (const bool dies : {false, true}) {
    const Queue queue = create_queue({.memory = kMiB});
    const std::string item = make_payload(kQuarter);
    const std::size_t count = push_until_full(queue, item);
    Child first = fork_parked_producer(queue, item);
    Child second = fork_parked_producer(queue, "behind");
    dies ? first.kill() : first.stop();
    Consumer in{queue};
    EXPECT_EQ(consume_items(in, count + 1).back(), "behind");
    expect_max_message_fits(queue);
    first.resume();
    EXPECT_EQ(first.wait() == 0, !dies);
    EXPECT_EQ(drain(in).size(), dies ? 0U : 1U);
    Queue::remove("q");
  }
}

TEST(Memory, WaitForMemoryEndsOnTimeoutOrClose) {
  const Queue queue = create_queue({.memory = kMiB});
  const std::size_t count = push_until_full(queue, make_payload(kQuarter));
  Producer out{queue};
  EXPECT_EQ(out.try_loan(kQuarter).outcome(), Outcome::full);
  EXPECT_EQ(out.loan(kQuarter, {.timeout = 5ms}).outcome(), Outcome::timed_out);
  EXPECT_EQ(out.push(make_payload(kQuarter), {.timeout = 5ms}), Outcome::timed_out);
  Child producer = fork_parked_producer(queue, make_payload(kQuarter), Outcome::closed);
  queue.close();
  EXPECT_EQ(producer.wait(), 0);
  EXPECT_EQ(drain(queue).size(), count);
}

TEST(Memory, CrashedProducersLoansAreReclaimed) {
  const Queue queue = create_queue({.memory = kMiB});
  Child loan_holder = fork_until_ready([&](const auto& notify_ready) {
    Producer out{queue};
    std::vector<Loan> loans;
    while (Result<Loan> loan = out.try_loan(kQuarter)) loans.push_back(*std::move(loan));
    notify_ready();
  });
  EXPECT_GE(queue.info().producers.at(0).reserved_bytes, 3 * kQuarter);
  Child producer = fork_parked_producer(queue, make_payload(kQuarter));
  loan_holder.kill();
  EXPECT_EQ(producer.wait(), 0);
  EXPECT_EQ(drain(queue).size(), 1U);
}

TEST(Memory, MaxMessageFitsDespiteIdleProducers) {
  for (const std::size_t memory : {64 * kKiB, kMiB, 16 * kMiB}) {
    const Queue queue = create_queue({.memory = memory});
    std::vector<Producer> idle;
    Consumer in{queue};
    const std::string item = make_payload(memory / 2000);
    while (idle.size() < 120) {
      Producer& out = idle.emplace_back(queue);
      for (int index = 0; index < 50; ++index) {
        ASSERT_EQ(out.push(item, {.timeout = 5s}), Outcome::ok) << memory << ", " << idle.size();
        pop_message(in).ack();
      }
    }
    expect_max_message_fits(queue);
    for (Producer& out : idle) {
      ASSERT_EQ(out.push("back", {.timeout = 5s}), Outcome::ok);
      ASSERT_EQ(ack_result(in.try_pop()), "back");
    }
    Queue::remove("q");
  }
}

TEST(Memory, MaxMessageFitsDespiteFragmentationByDeadLetters) {
  const Queue queue = create_queue({.max_attempts = 1});
  fragment_memory(queue, [](Message message) { message.nack(); });
  expect_max_message_fits(queue);
  EXPECT_EQ(queue.requeue_dead_letters(), 256U);
  EXPECT_EQ(drain(queue), make_numbers(256));
}

TEST(Memory, MaxMessageFitsDespiteFragmentationByHeldItems) {
  const Queue queue = create_queue();
  std::vector<Message> held;
  fragment_memory(queue, [&](Message message) { held.push_back(std::move(message)); });
  expect_max_message_fits(queue);
  for (std::size_t index = 0; index < held.size(); ++index) {
    ASSERT_EQ(held[index].text(), std::to_string(index));
  }
}

TEST(Memory, MaxMessageFitsDespiteDeadLettersCreatedInAFullArena) {
  const Queue queue = create_queue({.max_attempts = 1});
  {
    Producer out{queue};
    Consumer in{queue};
    std::vector<Message> held;
    const std::string filler = make_payload(16 * kKiB);
    for (int count = 1; out.try_push(filler) == Outcome::ok; ++count) {
      held.push_back(pop_message(in));
      if (count % 16 == 0 && out.try_push("poison") == Outcome::ok) pop_message(in).nack();
    }
    for (Message& message : held) message.ack();
  }
  EXPECT_GT(queue.info().dead_letters, 50U);
  expect_max_message_fits(queue);
}

TEST(Memory, SmallDeadLettersCanFill90PercentOfMemory) {
  const Queue queue = create_queue({.memory = kMiB, .max_attempts = 1});
  Producer out{queue};
  Consumer in{queue};
  const auto make_dead_letters = [&] {
    while (out.push(make_payload(4 * kKiB), {.timeout = kTestTimeout}) == Outcome::ok)
      pop_message(in).nack();
  };
  EXPECT_TRUE(throws_error(make_dead_letters, no_space, {"dead letter", "4096"}));
  EXPECT_GE(queue.info().dead_bytes, kMiB * 9 / 10);
}

TEST(Memory, ProducerBehindALongBacklogBlocksWithoutPolling) {
  const Queue queue = create_queue({.capacity = 100000, .memory = 4 * kMiB});
  ASSERT_GT(push_until_full(queue, make_payload(100)), 20000U);
  Child producer = fork_parked_producer(queue, make_payload(100));
  const std::string task = "/proc/" + std::to_string(producer.pid());
  // A slow machine only makes the count lower.
  const auto start = Clock::now();
  const std::int64_t before = count_voluntary_switches(task);
  ASSERT_EQ(Producer{queue}.wait_for_subscribers(1, {.timeout = 300ms}), Outcome::timed_out);
  const std::int64_t switch_count = count_voluntary_switches(task) - before;
  EXPECT_LE(switch_count, 10 + (Clock::now() - start) / 100ms);
  drain(queue);
  EXPECT_EQ(producer.wait(), 0);
}

TEST(Memory, BatchStopsLingeringBeforeItFillsTheMemory) {
  const Queue queue = create_queue({.memory = kMiB});
  Child consumer = Child::fork([&] {
    Consumer in{queue};
    std::size_t count = 0;
    while (Result<Batch> batch = in.pop_batch(100, {.linger = {}})) {
      count += batch->size();
      batch->ack();
    }
    EXPECT_EQ(count, 20U);
  });
  Producer out{queue};
  for (int count = 0; count < 20; ++count) {
    wait_until_blocked(queue, consumer);
    ASSERT_EQ(out.push(make_payload(kQuarter), {.timeout = kTestTimeout}), Outcome::ok);
  }
  queue.close();
  EXPECT_EQ(consumer.wait(), 0);
}

TEST(Memory, PushThrowsWhenDeadLettersExhaustMemory) {
  const Queue queue = create_queue({.memory = kMiB, .max_attempts = 1});
  Producer out{queue};
  Consumer in{queue};
  const std::string item = make_payload(kQuarter);
  const auto make_dead_letters = [&] {
    while (out.push(item, {.timeout = kTestTimeout}) == Outcome::ok) pop_message(in).nack();
  };
  EXPECT_TRUE(throws_error(make_dead_letters, no_space, {"dead letter", "262144"}));
  EXPECT_GE(queue.info().dead_bytes, 3 * kQuarter);
  queue.purge_dead_letters();
  EXPECT_EQ(out.try_push(item), Outcome::ok);
}

TEST(Memory, ParkedPushThrowsOnceOnlyDeadLettersAreLeft) {
  const Queue queue = create_queue({.capacity = 100000, .memory = kMiB, .max_attempts = 1});
  exhaust_memory(queue);
  Child producer = Child::fork([&] {
    EXPECT_ERROR(Producer{queue}.push(make_payload(kQuarter)), no_space, "dead letter", "262144");
  });
  wait_until_blocked(queue, producer);
  Consumer in{queue};
  while (Result<Message> message = in.try_pop()) message->nack();
  EXPECT_EQ(producer.wait(), 0);
}

TEST(Memory, MaxMessageFitsDespiteItemsHeldFromAFastStream) {
  const Queue queue = create_queue();
  std::vector<Message> held;
  {
    Producer out{queue};
    Consumer in{queue};
    const std::string filler = make_payload(16 * kKiB);
    // With no backlog, only the allocator's advance spreads the items. Holding starts at a wrap.
    const std::byte* last = nullptr;
    for (int count = 0, laps = 0; held.size() < 80; ++count) {
      ASSERT_EQ(out.push(filler), Outcome::ok);
      Message message = pop_message(in);
      laps += std::exchange(last, message.bytes().data()) > message.bytes().data() ? 1 : 0;
      if (laps >= 8 && count % 16 == 0) {
        held.push_back(std::move(message));
      } else {
        message.ack();
      }
    }
  }
  expect_max_message_fits(queue);
}

TEST(Memory, LingeringBatchIsDeliveredAtMaxHeldAndLosesNoItem) {
  const Queue queue = create_queue({.max_peers = 2, .max_held = 40}, make_numbers(400));
  Consumer in{queue};
  std::vector<Message> held;
  while (held.size() < 50) held.push_back(pop_message(in));
  Batch batch = *in.pop_batch(300, {.linger = 1h});
  ASSERT_LT(batch.size(), 300U);
  EXPECT_ERROR(in.pop(), limit_exceeded, "max_held", "40");

  Strings delivered;
  for (Message& message : held) delivered.push_back(ack_result(std::move(message)));
  for (Message& message : batch) delivered.push_back(ack_result(std::move(message)));
  for (const std::string& item : drain(in)) delivered.push_back(item);
  EXPECT_EQ(delivered, make_numbers(400));
}

TEST(Memory, ConsumerAtMaxHeldResumesAfterAcking) {
  const Queue queue =
      create_queue({.capacity = 2000, .max_peers = 2, .max_held = 256}, make_numbers(2000));
  Consumer in{queue};
  std::vector<Message> held;
  const auto hold_all = [&] {
    while (held.size() < 2000) held.push_back(pop_message(in));
  };
  EXPECT_TRUE(throws_error(hold_all, limit_exceeded, {"max_held", "256"}));
  EXPECT_GE(held.size(), 256U);
  for (Message& message : held) message.ack();
  EXPECT_EQ(drain(in).size(), 2000 - held.size());
}

}  // namespace
}  // namespace weir::test
