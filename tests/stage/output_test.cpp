// Errors of a stage's output, and when it is closed.

#include "stage/output.hpp"

#include "dispatch/processes.hpp"
#include "stage/fixtures.hpp"

namespace weir::test {
namespace {

stage::Supply emit_one_item(std::size_t /*count*/, Emitter& emitter) {
  emitter.emit("x");
  return stage::Supply::done;
}

using Output = ThreadCountTest;
INSTANTIATE_TEST_SUITE_P(Threads, Output, testing::Values(1, 3));

TEST_P(Output, SmallMaxMessageEndsTheStageAndCountsNoAttempt) {
  const std::string large(2000, 'x');
  const Queue in = create_closed_input({large, large}, {});
  const Queue out = Queue::create("out", {.max_message = 1000});
  const stage::Options options{.threads = GetParam()};
  const auto throws_too_large =
      throws_error(ErrorCode::message_too_large, "'out'", "2000 bytes", "max_message (1000)");
  EXPECT_THAT([&] { stage::transform(in, out, forward_message, options); }, throws_too_large);
  EXPECT_THAT([&] { stage::transform_batches(in, out, {}, forward_batch, options); },
              throws_too_large);
  EXPECT_FALSE(out.closed());
  EXPECT_EQ(in.info().depth, 2U);
  for (const ItemInfo& item : in.info().items) EXPECT_EQ(item.attempts, 0U);
}

TEST_P(Output, StageResumesAfterItsOutputIsResized) {
  const std::string large(2000, 'x');
  const Queue in = create_closed_input({large});
  const Queue out = Queue::create("out", {.max_message = 1000});
  const auto nack_on_exception = [](Message& message, Emitter& emitter) {
    try {
      forward_message(message, emitter);
    } catch (const std::exception&) {
      message.nack();
    }
  };
  const auto run_stage = [&] {
    stage::transform(in, out, nack_on_exception, {.threads = GetParam()});
  };
  EXPECT_THAT(run_stage, throws_error(ErrorCode::message_too_large));
  Queue::resize("out", {.max_message = 2000});
  run_stage();
  EXPECT_EQ(drain_queue(out), Payloads{large});
}

TEST_P(Output, ErrorEndsTheStageAndCountsNoAttempt) {
  const std::string large(100'000, 'x');
  const Queue in = create_closed_input({"a", "b"});
  const Queue out = Queue::create("out", {.memory = 1 << 20, .max_attempts = 1});
  Producer filler{out};
  Consumer nacking{out};
  const auto fill_with_dead_letters = [&] {
    while (filler.push(large) == Outcome::ok) (*nacking.pop()).nack();
  };
  const auto throws_output_error = throws_error(ErrorCode::no_space, "dead letters");
  ASSERT_THAT(fill_with_dead_letters, throws_output_error);
  const auto handler = [&](Message&, Emitter& emitter) { emitter.emit(large + large); };
  EXPECT_THAT([&] { stage::transform(in, out, handler, {.threads = GetParam()}); },
              throws_output_error);
  EXPECT_EQ(describe_items(in.info().items), (Payloads{"a:0", "b:0"}));
}

TEST_P(Output, OversizedLabelFailsOnlyItsInputItem) {
  const Queue in = create_closed_input({std::string(limits::kLabel + 1, 'k'), "short"});
  const Queue out = create_queue("out", {});
  const auto handler = [](const Message& message, Emitter& emitter) {
    emitter.emit(message.bytes(), {.key = message.text()});
  };
  stage::transform(in, out, handler, {.threads = GetParam(), .on_failure = ignore_failure});
  EXPECT_EQ(in.info().dead_letters, 1U);
  EXPECT_EQ(drain_queue(out), Payloads{"short"});
}

TEST_P(Output, CloseThrowsEvenIfTheHandlerCatchesTheAbort) {
  const Queue in = create_queue("in", {"a"});
  const Queue out = create_queue("out", {});
  const auto catch_all = [&](const Message& message, Emitter& emitter) {
    out.close();
    EXPECT_THROW(forward_message(message, emitter), detail::OutputAborted);
  };
  EXPECT_THAT([&] { stage::transform(in, out, catch_all, {.threads = GetParam()}); },
              throws_error(ErrorCode::invalid_state, "'out': it was closed", "stays in 'in'"));
  EXPECT_EQ(describe_items(in.info().items), Payloads{"a:0"});
}

TEST_P(Output, StageThatStartsAfterTheCloseThrowsUnlessItsInputHasEnded) {
  const Queue in = create_queue("in", {});
  const Queue out = create_queue("out", {});
  out.close();
  const auto run_stage = [&] {
    return stage::filter(in, out, [](const Message&) { return false; }, {.threads = GetParam()});
  };
  const auto throws_closed = throws_error(ErrorCode::invalid_state, "'out': it was closed");
  EXPECT_THAT(run_stage, throws_closed);
  push_all(in, {"a"});
  in.close();
  EXPECT_THAT(run_stage, throws_closed);
  EXPECT_EQ(drain_queue(in), Payloads{"a"});
  EXPECT_EQ(run_stage().outcome, Outcome::closed);
}

TEST_P(Output, ClosesOnlyWhenEveryExpectedProducerHasFinished) {
  const Queue out = Queue::create("out", {.expected_producers = 3});
  stage::source(out, emit_one_item);
  EXPECT_FALSE(out.closed());
  stage::transform(create_closed_input({"a"}), out, forward_message, {.threads = GetParam()});
  EXPECT_FALSE(out.closed());
  EXPECT_EQ(out.info().finished_producers, 2U);
  const Producer unrelated{out};
  stage::source(out, emit_one_item);
  EXPECT_TRUE(out.closed());
  EXPECT_EQ(drain_queue(out), (Payloads{"x", "a", "x"}));
}

TEST(ExpectedProducers, StoppedFailedOrKilledProducerIsNotCounted) {
  const Queue in = create_closed_input({"a"});
  const Queue out = Queue::create("out", {.expected_producers = 1});
  std::stop_source stop;
  stop.request_stop();
  stage::source(out, emit_one_item, {.stop = stop.get_token()});
  stage::source(out, emit_one_item, {.close_output = false});
  stage::transform(in, out, forward_message, {.stop = stop.get_token()});
  const auto throw_error = [](std::size_t, Emitter&) -> stage::Supply { throw Error{"injected"}; };
  EXPECT_THAT([&] { stage::source(out, throw_error); }, throws_error(ErrorCode::other, "injected"));
  Child killed = Child::fork(
      [&] { stage::transform(in, out, [](Message&, Emitter&) { sleep_until_killed(); }); });
  ASSERT_TRUE(wait_until([&] { return in.info().held == 1; }));
  killed.kill();
  EXPECT_EQ(out.info().finished_producers, 0U);

  stage::transform(in, out, forward_message);
  EXPECT_TRUE(out.closed());
  EXPECT_EQ(drain_queue(out), (Payloads{"x", "a"}));
}

TEST(SourceOutput, CloseBeforeTheSourceStartsThrows) {
  const Queue out = create_queue("out", {});
  stage::source(out, emit_one_item);
  EXPECT_THAT([&] { stage::source(out, emit_one_item); },
              throws_error(ErrorCode::invalid_state, "'out': it was closed", "after 0 emitted",
                           "`expected_producers` (now 0)"));
}

TEST(SourceOutput, CloseDuringACallThrowsEvenIfTheSourceCatchesTheAbort) {
  const Queue out = create_queue("out", {});
  const auto close_between_emits = [&](std::size_t, Emitter& emitter) {
    emitter.emit("1");
    out.close();
    EXPECT_THROW(emitter.emit("2"), detail::OutputAborted);
    return stage::Supply::done;
  };
  EXPECT_THAT([&] { stage::source(out, close_between_emits); },
              throws_error(ErrorCode::invalid_state, "after 1 emitted"));
}

TEST(SourceOutput, AllowClosedOutputReportsCutShort) {
  const Queue out = create_queue("out", {});
  EXPECT_FALSE(stage::source(out, emit_one_item, {.allow_closed_output = true}).cut_short);
  EXPECT_TRUE(stage::source(out, emit_one_item, {.allow_closed_output = true}).cut_short);
}

TEST(FilterOutput, KeepsTheId) {
  const Queue in = create_queue("in", {});
  const Queue out = create_queue("out", {});
  ASSERT_EQ(Producer{in}.push("a", {.id = "order-1"}), Outcome::ok);
  in.close();
  stage::filter(in, out, [](const Message&) { return true; });
  EXPECT_EQ(out.info().items.at(0).id, "order-1");
}

TEST(InputResize, ClosesNothingDownstream) {
  const Queue in = create_queue("in", {"a"}, 2);
  const Queue middle = create_queue("middle", {});
  const Queue out = create_queue("out", {});
  const auto keep_all = [](const Message&) { return true; };
  Child downstream = Child::fork([&] { stage::filter(middle, out, keep_all); });
  std::stop_source stop;
  auto worker = std::async(std::launch::async, [&] {
    return stage::filter(in, middle, keep_all, {.stop = stop.get_token()});
  });
  EXPECT_TRUE(wait_until([&] { return out.info().pushed == 1; }));
  EXPECT_THAT([] { Queue::resize("in", {.capacity = 64}); }, throws_error(ErrorCode::busy));
  stop.request_stop();
  EXPECT_EQ(worker.get().outcome, Outcome::cancelled);
  ASSERT_EQ(Producer{in}.push("b", {.id = "id", .key = "key", .type = "type"}), Outcome::ok);

  Queue::resize("in", {.capacity = 64});
  EXPECT_FALSE(in.closed() || middle.closed() || out.closed());
  push_all(in, {"c", "d"});
  in.close();
  stage::filter(in, middle, keep_all);
  EXPECT_EQ(downstream.wait(), 0);
  const ItemInfo item = out.info().items.at(1);
  EXPECT_EQ((Payloads{item.id, item.key, item.type}), (Payloads{"id", "key", "type"}));
  EXPECT_EQ(drain_queue(out), (Payloads{"a", "b", "c", "d"}));
}

}  // namespace
}  // namespace weir::test
