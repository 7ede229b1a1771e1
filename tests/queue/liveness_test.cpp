#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <optional>
#include <thread>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

/// The numbers of descriptors, threads and queue file mappings.
std::vector<std::size_t> count_resources() {
  const std::string maps = read_file("/proc/self/maps");
  std::size_t mappings = 0;
  for (std::size_t offset = 0;
       (offset = maps.find(get_temp_directory(), offset)) != std::string::npos; ++offset) {
    ++mappings;
  }
  return {count_directory_entries("/proc/self/fd"), count_directory_entries("/proc/self/task"),
          mappings};
}

/// Several recheck intervals, unless `WEIR_PAUSE_SECONDS` is set.
std::chrono::milliseconds get_stop_duration() {
  const char* value = std::getenv("WEIR_PAUSE_SECONDS");
  return value != nullptr ? 1000ms * std::stoi(value) : 1200ms;
}

TEST(Liveness, StoppedPeersAreNotRecoveredAndBlockNoPeer) {
  const Queue queue = create_queue({.capacity = 4, .memory = kMiB}, {"held"});
  Child stopped_child = Child::fork([&] {
    Consumer in{queue};
    Producer out{queue};
    Message message = pop_message(in);
    Loan loan = *out.loan(1);
    loan.as<char>() = 'L';
    raise(SIGSTOP);
    EXPECT_EQ(ack_result(std::move(message)), "held");
    EXPECT_EQ(loan.commit(), Outcome::ok);
  });
  wait_or_throw("the child stops", [&] { return get_process_state(stopped_child.pid()) == 'T'; });

  Producer out{queue};
  Consumer in{queue};
  const std::string item = make_payload(100 * kKiB);
  for (const auto end = Clock::now() + get_stop_duration(); Clock::now() < end;) {
    ASSERT_EQ(out.try_push(item), Outcome::ok);
    ASSERT_TRUE(ack_result(in.try_pop()) == item);
    ASSERT_EQ(ack_result(in.pop({.timeout = 10ms})), "<timed_out>");
  }
  EXPECT_EQ(queue.info().consumers.size(), 2U);
  EXPECT_EQ(queue.info().producers.size(), 2U);
  stopped_child.resume();
  EXPECT_EQ(stopped_child.wait(), 0);
  EXPECT_EQ(drain(in), Strings{"L"});
}

TEST(Liveness, ItemIsDeliveredWhenTheWokenConsumerCrashes) {
  for (const std::size_t killed : {0U, 1U}) {
    const Queue queue = create_queue();
    std::array<Child, 2> consumers{fork_blocked_consumer(queue, "a"),
                                   fork_blocked_consumer(queue, "a")};
    for (const Child& consumer : consumers) consumer.stop();
    push_all(queue, {"a"});
    consumers.at(killed).kill();
    consumers.at(1 - killed).resume();
    EXPECT_EQ(consumers.at(1 - killed).wait(), 0);
    Queue::remove("q");
  }
}

TEST(Liveness, StoppedConsumerDoesNotCauseALostWakeUp) {
  for (const std::size_t stopped : {0U, 1U}) {
    const Queue queue = create_queue();
    std::array<Child, 2> consumers{fork_blocked_consumer(queue, "a"),
                                   fork_blocked_consumer(queue, "a")};
    consumers.at(stopped).stop();
    push_all(queue, {"a"});
    EXPECT_EQ(consumers.at(1 - stopped).wait(), 0);
    Queue::remove("q");
  }
}

TEST(Liveness, ZombieProcessIsRecovered) {
  const Queue queue = create_queue({}, {"a"});
  const Child holder = fork_holder(queue, 1);
  holder.signal(SIGKILL);
  Consumer in{queue};
  EXPECT_EQ(consume_items(in, 1), Strings{"a"});
  EXPECT_TRUE(wait_until([&] { return get_process_state(holder.pid()) == 'Z'; }));
}

