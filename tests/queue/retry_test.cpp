// A delay of 1 h never ends within a test. Shorter delays are checked only from below.

#include <set>

#include "format/config.hpp"
#include "protocol/retry_schedule.hpp"
#include "queue/helpers.hpp"
#include "queue/untimed_thread.hpp"

namespace weir::test {
namespace {

using protocol::compute_retry_cycle;
using protocol::compute_retry_delay;

TEST(RetrySchedule, DefaultsStartUnder250MsAndOutlast30SecondsAtEveryPosition) {
  constexpr std::uint64_t kPositionCount = 20000;
  const format::Config config = format::configure("q", {});
  ASSERT_EQ(config.max_attempts, 5U);
  for (const std::uint64_t first : {std::uint64_t{0}, limits::kSequence - kPositionCount}) {
    for (std::uint64_t position = first; position < first + kPositionCount; ++position) {
      ASSERT_LT(compute_retry_delay(config, 1, position), 250ms) << position;
      std::chrono::nanoseconds total{};
      std::chrono::nanoseconds previous{};
      for (std::uint32_t attempt = 1; attempt < 5; ++attempt) {
        const std::chrono::nanoseconds delay = compute_retry_delay(config, attempt, position);
        ASSERT_GT(delay, previous) << position;
        total += previous = delay;
      }
      ASSERT_GT(total, 30s) << position;
      ASSERT_LE(total, compute_retry_cycle(config)) << position;
    }
  }
}

TEST(RetrySchedule, GrowsSixfoldToMaxBackoffWithUpTo15PercentOfJitter) {
  const format::Config config = format::configure("q", {.backoff = 10ms, .max_backoff = 1s});
  const std::pair<std::uint32_t, std::chrono::nanoseconds> cases[] = {
      {1, 10ms}, {2, 60ms}, {3, 360ms}, {4, 1s}, {limits::kAttempts, 1s}};
  for (const auto& [attempt, nominal] : cases) {
    std::set<std::chrono::nanoseconds> delays;
    for (std::uint64_t position = 0; position < 1000; ++position)
      delays.insert(compute_retry_delay(config, attempt, position));
    EXPECT_GT(delays.size(), 100U) << attempt;
    EXPECT_GE(*delays.begin(), nominal * 85 / 100) << attempt;
    EXPECT_LE(*delays.rbegin(), nominal) << attempt;
  }
  EXPECT_EQ(compute_retry_cycle(config), 1430ms);
}

TEST(RetrySchedule, ExtremeOptionsDoNotOverflow) {
  const format::Config longest = format::configure(
      "q", {.max_attempts = limits::kAttempts, .backoff = 1ns, .max_backoff = limits::kDelay});
  EXPECT_GT(compute_retry_delay(longest, limits::kAttempts, 7), limits::kDelay * 84 / 100);
  EXPECT_LE(compute_retry_delay(longest, limits::kAttempts, 7), limits::kDelay);
  EXPECT_EQ(compute_retry_cycle(longest), limits::kDelay);
  const format::Config immediate = format::configure("q", {.backoff = 0s});
  EXPECT_EQ(compute_retry_delay(immediate, 4, 7), 0s);
  EXPECT_EQ(compute_retry_cycle(immediate), 0s);
}

TEST(RetryOptions, BackoffAndMaxBackoffDefaultsDeriveFromEachOther) {
  EXPECT_EQ(Queue::create("a", {.backoff = 1min}).options().max_backoff, 1min);
  EXPECT_EQ(Queue::create("b", {.max_backoff = 50ms}).options().backoff, 50ms);
  const QueueInfo info = Queue::create("c", {.backoff = 1500us}).info();
  EXPECT_EQ(info.backoff, 2ms);
  EXPECT_EQ(info.max_backoff, 30s);
}

TEST(RetryOptions, InvalidValueIsRejectedByNameAndCreatesNoFile) {
  EXPECT_ERROR(create_queue({.backoff = -5ns}), invalid_argument, "backoff", "-5");
  EXPECT_ERROR(create_queue({.max_backoff = -5ns}), invalid_argument, "max_backoff", "-5");
  EXPECT_ERROR(create_queue({.backoff = limits::kDelay + 1ns}), invalid_argument, "backoff",
               "30 days");
  EXPECT_ERROR(create_queue({.max_backoff = std::chrono::nanoseconds::max()}), invalid_argument,
               "max_backoff", "30 days");
  EXPECT_ERROR(create_queue({.backoff = 2s, .max_backoff = 1s}), invalid_argument, "max_backoff",
               "2000", "1000");
  EXPECT_EQ(count_directory_entries(get_temp_directory()), 0U);
}

class Retry : public ModeTest {};

TEST_P(Retry, DefaultDelaysTheFirstRetry) {
  Consumer in{create_queue({}, {"a"})};
  Message message = pop_message(in);
  const auto start = Clock::now();
  message.nack();
  EXPECT_EQ(ack_attempt(pop_message(in)), "a#2");
  EXPECT_GE(Clock::now() - start, 170ms);
}

TEST_P(Retry, RetryDelayReportsTheDefaultScheduleThatNackApplies) {
  const Queue queue = create_queue({}, {"a"});
  Consumer in{queue};
  Message message = pop_message(in);
  for (const std::chrono::milliseconds nominal : {200ms, 1200ms, 7200ms, 30000ms}) {
    const std::chrono::nanoseconds delay = message.retry_delay();
    EXPECT_GE(delay, nominal * 85 / 100);
    EXPECT_LE(delay, nominal);
    if (message.attempt() < 4) {
      message.nack(0s);
      message = pop_message(in);
    } else {
      const auto start = Clock::now();
      message.nack();
      const std::chrono::milliseconds remaining = queue.info().next_retry_in.value();
      EXPECT_GE(remaining, delay - (Clock::now() - start));
      EXPECT_LE(remaining, delay + 2ms);
    }
  }
  EXPECT_ERROR(message.retry_delay(), invalid_state, "message");
}

TEST_P(Retry, NackedOrDroppedMessageWaitsWhileLaterItemsFlow) {
  const Queue queue = create_queue({.backoff = 1h}, {"nacked", "dropped", "later"});
  Consumer in{queue};
  pop_message(in).nack();
  pop_message(in);
  EXPECT_EQ(drain(in), Strings{"later"});
  EXPECT_EQ(ack_result(in.pop({.timeout = 10ms})), "<timed_out>");
  EXPECT_EQ(in.try_pop_batch(4).outcome(), Outcome::empty);

  const QueueInfo info = queue.info();
  EXPECT_EQ((std::vector{info.depth, info.returned, info.retrying, info.held}),
            (std::vector<std::size_t>{2, 2, 2, 0}));
  ASSERT_EQ(get_payloads(info.items), (Strings{"nacked", "dropped"}));
  EXPECT_EQ(info.next_retry_in, std::min(info.items[0].retry_in, info.items[1].retry_in));
  EXPECT_GT(info.next_retry_in, 49min);
  EXPECT_LE(info.next_retry_in, 1h + 1ms);
}

TEST_P(Retry, NoAttemptIsEarlyAndTheLastFailureIsADeadLetterAtOnce) {
  const Queue queue = create_queue({.backoff = 2ms, .max_backoff = 100ms}, {"a"});
  Consumer in{queue};
  Message message = pop_message(in);
  for (const std::chrono::nanoseconds nominal : {2ms, 12ms, 72ms, 100ms}) {
    const auto start = Clock::now();
    message.nack();
    // Polls without sleeping, so that an early delivery is observed.
    Result<Message> retry = in.try_pop();
    while (!retry && Clock::now() < start + kTestTimeout) retry = in.try_pop();
    EXPECT_GE(Clock::now() - start, nominal * 85 / 100);
    message = *std::move(retry);
  }
  EXPECT_EQ(message.attempt(), 5U);
  message.nack(1h);
  EXPECT_EQ(queue.info().dead_letters, 1U);
  EXPECT_EQ(queue.info().retrying, 0U);
  EXPECT_EQ(queue.requeue_dead_letters(), 1U);
  EXPECT_EQ(drain_attempts(in), Strings{"a#1"});
}

TEST_P(Retry, ExplicitDelayReplacesTheSchedule) {
  for (const std::chrono::hours backoff : {0h, 1h}) {
    const Queue queue =
        create_queue({.backoff = backoff}, {"longest", "short", "zero", "negative"});
    Consumer in{queue};
    Batch batch = *in.pop_batch(4);
    batch[0].nack(limits::kDelay);
    batch[2].nack(0s);
    batch[3].nack(-1s);
    EXPECT_EQ(drain_attempts(in), (Strings{"zero#2", "negative#2"}));
    const auto start = Clock::now();
    batch[1].nack(30ms);
    EXPECT_EQ(ack_attempt(pop_message(in)), "short#2");
    EXPECT_GE(Clock::now() - start, 30ms);
    EXPECT_GT(queue.info().next_retry_in, limits::kDelay - 1h);
    Queue::remove("q");
  }
}

TEST_P(Retry, ExcessiveDelayThrowsAndLeavesTheMessageUnsettled) {
  Consumer in{create_queue({}, {"a", "b"})};
  Batch batch = *in.pop_batch(2);
  EXPECT_ERROR(batch[0].nack(limits::kDelay + 1s), invalid_argument, "delay", "2592001", "30 days");
  EXPECT_ERROR(batch.nack(Timeout{}), invalid_argument, "delay", "30 days");
  EXPECT_EQ(get_payloads(batch), (Strings{"a", "b"}));
  EXPECT_TRUE(batch.ack());
  EXPECT_ERROR(batch[0].nack(1s), invalid_state, "message");
}

TEST_P(Retry, ZeroBackoffRedeliversAtOnce) {
  const Queue queue = create_queue({.backoff = 0s}, {"a", "b"});
  Consumer in{queue};
  for (int attempt = 1; attempt < 5; ++attempt) (*in.try_pop()).nack();
  EXPECT_EQ(queue.info().retrying, 0U);
  EXPECT_EQ(drain_attempts(in), (Strings{"a#5", "b#1"}));
}

TEST_P(Retry, ReleaseAndCrashRedeliverAtOnce) {
  const Queue queue = create_queue({.backoff = 1h}, {"a"});
  Consumer in{queue, kWorker};
  pop_message(in).release();
  (*in.try_pop()).nack(1ms);
  pop_message(in).release();  // The retry time that has passed must not apply again.
  fork_holder(queue, 1, kWorker).kill();
  EXPECT_EQ(ack_attempt(pop_message(in)), "a#3");
}

TEST_P(Retry, DelaySurvivesTheDeathOfEveryProcess) {
  const Queue queue = create_queue({.backoff = 400ms}, {"short", "long"});
  const auto start = Clock::now();
  fork_until_ready([&](const auto& notify_ready) {
    Consumer in{queue, kWorker};
    Batch batch = *in.pop_batch(2);
    batch[0].nack();
    batch[1].nack(1h);
    notify_ready();
  }).kill();
  Consumer in{Queue::open("q"), kWorker};
  Message message = pop_message(in);
  EXPECT_GE(Clock::now() - start, 340ms);
  EXPECT_FALSE(message.follows_crash());
  EXPECT_EQ(ack_attempt(std::move(message)), "short#2");
  EXPECT_EQ(drain(in), Strings{});
  EXPECT_GT(queue.info().next_retry_in, 55min);
}

TEST_P(Retry, DelaySurvivesTheExitOfTheOnlyUnnamedConsumer) {
  const Queue queue = create_queue({.backoff = 1h}, {"a"});
  (*Consumer{queue}.pop()).nack();
  EXPECT_EQ(drain(queue), Strings{});
  EXPECT_EQ(queue.info().retrying, 1U);
}

TEST_P(Retry, WakesABlockedConsumerWithoutTheRecheck) {
  const Queue queue = create_queue({}, {"a"});
  const TimerFilter filter;
  Message message = *Consumer{queue, kWorker}.pop();
  Child consumer = fork_blocked_consumer(queue, "a", kWorker);
  filter.allow_timer(50ms, [&] { message.nack(50ms); });
  EXPECT_EQ(consumer.wait(), 0);
}

TEST_P(Retry, ShorterDelayWakesAConsumerThatAwaitsALongerOne) {
  const Queue queue = create_queue({}, {"long", "short"});
  const TimerFilter filter;
  Consumer in{queue, kWorker};
  pop_message(in).nack(1h);
  Message message = pop_message(in);
  Child consumer = fork_blocked_consumer(queue, "short", kWorker);
  filter.allow_timer(50ms, [&] { message.nack(50ms); });
  EXPECT_EQ(consumer.wait(), 0);
}

TEST_P(Retry, WakesAsManyBlockedConsumersAsThereAreDueItems) {
  const Queue queue = create_queue({}, {"a", "a", "a"});
  const TimerFilter filter;
  Consumer in{queue, kWorker};
  Batch batch = *in.pop_batch(3);
  std::vector<Child> consumers;
  while (consumers.size() < 3) consumers.push_back(fork_blocked_consumer(queue, "a", kWorker));
  filter.allow_timer(50ms, [&] { batch.nack(50ms); });
  for (Child& consumer : consumers) EXPECT_EQ(consumer.wait(), 0);
}

TEST_P(Retry, MakesTheDescriptorReadableWithoutTheRecheck) {
  const Queue queue = create_queue({}, {"a"});
  const TimerFilter filter;
  Consumer failing{queue, kWorker};
  Message message = pop_message(failing);
  const Counter empty_count;
  Child poller = Child::fork([&] {
    Consumer in{queue, kWorker};
    const int fd = in.fd();
    std::string event;
    while ((event = ack_attempt(in.try_pop())) == "<empty>") {
      ++*empty_count;
      ASSERT_TRUE(is_readable(fd));
    }
    EXPECT_EQ(event, "a#2");
  });
  wait_or_throw("the child polls", [&] { return *empty_count > 0; });
  filter.allow_timer(50ms, [&] { message.nack(50ms); });
  EXPECT_EQ(poller.wait(), 0);
}

TEST_P(Retry, OwnNackMakesTheDescriptorReadableWithoutTheRecheck) {
  const Queue queue = create_queue({}, {"a"});
  const TimerFilter filter;
  Child poller = Child::fork([&] {
    Consumer in{queue};
    const int fd = in.fd();
    Message message = *in.try_pop();
    ASSERT_EQ(ack_result(in.try_pop()), "<empty>");
    filter.allow_timer(50ms, [&] { message.nack(50ms); });
    std::string event = "<empty>";
    while (event == "<empty>" && is_readable(fd)) event = ack_attempt(in.try_pop());
    EXPECT_EQ(event, "a#2");
  });
  EXPECT_EQ(poller.wait(), 0);
}

TEST_P(Retry, DescriptorIsNotReadableDuringTheDelay) {
  Consumer in{create_queue({.backoff = 1h}, {"a"})};
  const int fd = in.fd();
  pop_message(in).nack();
  EXPECT_TRUE(wait_until([&] { return drain(in).empty() && !is_readable(fd, 300ms); }));
}

TEST_P(Retry, DueItemReachesAConsumerThatNeverWaits) {
  const Queue queue = create_queue({.backoff = 20ms}, {"retried"});
  Producer out{queue};
  Consumer in{queue, {.max_demand = 8}};
  pop_message(in).nack();
  push_all(queue, Strings(100, "filler"));
  EXPECT_TRUE(wait_until(
      [&] { return out.push("filler") == Outcome::ok && ack_result(in.try_pop()) == "retried"; }));
}

TEST_P(Retry, ReachesABusyPollingConsumer) {
  Consumer in{create_queue({.backoff = 5ms}, {"a"}), {.busy_poll = true}};
  pop_message(in).nack();
  EXPECT_EQ(ack_attempt(pop_message(in)), "a#2");
}

TEST_P(Retry, ClosedQueueEndsOnlyAfterItsRetries) {
  const Queue queue = create_queue({.backoff = 50ms}, {"a"});
  queue.close();
  Consumer in{queue};
  pop_message(in).nack();
  pop_message(in).nack(1h);
  EXPECT_EQ(ack_result(in.try_pop()), "<empty>");
  EXPECT_EQ(ack_result(in.pop({.timeout = 10ms})), "<timed_out>");
}

TEST_P(Retry, EveryConsumerOfAClosedQueueEndsAfterTheLastRetry) {
  const Queue queue = create_queue({.backoff = 50ms}, {"a"});
  queue.close();
  fork_failing_consumer(queue, 1, kWorker).kill();
  const Counter acked_count;
  std::vector<Child> consumers = fork_children(3, [&] {
    Consumer in{queue, kWorker};
    std::string event;
    while ((event = ack_attempt(in.pop())) == "a#2") ++*acked_count;
    EXPECT_EQ(event, "<closed>");
  });
  for (Child& consumer : consumers) EXPECT_EQ(consumer.wait(), 0);
  EXPECT_EQ(acked_count->load(), 1);
}

TEST_P(Retry, ItemsOfANackedBatchWaitAndAreRetriedSingly) {
  const Queue queue = create_queue({.backoff = 1h}, make_numbers(6));
  Consumer in{queue};
  (*in.pop_batch(3)).nack();
  Batch batch = *in.pop_batch(3);
  batch[1].ack();
  const auto start = Clock::now();
  batch.nack(30ms);
  std::set<Strings> retried;
  for (int count = 0; count < 2; ++count) {
    Batch retry = *in.pop_batch(10, {.timeout = kTestTimeout, .linger = kTestTimeout});
    EXPECT_GE(Clock::now() - start, 30ms);
    retried.insert(get_payloads(retry));
    retry.ack();
  }
  EXPECT_EQ(retried, (std::set{Strings{"3"}, Strings{"5"}}));
  EXPECT_EQ(peek_waiting(queue), make_numbers(3));
}

TEST_P(Retry, UsesManualDemandOnlyWhenItIsDelivered) {
  const Queue queue = create_queue({}, {"long", "short", "later"});
  Consumer in{queue, {.manual = true}};
  in.ask(3);
  pop_message(in).nack(1h);
  Message message = pop_message(in);
  EXPECT_EQ(drain(in), Strings{"later"});
  message.nack(1ms);
  wait_or_throw("the retry is due", [&] { return queue.info().next_retry_in == 0ms; });
  EXPECT_EQ(ack_result(in.try_pop()), "<empty>");
  in.ask(2);
  EXPECT_EQ(ack_attempt(pop_message(in)), "short#2");
  EXPECT_EQ(in.demand(), 1U);
}

TEST_P(Retry, WaitingItemIsIntactAfterTheArenaWraps) {
  const Queue queue = create_queue({.memory = 256 * kKiB, .backoff = 1h}, {make_payload(200)});
  Producer out{queue};
  Consumer in{queue};
  pop_message(in).nack();
  for (std::size_t round = 1; round < 2000; ++round) {
    ASSERT_EQ(out.try_push(make_payload(1000, round)), Outcome::ok);
    ASSERT_TRUE(ack_result(in.try_pop()) == make_payload(1000, round));
  }
  EXPECT_TRUE(peek_waiting(queue) == Strings{make_payload(200)});
}

TEST_P(Retry, EveryItemOfALargeBacklogOfRetriesIsDeliveredOnce) {
  constexpr std::size_t kItemCount = 20000;  // More than the requeue log holds.
  const Queue queue = create_queue({.capacity = kItemCount}, make_numbers(kItemCount));
  Consumer failing{queue, kWorker};
  Consumer working{queue, kWorker};
  Batch batch = *failing.pop_batch(kItemCount);
  ASSERT_EQ(batch.size(), kItemCount);
  for (Message& message : batch) message.nack(message.sequence() % 2 == 0 ? 1h : 10ms);
  std::set<std::uint64_t> sequences;
  while (sequences.size() < kItemCount / 2) {
    Message message = pop_message(working);
    ASSERT_TRUE(message.sequence() % 2 == 1 && sequences.insert(message.sequence()).second);
    message.ack();
  }
  EXPECT_EQ(drain(failing), Strings{});
  EXPECT_EQ(queue.info().retrying, kItemCount / 2);
}

INSTANTIATE_MODES(Retry, Mode::shared, Mode::broadcast);

}  // namespace
}  // namespace weir::test
