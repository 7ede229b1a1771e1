// One subscriber's lag or failures must not harm another: `keep_latest`, and `drop_oldest` in a
// broadcast queue.

#include <csignal>
#include <optional>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

constexpr std::size_t kFrameSize = 6'000'000;
constexpr std::size_t kFrameCount = 24;  // Three times what the default memory holds.
const ConsumerOptions kViewer{.name = "viewer", .keep_latest = 1};

Queue create_stream(QueueOptions options = {}) {
  options.mode = Mode::broadcast;
  return create_queue(options);
}

/// Pushes frames without parking. `recorder` must receive each, and then `after_frame` runs.
void record_frames(const Queue& queue, Consumer& recorder,
                   const std::function<void()>& after_frame) {
  Producer out{queue};
  std::string frame = make_payload(kFrameSize);
  for (std::size_t index = 0; index < kFrameCount; ++index) {
    frame.front() = frame.back() = static_cast<char>(index);
    ASSERT_EQ(out.try_push(frame), Outcome::ok) << index;
    ASSERT_TRUE(ack_result(recorder.try_pop()) == frame) << index;
    after_frame();
  }
}

TEST(KeepLatest, SkipsToTheNewestItemsAndCountsDropsPerSubscription) {
  const Queue queue = create_stream();
  Consumer recorder{queue, {.name = "recorder"}};
  Consumer one{queue, kViewer};
  Consumer three{queue, {.max_demand = 8, .name = "three", .keep_latest = 3}};
  push_all(queue, make_numbers(10));
  Message newest = pop_message(one);
  EXPECT_EQ(newest.sequence(), 9U);
  newest.ack();
  EXPECT_EQ(ack_result(three.try_pop()), "7");
  push_all(queue, {"10", "11"});
  EXPECT_EQ(drain(three), (Strings{"9", "10", "11"}));  // It had not prefetched 8.
  EXPECT_EQ(drain(one), Strings{"11"});
  EXPECT_EQ(drain(recorder), make_numbers(12));

  EXPECT_EQ(get_subscription(queue, "viewer").dropped, 10U);
  EXPECT_EQ(get_subscription(queue, "three").dropped, 8U);
  EXPECT_EQ(get_subscription(queue, "three").keep_latest, 3U);
  EXPECT_EQ(get_subscription(queue, "recorder").dropped, 0U);
  EXPECT_EQ(get_subscription(queue, "recorder").keep_latest, 0U);
  EXPECT_EQ(queue.info().dropped, 0U);
}

TEST(KeepLatest, BatchHasOnlyTheNewestItems) {
  const Queue queue = create_stream();
  Consumer viewer{queue, {.keep_latest = 3}};
  push_all(queue, make_numbers(10));
  EXPECT_EQ(get_payloads(*viewer.pop_batch(100)), (Strings{"7", "8", "9"}));
}

TEST(KeepLatest, IdleViewerNeverHoldsASlot) {
  for (const std::size_t keep_latest : {std::size_t{1}, std::size_t{4}, SIZE_MAX}) {
    const Queue queue = create_stream({.capacity = 4});
    Producer out{queue};
    Consumer recorder{queue};
    Consumer viewer{queue, {.name = "viewer", .keep_latest = keep_latest}};
    for (const std::string& item : make_numbers(5000)) {
      ASSERT_EQ(out.try_push(item), Outcome::ok) << keep_latest;
      ASSERT_EQ(ack_result(recorder.try_pop()), item);
    }
    const Strings expected =
        keep_latest == 1 ? Strings{"4999"} : Strings{"4996", "4997", "4998", "4999"};
    EXPECT_EQ(drain(viewer), expected);
    EXPECT_EQ(get_subscription(queue, "viewer").dropped, 5000 - expected.size());
    Queue::remove("q");
  }
}

TEST(KeepLatest, SoleViewerNeverParksTheProducer) {
  const Queue queue = create_stream({.capacity = 1});
  Consumer viewer{queue, kViewer};
  push_all(queue, make_numbers(100));
  EXPECT_EQ(drain(viewer), Strings{"99"});
}

TEST(KeepLatest, IdleViewerNeverHoldsMemory) {
  const Queue queue = create_stream({.max_message = kFrameSize});
  Consumer recorder{queue};
  Consumer one{queue, kViewer};
  Consumer many{queue, {.name = "many", .keep_latest = 100}};
  record_frames(queue, recorder, [] {});
  EXPECT_EQ(pop_message(one).sequence(), kFrameCount - 1);
  const Strings frames = drain(many);
  ASSERT_GE(frames.size(), 4U);
  EXPECT_EQ(get_subscription(queue, "many").dropped + frames.size(), kFrameCount);
  for (std::size_t index = 0; index < frames.size(); ++index)
    EXPECT_EQ(frames[index].back(), static_cast<char>(kFrameCount - frames.size() + index));
}