TEST(Liveness, ExecRequeuesHeldItems) {
  const Queue queue = create_queue({}, {"a"});
  Child holder = Child::fork([&] {
    Consumer in{queue};
    const Message message = pop_message(in);
    execlp("sleep", "sleep", "600", nullptr);
  });
  const std::string name = "/proc/" + std::to_string(holder.pid()) + "/comm";
  wait_or_throw("the child calls exec", [&] { return read_file(name) == "sleep\n"; });
  Consumer in{queue};
  EXPECT_EQ(pop_message(in).attempt(), 2U);
  EXPECT_TRUE(holder.running());
}

TEST(Liveness, ForkedChildDoesNotPreventRecoveryOfItsParent) {
  const Queue queue = create_queue({}, {"a"});
  const Child holder = fork_until_ready([&](const auto& notify_ready) {
    Consumer in{queue};
    const Message message = pop_message(in);
    if (::fork() == 0) sleep_until_killed();  // Killed with the holder's process group.
    notify_ready();
  });
  holder.signal(SIGKILL);
  Consumer in{queue};
  EXPECT_EQ(consume_items(in, 1), Strings{"a"});
}

TEST(Liveness, ForkedChildCannotUseOrInvalidateInheritedHandles) {
  const Queue queue = create_queue({}, {"held", "prefetched"});
  std::optional<Consumer> in{std::in_place, queue, ConsumerOptions{.max_demand = 4}};
  std::optional<Producer> out{queue};
  std::optional<Message> message = pop_message(*in);
  std::optional<Loan> loan = *out->loan(1);
  loan->as<char>() = 'L';
  Child child = Child::fork([&] {
    EXPECT_ERROR(out->push("x"), invalid_state, "fork");
    EXPECT_ERROR(in->try_pop(), invalid_state, "fork");
    EXPECT_ERROR(message->ack(), invalid_state, "fork");
    EXPECT_ERROR(loan->commit(), invalid_state, "fork");
    message.reset();
    loan.reset();
    in.reset();
    out.reset();
    push_all(queue, {"inherited"});
    push_all(Queue::open("q"), {"opened"});
  });
  EXPECT_EQ(child.wait(), 0);
  EXPECT_EQ(drain(queue), (Strings{"inherited", "opened"}));
  EXPECT_EQ(ack_result(std::move(*message)), "held");
  EXPECT_EQ(loan->commit(), Outcome::ok);
  EXPECT_EQ(drain(*in), (Strings{"prefetched", "L"}));
}

TEST(Liveness, HandlesRemainValidAfterTheirThreadsExit) {
  create_queue({}, {"a"});
  std::optional<Consumer> in;
  std::optional<Message> message;
  std::thread([&] { in.emplace(Queue::open("q")); }).join();
  std::thread([&] { message = pop_message(*in); }).join();
  Child other = Child::fork([] {
    EXPECT_EQ(ack_result(Consumer{Queue::open("q")}.pop({.timeout = 250ms})), "<timed_out>");
  });
  EXPECT_EQ(other.wait(), 0);
  std::thread([&] {
    message->ack();
    in.reset();
  }).join();
  const QueueInfo info = Queue::open("q").info();
  EXPECT_EQ(info.depth + info.held + info.consumers.size(), 0U);
}

TEST(Liveness, GlobalHandlesWorkAfterMainReturns) {
  const Queue queue = create_queue();
  Strings command{WEIR_EMULATOR, WEIR_GLOBAL_HANDLES, "q"};
  std::erase(command, "");
  EXPECT_EQ(run(command).status, 0);
  EXPECT_EQ(drain(queue), (Strings{"in main", "past main"}));
}

TEST(Liveness, ClosingAnotherDescriptorDoesNotTriggerRecovery) {
  const Queue queue = create_queue({.memory = kMiB}, {"a"});
  const Child holder = fork_until_ready([&](const auto& notify_ready) {
    Consumer in{queue};
    const Message message = pop_message(in);
    EXPECT_EQ(drain(Queue::open("q")), Strings{});
    EXPECT_FALSE(read_file(queue.info().path).empty());
    notify_ready();
  });
  EXPECT_EQ(drain(queue), Strings{});
  EXPECT_EQ(queue.info().held, 1U);
}

