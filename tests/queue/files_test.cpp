#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

namespace fs = std::filesystem;

void write_file(const std::string& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

/// Returns the path and contents of a small queue that no process has open.
std::pair<std::string, std::string> create_queue_file() {
  const std::string path = create_queue({.memory = kMiB, .max_held = 1024}, {"a"}).info().path;
  return {path, read_file(path)};
}

void expect_rejected_and_unmodified(const std::string& path, const std::string& bytes,
                                    ErrorCode code, const std::string& term) {
  write_file(path, bytes);
  EXPECT_ERROR(Queue::open("q"), code, term);
  EXPECT_ERROR(Queue::open_or_create("q"), code, term);
  EXPECT_ERROR(Queue::create("q"), already_exists, path);
  EXPECT_TRUE(read_file(path) == bytes);
}

TEST(Options, DefaultsAreAsDocumented) {
  const QueueOptions options = create_queue().options();
  EXPECT_EQ(options.capacity, 1024U);
  EXPECT_EQ(options.memory, 16 * kMiB);
  EXPECT_EQ(options.max_message, kMiB);
  EXPECT_TRUE(options.mode == Mode::shared);
  EXPECT_TRUE(options.overflow == Overflow::park);
  EXPECT_EQ(options.max_attempts, 5U);
  EXPECT_EQ(options.dedup_window, 4096U);
  EXPECT_EQ(options.max_peers, 128U);
  EXPECT_EQ(options.backoff, 200ms);
  EXPECT_EQ(options.max_backoff, 30s);
  EXPECT_EQ(options.expected_producers, 0U);
  EXPECT_TRUE(ConsumerOptions{}.ack_timeout.forever());
  EXPECT_EQ(ConsumerOptions{}.keep_latest, 0U);
  EXPECT_EQ(ConsumerOptions{}.max_demand, 1U);
  EXPECT_FALSE(ConsumerOptions{}.manual);
  EXPECT_TRUE(PushOptions{}.timeout.forever());
  EXPECT_TRUE(WaitOptions{}.timeout.forever());
}

TEST(Options, MemoryAndMaxMessageDefaultsDeriveFromEachOther) {
  EXPECT_EQ(Queue::create("a", {.max_message = 4 * kMiB}).options().memory, 32 * kMiB);
  EXPECT_EQ(Queue::create("b", {.max_message = 64}).options().memory, 16 * kMiB);
  EXPECT_EQ(Queue::create("c", {.memory = kMiB}).options().max_message, kMiB / 4);
}

TEST(Options, AreReadBackByAnotherHandle) {
  const Queue queue =
      create_queue({7, 2 * kMiB, 1000, Mode::broadcast, Overflow::drop_oldest, 3, 9, 5});
  const QueueInfo info = Queue::open("q").info();
  EXPECT_EQ(info.name, "q");
  EXPECT_EQ((std::vector{info.capacity, info.memory, info.max_message, info.max_attempts,
                         info.dedup_window, info.max_peers}),
            (std::vector<std::size_t>{7, 2 * kMiB, 1000, 3, 9, 5}));
  EXPECT_EQ(to_string(info.mode), "broadcast");
  EXPECT_EQ(to_string(info.overflow), "drop_oldest");
}

TEST(Options, InvalidValueIsRejectedByNameAndCreatesNoFile) {
  const std::pair<QueueOptions, std::string> cases[] = {
      {{.capacity = 0}, "capacity"},
      {{.capacity = limits::kCapacity + 1}, "capacity"},
      {{.capacity = SIZE_MAX}, "capacity"},
      {{.memory = 0}, "memory"},
      {{.memory = SIZE_MAX}, "memory"},
      {{.memory = kMiB, .max_message = 2 * kMiB}, "max_message"},
      {{.max_message = SIZE_MAX}, "max_message"},
      {{.mode = Mode::dispatched, .overflow = Overflow::drop_oldest}, "drop_oldest"},
      {{.max_attempts = 0}, "max_attempts"},
      {{.max_attempts = limits::kAttempts + 1}, "max_attempts"},
      {{.dedup_window = limits::kDedupWindow + 1}, "dedup_window"},
      {{.max_peers = 0}, "max_peers"},
      {{.max_peers = limits::kPeers + 1}, "max_peers"},
      {{.max_held = 0}, "max_held"},
      {{.first_sequence = UINT64_MAX}, "first_sequence"},
      {{.expected_producers = SIZE_MAX}, "expected_producers"},
  };
  for (const auto& [options, option] : cases) {
    EXPECT_ERROR(create_queue(options), invalid_argument, option);
  }
  EXPECT_EQ(count_directory_entries(get_temp_directory()), 0U);
}

TEST(Files, CreateRejectsAnExistingQueueAndOpenAMissingQueue) {
  EXPECT_ERROR(Queue::open("orders"), not_found, "'orders'");
  push_all(Queue::create("orders"), {"a"});
  EXPECT_ERROR(Queue::create("orders"), already_exists, "'orders'");
  EXPECT_EQ(drain(Queue::open("orders")), Strings{"a"});
}

TEST(Files, OpenOrCreateNamesTheOptionThatDiffersAndBothValues) {
  const std::string path = create_queue({.capacity = 77, .max_attempts = 13}).info().path;
  const std::string original = read_file(path);
  const auto reopen = [](const QueueOptions& options) {
    (void)Queue::open_or_create("q", options);
  };
  EXPECT_ERROR(reopen({.capacity = 1024}), already_exists, "capacity", "77", "1024");
  EXPECT_ERROR(reopen({.max_attempts = 29}), already_exists, "max_attempts", "13", "29");
  EXPECT_ERROR(reopen({.mode = Mode::broadcast}), already_exists, "mode", "shared", "broadcast");
  EXPECT_ERROR(reopen({.overflow = Overflow::drop_oldest}), already_exists, "park", "drop_oldest");
  EXPECT_ERROR(reopen({.memory = 8 * kMiB}), already_exists, "memory", "8388608");
  EXPECT_ERROR(reopen({.max_message = 100}), already_exists, "max_message", "100");
  EXPECT_ERROR(reopen({.dedup_window = 1}), already_exists, "dedup_window", "4096");
  EXPECT_ERROR(reopen({.max_peers = 9}), already_exists, "max_peers", "9", "128");
  EXPECT_ERROR(reopen({.backoff = 1s}), already_exists, "backoff", "200 ms", "1000 ms");
  EXPECT_ERROR(reopen({.max_backoff = 1s}), already_exists, "max_backoff", "30000 ms", "1000 ms");
  EXPECT_ERROR(reopen({.expected_producers = 3}), already_exists, "expected_producers", "3");
  EXPECT_NO_THROW(reopen({}));
  EXPECT_NO_THROW(reopen({.capacity = 77}));
  EXPECT_TRUE(read_file(path) == original);
}

TEST(Files, ConcurrentCreatorsShareOneQueue) {
  std::vector<Child> creators =
      fork_children(8, [] { push_all(Queue::open_or_create("q"), {"x"}); });
  for (Child& creator : creators) EXPECT_EQ(creator.wait(), 0);
  EXPECT_EQ(drain(Queue::open("q")), Strings(8, "x"));
}

TEST(Files, InstanceIdIdentifiesOneCreationOfAName) {
  const std::string first_id = create_queue().info().instance_id;
  EXPECT_EQ(first_id.size(), 32U);
  EXPECT_EQ(first_id.find_first_not_of("0123456789abcdef"), std::string::npos);
  EXPECT_EQ(Queue::open("q").info().instance_id, first_id);
  Queue::remove("q");
  EXPECT_NE(create_queue().info().instance_id, first_id);
}

TEST(Files, QueueOutlivesEveryProcess) {
  EXPECT_EQ(Child::fork([] { create_queue({}, {"a", "b"}); }).wait(), 0);
  EXPECT_EQ(drain(Queue::open("q")), (Strings{"a", "b"}));
}

TEST(Files, RemoveClosesTheQueueFirst) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  Child producer = fork_parked_producer(queue, "b", Outcome::closed);
  EXPECT_TRUE(Queue::remove("q"));
  EXPECT_EQ(producer.wait(), 0);
  EXPECT_TRUE(queue.closed());
  EXPECT_TRUE(queue.info().removed);
  EXPECT_FALSE(Queue::remove("q"));
  EXPECT_EQ(count_directory_entries(get_temp_directory()), 0U);
}

