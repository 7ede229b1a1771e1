#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <format>
#include <optional>
#include <thread>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

constexpr QueueOptions kSmallQueue{.capacity = 8,
                                   .memory = 64 * kKiB,
                                   .max_message = 1000,
                                   .dedup_window = 16,
                                   .max_peers = 6,
                                   .max_held = 64};

/// A consumer of `kWorker`'s subscription, and a dispatcher if the queue needs one.
class ManualWorker {
 public:
  explicit ManualWorker(const Queue& queue) : in_(queue, {.manual = true, .name = kWorker.name}) {
    if (queue.options().mode == Mode::dispatched) dispatcher_.emplace(queue, policy::Demand{});
  }

  Message pop_message() {
    in_.ask(1);
    std::optional<Message> message;
    wait_or_throw("an item is delivered", [&] {
      if (dispatcher_) dispatcher_->step();
      if (Result<Message> result = in_.try_pop()) message = *std::move(result);
      return message.has_value();
    });
    return *std::move(message);
  }

 private:
  Consumer in_;
  std::optional<Dispatcher> dispatcher_;
};

/// Expects `changes` to be refused with `code` and `terms`, and to change nothing.
void expect_resize_refused(const QueueOptions& changes, ErrorCode code, const Strings& terms) {
  const std::string before = read_file(get_temp_path("q"));
  EXPECT_TRUE(throws_error([&] { Queue::resize("q", changes); }, code, terms));
  EXPECT_TRUE(read_file(get_temp_path("q")) == before);
  EXPECT_EQ(count_directory_entries(get_temp_directory()), 1U);
}

/// Varies the timing of a race.
void spin_for(std::chrono::nanoseconds duration) {
  for (const auto end = Clock::now() + duration; Clock::now() < end;) continue;
}

Clock::duration measure_resize() {
  const auto start = Clock::now();
  Queue::resize("q", {});
  return Clock::now() - start;
}

class Resize : public ModeTest {
 protected:
  /// Leaves an item in every state, and every peer killed.
  static Queue create_populated_queue() {
    QueueOptions options = kSmallQueue;
    options.max_attempts = 2;
    options.first_sequence = 100;
    options.backoff = 1h;
    const Queue queue = create_queue(options);
    fork_until_ready([&](const auto& notify_ready) {
      Producer out{queue};
      ManualWorker worker{queue};
      const auto push_and_pop = [&](const std::string& item) {
        EXPECT_EQ(out.push(item, {.id = "id-" + item, .key = "k"}), Outcome::ok);
        return worker.pop_message();
      };
      push_and_pop("acked").ack();
      push_and_pop("dead").nack(0s);
      worker.pop_message().nack();
      push_and_pop("retrying").nack();
      const Message held = push_and_pop("held");
      Message released = push_and_pop("released");
      ASSERT_EQ(out.push(std::string(1000, 'x'), {.id = "i", .key = "a key", .type = "a type"}),
                Outcome::ok);
      ASSERT_EQ(out.push(""), Outcome::ok);
      const Loan uncommitted = *out.loan(100);
      released.release();
      notify_ready();
    }).kill();
    return queue;
  }

  static void expect_populated(const Queue& queue) {
    const QueueInfo info = queue.info();
    EXPECT_EQ((std::vector<std::size_t>{info.pushed, info.depth, info.retrying, info.held}),
              (std::vector<std::size_t>{7, 5, 1, 0}));
    EXPECT_EQ(drain_deliveries(queue, kWorker.name),
              (Strings{"103/2/id-held/k//held", "104/1/id-released/k//released",
                       "105/1/i/a key/a type/" + std::string(1000, 'x'), "106/1////"}));
    EXPECT_EQ(peek_waiting(queue), Strings{"retrying"});
    EXPECT_EQ(queue.info().items.at(0).attempts, 1U);
    EXPECT_GT(queue.info().next_retry_in, 45min);
    EXPECT_EQ(info.dead.at(0).attempts, 2U);
    EXPECT_EQ(queue.requeue_dead_letters(), 1U);
    EXPECT_EQ(drain_deliveries(queue, kWorker.name), Strings{"101/1/id-dead/k//dead"});
  }
};

