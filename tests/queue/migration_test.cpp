// Format 1 files must stay readable, so a failure here never calls for new fixtures.
// format1/write_fixture.cpp defines their contents.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <format>
#include <fstream>

#include "format/config.hpp"
#include "queue/format1/fixtures.hpp"
#include "queue/helpers.hpp"

namespace weir::test {
namespace {

std::string get_fixture_name(Mode mode, std::string_view scenario = "") {
  return std::format("{}{}{}", scenario, scenario.empty() ? "" : "_", to_string(mode));
}

Queue open_fixture(Mode mode, std::string_view scenario = "") {
  install_fixture(get_fixture_name(mode, scenario));
  return Queue::open("stored");
}

/// Locks generation bytes of the stored file, as attached peers do, until the result is destroyed.
base::FileDescriptor lock_generations(off_t first, off_t count) {
  base::FileDescriptor file{open(get_temp_path("stored").c_str(), O_RDWR | O_CLOEXEC), "open"};
  struct flock lock{
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = first, .l_len = count, .l_pid = 0};
  if (fcntl(file.get(), F_OFD_SETLK, &lock) != 0) base::throw_system_error("fcntl");
  return file;
}

format::Regions get_stored_regions(const std::string& bytes) {
  format::Config stored{};
  std::memcpy(&stored, bytes.data(), sizeof stored);
  return format::Regions{format::verify("stored", stored, bytes.size())};
}

/// Appends the basic fixture's items that were never delivered.
Strings append_undelivered(Strings expected) {
  expected.push_back("5004/1/id-large/a key/a type/" + std::string(300, 'x'));
  for (int number = 0; number < 150; ++number) {
    expected.push_back(std::format("{}/1////{}", 5005 + number, number));
  }
  return expected;
}

class Format1 : public ModeTest {};

TEST_P(Format1, StoredQueueKeepsItsOptions) {
  const QueueOptions options = open_fixture(GetParam()).options();
  EXPECT_EQ(options.capacity, 200U);
  EXPECT_EQ(options.memory, 65536U);
  EXPECT_EQ(options.max_message, 1000U);
  EXPECT_EQ(options.mode, GetParam());
  EXPECT_EQ(options.overflow, Overflow::park);
  EXPECT_EQ(options.max_attempts, 2U);
  EXPECT_EQ(options.dedup_window, 7U);
  EXPECT_EQ(options.max_peers, 6U);
  EXPECT_EQ(options.max_held, 300U);
  EXPECT_EQ(options.first_sequence, 5000U);
}

TEST_P(Format1, StoredHeldRequeuedAndWaitingItemsAreDeliveredInOrder) {
  EXPECT_EQ(drain_deliveries(open_fixture(GetParam()), "ahead"),
            append_undelivered({"5002/2////held", "5003/2////returned"}));
}

TEST_P(Format1, StoredDeadLetterCanBeRequeued) {
  const Queue queue = open_fixture(GetParam());
  EXPECT_EQ(get_payloads(queue.info().dead), Strings{"dead"});
  drain_deliveries(queue, "ahead");
  EXPECT_EQ(queue.requeue_dead_letters(), 1U);
  EXPECT_EQ(drain_deliveries(queue, "ahead"), Strings{"5001/1/id-dead///dead"});
}

TEST_P(Format1, StoredIdsAreDuplicatesAndANewItemOverwritesNothing) {
  const Queue queue = open_fixture(GetParam());
  Producer out{queue};
  for (const char* id : {"id-acked", "id-dead", "id-large"}) {
    EXPECT_EQ(out.try_push("again", {.id = id}), Outcome::duplicate) << id;
  }
  EXPECT_EQ(out.try_push("new", {.id = "id-new"}), Outcome::ok);
  Strings expected = append_undelivered({"5002/2////held", "5003/2////returned"});
  expected.emplace_back("5155/1/id-new///new");
  EXPECT_EQ(drain_deliveries(queue, "ahead"), expected);
}

TEST_P(Format1, MigratesOnceAndGetsTheNewDefaults) {
  EXPECT_EQ(install_fixture(get_fixture_name(GetParam())).at(offsetof(format::Config, version)), 1);
  ASSERT_EQ(chmod(get_temp_path("stored").c_str(), 0664), 0);
  EXPECT_EQ(Queue::list(), Strings{"stored"});
  const Queue queue = Queue::open_or_create("stored", {.capacity = 200});
  EXPECT_EQ(read_file(get_temp_path("stored")).at(offsetof(format::Config, version)), 2);
  EXPECT_EQ(count_directory_entries(get_temp_directory()), 1U);
  EXPECT_EQ(queue.options().backoff, 200ms);
  EXPECT_EQ(queue.options().max_backoff, 30s);
  EXPECT_EQ(queue.options().permissions, 0664U);
  EXPECT_NE(queue.info().instance_id, std::string(32, '0'));
  EXPECT_EQ(Queue::open("stored").info().instance_id, queue.info().instance_id);
}

TEST_P(Format1, KilledPeersItemsAreRecoveredIncludingTheExclusiveRing) {
  const std::string bytes = install_fixture(get_fixture_name(GetParam(), "killed"));
  // The last item, with sequence 10194, is only in the exclusive ring.
  const format::Regions regions = get_stored_regions(bytes);
  const std::size_t slot_offset =
      (10194 * sizeof(std::uint64_t)) % (regions.exclusive_ring - regions.ring);
  ASSERT_NE(bytes.substr(regions.exclusive_ring + slot_offset, 8), std::string(8, '\0'));

  const Queue queue = Queue::open("stored");
  const QueueInfo info = queue.info();
  EXPECT_EQ(info.pushed, 5195U);
  EXPECT_EQ(info.held + info.producers.size() + info.consumers.size() + info.dispatchers.size(),
            0U);
  Strings expected{"10002/2////held", "10003/1////prefetched", "10004/1////prefetched too"};
  for (int number = 0; number < 190; ++number)
    expected.push_back(std::format("{}/1////{}", 10005 + number, number));
  EXPECT_EQ(drain_deliveries(queue, "ahead"), expected);
  EXPECT_EQ(queue.requeue_dead_letters(), 2U);
  EXPECT_EQ(drain_deliveries(queue, "ahead"),
            (Strings{"10000/1//a key/a type/dead", "10001/1////held on its last attempt"}));
  EXPECT_EQ(queue.info().used_bytes, 0U);
}

TEST_P(Format1, WrappedIdLogKeepsItsWindow) {
  Producer out{open_fixture(GetParam(), "killed")};
  for (int number = 93; number < 100; ++number)
    EXPECT_EQ(out.try_push("again", {.id = std::format("id-{}", number)}), Outcome::duplicate)
        << number;
  EXPECT_EQ(out.try_push("again", {.id = "id-92"}), Outcome::ok);
}

TEST_P(Format1, ParkedPushOfAKilledProducerIsNeverAdmitted) {
  const Queue queue = open_fixture(GetParam(), "parked");
  EXPECT_EQ(peek_parked(queue), Strings{});
  EXPECT_EQ(count_free_slots(queue), 0U);
  EXPECT_EQ(drain_deliveries(queue, "ahead"), (Strings{"5000/1////a", "5001/1////b"}));
  EXPECT_EQ(count_free_slots(queue), 2U);
  EXPECT_EQ(Producer{queue}.try_push("retried", {.id = "id-parked"}), Outcome::ok);
}

TEST_P(Format1, ClosedQueueStaysClosedAndKeepsItsItems) {
  const Queue queue = open_fixture(GetParam(), "closed");
  EXPECT_EQ(Producer{queue}.try_push("a"), Outcome::closed);
  EXPECT_EQ(get_payloads(queue.info().dead), Strings{"dead"});
  EXPECT_EQ(drain_deliveries(queue, "ahead"), (Strings{"5001/2////held", "5002/1////waiting"}));
  EXPECT_EQ(ack_result(Consumer{queue, {.name = "ahead"}}.try_pop()), "<closed>");
}

TEST_P(Format1, IsRefusedAndUnmodifiedWhileAnOldPeerIsAttached) {
  const std::string bytes = install_fixture(get_fixture_name(GetParam(), "killed"));
  {
    const base::FileDescriptor producer_lock = lock_generations(1, 1);
    EXPECT_ERROR(Queue::open("stored"), busy, "format 1", "older release", "producer",
                 "write_fixture");
    EXPECT_ERROR(Queue::open_or_create("stored"), busy, "format 1");
    EXPECT_ERROR(Queue::resize("stored", {.capacity = 500}), busy, "format 1");
  }
  {
    // A peer that is attaching has locked its generation, and has no slot yet.
    const base::FileDescriptor attaching_lock = lock_generations(1000, 1);
    EXPECT_ERROR(Queue::open("stored"), busy, "format 1", "older release");
  }
  EXPECT_TRUE(read_file(get_temp_path("stored")) == bytes);
  EXPECT_EQ(count_directory_entries(get_temp_directory()), 1U);
  EXPECT_EQ(drain_deliveries(Queue::open("stored"), "ahead").size(), 193U);
}

TEST_P(Format1, ResizeMigratesInOneStep) {
  install_fixture(get_fixture_name(GetParam()));
  const Queue queue = Queue::resize("stored", {.capacity = 5000, .backoff = 0s});
  EXPECT_EQ(queue.options().capacity, 5000U);
  EXPECT_EQ(queue.options().backoff, 0s);
  EXPECT_EQ(drain_deliveries(queue, "ahead"),
            append_undelivered({"5002/2////held", "5003/2////returned"}));
}

TEST_P(Format1, ConcurrentOpenersShareOneMigratedQueue) {
  for (int round = 0; round < 5; ++round) {
    install_fixture(get_fixture_name(GetParam()));
    std::vector<Child> openers = fork_children(4, [] { push_all(Queue::open("stored"), {"x"}); });
    for (Child& opener : openers) EXPECT_EQ(opener.wait(), 0);
    EXPECT_EQ(drain_deliveries(Queue::open("stored"), "ahead").size(), 153U + 4);
    Queue::remove("stored");
  }
}

TEST_P(Format1, IsRemovedWithoutAMigration) {
  install_fixture(get_fixture_name(GetParam()));
  const base::FileDescriptor producer_lock = lock_generations(1, 1);
  EXPECT_TRUE(Queue::remove("stored"));
  EXPECT_EQ(count_directory_entries(get_temp_directory()), 0U);
}

INSTANTIATE_MODES(Format1, Mode::shared, Mode::broadcast, Mode::dispatched);

TEST(Format1Broadcast, StoredSubscriptionsKeepTheirPositions) {
  const Queue queue = open_fixture(Mode::broadcast);
  drain_deliveries(queue, "ahead");
  EXPECT_EQ(drain_deliveries(queue, "behind"),
            append_undelivered({"5000/1/id-acked///acked", "5001/1/id-dead///dead",
                                "5002/1////held", "5003/1////returned"}));
}

TEST(Format1Broadcast, NextSubscriberAdoptsAVacantSubscription) {
  const Queue queue = open_fixture(Mode::broadcast, "vacant");
  EXPECT_EQ(get_payloads(queue.info().dead), (Strings{"orphaned", "dead"}));
  Consumer in{queue};
  EXPECT_EQ(drain_attempts(in), (Strings{"returned#2", "waiting#1"}));
  EXPECT_EQ(queue.requeue_dead_letters(), 2U);
  EXPECT_EQ(drain_attempts(in), (Strings{"orphaned#1", "dead#1"}));
}

TEST(Format1Dispatched, KilledDispatchersItemsKeepTheOrderOfTheirKey) {
  const Queue queue = open_fixture(Mode::dispatched, "partitioned");
  Consumer in{queue, {.max_demand = 8, .partition = 0}};
  Dispatcher dispatcher{queue, policy::Partition{1}};
  Strings delivered;
  while (dispatcher.step() != 0) delivered.append_range(drain_attempts(in));
  EXPECT_EQ(delivered, (Strings{"held#2", "routed#1", "unrouted#1", "unclaimed#1"}));
}

TEST(Format1DropOldest, KeepsItsItemsAndCountAndStillDrops) {
  for (const Mode mode : {Mode::shared, Mode::broadcast}) {
    const Queue queue = open_fixture(mode, "drop_oldest");
    EXPECT_EQ(queue.info().dropped, 7U);
    push_all(queue, {"10"});
    EXPECT_EQ(queue.info().dropped, 8U);
    EXPECT_EQ(drain_deliveries(queue, "ahead"),
              (Strings{"5000/2////held", "5009/1////8", "5010/1////9", "5011/1////10"}));
    Queue::remove("stored");
  }
}

TEST(Format1File, CorruptedOrTruncatedOneIsRejectedAndUnmodified) {
  const std::string bytes = read_fixture("shared");
  std::string bad_header = bytes;
  ++bad_header.at(offsetof(format::Config, capacity));
  for (const auto& [content, term] :
       {std::pair{bad_header, "header"}, {bytes.substr(0, bytes.size() - 16), "truncated"}}) {
    std::ofstream{get_temp_path("stored"), std::ios::binary} << content;
    EXPECT_ERROR(Queue::open("stored"), corrupted, term);
    EXPECT_TRUE(read_file(get_temp_path("stored")) == content);
  }
}

TEST(Format1File, ReplacedFileIsMarkedAsDeletedForOldProcesses) {
  const std::string bytes = install_fixture("shared");
  const base::FileDescriptor old_file{open(get_temp_path("stored").c_str(), O_RDONLY), "open"};
  const auto is_marked = [&] {
    std::uint64_t push_flags = 0;
    const std::size_t offset =
        get_stored_regions(bytes).control + offsetof(format::FastPathFlags, push_flags);
    EXPECT_EQ(pread(old_file.get(), &push_flags, sizeof push_flags, static_cast<off_t>(offset)), 8);
    return (push_flags & format::Control::kUnlinked) != 0;
  };
  EXPECT_FALSE(is_marked());
  EXPECT_FALSE(Queue::open("stored").info().removed);
  EXPECT_TRUE(is_marked());
}

}  // namespace
}  // namespace weir::test