TEST(Files, ListReturnsOnlyQueuesSortedByName) {
  for (const char* name : {"b", "c", "a"}) (void)Queue::create(name, {.memory = kMiB});
  write_file(get_temp_path("notes"), make_payload(10000));
  fs::create_directory(get_temp_path("directory"));
  ASSERT_EQ(mkfifo(get_temp_path("pipe").c_str(), 0600), 0);
  EXPECT_EQ(Queue::list(), (Strings{"a", "b", "c"}));
}

TEST(Files, PosixLockOnAForeignFileSurvivesEveryCall) {
  (void)Queue::create("orders");
  // The same size as a queue, so that only its content distinguishes it.
  write_file(get_temp_path("q"), std::string(fs::file_size(get_temp_path("orders")), 'x'));
  const base::FileDescriptor file{open(get_temp_path("q").c_str(), O_RDWR), "open"};
  ASSERT_EQ(lockf(file.get(), F_TLOCK, 0), 0);
  const auto is_locked = [&] {
    return Child::fork([&] { EXPECT_NE(lockf(file.get(), F_TEST, 0), 0); }).wait() == 0;
  };
  EXPECT_EQ(Queue::list(), Strings{"orders"});
  EXPECT_TRUE(is_locked());
  EXPECT_ERROR(Queue::open("q"), invalid_argument, "not a weir queue");
  EXPECT_ERROR(Queue::open_or_create("q"), invalid_argument, "not a weir queue");
  EXPECT_ERROR(Queue::remove("q"), invalid_argument, "not a weir queue");
  EXPECT_TRUE(is_locked());
}