TEST(KeepLatest, StoppedViewerKeepsItsFrameIntactAndResumesAtTheNewest) {
  const std::string first_frame = make_payload(kFrameSize, 1);
  const Queue queue = create_stream({.max_message = kFrameSize});
  Consumer recorder{queue};
  push_all(queue, {first_frame});
  Child viewer = Child::fork([&] {
    Consumer in{queue, kViewer};
    Message held = pop_message(in);
    raise(SIGSTOP);
    EXPECT_TRUE(ack_result(std::move(held)) == first_frame);
    EXPECT_EQ(pop_message(in).sequence(), kFrameCount);
  });
  wait_or_throw("the viewer stops", [&] { return get_process_state(viewer.pid()) == 'T'; });
  consume_items(recorder, 1);
  record_frames(queue, recorder, [] {});
  viewer.resume();
  EXPECT_EQ(viewer.wait(), 0);
}

TEST(KeepLatest, ViewerThatNacksEveryFrameHarmsNobody) {
  for (const std::size_t max_attempts : {1U, 5U}) {
    const Queue queue = create_stream(
        {.capacity = 2, .max_message = kFrameSize, .max_attempts = max_attempts, .backoff = 1h});
    Consumer recorder{queue};
    Consumer viewer{queue, kViewer};
    record_frames(queue, recorder, [&] { (*viewer.try_pop()).nack(); });
    const QueueInfo info = queue.info();
    EXPECT_EQ(get_subscription(queue, "viewer").dropped + info.dead_letters + info.retrying,
              kFrameCount);
    EXPECT_EQ(info.failure_charge, 0U);
    Queue::remove("q");
  }
}

TEST(KeepLatest, ViewersFailuresNeverExhaustMaxHeld) {
  for (const std::size_t max_attempts : {1U, 5U}) {
    const Queue queue = create_stream({.capacity = 2,
                                       .max_attempts = max_attempts,
                                       .max_peers = 3,
                                       .max_held = 40,
                                       .backoff = 1h});
    Producer out{queue};
    Consumer viewer{queue, kViewer};
    Consumer recorder{queue};
    for (const std::string& item : make_numbers(2000)) {
      ASSERT_EQ(out.try_push(item), Outcome::ok);
      (*viewer.try_pop()).nack();
      ASSERT_EQ(ack_result(recorder.try_pop()), item);
    }
    Queue::remove("q");
  }
}

TEST(KeepLatest, RetryIsDeliveredOnlyWhileItIsAmongTheNewest) {
  const Queue queue = create_stream({.backoff = 0s});
  Consumer viewer{queue, kViewer};
  push_all(queue, {"old"});
  pop_message(viewer).nack();
  EXPECT_EQ(pop_message(viewer).attempt(), 2U);
  push_all(queue, {"new"});
  EXPECT_EQ(drain(viewer), Strings{"new"});
  EXPECT_EQ(get_subscription(queue, "viewer").dropped, 1U);
}

TEST(KeepLatest, SlowRecorderStillParksTheProducerAndLosesNothing) {
  const Queue queue = create_stream({.capacity = 3});
  Consumer recorder{queue};
  Consumer viewer{queue, kViewer};
  push_all(queue, make_numbers(3));
  Child producer = fork_parked_producer(queue, "3");
  EXPECT_EQ(drain(viewer), Strings{"2"});
  EXPECT_EQ(consume_items(recorder, 4), make_numbers(4));
  EXPECT_EQ(producer.wait(), 0);
  EXPECT_EQ(drain(viewer), Strings{"3"});
}

TEST(KeepLatest, RecordersDeadLettersAreNeverDropped) {
  const Queue queue = create_stream({.max_message = kFrameSize, .max_attempts = 1});
  Consumer recorder{queue};
  Consumer viewer{queue, kViewer};
  push_all(queue, {"dead"});
  pop_message(recorder).nack();
  record_frames(queue, recorder, [&] { pop_message(viewer).nack(); });
  queue.requeue_dead_letters();
  EXPECT_TRUE(drain(recorder) == Strings{"dead"});
}

TEST(KeepLatest, NamedSubscriptionKeepsSkippingAfterItsConsumerCrashes) {
  const Queue queue = create_stream({.capacity = 2});
  push_all(queue, {"held"});
  fork_holder(queue, 1, kViewer).kill();
  push_all(queue, make_numbers(100));
  EXPECT_ERROR((Consumer{queue, {.name = "viewer"}}), already_exists, "viewer", "keep_latest 1",
               "0");
  EXPECT_ERROR((Consumer{queue, {.name = "viewer", .keep_latest = 7}}), already_exists,
               "keep_latest 1", "7");
  Consumer restarted{queue, kViewer};
  EXPECT_EQ(drain(restarted), Strings{"99"});
  EXPECT_EQ(get_subscription(queue, "viewer").dropped, 100U);
}

TEST(KeepLatest, DoesNotApplyToTheNextSubscription) {
  const Queue queue = create_stream({.capacity = 3});
  std::optional<Consumer> viewer{std::in_place, queue, ConsumerOptions{.keep_latest = 1}};
  push_all(queue, make_numbers(10));
  EXPECT_EQ(drain(*viewer), Strings{"9"});
  viewer.reset();
  push_all(queue, make_numbers(3));
  EXPECT_EQ(count_free_slots(queue), 0U);
  Consumer recorder{queue, {.name = "recorder"}};
  EXPECT_EQ(drain(recorder), make_numbers(3));
  EXPECT_EQ(get_subscription(queue, "recorder").dropped, 0U);
}

