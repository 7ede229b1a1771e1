// A timeout of 1 h never passes within a test, so a message with that timeout is never late until
// `force_expiry`.

#include <array>
#include <csignal>
#include <optional>
#include <thread>

#include "queue/helpers.hpp"
#include "queue/untimed_thread.hpp"

namespace weir::test {
namespace {

ConsumerOptions make_timed_worker(Timeout ack_timeout = 1h) {
  ConsumerOptions options = kWorker;
  options.ack_timeout = ack_timeout;
  return options;
}

void force_expiry(Message& message) {
  ASSERT_TRUE(message.extend_timeout(0s));
}

class AckTimeout : public ModeTest {};

TEST_P(AckTimeout, TimelySettlementsWorkAsWithoutATimeout) {
  const Queue queue = create_queue({.backoff = 1h}, {"acked", "released", "nacked"});
  Consumer in{queue, make_timed_worker()};
  EXPECT_TRUE(pop_message(in).ack());
  pop_message(in).release();
  EXPECT_EQ(ack_attempt(in.try_pop()), "released#1");
  pop_message(in).nack();
  EXPECT_EQ(drain(in), Strings{});
  EXPECT_FALSE(in.holding());
  EXPECT_EQ(queue.info().retrying, 1U);
  EXPECT_EQ(queue.info().expired_acks, 0U);
}

TEST_P(AckTimeout, HungHoldersItemGoesToAnotherConsumerWithAnAttemptCounted) {
  const Queue queue = create_queue({.backoff = 1h});
  ASSERT_EQ(Producer{queue}.push("a", {.id = "i", .key = "k", .type = "t"}), Outcome::ok);
  Consumer in{queue, kWorker};
  const auto start = Clock::now();
  Child holder = fork_holder(queue, 1, make_timed_worker(100ms));
  Message message = pop_message(in);
  EXPECT_GE(Clock::now() - start, 100ms);
  EXPECT_TRUE(message.id() == "i" && message.key() == "k" && message.type() == "t");
  EXPECT_FALSE(message.follows_crash());
  EXPECT_EQ(ack_attempt(std::move(message)), "a#2");
  EXPECT_TRUE(holder.running());
}

TEST_P(AckTimeout, StoppedHoldersItemMovesOnAndItsAckIsLate) {
  const Queue queue = create_queue({}, {"a"});
  Child holder = Child::fork([&] {
    Consumer in{queue, make_timed_worker(100ms)};
    Message message = pop_message(in);
    raise(SIGSTOP);
    EXPECT_EQ(message.text(), "a");
    EXPECT_FALSE(message.ack());
  });
  wait_or_throw("the holder stops", [&] { return get_process_state(holder.pid()) == 'T'; });
  Consumer in{queue, kWorker};
  Message message = pop_message(in);
  holder.resume();
  EXPECT_EQ(holder.wait(), 0);
  EXPECT_EQ(queue.info().held, 1U);
  EXPECT_EQ(ack_attempt(std::move(message)), "a#2");
}

TEST_P(AckTimeout, StoppedHoldersItemMakesADescriptorReadable) {
  const Queue queue = create_queue({}, {"a"});
  const Child holder = fork_holder(queue, 1, make_timed_worker(300ms));
  holder.stop();
  Consumer in{queue, kWorker};
  const int fd = in.fd();
  std::string event = ack_attempt(in.try_pop());
  while (event == "<empty>" && is_readable(fd)) event = ack_attempt(in.try_pop());
  EXPECT_EQ(event, "a#2");
}

TEST_P(AckTimeout, ItemReachesAConsumerThatNeverWaits) {
  const Queue queue = create_queue({}, {"stuck"});
  const Child holder = fork_holder(queue, 1, make_timed_worker(300ms));
  holder.stop();
  Producer out{queue};
  Consumer in{queue, kWorker};
  EXPECT_TRUE(wait_until(
      [&] { return out.push("filler") == Outcome::ok && ack_result(in.try_pop()) == "stuck"; }));
}

TEST_P(AckTimeout, WakesAConsumerThatBlocksAfterTheDeliveryWithoutTheRecheck) {
  const Queue queue = create_queue({}, {"a"});
  const TimerFilter filter;
  Child holder = fork_until_ready([&](const auto& notify_ready) {
    Consumer in{queue, make_timed_worker(100ms)};
    std::optional<Message> message;
    filter.allow_timer(100ms, [&] { message = pop_message(in); });
    notify_ready();
  });
  holder.stop();
  EXPECT_EQ(
      Child::fork([&] { EXPECT_EQ(ack_attempt(Consumer{queue, kWorker}.pop()), "a#2"); }).wait(),
      0);
}

TEST_P(AckTimeout, LateSettlementChangesNothing) {
  const std::function<void(Message)> settlements[] = {
      [](Message message) { EXPECT_FALSE(message.ack()); },
      [](Message message) { message.nack(); },
      [](Message message) { message.nack(1h); },
      [](Message message) { message.release(); },
      [](Message message) { EXPECT_FALSE(message.extend_timeout()); },  // Then it is dropped.
  };
  const Queue queue = create_queue({.backoff = 1h});
  Consumer late{queue, make_timed_worker()};
  Consumer other{queue, make_timed_worker()};
  const auto pop_overdue = [&] {
    push_all(queue, {"a"});
    Message message = pop_message(late);
    force_expiry(message);
    return message;
  };
  for (const auto& settle : settlements) {
    settle(pop_overdue());  // Before any other peer has noticed.
    EXPECT_EQ(ack_attempt(pop_message(other)), "a#2");

    Message overdue = pop_overdue();
    Message redelivered = pop_message(other);
    settle(std::move(overdue));  // While another consumer holds the item.
    EXPECT_EQ(drain(late), Strings{});
    EXPECT_TRUE(redelivered.ack());

    overdue = pop_overdue();
    EXPECT_TRUE(pop_message(other).ack());
    push_all(queue, {"b"});
    Message next = pop_message(late);
    settle(std::move(overdue));  // After the item has left the queue.
    EXPECT_TRUE(next.ack());
  }
  const QueueInfo info = queue.info();
  EXPECT_EQ(info.expired_acks, 3 * std::size(settlements));
  EXPECT_EQ(info.depth + info.held + info.dead_letters, 0U);
}

TEST_P(AckTimeout, LateAckDoesNotSettleTheSameConsumersRedelivery) {
  const Queue queue = create_queue({}, {"a"});
  Consumer in{queue, make_timed_worker()};
  Message first = pop_message(in);
  force_expiry(first);
  Message second = pop_message(in);
  EXPECT_FALSE(first.ack());
  second.release();
  EXPECT_EQ(drain_attempts(in), Strings{"a#2"});
}

TEST_P(AckTimeout, LateHoldersBytesAreIntactAfterTheArenaWraps) {
  const Queue queue = create_queue({.memory = 256 * kKiB});
  Producer out{queue};
  Consumer late{queue, make_timed_worker()};
  Consumer other{queue, kWorker};
  ASSERT_EQ(out.push(make_payload(5000), {.key = "a key"}), Outcome::ok);
  Message overdue = pop_message(late);
  force_expiry(overdue);
  pop_message(other).ack();
  for (std::size_t round = 1; round < 2000; ++round) {
    ASSERT_EQ(out.try_push(make_payload(1000, round)), Outcome::ok);
    ASSERT_TRUE(ack_result(other.try_pop()) == make_payload(1000, round));
  }
  EXPECT_TRUE(overdue.text() == make_payload(5000));
  EXPECT_EQ(overdue.key(), "a key");
}

TEST_P(AckTimeout, LateAckOrCrashFreesMemoryForAParkedProducer) {
  const std::string item = make_payload(600 * kKiB);
  const Queue queue = create_queue({.memory = kMiB, .max_message = item.size()}, {item});
  Consumer other{queue, kWorker};
  Consumer late{queue, make_timed_worker()};
  Message overdue = pop_message(late);
  force_expiry(overdue);
  pop_message(other).ack();
  Child first = fork_parked_producer(queue, item);
  EXPECT_FALSE(overdue.ack());
  EXPECT_EQ(first.wait(), 0);

  Child holder = fork_holder(queue, 1, make_timed_worker(1ms));
  pop_message(other).ack();
  Child second = fork_parked_producer(queue, item);
  holder.kill();
  EXPECT_EQ(second.wait(), 0);
}

TEST_P(AckTimeout, ExtensionReplacesTheDeadline) {
  const Queue queue = create_queue({}, {"a"});
  Consumer in{queue, make_timed_worker()};
  Consumer other{queue, kWorker};
  Message message = pop_message(in);
  const auto start = Clock::now();
  EXPECT_TRUE(message.extend_timeout(50ms));
  EXPECT_EQ(ack_attempt(pop_message(other)), "a#2");
  EXPECT_GE(Clock::now() - start, 50ms);
  EXPECT_FALSE(message.extend_timeout(1h));
  EXPECT_FALSE(message.ack());
  EXPECT_ERROR(message.extend_timeout(), invalid_state, "message");
}

TEST_P(AckTimeout, ExtendedMessageOutlastsItsEarlierDeadline) {
  const Queue queue = create_queue({.max_attempts = 1000}, {"a"});
  Consumer in{queue, make_timed_worker()};
  Consumer other{queue, kWorker};
  for (const std::optional<Timeout> timeout :
       {std::optional<Timeout>{}, std::optional<Timeout>{2h}}) {
    // It repeats only if this thread is descheduled between the two extensions.
    std::optional<Message> message;
    wait_or_throw("an extension is in time", [&] {
      message = pop_message(in);
      return message->extend_timeout(50ms) && message->extend_timeout(timeout);
    });
    EXPECT_EQ(ack_result(other.pop({.timeout = 100ms})), "<timed_out>");
    EXPECT_TRUE(message->ack());
    push_all(queue, {"a"});
  }
}

TEST_P(AckTimeout, ExtensionWithoutATimeoutHasNoEffect) {
  const Queue queue = create_queue({}, {"a"});
  Consumer in{queue};
  Message message = pop_message(in);
  EXPECT_TRUE(message.extend_timeout());
  EXPECT_TRUE(message.extend_timeout(0s));
  EXPECT_EQ(drain(in), Strings{});
  EXPECT_TRUE(message.ack());
}

TEST_P(AckTimeout, LastExpiryMakesADeadLetterWithNoOtherConsumer) {
  const Queue queue = create_queue({.max_attempts = 3}, {"a"});
  Child holder = fork_holder(queue, 3, make_timed_worker(10ms));
  wait_or_throw("the item is a dead letter", [&] { return queue.info().expired_acks == 3; });
  EXPECT_EQ(queue.info().dead.at(0).attempts, 3U);
  EXPECT_EQ(queue.requeue_dead_letters(), 1U);
  Consumer in{queue, kWorker};
  EXPECT_EQ(drain_attempts(in), Strings{"a#1"});
}

TEST_P(AckTimeout, CrashBeforeTheExpiryRedeliversAtOnce) {
  const Queue queue = create_queue({}, {"a"});
  fork_holder(queue, 1, make_timed_worker()).kill();
  Consumer in{queue, make_timed_worker()};
  Message message = pop_message(in);
  EXPECT_TRUE(message.follows_crash());
  EXPECT_EQ(ack_attempt(std::move(message)), "a#2");
  EXPECT_EQ(queue.info().expired_acks, 0U);
}

TEST_P(AckTimeout, CrashAfterTheExpiryChangesNothing) {
  const Queue queue = create_queue({}, {"held", "waiting"});
  Consumer in{queue, make_timed_worker()};
  Child holder = fork_until_ready([&](const auto& notify_ready) {
    Consumer late{queue, make_timed_worker()};
    Batch batch = *late.pop_batch(2);
    ASSERT_TRUE(batch.extend_timeout(0s));
    notify_ready();
  });
  Message held = pop_message(in);
  wait_or_throw("both have expired", [&] { return queue.info().expired_acks == 2; });
  holder.kill();
  const Consumer recovering{queue, kWorker};
  EXPECT_EQ(drain_attempts(in), Strings{"waiting#2"});
  EXPECT_EQ(held.attempt(), 2U);
  EXPECT_TRUE(held.ack());
}

TEST_P(AckTimeout, HungConsumerHasNoPrefetchedItems) {
  const Queue queue = create_queue({}, make_numbers(4));
  const Child holder =
      fork_holder(queue, 1, {.max_demand = 100, .name = kWorker.name, .ack_timeout = 1h});
  Consumer in{queue, kWorker};
  EXPECT_EQ(drain(in), (Strings{"1", "2", "3"}));
}

TEST_P(AckTimeout, ClosedQueueEndsWithoutTheLateHolder) {
  const Queue queue = create_queue({}, {"a"});
  queue.close();
  const Child holder = fork_holder(queue, 1, make_timed_worker(50ms));
  Consumer in{queue, kWorker};
  EXPECT_EQ(ack_attempt(in.pop({.timeout = kTestTimeout})), "a#2");
  EXPECT_EQ(ack_result(in.pop({.timeout = kTestTimeout})), "<closed>");
}

TEST_P(AckTimeout, BatchReportsALateMessageAndSettlesTheOthers) {
  const Queue queue = create_queue({}, make_numbers(4));
  Consumer in{queue, make_timed_worker()};
  Batch batch = *in.pop_batch(4);
  ASSERT_EQ(get_payloads(batch), make_numbers(4));
  EXPECT_TRUE(batch.extend_timeout());
  force_expiry(batch[1]);
  EXPECT_FALSE(batch.extend_timeout());
  EXPECT_FALSE(batch.ack());
  Batch retry = *in.pop_batch(4, {.timeout = kTestTimeout});
  EXPECT_EQ(get_payloads(retry), Strings{"1"});
  EXPECT_TRUE(retry.ack());
  EXPECT_EQ(drain(in), Strings{});
}

TEST_P(AckTimeout, BatchStopsLingeringBeforeTheTimeout) {
  Consumer in{create_queue({}, {"a"}), make_timed_worker(100ms)};
  const auto start = Clock::now();
  const Batch batch = *in.pop_batch(4, {.linger = kTestTimeout});
  EXPECT_EQ(batch[0].text(), "a");
  EXPECT_LT(Clock::now() - start, kTestTimeout);
}

TEST_P(AckTimeout, RetryThatEndsABatchIsAvailableToOthers) {
  const Queue queue = create_queue({}, {"retried", "batched"});
  Consumer in{queue, kWorker};
  Message message = pop_message(in);
  const Counter batch_size;
  const Child holder = Child::fork([&] {
    Consumer lingering{queue, make_timed_worker()};
    const Batch batch = *lingering.pop_batch(4, {.linger = {}});
    *batch_size = std::ssize(batch);
    sleep_until_killed();
  });
  wait_until_blocked(queue, holder);
  message.nack(0s);
  wait_or_throw("the batch ends", [&] { return *batch_size == 1; });
  EXPECT_EQ(drain_attempts(in), Strings{"retried#2"});
}

TEST_P(AckTimeout, EachDeliveryUsesOneUnitOfManualDemand) {
  const Queue queue = create_queue({}, {"0"});
  Consumer in{queue, {.manual = true, .ack_timeout = 1h}};
  in.ask(5);
  Message overdue = pop_message(in);
  force_expiry(overdue);
  EXPECT_FALSE(overdue.ack());
  EXPECT_EQ(in.demand(), 4U);
  EXPECT_EQ(ack_attempt(pop_message(in)), "0#2");
  push_all(queue, {"1", "2", "3", "4"});
  EXPECT_EQ(in.demand(), 3U);
  Batch batch = *in.pop_batch(10);
  EXPECT_EQ(get_payloads(batch), (Strings{"1", "2", "3"}));
  EXPECT_EQ(in.demand(), 0U);
  EXPECT_EQ(ack_result(in.try_pop()), "<empty>");
}

TEST_P(AckTimeout, AppliesOnOtherThreadsAfterTheConsumerIsDestroyed) {
  const Queue queue = create_queue({}, {"timely", "late"});
  Consumer other{queue, kWorker};
  Batch batch = *Consumer{queue, make_timed_worker()}.pop_batch(2);
  std::thread{[&] {
    EXPECT_TRUE(batch[0].extend_timeout());
    EXPECT_TRUE(batch[0].ack());
    force_expiry(batch[1]);
  }}.join();
  EXPECT_EQ(ack_attempt(pop_message(other)), "late#2");
  std::thread{[&] { EXPECT_FALSE(batch.ack()); }}.join();
  EXPECT_EQ(drain(other), Strings{});
}

TEST_P(AckTimeout, ExactlyOneAckOfEachItemSucceedsWhenAcksRaceWithExpiries) {
  constexpr std::size_t kItemCount = 2000;
  const Queue queue = create_queue({.capacity = kItemCount, .max_attempts = limits::kAttempts},
                                   make_numbers(kItemCount));
  queue.close();
  const Shared<std::array<std::atomic<int>, kItemCount>> ack_counts;
  const Counter late_count;
  std::vector<Child> consumers = fork_children(3, [&] {
    Consumer in{queue, make_timed_worker()};
    for (int round = 0; Result<Message> message = in.pop(); ++round) {
      const std::uint64_t sequence = message->sequence();
      ASSERT_TRUE(message->extend_timeout(round % 40 * 500ns));
      ASSERT_EQ(message->text(), std::to_string(sequence));
      if (message->attempt() > 2) message->extend_timeout();
      if (message->ack()) {
        ++ack_counts->at(sequence);
      } else {
        ++*late_count;
      }
    }
  });
  for (Child& consumer : consumers) EXPECT_EQ(consumer.wait(), 0);
  for (const std::atomic<int>& count : *ack_counts) ASSERT_EQ(count.load(), 1);
  EXPECT_GT(late_count->load(), 0);
  EXPECT_EQ(queue.info().expired_acks, static_cast<std::uint64_t>(late_count->load()));
}

TEST_P(AckTimeout, PopBeyondTheLimitOfTimedMessagesThrowsAndLosesNothing) {
  constexpr std::size_t kLimit = limits::kTimedMessages;
  const Queue queue = create_queue({.capacity = kLimit + 3}, make_numbers(kLimit + 3));
  Child holder = fork_holder(queue, kLimit - 1, make_timed_worker());
  Consumer in{queue, make_timed_worker()};
  Consumer untimed{queue, kWorker};
  Batch last = *in.pop_batch(1);
  EXPECT_ERROR(in.try_pop(), limit_exceeded, "ack_timeout", "16384");
  EXPECT_ERROR(in.pop_batch(2), limit_exceeded, "ack_timeout", "16384");
  // The refused item has no deadline, so it must not stay with that consumer.
  EXPECT_EQ(ack_attempt(untimed.try_pop()), "16384#1");
  last.ack();
  Batch partial = *in.pop_batch(2);
  EXPECT_EQ(get_payloads(partial), Strings{"16385"});
  EXPECT_EQ(ack_attempt(untimed.try_pop()), "16386#1");

  holder.kill();
  std::vector<Message> held;
  while (held.size() < kLimit - 1) held.push_back(pop_message(in));
  EXPECT_EQ(queue.info().held, kLimit);
  for (Message& message : held) ASSERT_TRUE(message.ack());
}

TEST_P(AckTimeout, InfoSeparatesHeldFromLateMessages) {
  const Queue queue = create_queue({}, {"late", "held"});
  Consumer in{queue, make_timed_worker()};
  Batch batch = *in.pop_batch(2);
  EXPECT_EQ(queue.info().held, 2U);
  force_expiry(batch[0]);
  wait_or_throw("the message expires", [&] { return queue.info().expired_acks == 1; });
  const QueueInfo info = queue.info();
  EXPECT_EQ(get_payloads(info.items), Strings{"late"});
  const ConsumerInfo& consumer = info.consumers.at(0);
  EXPECT_EQ(consumer.ack_timeout, 1h);
  EXPECT_EQ(consumer.held, 1U);
  EXPECT_EQ(consumer.oldest_held, 1U);
  EXPECT_EQ(consumer.late, 1U);
  batch[1].ack();
  EXPECT_TRUE(in.holding());
  batch[0].ack();
  EXPECT_FALSE(in.holding());
  EXPECT_EQ(queue.info().consumers.at(0).late, 0U);
}

TEST_P(AckTimeout, InvalidValuesAreRejected) {
  const Queue queue = create_queue({}, {"a"});
  const auto attach = [&](Timeout timeout) { return Consumer{queue, make_timed_worker(timeout)}; };
  EXPECT_ERROR(attach(0s), invalid_argument, "ack_timeout", "0");
  EXPECT_ERROR(attach(-1s), invalid_argument, "ack_timeout", "positive");
  EXPECT_ERROR(attach(limits::kDelay + 1s), invalid_argument, "ack_timeout", "2592001", "30 days");
  Message message = *attach(limits::kDelay).pop();
  EXPECT_ERROR(message.extend_timeout(limits::kDelay + 1s), invalid_argument, "timeout", "2592001");
  EXPECT_TRUE(message.ack());
}

INSTANTIATE_MODES(AckTimeout, Mode::shared, Mode::broadcast);

TEST(SubscriptionAckTimeout, RedeliversOnlyToTheLateSubscription) {
  const Queue queue = create_queue({.mode = Mode::broadcast}, {"a"});
  Consumer other{queue};
  Consumer late{queue, {.ack_timeout = 1h}};
  Message overdue = pop_message(late);
  force_expiry(overdue);
  EXPECT_EQ(drain_attempts(other), Strings{"a#1"});
  EXPECT_EQ(ack_attempt(pop_message(late)), "a#2");
  EXPECT_EQ(drain(other), Strings{});
}

TEST(SubscriptionAckTimeout, ExpiredItemOfAnEndedSubscriptionIsDiscarded) {
  const Queue queue = create_queue({.mode = Mode::broadcast}, {"a"});
  Consumer other{queue};
  Message overdue = *Consumer{queue, {.ack_timeout = 1h}}.pop();
  EXPECT_EQ(drain(other), Strings{"a"});
  Consumer successor{queue};
  force_expiry(overdue);
  EXPECT_FALSE(overdue.ack());
  EXPECT_EQ(drain(successor), Strings{});
  EXPECT_EQ(queue.info().depth + queue.info().held, 0U);
}

}  // namespace
}  // namespace weir::test