TEST_P(Resize, KeepsItemsLabelsAttemptsRetriesDeadLettersAndIds) {
  const QueueOptions larger{.capacity = 5000,
                            .memory = 4 * kMiB,
                            .max_message = kMiB,
                            .max_attempts = 9,
                            .dedup_window = 1000,
                            .max_peers = 50,
                            .max_held = 5000};
  const QueueOptions smaller{
      .capacity = 2, .memory = 8 * kKiB, .dedup_window = 6, .max_peers = 3, .max_held = 8};
  for (const QueueOptions& changes : {larger, smaller, QueueOptions{}}) {
    const std::string instance_id = create_populated_queue().info().instance_id;
    const Queue queue = Queue::resize("q", changes);
    EXPECT_EQ(queue.info().instance_id, instance_id);
    EXPECT_FALSE(queue.closed());
    EXPECT_EQ(count_directory_entries(get_temp_directory()), 1U);
    expect_populated(queue);

    Producer out{queue};
    for (const char* id : {"id-acked", "id-dead", "id-retrying", "id-held", "id-released", "i"})
      EXPECT_EQ(out.try_push("again", {.id = id}), Outcome::duplicate) << id;
    EXPECT_EQ(out.try_push("new", {.id = "id-new"}), Outcome::ok);
    EXPECT_EQ(out.try_push("new", {.id = "id-new"}), Outcome::duplicate);
    EXPECT_EQ(drain_deliveries(queue, kWorker.name), Strings{"107/1/id-new///new"});
    Queue::remove("q");
  }
}

TEST_P(Resize, ChangesOnlyTheGivenOptions) {
  create_populated_queue();
  const QueueOptions options = Queue::resize("q", {.capacity = 20, .max_backoff = 2h}).options();
  EXPECT_EQ(
      (std::vector{options.capacity, options.memory, options.max_message, options.max_attempts,
                   options.dedup_window, options.max_peers, options.max_held}),
      (std::vector<std::optional<std::size_t>>{20, 64 * kKiB, 1000, 2, 16, 6, 64}));
  EXPECT_EQ(options.mode, GetParam());
  EXPECT_EQ(options.first_sequence, 100U);
  EXPECT_EQ(options.backoff, 1h);
  EXPECT_EQ(options.max_backoff, 2h);
}

TEST_P(Resize, NewCapacityAppliesAtEveryRingPosition) {
  const Queue queue = create_queue(kSmallQueue);
  std::uint64_t sequence = 0;
  for (const std::size_t capacity : {3000U, 1U, 5000U, 2U, 1500U, 1500U, 7U}) {
    Queue::resize("q", {.capacity = capacity, .memory = kMiB});
    ASSERT_EQ(count_free_slots(queue), capacity);
    push_all(queue, make_numbers(capacity));
    Queue::resize("q", {});
    ASSERT_EQ(count_free_slots(queue), 0U);
    Strings expected;
    while (expected.size() < capacity)
      expected.push_back(std::format("{}/1////{}", sequence++, expected.size()));
    ASSERT_TRUE(drain_deliveries(queue, kWorker.name) == expected) << capacity;
  }
}

TEST_P(Resize, RetryBecomesDueAtItsOriginalTime) {
  const Queue queue = create_queue(kSmallQueue, {"a"});
  const auto start = Clock::now();
  ManualWorker{queue}.pop_message().nack(300ms);
  Queue::resize("q", {.backoff = 0s});
  EXPECT_EQ(ack_attempt(ManualWorker{queue}.pop_message()), "a#2");
  EXPECT_GE(Clock::now() - start, 300ms);
}