TEST(KeepLatest, ViewerNeverDropsTheDeadLettersOfAnEarlierSubscriber) {
  const Queue queue = create_stream({.memory = kMiB, .max_attempts = 1});
  push_all(queue, {"dead"});
  (*Consumer{queue}.pop()).nack();
  const Consumer viewer{queue, kViewer};
  push_all(queue, Strings(20, make_payload(kMiB / 4)));
  EXPECT_EQ(get_payloads(queue.info().dead), Strings{"dead"});
}

TEST(KeepLatest, ViewerOfAClosedQueueGetsTheLastItem) {
  const Queue queue = create_stream();
  Consumer viewer{queue, kViewer};
  push_all(queue, make_numbers(5));
  queue.close();
  EXPECT_EQ(ack_result(viewer.pop()), "4");
  EXPECT_EQ(ack_result(viewer.pop()), "<closed>");
}

TEST(KeepLatest, EveryItemIsDeliveredIntactOrCountedUnderLoad) {
  constexpr std::size_t kItemCount = 5000;
  const Queue queue = create_stream({.capacity = 8, .memory = 64 * kKiB});
  const auto make_item = [](std::size_t index) { return make_payload(index * 37 % 15000, index); };
  Child recorder = Child::fork([&] {
    Consumer in{queue};
    for (std::size_t index = 0; index < kItemCount; ++index)
      ASSERT_TRUE(ack_result(in.pop()) == make_item(index)) << index;
  });
  Child producer = Child::fork([&] {
    Producer out{queue};
    ASSERT_EQ(out.wait_for_subscribers(2), Outcome::ok);
    for (std::size_t index = 0; index < kItemCount; ++index)
      ASSERT_EQ(out.push(make_item(index)), Outcome::ok);
    queue.close();
  });
  Consumer viewer{queue, {.name = "viewer", .keep_latest = 2}};
  std::size_t delivered_count = 0;
  std::uint64_t next_sequence = 0;
  for (; Result<Message> message = viewer.pop({.timeout = kTestTimeout}); ++delivered_count) {
    ASSERT_GE(message->sequence(), std::exchange(next_sequence, message->sequence() + 1));
    ASSERT_TRUE(message->text() == make_item(message->sequence()));
    message->ack();
  }
  EXPECT_EQ(producer.wait() + recorder.wait(), 0);
  EXPECT_EQ(next_sequence, kItemCount);
  EXPECT_EQ(delivered_count + get_subscription(queue, "viewer").dropped, kItemCount);
}

TEST(KeepLatest, IsRejectedInOtherModes) {
  for (const Mode mode : {Mode::shared, Mode::dispatched}) {
    const std::string name{to_string(mode)};
    EXPECT_ERROR((Consumer{Queue::create(name, {.mode = mode}), kViewer}), invalid_argument,
                 "keep_latest", "broadcast", name);
  }
}

TEST(BroadcastDropOldest, SubscriberThatNeverAcksHarmsOnlyItself) {
  for (const std::chrono::hours backoff : {0h, 1h}) {
    const Queue queue = create_stream(
        {.max_message = kFrameSize, .overflow = Overflow::drop_oldest, .backoff = backoff});
    Consumer recorder{queue, {.name = "recorder"}};
    {
      Consumer failing{queue};
      record_frames(queue, recorder, [&] {
        while (failing.try_pop()) continue;
      });
      const QueueInfo info = queue.info();
      EXPECT_EQ(get_subscription(queue, "").dropped + info.dead_letters + info.retrying,
                kFrameCount);
    }
    record_frames(queue, recorder, [] {});
    EXPECT_EQ(get_subscription(queue, "recorder").dropped, 0U);
    Queue::remove("q");
  }
}

TEST(BroadcastDropOldest, CountsDropsPerSubscription) {
  const Queue queue = create_stream({.capacity = 4, .overflow = Overflow::drop_oldest});
  Consumer fast{queue, {.name = "fast"}};
  Consumer slow{queue, {.name = "slow"}};
  Consumer idle{queue, {.name = "idle"}};
  std::size_t slow_count = 0;
  for (std::size_t index = 1; index <= 100; ++index) {
    push_all(queue, {"x"});
    consume_items(fast, 1);
    if (index % 10 == 0) slow_count += drain(slow).size();
  }
  EXPECT_EQ(slow_count, 40U);
  EXPECT_EQ(get_subscription(queue, "fast").dropped, 0U);
  EXPECT_EQ(get_subscription(queue, "slow").dropped, 60U);
  EXPECT_EQ(get_subscription(queue, "idle").dropped, 96U);
  EXPECT_EQ(drain(idle).size(), 4U);
  EXPECT_EQ(get_subscription(queue, "idle").dropped, 96U);
}

}  // namespace
}  // namespace weir::test
