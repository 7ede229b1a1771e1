// Stages whose consumer has an `ack_timeout`.

#include <atomic>

#include "dispatch/processes.hpp"
#include "stage/fixtures.hpp"
#include "support/shared.hpp"

namespace weir::test {
namespace {

/// Makes any later settlement of `message` late.
void expire_message(Message& message) {
  message.extend_timeout(0ms);
}

bool wait_for_expiry(const Queue& queue, std::chrono::milliseconds timeout = kTestTimeout) {
  Consumer observer = attach_and_ask(queue, 0);  // Its pops expire overdue messages.
  return wait_until([&] { return observer.try_pop() || queue.info().expired_acks != 0; }, timeout);
}

using StageAckTimeout = ThreadCountTest;
INSTANTIATE_TEST_SUITE_P(Threads, StageAckTimeout, testing::Values(1, 3));

TEST_P(StageAckTimeout, ParkedEmitDoesNotExpireTheInputOrLoseItsPosition) {
  const Queue in = create_closed_input({"a", "b"});
  const Queue out = create_queue("out", {"blocker"}, 1);
  Child worker = Child::fork([&] {
    const stage::Report report =
        stage::transform_batches(in, out, {.size = 2}, forward_batch,
                                 {.consumer = {.ack_timeout = 1s}, .threads = GetParam()});
    EXPECT_EQ(report.handled, 2U);
  });
  ASSERT_TRUE(wait_until_parked(out));
  EXPECT_FALSE(wait_for_expiry(in, 2500ms));  // Longer than any single extension.
  EXPECT_GE(out.info().parked.at(0).waited, 2s);
  Consumer downstream{out};
  EXPECT_EQ(ack_messages(downstream, 3), (Payloads{"blocker:1", "a:1", "b:1"}));
  EXPECT_EQ(worker.wait(), 0);
  EXPECT_EQ(in.info().expired_acks, 0U);
}

TEST_P(StageAckTimeout, LateAckIsReportedAndNotCountedAsHandled) {
  const Queue in = create_closed_input({"a"});
  Payloads reports;
  const auto handler = [](Message& message) {
    if (message.attempt() == 1) expire_message(message);
  };
  const stage::Report report = stage::consume(
      in, handler,
      {.consumer = {.ack_timeout = 1h},
       .threads = GetParam(),
       .on_failure = [&](const stage::Failure& failure) { reports.push_back(failure.what); }});
  EXPECT_EQ(report.handled, 1U);
  EXPECT_EQ(report.late, 1U);
  EXPECT_EQ(report.failed, 0U);
  EXPECT_THAT(reports, testing::ElementsAre(testing::HasSubstr("ack_timeout` (3600 s) passed")));
}

TEST_P(StageAckTimeout, LateAcksOfABatchAreCountedIndividually) {
  const Queue in = create_closed_input({"a", "b", "c"});
  const auto handler = [](Batch& batch) {
    if (batch.size() == 3) expire_message(batch[1]);
  };
  const stage::Report report = stage::consume_batches(
      in, {.size = 3}, handler,
      {.consumer = {.ack_timeout = 1h}, .threads = GetParam(), .on_failure = ignore_failure});
  EXPECT_EQ(report.handled, 3U);
  EXPECT_EQ(report.late, 1U);
}

TEST_P(StageAckTimeout, LateHandlerEmitsNothingAndTheStageContinues) {
  const Queue in = create_closed_input({"a"});
  const Queue out = create_queue("out", {});
  const auto handler = [&](const Message& message, Emitter& emitter) {
    if (message.attempt() == 1) {
      EXPECT_TRUE(wait_for_expiry(in));
    }
    emitter.emit(describe_message(message));
  };
  const stage::Report report = stage::transform(
      in, out, handler,
      {.consumer = {.ack_timeout = 1s}, .threads = GetParam(), .on_failure = ignore_failure});
  EXPECT_EQ(report.late, 1U);
  EXPECT_EQ(report.handled, 1U);
  EXPECT_EQ(drain_queue(out), Payloads{"a:2"});
  EXPECT_TRUE(out.closed());
}

TEST(StageAckTimeouts, InputOfASuspendedParkedWorkerExpires) {
  const Queue in = create_queue("in", {"a"});
  const Queue out = create_queue("out", {"blocker"}, 1);
  const Counter late_count;
  const Child worker = Child::fork([&] {
    stage::transform(in, out, forward_message,
                     {.consumer = {.ack_timeout = 1s},
                      .on_failure = [&](const stage::Failure&) { ++*late_count; }});
  });
  ASSERT_TRUE(wait_until_parked(out));
  worker.stop();
  Consumer other{in};
  EXPECT_EQ(ack_messages(other, 1), Payloads{"a:2"});
  worker.resume();
  ASSERT_TRUE(wait_until([&] { return *late_count == 1; }));
  EXPECT_EQ(drain_queue(out), Payloads{"blocker"});
}

TEST(StageAckTimeouts, DrainingPoolRetriesTheItemOfItsHungThread) {
  const Queue in = create_closed_input({"a"});
  std::atomic<bool> retried = false;
  const auto handler = [&](Message& message) {
    if (message.attempt() > 1) {
      retried = true;
      return;
    }
    message.extend_timeout(50ms);
    EXPECT_TRUE(wait_until([&] { return retried.load(); }));
  };
  const stage::Report report = stage::consume(
      in, handler, {.consumer = {.ack_timeout = 1h}, .threads = 2, .on_failure = ignore_failure});
  EXPECT_EQ(report.handled, 1U);
  EXPECT_EQ(report.late, 1U);
}

TEST(StageAckTimeouts, ItemThatWaitsForIsolationIsReleasedInsteadOfExpiring) {
  const Queue in = Queue::create("in", {.max_attempts = 2});
  push_all(in, {"crashed"});
  Child crashing = Child::fork([&] { stage::consume(in, [](Message&) { sleep_until_killed(); }); });
  ASSERT_TRUE(wait_until([&] { return in.info().held == 1; }));
  push_all(in, {"slow"});
  const auto handler = [&](Message& message) {
    if (message.text() != "slow") return;
    message.extend_timeout(1h);
    crashing.kill();
    EXPECT_FALSE(wait_for_expiry(in, 1500ms));
    in.close();
  };
  const stage::Report report =
      stage::consume(in, handler, {.consumer = {.ack_timeout = 1s}, .threads = 2});
  EXPECT_EQ(report.handled, 2U);
  EXPECT_EQ(in.info().dead_letters, 0U);
}

}  // namespace
}  // namespace weir::test