TEST_P(Resize, LowerMaxAttemptsGivesARetriedItemOneMoreAttempt) {
  const Queue queue = create_queue(kSmallQueue, {"a"});
  for (int attempt = 1; attempt <= 3; ++attempt) ManualWorker{queue}.pop_message().nack(0s);
  Queue::resize("q", {.max_attempts = 2});
  ManualWorker{queue}.pop_message().nack();
  EXPECT_EQ(queue.info().dead.at(0).attempts, 4U);
}

TEST_P(Resize, KeepsAClosedQueueClosed) {
  create_populated_queue().close();
  const Queue queue = Queue::resize("q", {.capacity = 2});
  EXPECT_TRUE(queue.closed());
  EXPECT_EQ(Producer{queue}.try_push("a"), Outcome::closed);
  expect_populated(queue);
  EXPECT_TRUE(Queue::resize("q", {.capacity = 1}).closed());
}

TEST_P(Resize, KeepsAnEmptyClosedQueueClosed) {
  create_queue(kSmallQueue).close();
  EXPECT_EQ(ack_result(Consumer{Queue::resize("q", {.capacity = 1})}.try_pop()), "<closed>");
}

TEST_P(Resize, ContentThatWouldNotFitIsRefusedByOption) {
  const Queue queue = create_populated_queue();
  expect_resize_refused({.capacity = 1}, no_space, {"capacity", "at least 2"});
  expect_resize_refused({.max_message = 999}, no_space, {"max_message", "at least 1000"});
  expect_populated(queue);

  push_all(queue, Strings(8, make_payload(1000)));
  expect_resize_refused({.memory = 4 * kKiB}, no_space, {"memory", "at least"});
  EXPECT_EQ(drain_deliveries(queue, kWorker.name).size(), 8U);
}

TEST_P(Resize, DeadLettersBeyondMaxHeldAreRefused) {
  const Queue queue = create_queue(
      {.memory = kMiB, .max_attempts = 1, .max_peers = 3, .max_held = 2000}, make_numbers(1000));
  {
    ManualWorker worker{queue};
    for (int count = 0; count < 1000; ++count) worker.pop_message().nack();
  }
  expect_resize_refused({.capacity = 1, .max_held = 100}, no_space, {"max_held", "at least 1000"});
  Queue::resize("q", {.capacity = 1, .max_held = 1000});
  EXPECT_EQ(queue.requeue_dead_letters(), 1000U);
  EXPECT_EQ(drain_deliveries(queue, kWorker.name).size(), 1000U);
}

TEST_P(Resize, InvalidOptionsAreRefused) {
  create_populated_queue();
  const Mode other_mode = GetParam() == Mode::shared ? Mode::broadcast : Mode::shared;
  expect_resize_refused(
      {.mode = other_mode}, invalid_argument,
      {"mode", std::string{to_string(GetParam())}, std::string{to_string(other_mode)}});
  expect_resize_refused({.first_sequence = 7}, invalid_argument, {"first_sequence", "100", "7"});
  expect_resize_refused({.capacity = 0}, invalid_argument, {"capacity", "0"});
  expect_resize_refused({.memory = 999}, invalid_argument,
                        {"memory", "999", "max_message", "1000"});
  expect_resize_refused({.permissions = 0400}, invalid_argument, {"permissions", "0400"});
  expect_resize_refused({.backoff = 2h}, invalid_argument, {"max_backoff"});
  EXPECT_ERROR(Queue::resize("missing", {}), not_found, "'missing'");
  expect_populated(Queue::resize("q", {.mode = GetParam(), .first_sequence = 100}));
}

