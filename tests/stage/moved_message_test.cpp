// Handlers that move a message elsewhere and settle it later.

#include <future>

#include <weir/stage.hpp>

#include "dispatch/fixtures.hpp"
#include "support/wait.hpp"

namespace weir::test {
namespace {

using namespace std::chrono_literals;

// The parameter is `Options::threads`.
class MovedMessage : public testing::TestWithParam<std::size_t> {
 protected:
  MovedMessage() {
    push_all(in_, {"a"});
    in_.close();
  }

  /// Starts a stage that moves a first attempt to `moved_message_`, and forwards any later one.
  std::future<stage::Report> start_stage(stage::Options options) {
    options.threads = GetParam();
    return std::async(std::launch::async, [this, options] {
      const auto handler = [this](Message& message, stage::Emitter& emitter) {
        if (message.attempt() == 1) return moved_promise_.set_value(std::move(message));
        emitter.emit(message.bytes());
      };
      return stage::transform(in_, out_, handler, options);
    });
  }

  Queue in_ = Queue::create("in");
  Queue out_ = Queue::create("out");
  std::promise<Message> moved_promise_;
  std::future<Message> moved_message_ = moved_promise_.get_future();
};
INSTANTIATE_TEST_SUITE_P(Threads, MovedMessage, testing::Values(1, 3));

TEST_P(MovedMessage, KeepsTheOutputOpenUntilItsRetryIsEmitted) {
  auto worker = start_stage({.grace = {}});
  Message message = moved_message_.get();
  EXPECT_EQ(worker.wait_for(20ms), std::future_status::timeout);
  EXPECT_FALSE(out_.closed());
  message.nack();
  EXPECT_EQ(worker.get().outcome, Outcome::closed);
  EXPECT_TRUE(out_.closed());
  Consumer downstream{out_};
  EXPECT_EQ(drain_consumer(downstream), Payloads{"a"});
}

TEST_P(MovedMessage, StageStillWaitsForOtherWorkersAfterItsAck) {
  const Queue in = in_ = Queue::create("two");
  push_all(in, {"other's", "a"});
  in.close();
  Message other_workers_message = *Consumer{in}.pop();
  auto worker = start_stage({.grace = {}});
  moved_message_.get().ack();
  EXPECT_EQ(worker.wait_for(20ms), std::future_status::timeout);
  other_workers_message.nack();
  EXPECT_EQ(worker.get().emitted, 1U);
  EXPECT_TRUE(out_.closed());
}

TEST_P(MovedMessage, GraceTimeoutThrowsAndLeavesTheOutputOpen) {
  EXPECT_THAT([this] { start_stage({.grace = 5ms}).get(); },
              throws_error(ErrorCode::invalid_state, "unsettled after `grace` (0.005 s)", "'out'"));
  EXPECT_FALSE(out_.closed());
  EXPECT_EQ(in_.info().held, 1U);
}

TEST_P(MovedMessage, DoesNotBlockAStop) {
  std::stop_source stop;
  auto worker = start_stage({.stop = stop.get_token(), .grace = {}});
  const Message message = moved_message_.get();
  stop.request_stop();
  EXPECT_EQ(worker.get().outcome, Outcome::cancelled);
  EXPECT_FALSE(out_.closed());
}

TEST_P(MovedMessage, DoesNotBlockAStageWithoutCloseOutput) {
  EXPECT_EQ(start_stage({.grace = {}, .close_output = false}).get().handled, 1U);
}

}  // namespace
}  // namespace weir::test
