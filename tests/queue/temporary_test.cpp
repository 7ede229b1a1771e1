#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <format>
#include <optional>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

ProcessResult run_push_item(const std::string& name, const std::string& item) {
  Strings argv{WEIR_PUSH_ITEM, name, item};
  if (!std::string_view{WEIR_EMULATOR}.empty()) argv.insert(argv.begin(), WEIR_EMULATOR);
  return run(argv);
}

/// An inotify descriptor that becomes readable when the kernel frees the memory of queue `name`,
/// which `pid` has open.
base::FileDescriptor watch_memory(pid_t pid, const std::string& name) {
  base::FileDescriptor events{inotify_init1(IN_CLOEXEC), "inotify_init1"};
  for (const auto& entry : std::filesystem::directory_iterator{std::format("/proc/{}/fd", pid)}) {
    if (read_symlink(entry).string().contains(name) &&
        inotify_add_watch(events.get(), entry.path().c_str(), IN_DELETE_SELF) >= 0) {
      return events;
    }
  }
  throw std::runtime_error(std::format("cannot watch queue {} of process {}", name, pid));
}

class Temporary : public ModeTest {};

TEST_P(Temporary, ForkedChildrenUseItAndAreRecovered) {
  const Queue queue = Queue::create_temporary({.capacity = 2, .mode = GetParam()});
  EXPECT_EQ(Child::fork([&] { push_all(queue, {"a", "b"}); }).wait(), 0);
  Child producer = fork_parked_producer(queue, "c");
  Child holder = fork_holder(queue, 1, kWorker);
  EXPECT_EQ(producer.wait(), 0);
  holder.kill();
  Consumer in{queue, kWorker};
  EXPECT_EQ(drain_attempts(in), (Strings{"a#2", "b#1", "c#1"}));
  // This wait includes a recheck, which must not report the queue as deleted.
  EXPECT_EQ(ack_result(in.pop({.timeout = 300ms})), "<timed_out>");
  EXPECT_FALSE(queue.info().removed);
}

INSTANTIATE_MODES(Temporary, Mode::shared, Mode::broadcast);

TEST(TemporaryQueue, HasAUniqueNameAndNoFile) {
  const Queue first = Queue::create_temporary();
  const Queue second = Queue::create_temporary();
  push_all(first, {"a"});
  EXPECT_NE(first.name(), second.name());
  EXPECT_EQ(drain(Queue::open(second.name())), Strings{});
  EXPECT_EQ(drain(Queue::open_or_create(first.name())), Strings{"a"});
  EXPECT_TRUE(first.info().temporary);
  EXPECT_EQ(first.info().path, "");
  EXPECT_EQ(Queue::list(), Strings{});
  EXPECT_EQ(count_directory_entries(get_temp_directory()), 0U);
  EXPECT_FALSE(create_queue().info().temporary);
}

TEST(TemporaryQueue, NeedsNoQueueDirectory) {
  Child child = Child::fork([] {
    setenv("WEIR_DIR", get_temp_path("missing").c_str(), 1);
    const Queue queue = Queue::create_temporary();
    push_all(Queue::open(queue.name()), {"a"});
    EXPECT_EQ(drain(queue), Strings{"a"});
  });
  EXPECT_EQ(child.wait(), 0);
}

TEST(TemporaryQueue, ExecutedProgramOpensItByNameWhileItExists) {
  std::optional<Queue> queue = Queue::create_temporary();
  const std::string name = queue->name();
  const ProcessResult pushed = run_push_item(name, "a");
  EXPECT_EQ(pushed.status, 0) << pushed.err;
  EXPECT_EQ(drain(*queue), Strings{"a"});
  queue.reset();
  const ProcessResult refused = run_push_item(name, "b");
  EXPECT_EQ(refused.status, 2);
  EXPECT_TRUE(refused.err.contains("does not exist")) << refused.err;
}

TEST(TemporaryQueue, OutlivesItsCreatorAndIsFreedWhenItsLastUserIsKilled) {
  const Shared<std::array<char, limits::kName + 1>> name_buffer;
  Child creator = fork_until_ready([&](const auto& notify_ready) {
    const Queue queue = Queue::create_temporary();
    queue.name().copy(name_buffer->data(), limits::kName);
    push_all(queue, {"a", "b"});
    notify_ready();
  });
  const std::string name = name_buffer->data();
  const base::FileDescriptor freed = watch_memory(creator.pid(), name);
  Child user = fork_until_ready([&](const auto& notify_ready) {
    Consumer in{Queue::open(name)};
    const Message held = pop_message(in);
    notify_ready();
  });
  creator.kill();
  EXPECT_EQ(drain(Queue::open(name)), Strings{"b"});
  EXPECT_FALSE(is_readable(freed.get(), 0ms));
  user.kill();
  EXPECT_TRUE(is_readable(freed.get()));
  EXPECT_ERROR(Queue::open(name), not_found, "does not exist");
  EXPECT_EQ(count_directory_entries(get_temp_directory()), 0U);
}

TEST(TemporaryQueue, IsFreedWithItsLastHandleDespiteAnExecutedChild) {
  std::optional<Queue> queue = Queue::create_temporary();
  const base::FileDescriptor freed = watch_memory(getpid(), queue->name());
  Child unrelated = Child::spawn({"cat"});
  unrelated.write("started");
  wait_or_throw("the child runs", [&] { return unrelated.out() == "started"; });
  push_all(*queue, {"a"});
  std::optional<Message> message = *Consumer{*queue}.pop();
  queue.reset();
  EXPECT_FALSE(is_readable(freed.get(), 0ms));
  EXPECT_EQ(message->text(), "a");
  message.reset();
  EXPECT_TRUE(is_readable(freed.get()));
}

TEST(TemporaryQueue, RemoveClosesItAndResizeIsRejected) {
  const Queue queue = Queue::create_temporary();
  EXPECT_ERROR(Queue::resize(queue.name(), {.capacity = 5}), invalid_argument, "temporary",
               "resize");
  Child consumer = fork_blocked_consumer(queue, "<closed>");
  EXPECT_TRUE(Queue::remove(queue.name()));
  EXPECT_EQ(consumer.wait(), 0);
}

TEST(TemporaryQueue, InvalidOptionsAreRejected) {
  EXPECT_ERROR(Queue::create_temporary({.capacity = 0}), invalid_argument, "capacity", "0");
  EXPECT_ERROR(Queue::create_temporary({.permissions = 0400}), invalid_argument, "permissions",
               "0400");
}

}  // namespace
}  // namespace weir::test