TEST_P(Resize, KillAtAnyTimeLeavesTheOldQueueOrTheNew) {
  const Queue queue = create_populated_queue();
  const Clock::duration resize_time = measure_resize();
  for (int round = 0; round < 40; ++round) {
    const Counter resize_count;
    Child resizer = Child::fork([&] {
      for (;; ++*resize_count) Queue::resize("q", {.capacity = *resize_count % 2 == 0 ? 9 : 3000});
    });
    wait_or_throw("the child resizes", [&] { return *resize_count > 0; });
    spin_for(resize_time * round / 40);
    resizer.kill();
    ASSERT_EQ(Queue::list(), Strings{"q"});
    ASSERT_EQ(queue.info().depth, 5U);
    ASSERT_EQ(queue.options().capacity, Queue::open("q").options().capacity);
  }
  expect_populated(queue);
  Queue::remove("q");
  EXPECT_EQ(count_directory_entries(get_temp_directory()), 0U);
}

INSTANTIATE_MODES(Resize, Mode::shared, Mode::broadcast, Mode::dispatched);

TEST(ResizeContent, SmallerDedupWindowKeepsTheLatestIds) {
  const Queue queue = create_queue({.dedup_window = 16});
  const auto push_id = [&](const std::string& id) {
    return Producer{queue}.try_push("x", {.id = id});
  };
  for (const std::string& id : make_numbers(100)) ASSERT_EQ(push_id(id), Outcome::ok);
  Queue::resize("q", {.dedup_window = 3});
  for (const char* id : {"97", "98", "99"}) EXPECT_EQ(push_id(id), Outcome::duplicate) << id;
  EXPECT_EQ(push_id("96"), Outcome::ok);
  Queue::resize("q", {.dedup_window = 0});
  EXPECT_EQ(push_id("99"), Outcome::ok);
}

TEST(ResizeContent, FullArenaFitsTheSameMemoryAndKeepsItsAlignment) {
  const Queue queue = create_queue({.capacity = 10000, .memory = 256 * kKiB});
  const auto make_item = [](std::size_t index) { return make_payload(index * 53 % 700, index); };
  std::size_t pushed_count = 0;
  std::size_t popped_count = 0;
  for (int round = 0; round < 6; ++round) {
    for (Producer out{queue}; out.try_push(make_item(pushed_count)) == Outcome::ok;) ++pushed_count;
    Queue::resize("q", {});
    Consumer in{queue};
    for (const std::size_t end = (popped_count + pushed_count) / 2; popped_count < end;
         ++popped_count) {
      Message message = pop_message(in);
      const std::size_t alignment =
          message.bytes().size() < kLargeItem ? kAlignment : kLargeAlignment;
      ASSERT_EQ(reinterpret_cast<std::uintptr_t>(message.bytes().data()) % alignment, 0U);
      ASSERT_TRUE(ack_result(std::move(message)) == make_item(popped_count)) << popped_count;
    }
  }
  EXPECT_GT(pushed_count, 1500U);
}

TEST(ResizeContent, KeepsSubscriptionsWithTheirPositionsOptionsAndCounts) {
  const Queue queue = create_queue({.mode = Mode::broadcast, .max_attempts = 2, .backoff = 0s});
  {
    const Consumer ended{queue};  // Its group becomes free, so the others are renumbered.
    Consumer ahead{queue, {.name = "ahead"}};
    Consumer failing{queue, {.name = "failing"}};
    Consumer viewer{queue, {.name = "viewer", .keep_latest = 1}};
    push_all(queue, make_numbers(4));
    consume_items(ahead, 3);
    consume_items(viewer, 1);
    for (int count = 0; count < 3; ++count) pop_message(failing).nack();
    push_all(queue, {"4", "5"});
  }
  expect_resize_refused({.max_peers = 1}, no_space, {"max_peers", "at least 2"});
  Queue::resize("q", {.capacity = 4, .max_peers = 3});
  EXPECT_EQ(queue.info().subscriptions.size(), 3U);
  EXPECT_EQ(get_subscription(queue, "viewer").dropped, 3U);
  EXPECT_EQ(queue.requeue_dead_letters(), 1U);
  Consumer ahead{queue, {.name = "ahead"}};
  Consumer failing{queue, {.name = "failing"}};
  Consumer viewer{queue, {.name = "viewer", .keep_latest = 1}};
  EXPECT_EQ(drain(ahead), (Strings{"3", "4", "5"}));
  EXPECT_EQ(drain_attempts(failing), (Strings{"0#1", "1#2", "2#1", "3#1", "4#1", "5#1"}));
  EXPECT_EQ(drain(viewer), Strings{"5"});
}