TEST(Files, ListDoesNotOpenAFileWhoseSizeNoQueueHas) {
  write_file(get_temp_path("small"), make_payload(8192));
  write_file(get_temp_path("odd"), make_payload(kMiB + 1));
  const base::FileDescriptor events{inotify_init1(IN_NONBLOCK), "inotify_init1"};
  ASSERT_GE(inotify_add_watch(events.get(), get_temp_path("small").c_str(), IN_OPEN), 0);
  ASSERT_GE(inotify_add_watch(events.get(), get_temp_path("odd").c_str(), IN_OPEN), 0);
  EXPECT_EQ(Queue::list(), Strings{});
  inotify_event event{};
  EXPECT_EQ(read(events.get(), &event, sizeof event), -1);
  EXPECT_EQ(read_file(get_temp_path("small")).size(), 8192U);
  EXPECT_GT(read(events.get(), &event, sizeof event), 0);
}

TEST(Files, InvalidNamesAreRejected) {
  using Case = std::pair<std::string, std::string>;  // A name, and a term of its error.
  const std::string too_long(300, 'n');
  const Case cases[] = {{"../x", "/"}, {"a/b", "/"},      {"", "empty"},           {".", "."},
                        {"..", ".."},  {too_long, "300"}, {{"a\0b", 3}, "control"}};
  for (const auto& [name, term] : cases) {
    EXPECT_ERROR(Queue::create(name), invalid_argument, "name", term) << name;
    EXPECT_ERROR(Queue::open(name), invalid_argument, "name", term) << name;
    EXPECT_ERROR(Queue::remove(name), invalid_argument, "name", term) << name;
  }
  EXPECT_EQ(count_directory_entries(get_temp_directory()), 0U);
  const std::string longest(limits::kName, 'n');
  EXPECT_EQ(Queue::create(longest).name(), longest);
}

TEST(Files, SymlinkIsRejected) {
  const std::string path = create_queue_file().first;
  fs::rename(path, get_temp_path("target"));
  fs::create_symlink(get_temp_path("target"), path);
  EXPECT_ERROR(Queue::open("q"), invalid_argument, path, "link");
  fs::remove(get_temp_path("target"));
  EXPECT_ERROR(Queue::open_or_create("q"), invalid_argument, path, "link");
  EXPECT_FALSE(fs::exists(get_temp_path("target")));
}

TEST(Files, FifoOrDirectoryIsRejected) {
  const std::string path = create_queue_file().first;
  fs::remove(path);
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_ERROR(Queue::open("q"), invalid_argument, path);
  fs::remove(path);
  fs::create_directory(path);
  EXPECT_ERROR(Queue::open("q"), invalid_argument, path);
}

TEST(Files, ForeignFileIsRejectedAndUnmodified) {
  const std::string path = create_queue_file().first;
  for (const std::size_t size : {0U, 5U, 100000U}) {
    expect_rejected_and_unmodified(path, make_payload(size), invalid_argument, "not a weir queue");
    EXPECT_ERROR(Queue::remove("q"), invalid_argument, "not a weir queue");
    EXPECT_TRUE(fs::exists(path));
  }
}

