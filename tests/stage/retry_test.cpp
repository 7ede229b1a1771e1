// Stages whose retries are delayed: outages, draining, and the order of keys.

#include <atomic>
#include <stdexcept>

#include "dispatch/processes.hpp"
#include "stage/fixtures.hpp"
#include "support/shared.hpp"

namespace weir::test {
namespace {

// The parameters are `Options::threads` and `Batching::size`, where 1 selects `transform`.
using StageOutage = testing::TestWithParam<std::tuple<std::size_t, std::size_t>>;
INSTANTIATE_TEST_SUITE_P(ThreadsAndBatchSizes, StageOutage,
                         testing::Combine(testing::Values(1, 3), testing::Values(1, 8)));

TEST_P(StageOutage, BlocksTheSourceAndMakesNoDeadLetterUnderDefaultOptions) {
  constexpr int kItemCount = 500;
  const auto [thread_count, batch_size] = GetParam();
  const Queue in = create_queue("in", {}, 16);
  const Queue out = create_queue("out", {});
  const Counter recovered;
  const Counter failed_retry_count;
  Child source = Child::fork([&] {
    stage::source(in, [item = 0](std::size_t /*count*/, Emitter& emitter) mutable {
      emitter.emit(std::to_string(item));
      return ++item < kItemCount ? stage::Supply::more : stage::Supply::done;
    });
  });
  Child worker = Child::fork([&] {
    const auto handle_message = [&](const Message& message, Emitter& emitter) {
      if (*recovered != 0) return forward_message(message, emitter);
      if (message.attempt() > 1) ++*failed_retry_count;
      throw std::runtime_error("injected outage");
    };
    const auto handle_batch = [&](const Batch& batch, Emitter& emitter) {
      for (const Message& message : batch) handle_message(message, emitter);
    };
    const stage::Options options{.threads = thread_count, .on_failure = ignore_failure};
    const stage::Report report =
        batch_size == 1
            ? stage::transform(in, out, handle_message, options)
            : stage::transform_batches(in, out, {batch_size, 10ms}, handle_batch, options);
    EXPECT_EQ(report.handled, kItemCount);
  });

  ASSERT_TRUE(wait_until([&] { return *failed_retry_count >= 8; }));
  EXPECT_LT(in.info().pushed, 100U);
  ++*recovered;
  EXPECT_EQ(source.wait(), 0);
  EXPECT_EQ(worker.wait(), 0);
  EXPECT_EQ(in.info().dead_letters, 0U);
  EXPECT_TRUE(out.closed());
  EXPECT_EQ(out.info().pushed, kItemCount);
}

using DelayedRetry = ThreadCountTest;
INSTANTIATE_TEST_SUITE_P(Threads, DelayedRetry, testing::Values(1, 3));

TEST_P(DelayedRetry, KeepsTheOutputOpenAndDoesNotDelayAStop) {
  const Queue in = create_closed_input({"a"}, {.backoff = 1h});
  const Queue out = create_queue("out", {});
  std::stop_source stop;
  auto worker = std::async(std::launch::async, [&] {
    return stage::transform(in, out, [](Message& message, Emitter&) { message.nack(); },
                            {.threads = GetParam(), .stop = stop.get_token(), .grace = 1ms});
  });
  EXPECT_TRUE(wait_until([&] {
    const QueueInfo info = in.info();
    return info.retrying == 1 && info.consumers.at(0).asleep;
  }));
  stop.request_stop();
  EXPECT_EQ(worker.get().outcome, Outcome::cancelled);
  EXPECT_FALSE(out.closed());
  EXPECT_EQ(in.info().retrying, 1U);
}

TEST(DrainingPool, RetryDoesNotWaitForASlowHandler) {
  const Queue in = create_closed_input({"slow", "flaky"}, {});
  std::atomic<bool> retried = false;
  const auto handler = [&](const Message& message) {
    if (message.text() == "slow") {
      EXPECT_TRUE(wait_until([&] { return retried.load(); }));
    } else if (message.attempt() == 1) {
      // Lets the submitter find the queue closed, with both items held.
      EXPECT_FALSE(wait_until([&] { return retried.load(); }, 50ms));
      throw std::runtime_error("injected failure");
    } else {
      retried = true;
    }
  };
  EXPECT_EQ(stage::consume(in, handler, {.threads = 3, .on_failure = ignore_failure}).handled, 2U);
}

TEST(KeyedStage, OutputKeepsEachKeyInOrderThroughFailedBatches) {
  const Queue in = create_dispatched_queue(16, "in");
  const Queue out = create_queue("out", {});
  push_keyed(in, {"a1", "b1", "a2", "a3", "b2", "a4"});
  in.close();
  const Child dispatcher = start_dispatcher(in, "partition");
  const auto handler = [](const Batch& batch, Emitter& emitter) {
    if (batch[0].text() == "a1" && batch[0].attempt() == 1) throw std::runtime_error("injected");
    forward_batch(batch, emitter);
  };
  stage::transform_batches(in, out, {.size = 3, .deadline = 10ms}, handler,
                           {.consumer = {.partition = 0}, .on_failure = ignore_failure});
  Payloads emitted = drain_queue(out);
  std::ranges::stable_sort(emitted, {}, [](const std::string& text) { return text.front(); });
  EXPECT_EQ(emitted, (Payloads{"a1", "a2", "a3", "a4", "b1", "b2"}));
}

// Keeps the order of keys for one consumer, which needs no `partition`.
class OrderedPolicy final : public policy::Policy {
 public:
  void subscribe(const policy::Subscriber& consumer) override {
    partition_.subscribe({.id = consumer.id, .partition = 0});
  }
  void ask(policy::ConsumerId consumer, std::size_t count) override {
    partition_.ask(consumer, count);
  }
  void cancel(policy::ConsumerId consumer) override { partition_.cancel(consumer); }
  void dispatch(std::span<const policy::Item> arrived, policy::Outbox& out) override {
    partition_.dispatch(arrived, out);
  }
  [[nodiscard]] policy::KeyOrder key_order() const override { return partition_.key_order(); }

 private:
  policy::Partition partition_{1};
};

TEST(KeyedStage, PoolIsRefusedUnderACustomPolicyThatKeepsKeyOrder) {
  const Queue in = create_dispatched_queue(16, "in");
  push_keyed(in, {"a1", "a2"});
  in.close();
  const Child dispatcher = Child::fork([&] { Dispatcher{in, OrderedPolicy{}}.run(); });
  Payloads handled;
  const auto handler = [&](const Message& message) {
    handled.push_back(describe_message(message));
  };
  EXPECT_THAT([&] { stage::consume(in, handler, {.threads = 2}); },
              throws_error(ErrorCode::invalid_argument, "`threads` is 2", "out of order"));
  stage::consume(in, handler);
  EXPECT_EQ(handled, (Payloads{"a1:1", "a2:1"}));
}

}  // namespace
}  // namespace weir::test