TEST(ResizeContent, KeepsTheItemsOfTheLastUnnamedSubscriber) {
  const Queue queue = create_queue({.mode = Mode::broadcast}, make_numbers(4));
  fork_holder(queue, 2, {.max_demand = 3}).kill();
  EXPECT_EQ(drain_attempts(Queue::resize("q", {.capacity = 5})),
            (Strings{"0#2", "1#2", "2#1", "3#1"}));
}

TEST(ResizeContent, KeepsDropCountsAndCanChangeOverflow) {
  for (const Mode mode : {Mode::shared, Mode::broadcast}) {
    const Queue queue =
        create_queue({.capacity = 3, .mode = mode, .overflow = Overflow::drop_oldest});
    EXPECT_EQ(drain_deliveries(queue, "idle"), Strings{});
    push_all(queue, make_numbers(10));
    Queue::resize("q", {.capacity = 4});
    EXPECT_TRUE(mode == Mode::shared || get_subscription(queue, "idle").dropped == 7);
    Queue::resize("q", {.overflow = Overflow::park});
    EXPECT_TRUE(mode == Mode::shared || get_subscription(queue, "idle").dropped == 7);
    push_all(queue, {"10"});
    EXPECT_EQ(Producer{queue}.try_push("11"), Outcome::full);
    EXPECT_EQ(queue.info().dropped, 7U);
    EXPECT_EQ(drain_deliveries(queue, "idle"),
              (Strings{"7/1////7", "8/1////8", "9/1////9", "10/1////10"}));
    Queue::remove("q");
  }
}

TEST(ResizeContent, KeepsTheBackPressureOfAnOutageAndTheCountOfExpiries) {
  const Queue queue = create_queue({.capacity = 10, .backoff = 1h}, make_numbers(10));
  fork_failing_consumer(queue, 10, {}).kill();
  Queue::resize("q", {.capacity = 12});
  EXPECT_EQ(count_free_slots(queue), 2U);
  push_all(queue, {"late"});
  Child holder = fork_holder(queue, 1, {.ack_timeout = 1ms});
  wait_or_throw("the message expires", [&] { return queue.info().expired_acks == 1; });
  holder.kill();
  EXPECT_EQ(Queue::resize("q", {}).info().expired_acks, 1U);
  EXPECT_EQ(drain_attempts(queue), Strings{"late#2"});
}

TEST(ResizeFile, KeepsPermissionsUnlessTheyAreGiven) {
  create_queue({.permissions = 0664});
  const auto get_permissions = [] {
    return static_cast<int>(std::filesystem::status(get_temp_path("q")).permissions());
  };
  Queue::resize("q", {.capacity = 5});
  EXPECT_EQ(get_permissions(), 0664);
  Queue::resize("q", {.permissions = 0640});
  EXPECT_EQ(get_permissions(), 0640);
}

TEST(ResizeFile, KeepsOwnerAndGroup) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can change a file's owner";
  create_queue();
  ASSERT_EQ(chown(get_temp_path("q").c_str(), kNobody, kNobody - 1), 0);
  Queue::resize("q", {.capacity = 5});
  struct stat status{};
  ASSERT_EQ(stat(get_temp_path("q").c_str(), &status), 0);
  EXPECT_EQ(status.st_uid, kNobody);
  EXPECT_EQ(status.st_gid, kNobody - 1);
}

TEST(ResizeFile, WorksWithTheLongestName) {
  const std::string name(limits::kName, 'n');
  push_all(Queue::create(name, kSmallQueue), {"a"});
  EXPECT_EQ(drain(Queue::resize(name, {.capacity = 5})), Strings{"a"});
}