TEST(Files, TruncatedFileIsRejectedAndUnmodified) {
  const auto [path, bytes] = create_queue_file();
  for (const std::size_t size : {bytes.size() - 1, bytes.size() / 2, std::size_t{4096}}) {
    expect_rejected_and_unmodified(path, bytes.substr(0, size), corrupted, std::to_string(size));
  }
  EXPECT_TRUE(Queue::remove("q"));
}

TEST(Files, OtherFormatVersionIsRejectedAndUnmodified) {
  constexpr std::size_t kVersionOffset = 8;  // After the magic number, in every version.
  auto [path, bytes] = create_queue_file();
  bytes[kVersionOffset] = 99;
  expect_rejected_and_unmodified(path, bytes, version_mismatch, "version 99");
  EXPECT_TRUE(Queue::remove("q"));
}

TEST(Files, PermissionsDefaultTo0600AndIgnoreTheUmask) {
  for (const mode_t mask : {0000U, 0077U, 0277U}) {
    const mode_t original = umask(mask);
    const std::string plain = Queue::create("plain").info().path;
    const std::string custom = Queue::create("custom", {.permissions = 0660}).info().path;
    umask(original);
    EXPECT_EQ(static_cast<int>(fs::status(plain).permissions()), 0600);
    EXPECT_EQ(static_cast<int>(fs::status(custom).permissions()), 0660);
    Queue::remove("plain");
    Queue::remove("custom");
  }
}

TEST(Files, PermissionErrorNamesPathOwnerAndMode) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  fs::permissions(get_temp_directory(), fs::perms::all);
  const std::string path = create_queue().info().path;
  const Queue shared = Queue::create("shared", {.permissions = 0666});
  Child child = Child::fork([&] {
    switch_to_nobody();
    EXPECT_ERROR(Queue::open("q"), permission_denied, path, "owner 0", "0600");
    push_all(Queue::open("shared"), {"from nobody"});
  });
  EXPECT_EQ(child.wait(), 0);
  EXPECT_EQ(drain(shared), Strings{"from nobody"});
}

TEST(Files, RemoveOrResizeByANonOwnerInAStickyDirectoryChangesNothing) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  fs::permissions(get_temp_directory(), fs::perms::all | fs::perms::sticky_bit);
  const Queue queue = create_queue({.permissions = 0666}, {"a"});
  ASSERT_EQ(chown(get_temp_path("q").c_str(), 0, kNobody), 0);
  Child child = Child::fork([&] {
    switch_to_nobody();
    EXPECT_ERROR(Queue::remove("q"), permission_denied, "delete", get_temp_path("q"));
    EXPECT_ERROR(Queue::resize("q", {.capacity = 5}), permission_denied, "resize",
                 get_temp_path("q"));
  });
  EXPECT_EQ(child.wait(), 0);
  EXPECT_FALSE(queue.closed());
  EXPECT_EQ(Queue::open("q").options().capacity, 1024U);
  EXPECT_EQ(count_directory_entries(get_temp_directory()), 1U);
  push_all(queue, {"b"});
  EXPECT_EQ(drain(Queue::open("q")), (Strings{"a", "b"}));
}

TEST(Files, UnlinkIsReportedToAttachedPeers) {
  const Queue queue = create_queue();
  Producer out{queue};
  Child consumer = Child::fork([&] {
    Consumer in{queue};
    EXPECT_ERROR(consume_items(in, 2000), removed, "deleted");
  });
  wait_until_blocked(queue, consumer);
  fs::remove(queue.info().path);
  const Queue replacement = create_queue();
  EXPECT_EQ(consumer.wait(), 0);
  EXPECT_TRUE(wait_until(
      [&] { return throws_error([&] { (void)out.try_push("x"); }, removed, {"deleted"}); }));
  EXPECT_TRUE(queue.info().removed);
  EXPECT_EQ(replacement.info().pushed, 0U);
}

TEST(Files, AttachBeyondMaxPeersFailsUntilAPeerExits) {
  const Queue queue = create_queue({.max_peers = 2});
  const Producer out{queue};
  Child consumer = fork_holder(queue, 0);
  EXPECT_ERROR(Consumer{queue}, limit_exceeded, "max_peers", "2");
  consumer.kill();
  EXPECT_NO_THROW(Consumer{queue});
}

}  // namespace
}  // namespace weir::test
