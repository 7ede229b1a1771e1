// The Broadcast policy when its copies exceed `max_held`.

#include <thread>

#include "dispatch/fixtures.hpp"
#include "support/wait.hpp"

namespace weir::test {
namespace {

using namespace std::chrono_literals;

class CopyLimit : public testing::Test {
 protected:
  static constexpr std::size_t kItemCount = 2000;

  CopyLimit() {
    for (std::size_t item = 0; item < kItemCount; ++item) payloads_.push_back(std::to_string(item));
    push_all(queue_, payloads_);
    queue_.close();
    while (subscribers_.size() < 8) subscribers_.push_back(attach_and_ask(queue_, kItemCount));
  }

  Queue queue_ = Queue::create("q", {.capacity = kItemCount,
                                     .mode = Mode::dispatched,
                                     .max_attempts = 1,
                                     .max_peers = 10,
                                     .max_held = 2048});
  Payloads payloads_;
  std::vector<Consumer> subscribers_;
  Dispatcher dispatcher_{queue_, policy::Broadcast{}};
};

TEST_F(CopyLimit, RoutingResumesOnAcksAndPreservesOrder) {
  ASSERT_LT(dispatcher_.step(), kItemCount * subscribers_.size());
  EXPECT_EQ(dispatcher_.wait({.timeout = 1ms}), Outcome::timed_out);
  EXPECT_EQ(dispatcher_.step(), 0U);

  const std::jthread dispatcher_thread{
      [this](const std::stop_token& stop) { dispatcher_.run(stop); }};
  ASSERT_TRUE(wait_until([this] { return queue_.info().dispatchers.at(0).asleep; }));
  for (const std::string& expected : payloads_) {
    for (Consumer& in : subscribers_) {
      Message message = *in.pop({.timeout = kTestTimeout});
      ASSERT_EQ(message.text(), expected);
      message.ack();
    }
  }
}

TEST_F(CopyLimit, ExhaustionByDeadLettersThrowsAndLosesNoItem) {
  std::size_t routed_count = 0;
  const auto nack_all = [&] {
    while (dispatcher_.wait({.timeout = kTestTimeout}) == Outcome::ok) {
      routed_count += dispatcher_.step() / subscribers_.size();
      for (Consumer& in : subscribers_) {
        while (Result<Message> message = in.try_pop()) message->nack();
      }
    }
  };
  ASSERT_THAT(nack_all, throws_error(ErrorCode::limit_exceeded, "max_held", "dead letters"));
  queue_.purge_dead_letters();
  Dispatcher{queue_, policy::Broadcast{}}.step();
  EXPECT_EQ(drain_consumer(subscribers_.back()).at(0), payloads_.at(routed_count));
}

}  // namespace
}  // namespace weir::test