TEST(ResizePeers, IsRefusedWhileAnyIsAttachedAndNamesThem) {
  const Queue queue = create_queue({.mode = Mode::dispatched}, {"a"});
  std::vector<Child> peers;
  peers.push_back(fork_holder(queue, 0));
  peers.push_back(fork_until_ready([&](const auto& notify_ready) {
    const Producer out{queue};
    notify_ready();
  }));
  peers.push_back(fork_until_ready([&](const auto& notify_ready) {
    const Dispatcher dispatcher{queue, policy::Demand{}};
    notify_ready();
  }));
  Strings names;
  for (const char* role : {"consumer", "producer", "dispatcher"}) {
    peers[names.size()].stop();
    names.push_back(std::format("{} {} \"{}\"", role, peers[names.size()].pid(),
                                program_invocation_short_name));
  }
  for (; !peers.empty(); peers.pop_back(), names.pop_back())
    expect_resize_refused({.capacity = 5}, busy, names);
  EXPECT_EQ(drain_deliveries(Queue::resize("q", {.capacity = 5}), ""), Strings{"0/1////a"});
}

TEST(ResizePeers, ErrorNamesTenAndCountsTheRest) {
  const Queue queue = create_queue();
  std::vector<Producer> producers;
  while (producers.size() < 13) producers.emplace_back(queue);
  EXPECT_ERROR(Queue::resize("q", {}), busy, std::format("producer {}", getpid()), "and 3 more");
}

TEST(ResizePeers, MessageOrLoanThatOutlivesItsHandleCountsAsAPeer) {
  const Queue queue = create_queue({}, {"a"});
  std::optional<Message> message = *Consumer{queue}.pop();
  EXPECT_ERROR(Queue::resize("q", {}), busy, "consumer");
  message.reset();
  std::optional<Loan> loan = *Producer{queue}.loan(1);
  EXPECT_ERROR(Queue::resize("q", {}), busy, "producer");
  loan.reset();
  EXPECT_EQ(Queue::resize("q", {}).info().depth, 1U);
}

TEST(ResizePeers, IsRefusedWhileDeadLettersAreBeingDrained) {
  const Queue queue = create_queue({.max_attempts = 1}, {"a"});
  fork_failing_consumer(queue, 1, {}).kill();
  Child drainer = fork_until_ready([&](const auto& notify_ready) {
    queue.drain_dead_letters([&](std::span<const ItemInfo>) { notify_ready(); });
  });
  expect_resize_refused({.capacity = 5}, busy, {"draining"});
  drainer.kill();
  EXPECT_EQ(Queue::resize("q", {.capacity = 5}).info().dead_letters, 1U);
}

TEST(ResizeHandles, EveryOperationOfAnOlderHandleUsesTheNewFile) {
  create_queue({.mode = Mode::broadcast, .max_attempts = 1}, make_numbers(3));
  fork_failing_consumer(Queue::open("q"), 3, kWorker).kill();
  const std::function<void(const Queue&)> operations[] = {
      [](const Queue& queue) {
        EXPECT_EQ(queue.options().capacity, Queue::open("q").options().capacity);
      },
      [](const Queue& queue) { EXPECT_FALSE(queue.info().removed); },
      [](const Queue& queue) {
        EXPECT_EQ(queue.purge_dead_letters(std::vector<std::uint64_t>{0}), 1U);
      },
      [](const Queue& queue) {
        EXPECT_EQ(queue.drain_dead_letters([](auto) {}, std::vector<std::uint64_t>{1}), 1U);
      },
      [](const Queue& queue) { EXPECT_EQ(queue.requeue_dead_letters(), 1U); },
      [](const Queue& queue) { EXPECT_EQ(Child::fork([&] { push_all(queue, {"3"}); }).wait(), 0); },
      [](const Queue& queue) {
        EXPECT_EQ(drain_deliveries(queue, kWorker.name), (Strings{"2/1////2", "3/1////3"}));
      },
      [](const Queue& queue) { EXPECT_TRUE(queue.remove_subscription(kWorker.name)); },
      [](const Queue& queue) { queue.close(); },
  };
  std::size_t capacity = 10;
  for (const auto& operation : operations) {
    const Queue older = Queue::open("q");
    for (int count = 0; count < 2; ++count) Queue::resize("q", {.capacity = ++capacity});
    operation(older);
  }
  const QueueInfo info = Queue::open("q").info();
  EXPECT_TRUE(info.closed);
  EXPECT_EQ(info.depth + info.dead_letters + info.subscriptions.size(), 0U);
}

