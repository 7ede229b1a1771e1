// Stages in separate processes.

#include <weir/stage.hpp>

#include "dispatch/fixtures.hpp"
#include "dispatch/processes.hpp"
#include "support/child.hpp"
#include "support/shared.hpp"
#include "support/wait.hpp"

namespace weir::test {
namespace {

Child start_source(const Queue& out, std::int64_t item_count, const Counter& emitted_count) {
  return Child::fork([&] {
    stage::source(out, [&](std::size_t count, stage::Emitter& emitter) {
      for (; count > 0 && *emitted_count < item_count; --count, ++*emitted_count)
        emitter.emit_value(emitted_count->load());
      return *emitted_count < item_count ? stage::Supply::more : stage::Supply::done;
    });
  });
}

Child start_forwarder(const Queue& in, const Queue& out) {
  return Child::fork([&] { stage::filter(in, out, [](const Message&) { return true; }); });
}

// Starts a worker whose handler blocks indefinitely on its first item.
Child start_blocked_worker(const Queue& in, const Queue& out) {
  const Counter entered;
  Child child = Child::fork([&] {
    stage::transform(in, out, [&](Message&, stage::Emitter&) {
      ++*entered;
      sleep_until_killed();
    });
  });
  EXPECT_TRUE(wait_until([&] { return *entered == 1; }));
  return child;
}

// The parameter is the mode of `first_`.
class Pipeline : public testing::TestWithParam<Mode> {
 protected:
  Queue first_ = Queue::create("first", {.capacity = 8, .mode = GetParam()});
  Queue second_ = Queue::create("second", {.capacity = 4});
  Child dispatcher_ = Child::fork([this] {
    if (GetParam() == Mode::dispatched) Dispatcher(first_, policy::Demand{}).run();
  });
  Counter emitted_count_;
};
INSTANTIATE_TEST_SUITE_P(Modes, Pipeline, testing::Values(Mode::shared, Mode::dispatched),
                         [](const auto& test) { return std::string{to_string(test.param)}; });

TEST_P(Pipeline, BackPressurePropagatesToTheSource) {
  Child source = start_source(first_, 1000, emitted_count_);
  Child middle = start_forwarder(first_, second_);
  ASSERT_TRUE(wait_until([&] {
    return second_.info().parked.size() == 1 && first_.info().depth == 8 &&
           first_.info().producers.at(0).asleep;
  }));
  EXPECT_EQ(emitted_count_->load(), 8 + 1 + 4);

  std::int64_t expected = 0;
  stage::consume(second_,
                 [&](Message& message) { EXPECT_EQ(message.as<std::int64_t>(), expected++); });
  EXPECT_EQ(expected, 1000);
  for (Child* peer : {&source, &middle, &dispatcher_}) EXPECT_EQ(peer->wait(), 0);
}

TEST_P(Pipeline, ClosePropagatesThroughStagesThatDiscardItems) {
  const Queue third = Queue::create("third", {.capacity = 4});
  const Child source = start_source(first_, 5000, emitted_count_);
  const Child filter_stage = Child::fork([&] {
    stage::filter(first_, second_,
                  [](const Message& message) { return message.as<std::int64_t>() % 100 == 0; },
                  {.consumer = {.max_demand = 16}});
  });
  Child discard_stage = Child::fork([&] {
    const auto discard_batch = [](Batch&, stage::Emitter&) {};
    EXPECT_EQ(stage::transform_batches(second_, third, {.size = 7}, discard_batch).handled, 50U);
  });
  EXPECT_EQ(stage::consume(third, [](Message&) {}).handled, 0U);
  EXPECT_EQ(discard_stage.wait(), 0);
}

TEST_P(Pipeline, CloseWaitsForEveryWorkerAndSurvivesACrash) {
  push_all(first_, {"a"});
  Child blocked = start_blocked_worker(first_, second_);
  push_all(first_, {"b"});
  first_.close();
  Child healthy = start_forwarder(first_, second_);
  ASSERT_TRUE(wait_until([&] { return second_.info().pushed == 1; }));
  ASSERT_TRUE(wait_until_asleep(first_, healthy));
  EXPECT_FALSE(second_.closed());

  blocked.kill();
  EXPECT_EQ(healthy.wait(), 0);
  EXPECT_TRUE(second_.closed());
  Consumer downstream{second_};
  EXPECT_EQ(drain_consumer(downstream), (Payloads{"b", "a"}));
}

TEST_P(Pipeline, RestartedSoleWorkerFinishesAndCloses) {
  push_all(first_, {"a"});
  first_.close();
  start_blocked_worker(first_, second_).kill();
  EXPECT_FALSE(second_.closed());
  EXPECT_EQ(start_forwarder(first_, second_).wait(), 0);
  EXPECT_TRUE(second_.closed());
  EXPECT_EQ(second_.info().pushed, 1U);
}

TEST_P(Pipeline, OutputIsClosedIfTheLastWorkerDiesBeforeClosingIt) {
  Child suspended = start_forwarder(first_, second_);
  ASSERT_TRUE(wait_until_asleep(first_, suspended));
  suspended.stop();
  Child healthy = start_forwarder(first_, second_);
  ASSERT_TRUE(wait_until_asleep(first_, healthy));
  first_.close();
  ASSERT_TRUE(wait_until([&] { return first_.info().consumers.size() == 1; }));
  suspended.kill();
  EXPECT_EQ(healthy.wait(), 0);
  EXPECT_TRUE(second_.closed());
}

}  // namespace
}  // namespace weir::test
