#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "queue/format1/fixtures.hpp"
#include "queue/helpers.hpp"

namespace weir::test {
namespace {

/// Unshares the mount namespace, and the PID namespace of later children.
bool enter_container() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  if (unshare(CLONE_NEWNS | CLONE_NEWPID | (user == 0 ? 0 : CLONE_NEWUSER)) != 0) return false;
  if (user != 0) {
    std::ofstream("/proc/self/setgroups") << "deny";
    std::ofstream("/proc/self/uid_map") << "0 " << user << " 1";
    std::ofstream("/proc/self/gid_map") << "0 " << group << " 1";
  }
  return mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

/// Runs `body` as PID 1 of a container, which is killed with the returned process.
Child fork_in_container(const std::function<void()>& body) {
  return Child::fork([&] {
    ASSERT_TRUE(enter_container());
    Child init = Child::fork([&] {
      ASSERT_EQ(getpid(), 1);
      ASSERT_EQ(mount("proc", "/proc", "proc", 0, nullptr), 0);
      body();
    });
    EXPECT_EQ(init.wait(), 0);
  });
}

class Containers : public testing::Test {
  void SetUp() override {
    if (Child::fork([] { _exit(enter_container() ? 0 : 1); }).wait() != 0) {
      GTEST_SKIP() << "this user cannot create namespaces";
    }
  }
};

TEST_F(Containers, OnlyTheCrashedOfTwoPeersWithTheSamePidIsRecovered) {
  const Queue queue = create_queue({}, {"kept", "orphaned"});
  const auto hold_one = [] {
    Consumer in{Queue::open("q")};
    const Message message = pop_message(in);
    sleep_until_killed();
  };
  const Child survivor = fork_in_container(hold_one);
  wait_or_throw("one is held", [&] { return queue.info().held == 1; });
  Child crashing = fork_in_container(hold_one);
  wait_or_throw("both are held", [&] { return queue.info().held == 2; });
  for (const ConsumerInfo& consumer : queue.info().consumers) EXPECT_EQ(consumer.pid, 1);

  Child successor = fork_in_container([] {
    Consumer in{Queue::open("q")};
    EXPECT_EQ(consume_items(in, 1), Strings{"orphaned"});
    EXPECT_EQ(ack_result(in.pop({.timeout = 250ms})), "<timed_out>");
  });
  wait_or_throw("the successor is attached", [&] { return queue.info().consumers.size() == 3; });
  crashing.kill();
  EXPECT_EQ(successor.wait(), 0);
  EXPECT_EQ(queue.info().held, 1U);
}

TEST_F(Containers, ParkedPushFromAnotherPidNamespaceIsAdmittedOnlyIfAlive) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  Child dead = fork_parked_producer(queue, "dead");
  Child alive = fork_parked_producer(queue, "alive");
  dead.kill();
  Child consumer = fork_in_container([] {
    Consumer in{Queue::open("q")};
    EXPECT_EQ(consume_items(in, 2), (Strings{"a", "alive"}));
  });
  EXPECT_EQ(consumer.wait(), 0);
  EXPECT_EQ(alive.wait(), 0);
}

TEST_F(Containers, PidReuseDoesNotPreventRecovery) {
  const Queue queue = create_queue({}, {"a"});
  Child container = fork_in_container([&] {
    Child holder = fork_holder(queue, 1);
    holder.kill();
    std::ofstream("/proc/sys/kernel/ns_last_pid") << holder.pid() - 1;  // Per PID namespace.
    const Child pid_reuser = Child::fork(sleep_until_killed);
    ASSERT_EQ(pid_reuser.pid(), holder.pid());
    EXPECT_EQ(queue.info().consumers.size(), 0U);
    EXPECT_EQ(drain(queue), Strings{"a"});
  });
  EXPECT_EQ(container.wait(), 0);
}

TEST_F(Containers, QueueLargerThanItsFileSystemIsRejectedAndDefaultsFit) {
  Child container = fork_in_container([] {
    ASSERT_EQ(mount("tmpfs", get_temp_directory().c_str(), "tmpfs", 0, "size=64000000"), 0);
    EXPECT_ERROR(create_queue({.memory = 128'000'000}), no_space, "memory", get_temp_directory());
    EXPECT_EQ(count_directory_entries(get_temp_directory()), 0U);

    // With the file system full, a page that creation had not reserved would raise SIGBUS.
    const Queue queue = create_queue();
    std::ofstream(get_temp_path("filler")) << make_payload(64'000'000);
    for (int lap = 0; lap < 3; ++lap) {
      push_all(queue, Strings(15, make_payload(kMiB)));
      EXPECT_EQ(drain(queue).size(), 15U);
    }
  });
  EXPECT_EQ(container.wait(), 0);
}

TEST_F(Containers, ResizeOrMigrationOnAFullFileSystemFailsAndChangesNothing) {
  Child container = fork_in_container([] {
    ASSERT_EQ(mount("tmpfs", get_temp_directory().c_str(), "tmpfs", 0, "size=8000000"), 0);
    const Queue queue = create_queue({.memory = kMiB, .max_held = 1024}, {"a"});
    const std::string stored_bytes = install_fixture("shared");
    const std::string queue_bytes = read_file(get_temp_path("q"));
    std::ofstream(get_temp_path("filler")) << make_payload(8'000'000);

    EXPECT_ERROR(Queue::resize("q", {.capacity = 5}), no_space, "resize", "free",
                 get_temp_directory());
    EXPECT_ERROR(Queue::open("stored"), no_space, "migration", "free", get_temp_directory());
    EXPECT_TRUE(read_file(get_temp_path("q")) == queue_bytes);
    EXPECT_TRUE(read_file(get_temp_path("stored")) == stored_bytes);
    EXPECT_EQ(count_directory_entries(get_temp_directory()), 3U);

    std::filesystem::remove(get_temp_path("filler"));
    EXPECT_EQ(drain(Queue::resize("q", {.capacity = 5})), Strings{"a"});
    EXPECT_EQ(drain(Queue::open("stored")).size(), 153U);
  });
  EXPECT_EQ(container.wait(), 0);
}

}  // namespace
}  // namespace weir::test