TEST(ResizeHandles, OlderHandleNeverFollowsToAnotherQueueOfTheSameName) {
  const Queue older = create_queue({}, {"a"});
  Queue::resize("q", {.capacity = 5});
  Queue::remove("q");
  const Queue replacement = create_queue();
  EXPECT_TRUE(older.info().removed);
  EXPECT_ERROR(Producer{older}, removed, "deleted");
  older.close();
  EXPECT_FALSE(replacement.closed());
}

TEST(ResizeHandles, OlderHandleNeverDeliversFromTheReplacedFile) {
  const Queue older = create_queue({}, {"a"});
  older.close();
  EXPECT_EQ(drain(Queue::resize("q", {.capacity = 5})), Strings{"a"});
  Queue::remove("q");
  EXPECT_EQ(ack_result(Consumer{older}.try_pop()), "<closed>");
}

/// Starts `operation` in a child at times spread over a resize, and then calls `verify`.
void race_with_resize(const std::function<void(const Queue&)>& operation,
                      const std::function<void()>& verify) {
  constexpr int kRoundCount = 100;
  for (int round = 0; round < kRoundCount; ++round) {
    const Queue queue = create_queue(kSmallQueue, {"a"});
    const Clock::duration resize_time = measure_resize();
    const Counter ready_count;
    const auto wait_for_both = [&] {
      for (++*ready_count; *ready_count < 2;) std::this_thread::yield();
    };
    Child child = Child::fork([&] {
      EXPECT_FALSE(queue.closed());  // Maps the current file.
      wait_for_both();
      spin_for(resize_time * round / kRoundCount);
      operation(queue);
    });
    wait_for_both();
    try {
      Queue::resize("q", {.capacity = 100});
    } catch (const Error& error) {
      ASSERT_TRUE(error.code() == busy || error.code() == not_found) << error.what();
    }
    ASSERT_EQ(child.wait(), 0) << round;
    verify();
    ASSERT_FALSE(testing::Test::HasFailure()) << round;
    Queue::remove("q");
  }
}

TEST(ResizeRaces, ConcurrentPushIsKept) {
  race_with_resize([](const Queue& queue) { push_all(queue, {"b"}); },
                   [] { EXPECT_EQ(drain(Queue::open("q")), (Strings{"a", "b"})); });
}

TEST(ResizeRaces, ConcurrentAckIsKept) {
  race_with_resize([](const Queue& queue) { EXPECT_EQ(drain(queue), Strings{"a"}); },
                   [] { EXPECT_EQ(drain(Queue::open("q")), Strings{}); });
}

TEST(ResizeRaces, ConcurrentCloseIsKept) {
  race_with_resize([](const Queue& queue) { queue.close(); },
                   [] { EXPECT_TRUE(Queue::open("q").closed()); });
}

TEST(ResizeRaces, ConcurrentRemoveIsKept) {
  race_with_resize([](const Queue&) { EXPECT_TRUE(Queue::remove("q")); },
                   [] { EXPECT_EQ(count_directory_entries(get_temp_directory()), 0U); });
}

TEST(ResizeRaces, ConcurrentResizesBothApply) {
  race_with_resize(
      [](const Queue&) { Queue::resize("q", {.max_attempts = 9}); },
      [] { EXPECT_NO_THROW(Queue::open_or_create("q", {.capacity = 100, .max_attempts = 9})); });
}

}  // namespace
}  // namespace weir::test
