#include <atomic>
#include <csignal>
#include <thread>

#include "queue/helpers.hpp"
#include "queue/untimed_thread.hpp"

namespace weir::test {
namespace {

class Interrupt : public testing::Test {
 protected:
  /// Signals `waiter`, and waits for the resulting call of `check_`, which returns `result`.
  void interrupt(UntimedThread& waiter, bool result) {
    waiter.wait_until_blocked();
    const int previous_count = call_count_;
    result_ = result;
    waiter.send_signal(SIGUSR1);
    EXPECT_TRUE(wait_until([&] { return call_count_ > previous_count; }));
  }

  void expect_cancelled_only_by_true(const std::function<Outcome()>& wait) {
    UntimedThread waiter{[&] { EXPECT_EQ(wait(), Outcome::cancelled); }};
    for (const bool result : {false, false, false, true}) interrupt(waiter, result);
  }

  const InterruptCheck check_ = [this] {
    const bool result = result_;
    ++call_count_;
    return result;
  };

 private:
  void SetUp() override {
    previous_handler_ = std::signal(SIGUSR1, [](int) {});
  }
  void TearDown() override { std::signal(SIGUSR1, previous_handler_); }

  sighandler_t previous_handler_ = SIG_DFL;
  std::atomic<int> call_count_{0};
  std::atomic<bool> result_{false};
};

TEST_F(Interrupt, SignalCallsTheCheckAndTrueCancelsAPush) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  Producer out{queue, {.interrupt_check = check_}};
  expect_cancelled_only_by_true([&] { return out.push("b", {.timeout = kTestTimeout}); });
  EXPECT_EQ(peek_parked(queue), Strings{});
  EXPECT_EQ(drain(queue), Strings{"a"});
}

TEST_F(Interrupt, SignalCallsTheCheckAndTrueCancelsAPop) {
  const Queue queue = create_queue();
  Consumer in{queue, {.interrupt_check = check_}};
  expect_cancelled_only_by_true([&] { return in.pop({.timeout = kTestTimeout}).outcome(); });
  push_all(queue, {"a"});
  EXPECT_EQ(drain(in), Strings{"a"});
}

TEST_F(Interrupt, SignalCallsTheCheckAndTrueCancelsADispatcherWait) {
  Dispatcher dispatcher{
      create_queue({.mode = Mode::dispatched}), policy::Demand{}, {.interrupt_check = check_}};
  dispatcher.step();
  expect_cancelled_only_by_true([&] { return dispatcher.wait({.timeout = kTestTimeout}); });
}

TEST_F(Interrupt, FalseKeepsAParkedPushAheadOfALaterPush) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  Producer out{queue, {.interrupt_check = check_}};
  UntimedThread first{[&] { EXPECT_EQ(out.push("b"), Outcome::ok); }};
  first.wait_until_blocked();
  const std::jthread second{[&] { EXPECT_EQ(Producer{queue}.push("c"), Outcome::ok); }};
  EXPECT_TRUE(wait_until([&] { return peek_parked(queue).size() == 2; }));
  interrupt(first, false);
  first.wait_until_blocked();
  Consumer in{queue};
  EXPECT_EQ(consume_items(in, 3), (Strings{"a", "b", "c"}));
}

TEST_F(Interrupt, RecheckCallsTheCheckWithoutASignal) {
  const Queue queue = create_queue();
  for (const bool busy_poll : {false, true}) {
    Consumer in{queue, {.busy_poll = busy_poll, .interrupt_check = [] { return true; }}};
    EXPECT_EQ(ack_result(in.pop({.timeout = kTestTimeout})), "<cancelled>");
  }
}

}  // namespace
}  // namespace weir::test
