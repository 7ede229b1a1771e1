// Stage workers on threads of the test process.

#include <atomic>
#include <csignal>
#include <format>
#include <future>
#include <stdexcept>

#include <weir/stage.hpp>

#include "stage/fixtures.hpp"
#include "support/child.hpp"
#include "support/wait.hpp"

namespace weir::test {
namespace {

using Stage = ThreadCountTest;
INSTANTIATE_TEST_SUITE_P(Threads, Stage, testing::Values(1, 3));

TEST_P(Stage, ExceptionNacksTheItemAndIsReported) {
  const Queue in = create_closed_input({"good", "flaky", "poison"});
  Payloads reports;
  const auto handler = [](const Message& message) {
    if (message.text() == "poison") throw 7;
    if (message.text() == "flaky" && message.attempt() == 1) throw std::runtime_error("transient");
  };
  const auto record_failure = [&](const stage::Failure& failure) {
    reports.push_back(std::format("{} {}", failure.sequence, failure.what));
  };
  const stage::Report report =
      stage::consume(in, handler, {.threads = GetParam(), .on_failure = record_failure});
  EXPECT_EQ(report.outcome, Outcome::closed);
  EXPECT_EQ(report.handled, 2U);
  EXPECT_EQ(report.failed, 6U);
  EXPECT_THAT(reports, testing::Contains("1 transient"));
  EXPECT_EQ(in.info().dead.at(0).bytes, "poison");
}

TEST_P(Stage, EveryItemIsHandledExactlyOnce) {
  const Queue in = create_closed_input(Payloads(1000, "x"));
  const Queue out = create_queue("out", {});
  std::vector<int> call_count(1000);
  const auto handler = [&](const Message& message, Emitter& emitter) {
    ++call_count.at(message.sequence());
    forward_message(message, emitter);
  };
  stage::transform(in, out, handler, {.consumer = {.max_demand = 16}, .threads = GetParam()});
  EXPECT_THAT(call_count, testing::Each(1));
  EXPECT_EQ(drain_queue(out).size(), 1000U);
}

TEST_P(Stage, ExceptionFromOnFailureEndsTheStageAndLosesNoItem) {
  const Queue in = create_queue("in", {"a"});
  const stage::Options options{.threads = GetParam(), .on_failure = [](const auto& failure) {
                                 std::rethrow_exception(failure.exception);
                               }};
  const auto handler = [](Message&) { throw std::domain_error("fatal"); };
  EXPECT_THAT([&] { stage::consume(in, handler, options); },
              testing::ThrowsMessage<std::domain_error>(testing::StrEq("fatal")));
  Consumer successor{in};
  EXPECT_EQ(pop_message(successor).attempt(), 2U);
}

TEST_P(Stage, InputIsAckedOnlyAfterItsOutputIsPushed) {
  const Queue in = create_closed_input({"a"});
  const Queue out = create_queue("out", {"blocker"}, 1);
  auto worker = std::async(std::launch::async, [&] {
    return stage::transform(in, out, forward_message, {.threads = GetParam()});
  });
  EXPECT_TRUE(wait_until_parked(out));
  EXPECT_EQ(in.info().held, 1U);
  EXPECT_FALSE(out.closed());
  Consumer downstream{out};
  (*downstream.pop()).ack();
  EXPECT_EQ(worker.get().emitted, 1U);
  EXPECT_TRUE(out.closed());
  EXPECT_EQ(drain_consumer(downstream), Payloads{"a"});
}

TEST_P(Stage, StopFinishesInFlightItemsAndCountsNoAttemptForOthers) {
  const Queue in = create_queue("in", Payloads(10, "x"));
  const Queue out = create_queue("out", {});
  std::stop_source stop;
  std::atomic<std::size_t> started = 0;
  std::atomic<bool> stopped = false;
  const auto handler = [&](const Message& message, Emitter& emitter) {
    if (++started == GetParam()) stopped = stop.request_stop();
    EXPECT_TRUE(wait_until([&] { return stopped.load(); }));
    forward_message(message, emitter);
  };
  const stage::Report report = stage::transform(
      in, out, handler,
      {.consumer = {.max_demand = 8}, .threads = GetParam(), .stop = stop.get_token()});
  EXPECT_EQ(report.outcome, Outcome::cancelled);
  EXPECT_FALSE(out.closed());
  EXPECT_EQ(drain_queue(out).size(), GetParam());
  EXPECT_EQ(in.info().depth, 10 - GetParam());
  for (const ItemInfo& item : in.info().items) EXPECT_EQ(item.attempts, 0U);
}

TEST_P(Stage, StopReleasesTheInputIfTheOutputIsFullAfterGrace) {
  const Queue in = create_queue("in", {"a"});
  const Queue out = create_queue("out", {"blocker"}, 1);
  std::stop_source stop;
  auto worker = std::async(std::launch::async, [&] {
    return stage::transform(in, out, forward_message,
                            {.threads = GetParam(), .stop = stop.get_token(), .grace = 5ms});
  });
  EXPECT_TRUE(wait_until_parked(out));
  stop.request_stop();
  EXPECT_EQ(worker.get().outcome, Outcome::cancelled);
  EXPECT_EQ(in.info().items.at(0).attempts, 0U);
  EXPECT_EQ(drain_queue(out), Payloads{"blocker"});
}

TEST_P(Stage, WaitsWhileHeldItemsFillADropOldestOutput) {
  const std::string large(100'000, 'x');
  const Queue in = create_closed_input({"a"});
  const Queue out = Queue::create("out", {.memory = 1 << 20, .overflow = Overflow::drop_oldest});
  Producer filler{out};
  Consumer holding{out};
  std::vector<Message> held;
  while (filler.push(large) == Outcome::ok) held.push_back(*holding.pop());
  const auto handler = [&](Message&, Emitter& emitter) { emitter.emit(large + large); };
  auto worker = std::async(std::launch::async, [&] {
    return stage::transform(in, out, handler, {.threads = GetParam(), .close_output = false});
  });
  EXPECT_TRUE(wait_until([&] { return in.info().held == 1; }));
  EXPECT_EQ(worker.wait_for(20ms), std::future_status::timeout);
  for (Message& message : held) message.ack();
  EXPECT_EQ(worker.get().emitted, 1U);
  EXPECT_EQ(in.info().dead_letters, 0U);
}

TEST(Stages, PoolUsesEveryThreadAndPopsOnlyForIdleOnes) {
  const Queue in = create_closed_input(Payloads(200, "x"));
  std::atomic<int> entered = 0;
  std::atomic<bool> unblocked = false;
  std::stop_source stop;
  const auto handler = [&](Message&) {
    if (++entered <= 100) return;
    EXPECT_TRUE(wait_until([&] { return unblocked.load(); }));
  };
  auto worker = std::async(std::launch::async, [&] {
    return stage::consume(in, handler,
                          {.consumer = {.max_demand = 64}, .threads = 3, .stop = stop.get_token()});
  });
  EXPECT_TRUE(wait_until([&] { return entered == 103; }));
  EXPECT_EQ(in.info().consumers.at(0).delivered, 103U);
  stop.request_stop();
  unblocked = true;
  EXPECT_EQ(worker.get().handled, 103U);
}

void expect_poison_item_isolation(Timeout ack_timeout) {
  const Queue in = create_closed_input({"a", "b", "poison", "c", "d", "e", "f"}, {});
  const auto run_pool = [&] {
    std::atomic<int> running = 0;
    const auto handler = [&](const Message& message) {
      ++running;
      // In the first two runs, the crash happens while all 4 threads are in a handler.
      if (message.attempt() < 3 && message.sequence() < 4) {
        EXPECT_TRUE(wait_until([&] { return message.text() == "poison" && running == 4; }));
      }
      if (message.attempt() >= 3) {
        EXPECT_EQ(running, 1);
      }
      if (message.text() == "poison") std::raise(SIGKILL);
      --running;
    };
    (void)stage::consume(in, handler, {.consumer = {.ack_timeout = ack_timeout}, .threads = 4});
  };
  int crash_count = 0;
  while (Child::fork(run_pool).wait() != 0) ASSERT_LE(++crash_count, 5);
  EXPECT_EQ(crash_count, 5);
  EXPECT_EQ(in.info().dead_letters, 1U);
}

TEST(Stages, ItemThatCrashesAPoolIsTheOnlyDeadLetter) {
  expect_poison_item_isolation({});
}

TEST(Stages, ItemThatCrashesAPoolWithAnAckTimeoutIsTheOnlyDeadLetter) {
  expect_poison_item_isolation(1h);
}

TEST(Stages, ItemThatThrowsIsNotIsolated) {
  const Queue in = create_closed_input({"slow", "bad"});
  const auto handler = [&](const Message& message) {
    if (message.text() == "bad") throw std::runtime_error("bad");
    EXPECT_TRUE(wait_until([&] { return in.info().dead_letters == 1; }));
  };
  EXPECT_EQ(stage::consume(in, handler, {.threads = 2, .on_failure = ignore_failure}).failed, 5U);
}

TEST_P(Stage, RetryOfTheLastItemReachesTheOutput) {
  const Queue in = create_closed_input({"a"});
  const Queue out = create_queue("out", {});
  const auto handler = [](Message& message, Emitter& emitter) {
    if (message.attempt() < 4) return message.nack();
    forward_message(message, emitter);
  };
  stage::transform(in, out, handler, {.threads = GetParam()});
  EXPECT_EQ(drain_queue(out), Payloads{"a"});
}

TEST_P(Stage, FailedBatchIsRetriedItemByItem) {
  const Queue in = create_closed_input({"a", "poison", "b"});
  std::atomic<int> handled_count = 0;
  const auto handler = [&](Batch& batch) {
    for (const Message& message : batch) {
      if (message.text() == "poison") throw std::runtime_error("injected failure");
    }
    handled_count += static_cast<int>(batch.size());
  };
  stage::consume_batches(in, {.size = 3}, handler,
                         {.threads = GetParam(), .on_failure = ignore_failure});
  EXPECT_EQ(handled_count, 2);
  EXPECT_EQ(in.info().dead_letters, 1U);
}

TEST(Stages, FailureIsLoggedWithControlCharactersEscaped) {
  const Queue in = create_closed_input({"a"});
  testing::internal::CaptureStderr();
  stage::consume(in, [](const Message& message) {
    if (message.attempt() == 1) throw std::runtime_error("bad\x1b[2J");
  });
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "weir: queue 'in': attempt 1 at item 0 failed: bad\\x1b[2J\n");
}

TEST(Stages, MapAndFilterKeepOrderKeyAndType) {
  const Queue in = create_closed_input({"a", "skip", "b"});
  const Queue kept = create_queue("kept", {});
  const Queue out = create_queue("out", {});
  stage::filter(in, kept, [](const Message& message) { return message.text() != "skip"; });
  stage::map(kept, out, [](const Message& message) { return std::string{message.text()} + "!"; });
  EXPECT_EQ(out.info().items.at(0).key, "label");
  EXPECT_EQ(out.info().items.at(0).type, "label");
  EXPECT_EQ(drain_queue(out), (Payloads{"a!", "b!"}));
}

TEST(Stages, IdsDeduplicateTheOutputOfARetry) {
  const Queue in = create_closed_input({"a"});
  const Queue out = create_queue("out", {});
  const auto handler = [](Message& message, Emitter& emitter) {
    emitter.emit("1", {.id = "a/1"});
    if (message.attempt() == 1) return message.nack();
    emitter.emit("2", {.id = "a/2"});
  };
  stage::transform(in, out, handler, {.close_output = false});
  EXPECT_EQ(drain_queue(out), (Payloads{"1", "2"}));
  EXPECT_FALSE(out.closed());
}

TEST(Stages, BatchEndsAtItsSizeOrAtTheClose) {
  const Queue in = create_closed_input(Payloads(7, "x"));
  const Queue out = create_queue("out", {});
  stage::transform_batches(
      in, out, {.size = 3, .deadline = {}},
      [](Batch& batch, Emitter& emitter) { emitter.emit(std::to_string(batch.size())); });
  EXPECT_EQ(drain_queue(out), (Payloads{"3", "3", "1"}));
}

TEST(Stages, PartialBatchEndsAtItsDeadline) {
  const Queue in = create_queue("in", {"a", "b"});
  const auto start = std::chrono::steady_clock::now();
  const auto handler = [&](Batch& batch) {
    EXPECT_EQ(batch.size(), 2U);
    EXPECT_GE(std::chrono::steady_clock::now() - start, 20ms);
    in.close();
  };
  EXPECT_EQ(stage::consume_batches(in, {.size = 100, .deadline = 20ms}, handler).handled, 2U);
}

TEST(Stages, InvalidOptionsAreReportedWithTheirValues) {
  const Queue in = create_closed_input({});
  const auto expect_invalid = [&](const stage::Options& options, const std::string& cause) {
    const auto ignore = [](Message&) {};
    EXPECT_THAT([&] { stage::consume(in, ignore, options); },
                throws_error(ErrorCode::invalid_argument, cause));
  };
  expect_invalid({.threads = 0}, "`threads` is 0");
  expect_invalid({.threads = 5000}, "`threads` is 5000");
  expect_invalid({.consumer = {.manual = true}}, "`consumer.manual` is true");
  expect_invalid({.consumer = {.partition = 7}, .threads = 2}, "partition` 7 out of order");
  EXPECT_THAT([&] { stage::consume_batches(in, {.size = 0}, [](Batch&) {}); },
              throws_error(ErrorCode::invalid_argument, "`batching.size` is 0"));
  EXPECT_THAT([&] { stage::transform(in, in, forward_message); },
              throws_error(ErrorCode::invalid_argument, "both `in` and `out`"));
}

TEST(Source, CountIsTheNumberOfFreeSlots) {
  const Queue out = create_queue("out", {"old"}, 4);
  std::atomic<std::size_t> total_quota = 0;
  auto source = std::async(std::launch::async, [&] {
    return stage::source(out, [&](std::size_t count, Emitter& emitter) {
      for (std::size_t item = 0; item < count; ++item) emitter.emit("new");
      return (total_quota += count) < 4 ? stage::Supply::more : stage::Supply::done;
    });
  });
  EXPECT_TRUE(wait_until([&] { return total_quota == 3 && out.info().producers.at(0).asleep; }));
  Consumer in = attach_and_ask(out, 1);
  (*in.pop()).ack();
  EXPECT_EQ(source.get().emitted, 4U);
  EXPECT_TRUE(out.closed());
}

TEST(Source, ExceedingCountThrowsAndLeavesTheOutputOpen) {
  const Queue out = create_queue("out", {}, 2);
  const auto exceed_quota = [](std::size_t count, Emitter& emitter) {
    for (std::size_t item = 0; item <= count; ++item) emitter.emit("x");
    return stage::Supply::done;
  };
  EXPECT_THAT([&] { stage::source(out, exceed_quota); },
              throws_error(ErrorCode::limit_exceeded, "more than `count` (2)"));
  EXPECT_FALSE(out.closed());
}

TEST(Source, StopInterruptsTheIdleDelay) {
  const Queue out = create_queue("out", {});
  std::stop_source stop;
  std::atomic<int> call_count = 0;
  const auto emit_nothing = [&](std::size_t, Emitter&) {
    ++call_count;
    return stage::Supply::more;
  };
  auto source = std::async(std::launch::async, [&] {
    return stage::source(out, emit_nothing, {.stop = stop.get_token(), .rest = 1h});
  });
  EXPECT_TRUE(wait_until([&] { return call_count > 0; }));
  stop.request_stop();
  EXPECT_EQ(source.get().outcome, Outcome::cancelled);
  EXPECT_EQ(call_count, 1);
  EXPECT_FALSE(out.closed());
}

TEST(Stages, LastOfSeveralProducersClosesTheOutput) {
  const Queue out = create_queue("out", {});
  const Queue slow = create_queue("slow", {});
  auto last_stage =
      std::async(std::launch::async, [&] { return stage::transform(slow, out, forward_message); });
  EXPECT_TRUE(wait_until([&] { return !out.info().producers.empty(); }));

  stage::source(out, [](std::size_t, Emitter&) { return stage::Supply::done; });
  stage::transform(create_closed_input({"a"}), out, forward_message);
  EXPECT_FALSE(out.closed());

  push_all(slow, {"b"});
  slow.close();
  last_stage.get();
  EXPECT_TRUE(out.closed());
  EXPECT_EQ(drain_queue(out), (Payloads{"a", "b"}));
}

}  // namespace
}  // namespace weir::test