TEST(Liveness, ForkConcurrentWithAttachDoesNotPreventRecovery) {
  const Queue queue = create_queue({.memory = kMiB});
  const Child parent = fork_until_ready([&](const auto& notify_ready) {
    std::vector<Producer> producers;
    std::thread attacher([&] {
      while (producers.size() < 100) producers.emplace_back(queue);
    });
    for (int forks = 0; forks < 20; ++forks) {
      if (::fork() == 0) sleep_until_killed();  // Killed with the parent's process group.
    }
    attacher.join();
    notify_ready();
  });
  parent.signal(SIGKILL);
  EXPECT_TRUE(wait_until([&] { return queue.info().producers.empty(); }));
}

TEST(Process, LibraryThreadsBlockSignals) {
  const Queue queue = create_queue();
  Child child = Child::fork([&] {
    Consumer in{queue};
    ASSERT_GE(in.fd(), 0);
    sigset_t signals{};
    sigaddset(&signals, SIGUSR1);
    ASSERT_EQ(pthread_sigmask(SIG_BLOCK, &signals, nullptr), 0);
    ASSERT_EQ(::kill(getpid(), SIGUSR1), 0);
    EXPECT_EQ(sigwaitinfo(&signals, nullptr), SIGUSR1);
  });
  EXPECT_EQ(child.wait(), 0);
}

TEST(Process, QueueFileNeverUsesAStandardDescriptor) {
  create_queue();
  Child child = Child::fork([] {
    for (const int stream : {0, 1, 2}) close(stream);
    Producer out{Queue::open("q")};
    for (const int stream : {0, 1, 2}) EXPECT_EQ(write(stream, "stray text", 10), -1);
    EXPECT_EQ(out.push("a"), Outcome::ok);
  });
  EXPECT_EQ(child.wait(), 0);
  EXPECT_EQ(drain(Queue::open("q")), Strings{"a"});
}

TEST(Liveness, RepeatedCrashesRecoverOnlyCrashedPeersAndLeakNothing) {
  const Queue queue =
      create_queue({.memory = kMiB, .max_attempts = 1000, .max_peers = 4, .max_held = 512},
                   {"kept", "redelivered"});
  const Child stable = fork_holder(queue, 1);
  const std::size_t file_count = count_directory_entries(get_temp_directory());
  for (std::uint32_t round = 1; round <= 100; ++round) {
    fork_until_ready([&](const auto& notify_ready) {
      Consumer in{queue};
      Producer out{queue};
      const Loan loan = *out.loan(kMiB / 4, {.timeout = kTestTimeout});
      EXPECT_GE(in.fd(), 0);
      const Message message = pop_message(in);
      EXPECT_EQ(message.text(), "redelivered");
      EXPECT_EQ(message.attempt(), round);
      notify_ready();
    }).kill();
  }
  EXPECT_EQ(drain(queue), Strings{"redelivered"});
  EXPECT_EQ(count_directory_entries(get_temp_directory()), file_count);
  EXPECT_EQ(queue.info().consumers.size(), 1U);
}

TEST(Liveness, DetachLeaksNoDescriptorThreadOrMapping) {
  create_queue({.memory = kMiB, .max_held = 1024});
  Child child = Child::fork([] {
    set_descriptor_limit(64);
    Consumer stable{Queue::open("q")};
    const std::vector<std::size_t> baseline = count_resources();
    for (const std::string& item : make_numbers(200)) {
      const Queue queue = Queue::open("q");
      Consumer transient{queue};
      ASSERT_GE(transient.fd(), 0);
      push_all(queue, {item});
      ASSERT_EQ(ack_result(stable.try_pop()), item);
    }
    EXPECT_TRUE(wait_until([&] { return count_resources() == baseline; }))
        << testing::PrintToString(count_resources()) << ", expected "
        << testing::PrintToString(baseline);
  });
  EXPECT_EQ(child.wait(), 0);
}

}  // namespace
}  // namespace weir::test
