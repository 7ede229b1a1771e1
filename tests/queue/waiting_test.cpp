#include <sys/epoll.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <csignal>
#include <filesystem>
#include <thread>

#include "queue/helpers.hpp"
#include "queue/mapped_file.hpp"
#include "queue/untimed_thread.hpp"

namespace weir::test {
namespace {

/// The voluntary context switches and CPU time of all threads in a process.
struct Activity {
  std::int64_t switches = 0;
  std::chrono::nanoseconds cpu{};
};

Activity get_activity(const Child& child) {
  Activity activity;
  const std::string tasks = "/proc/" + std::to_string(child.pid()) + "/task";
  for (const auto& task : std::filesystem::directory_iterator(tasks)) {
    activity.switches += count_voluntary_switches(task.path());
  }
  clockid_t clock{};
  timespec used{};
  EXPECT_TRUE(clock_getcpuclockid(child.pid(), &clock) == 0 && clock_gettime(clock, &used) == 0);
  activity.cpu = std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
  return activity;
}

/// Calls `wait` on one thread and `wake` on another, with a delay that grows each round. The
/// periodic recheck is disabled, so a lost wake-up is a failure.
void run_race(int rounds, const std::function<void()>& prepare, const std::function<void()>& wait,
              const std::function<void()>& wake) {
  std::barrier barrier{2};
  UntimedThread waiter{[&] {
    for (int round = 0; round < rounds; ++round) {
      barrier.arrive_and_wait();
      wait();
      barrier.arrive_and_wait();
    }
  }};
  for (int round = 0; round < rounds; ++round) {
    prepare();
    barrier.arrive_and_wait();
    // On a loaded machine, only these rounds are certain to reach the futex.
    if (round % 5 == 0) waiter.wait_until_blocked();
    for (const auto end = Clock::now() + round % 500 * 100ns; Clock::now() < end;) continue;
    wake();
    barrier.arrive_and_wait();
  }
}

/// `WEIR_RACES` overrides the number of rounds.
int get_race_rounds() {
  const char* value = std::getenv("WEIR_RACES");
  return value != nullptr ? std::stoi(value) : 1000;
}

TEST(Timeouts, ZeroOrLessTriesOnce) {
  const Queue queue = create_queue({.capacity = 1});
  Producer out{queue};
  Consumer in{queue};
  for (const Timeout timeout : {Timeout{0s}, Timeout{-1h}, Timeout{std::chrono::hours::min()}}) {
    EXPECT_EQ(ack_result(in.pop({.timeout = timeout})), "<timed_out>");
    EXPECT_EQ(out.push("a", {.timeout = timeout}), Outcome::ok);
    EXPECT_EQ(out.push("b", {.timeout = timeout}), Outcome::timed_out);
    EXPECT_EQ(ack_result(in.pop({.timeout = timeout})), "a");
  }
}

TEST(Timeouts, LargeValuesDoNotOverflow) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  Child forever =
      fork_parked_producer(queue, "b", Outcome::ok, {.timeout = std::chrono::hours::max()});
  Child decades =
      fork_parked_producer(queue, "c", Outcome::ok, {.timeout = std::chrono::years(99)});
  Consumer in{queue};
  EXPECT_EQ(consume_items(in, 3), (Strings{"a", "b", "c"}));
}

TEST(Timeouts, HandledSignalsNeitherEndNorProlongAWait) {
  const Queue empty = Queue::create("empty");
  const Queue full = create_queue({.capacity = 1}, {"a"});
  Child child = Child::fork([&] {
    static volatile std::sig_atomic_t handled = 0;
    struct sigaction action{};
    action.sa_handler = [](int) { handled = 1; };
    const itimerval every_millisecond{{0, 1000}, {0, 1000}};
    ASSERT_EQ(sigaction(SIGALRM, &action, nullptr), 0);
    ASSERT_EQ(setitimer(ITIMER_REAL, &every_millisecond, nullptr), 0);
    const auto start = Clock::now();
    EXPECT_EQ(ack_result(Consumer{empty}.pop({.timeout = 150ms})), "<timed_out>");
    EXPECT_EQ(Producer{full}.push("b", {.timeout = 150ms}), Outcome::timed_out);
    EXPECT_GE(Clock::now() - start, 300ms);
    EXPECT_TRUE(handled == 1);
  });
  EXPECT_EQ(child.wait(), 0);
}

TEST(Cancel, StopTokenEndsEveryKindOfWait) {
  const Queue empty = Queue::create("empty");
  const Queue full = create_queue({.capacity = 1, .memory = kMiB}, {make_payload(kMiB / 4)});
  Producer loan_holder{full};
  std::vector<Loan> loans;
  while (Result<Loan> loan = loan_holder.try_loan(kMiB / 4)) loans.push_back(*std::move(loan));
  using Stop = const std::stop_token&;
  const std::function<Outcome(Stop)> waits[] = {
      [&](Stop stop) { return Consumer{empty}.pop({.stop = stop}).outcome(); },
      [&](Stop stop) { return Consumer{empty}.pop_batch(2, {.stop = stop}).outcome(); },
      [&](Stop stop) { return Producer{empty}.wait_for_subscribers(1, {.stop = stop}); },
      [&](Stop stop) { return Producer{full}.push("x", {.stop = stop}); },
      [&](Stop stop) { return Producer{full}.loan(kMiB / 4, {.stop = stop}).outcome(); },
      [&](Stop stop) { return Producer{full}.wait_for_room({.stop = stop}).outcome(); },
  };
  for (const auto& wait : waits) {
    std::atomic<pid_t> thread{0};
    const std::jthread waiter([&](Stop stop) {
      thread = gettid();
      EXPECT_EQ(wait(stop), Outcome::cancelled);
      EXPECT_EQ(wait(stop), Outcome::cancelled);
    });
    EXPECT_TRUE(wait_until([&] { return is_blocked_in_futex(thread); }));
  }
}

TEST(Races, CancelConcurrentWithAWaitLosesNoWakeUp) {
  Consumer in{Queue::create("empty")};
  Producer out{create_queue({.capacity = 1}, {"a"})};
  std::stop_source source;
  bool pops = false;
  const auto prepare = [&] {
    source = {};
    pops = !pops;
  };
  const auto wait = [&] {
    const std::stop_token stop = source.get_token();
    EXPECT_EQ(pops ? in.pop({.stop = stop}).outcome() : out.push("b", {.stop = stop}),
              Outcome::cancelled);
  };
  run_race(get_race_rounds(), prepare, wait, [&] { source.request_stop(); });
}

TEST(Races, CloseConcurrentWithAWaitLosesNoWakeUp) {
  std::optional<Queue> queue;
  std::optional<Producer> out;
  std::optional<Consumer> in;
  bool pops = false;
  const auto prepare = [&] {
    Queue::remove("q");
    queue = create_queue(
        {.capacity = 1, .memory = 64 * kKiB, .dedup_window = 0, .max_peers = 2, .max_held = 256});
    out.emplace(*queue);
    in.emplace(*queue);
    pops = !pops;
    if (!pops) {
      EXPECT_EQ(out->push("a"), Outcome::ok);
    }
  };
  const auto wait = [&] {
    EXPECT_EQ(pops ? in->pop().outcome() : out->push("b"), Outcome::closed);
  };
  run_race(get_race_rounds(), prepare, wait, [&] { queue->close(); });
}

TEST(Sleep, BlockedPeersWakeOnlyForTheRecheck) {
  const Queue empty = Queue::create("empty");
  const Queue full = create_queue({.capacity = 1}, {"a"});
  const std::array<Child, 2> children{fork_blocked_consumer(empty, "never"),
                                      fork_parked_producer(full, "b")};
  const auto start = Clock::now();
  const std::array<Activity, 2> before{get_activity(children[0]), get_activity(children[1])};
  std::this_thread::sleep_for(1s);
  for (std::size_t index = 0; index < 2; ++index) {
    const Activity after = get_activity(children.at(index));
    const auto elapsed = Clock::now() - start;
    // Up to 10 a second each for the waiter, the library's thread and a sanitizer's thread.
    EXPECT_LE(after.switches - before.at(index).switches, 30 * elapsed / 1s + 5);
    EXPECT_LT(after.cpu - before.at(index).cpu, elapsed / 20);
  }
}

// A wake-up left to the recheck takes 100 ms on average, so 500 would exceed `kTestTimeout`.
TEST(Sleep, OrdinaryWakeUpsDoNotWaitForTheRecheck) {
  constexpr std::size_t kRounds = 500;
  const Queue slot_queue = Queue::create("slots", {.capacity = 1});
  const Queue memory_queue = Queue::create("memory", {.memory = 64 * kKiB});
  const Queue item_queue = Queue::create("items");
  const auto fork_producer = [](const Queue& queue, const std::string& item) {
    return Child::fork([&] {
      for (Producer out{queue};;) ASSERT_EQ(out.push(item), Outcome::ok);
    });
  };
  const Child slot_waiter = fork_producer(slot_queue, "x");
  const Child memory_waiter = fork_producer(memory_queue, make_payload(16 * kKiB));
  const Child item_waiter = Child::fork([&] {
    for (Consumer in{item_queue};;) pop_message(in).ack();
  });
  Consumer slot_consumer{slot_queue};
  Consumer memory_consumer{memory_queue};
  Producer item_producer{item_queue};
  const auto deadline = Clock::now() + kTestTimeout;
  for (std::size_t round = 0; round < kRounds; ++round) {
    wait_or_throw("all children block", [&] {
      return is_blocked_in_futex(slot_waiter.pid()) && is_blocked_in_futex(memory_waiter.pid()) &&
             is_blocked_in_futex(item_waiter.pid());
    });
    consume_items(slot_consumer, 3);
    consume_items(memory_consumer, 5);
    ASSERT_EQ(item_producer.push("x"), Outcome::ok);
    wait_or_throw("the item is popped", [&] { return item_queue.info().depth == 0; });
    ASSERT_LT(Clock::now(), deadline) << round;
  }
}

TEST(BusyPoll, NeverBlocksAndDetectsTimeoutCrashAndClose) {
  const Queue queue = create_queue({.capacity = 1}, {"orphaned"});
  Child holder = fork_holder(queue, 1);
  Child poller = Child::fork([&] {
    Consumer in{queue, {.busy_poll = true}};
    EXPECT_EQ(ack_result(in.pop()), "orphaned");
    EXPECT_EQ(ack_result(in.pop({.timeout = 1ms})), "<timed_out>");
    Producer out{queue, {.busy_poll = true}};
    EXPECT_EQ(out.push("a"), Outcome::ok);
    EXPECT_EQ(out.push("b", {.timeout = 1ms}), Outcome::timed_out);
    EXPECT_EQ(out.push("c"), Outcome::closed);
  });
  EXPECT_TRUE(wait_until([&] { return get_activity(poller).cpu > 100ms; }));
  EXPECT_FALSE(is_blocked_in_futex(poller.pid()));
  holder.kill();
  EXPECT_TRUE(wait_until([&] { return peek_parked(queue) == Strings{"c"}; }));
  queue.close();
  EXPECT_EQ(poller.wait(), 0);
}

TEST(Descriptor, IsReadableUntilTryPopReportsEmpty) {
  const Queue queue = create_queue({}, {"before"});
  Consumer in{queue, {.max_demand = 8}};
  const int fd = in.fd();
  // A notification may arrive after its item has been popped.
  const auto is_idle = [&] { return drain(in).empty() && !is_readable(fd, 0ms); };
  EXPECT_EQ(in.fd(), fd);
  EXPECT_TRUE(is_readable(fd));
  EXPECT_EQ(drain(in), Strings{"before"});
  EXPECT_TRUE(wait_until(is_idle));
  EXPECT_EQ(Child::fork([&] { push_all(queue, {"a", "b"}); }).wait(), 0);
  for (const char* expected : {"a", "b"}) {
    EXPECT_TRUE(is_readable(fd));
    EXPECT_EQ(ack_result(in.try_pop()), expected);
  }
  EXPECT_EQ(ack_result(in.try_pop()), "<empty>");
  EXPECT_TRUE(wait_until(is_idle));
}

TEST(Descriptor, BecomesReadableOnCrashNackAskAndClose) {
  const Queue queue = create_queue({}, {"orphaned", "nacked"});
  Child holder = fork_holder(queue, 1);
  Message nacked = *Consumer{queue}.pop();
  Consumer in{queue, {.manual = true}};
  const int fd = in.fd();
  const auto wait_for_event = [&] {
    std::string event = "<empty>";
    while (event == "<empty>" && is_readable(fd)) event = ack_result(in.try_pop());
    if (event != "<closed>") drain(in);
    return event;
  };
  in.ask(2);
  drain(in);
  holder.kill();
  EXPECT_EQ(wait_for_event(), "orphaned");
  nacked.nack();
  EXPECT_EQ(wait_for_event(), "nacked");
  push_all(queue, {"asked"});
  drain(in);
  in.ask(1);
  EXPECT_EQ(wait_for_event(), "asked");
  queue.close();
  EXPECT_EQ(wait_for_event(), "<closed>");
}

TEST(Descriptor, BecomesReadableWhenTheLastAckOfAClosedQueueMissesTheWaiter) {
  const Queue queue = create_queue({}, {"a"});
  Message held = *Consumer{queue}.pop();
  queue.close();
  Consumer in{queue};
  const int fd = in.fd();
  ASSERT_TRUE(
      wait_until([&] { return ack_result(in.try_pop()) == "<empty>" && !is_readable(fd, 0ms); }));
  // An ack has no fence, so it can read `not_full_waiters` from before the waiter set its bit.
  ASSERT_NE(MappedFile{queue}.control().not_full_waiters.fetch_and(0), 0U);
  held.ack();
  ASSERT_TRUE(is_readable(fd));
  EXPECT_EQ(ack_result(in.try_pop()), "<closed>");
}

TEST(Descriptor, EdgeTriggeredEpollMissesNoItem) {
  const Queue queue = create_queue({.capacity = 4});
  const Strings sent = make_numbers(5000);
  Child producer = Child::fork([&] {
    Producer out{queue};
    for (const std::string& item : sent) ASSERT_EQ(out.push(item), Outcome::ok);
  });
  Consumer in{queue};
  const base::FileDescriptor epoll{epoll_create1(EPOLL_CLOEXEC), "epoll_create1"};
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {}};
  ASSERT_EQ(epoll_ctl(epoll.get(), EPOLL_CTL_ADD, in.fd(), &event), 0);
  Strings received;
  while (received.size() < sent.size() &&
         epoll_wait(epoll.get(), &event, 1, kTestTimeout / 1ms) == 1) {
    for (const std::string& item : drain(in)) received.push_back(item);
  }
  EXPECT_EQ(received, sent);
}

}  // namespace
}  // namespace weir::test
