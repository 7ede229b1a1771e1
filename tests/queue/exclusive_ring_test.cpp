// After 128 uncontended pushes, a producer switches to the exclusive ring, which another producer
// must revoke before it can push. Each test checks in the file that the ring was used.

#include <linux/seccomp.h>
#include <sys/syscall.h>

#include <array>

#include "queue/helpers.hpp"
#include "queue/mapped_file.hpp"

namespace weir::test {
namespace {

void deny_membarrier() {
  filter_system_calls({SYS_membarrier}, SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_ALLOW);
}

/// Stops the exclusive ring's owner at an arbitrary instruction, then pushes and closes from
/// another process.
void revoke_from_stopped_owner(const std::function<void()>& prepare_owner,
                               const std::function<void()>& prepare_contender) {
  for (int round = 0; round < 10; ++round) {
    const Queue queue = create_queue({.capacity = 100000});
    const Counter admitted;
    Child owner = Child::fork([&] {
      prepare_owner();
      Producer out{queue};
      while (out.push(std::to_string(*admitted)) == Outcome::ok) ++*admitted;
    });
    wait_or_throw("the owner has pushed 1,000 items", [&] { return *admitted > 1000; });
    owner.stop();
    const std::int64_t before = *admitted;
    ASSERT_NE(MappedFile{queue}.read_exclusive_ring().at(static_cast<std::size_t>(before - 1)), 0U);
    const Counter contender_pushed;
    Child contender = Child::fork([&] {
      prepare_contender();
      if (round % 2 == 0) *contender_pushed = Producer{queue}.try_push("contender") == Outcome::ok;
      queue.close();
    });
    ASSERT_EQ(contender.wait(), 0);
    const Strings items = drain(queue);
    owner.resume();
    ASSERT_EQ(owner.wait(), 0);

    ASSERT_EQ(drain(queue), Strings{});
    ASSERT_LE(*admitted, before + 1);
    Strings expected = make_numbers(static_cast<std::size_t>(*admitted));
    if (*contender_pushed != 0) expected.emplace_back("contender");
    ASSERT_TRUE(items == expected) << items.size() << ", expected " << expected.size();
    Queue::remove("q");
  }
}

TEST(ExclusiveRing, PreservesOrderAcrossOwnershipChanges) {
  for (const Mode mode : {Mode::shared, Mode::broadcast}) {
    const Queue queue = create_queue({.capacity = 1500, .mode = mode});
    Consumer in{queue, {.max_demand = 8}};
    for (std::size_t run_length = 120; run_length < 500; run_length += run_length < 140 ? 1 : 90) {
      std::array<Producer, 2> producers{Producer{queue}, Producer{queue}};
      const Strings items = make_numbers(3 * run_length);
      const auto ring_before = MappedFile{queue}.read_exclusive_ring();
      for (std::size_t index = 0; index < items.size(); ++index) {
        ASSERT_EQ(producers.at(index / run_length % 2).try_push(items[index]), Outcome::ok);
      }
      ASSERT_EQ(drain(in), items) << run_length;
      ASSERT_TRUE(run_length < 140 || MappedFile{queue}.read_exclusive_ring() != ring_before)
          << run_length;
    }
    Queue::remove("q");
  }
}

TEST(ExclusiveRing, EnforcesCapacityAndDeduplication) {
  const Queue queue = create_queue({.capacity = 1000});
  Producer out{queue};
  ASSERT_EQ(out.push("x", {.id = "early"}), Outcome::ok);
  for (int count = 1; count < 1000; ++count) {
    ASSERT_EQ(out.try_push("x"), Outcome::ok);
    if (count == 500) {
      ASSERT_NE(MappedFile{queue}.read_exclusive_ring().at(500), 0U);
      ASSERT_EQ(out.push("x", {.id = "early"}), Outcome::duplicate);
    }
  }
  EXPECT_EQ(out.try_push("over"), Outcome::full);
  EXPECT_EQ(drain(queue), Strings(1000, "x"));
}

/// Returns a producer whose last push used the exclusive ring. The queue is left empty.
Producer create_exclusive_producer(const Queue& queue) {
  Producer out{queue};
  for (int count = 0; count < 499; ++count) EXPECT_EQ(out.try_push(""), Outcome::ok);
  const auto ring_before = MappedFile{queue}.read_exclusive_ring();
  EXPECT_EQ(out.try_push(""), Outcome::ok);
  EXPECT_TRUE(MappedFile{queue}.read_exclusive_ring() != ring_before);
  EXPECT_EQ(drain(queue), Strings(500, ""));
  return out;
}

TEST(ExclusiveRing, DeliversEverySizeIntactAndAlignedAcrossWraparound) {
  const Queue queue = create_queue({.memory = 512 * kKiB, .max_message = 300});
  Producer out = create_exclusive_producer(queue);
  Consumer in{queue, {.max_demand = 200}};
  for (std::size_t round = 0; round < 30; ++round) {
    Strings items;
    for (std::size_t size = 0; size <= 300; ++size) items.push_back(make_payload(size, round));
    if (round % 2 == 0) {
      for (const std::string& item : items) ASSERT_EQ(out.push(item), Outcome::ok);
    } else {
      ASSERT_EQ(out.push_batch(std::vector<std::string_view>{items.begin(), items.end()}).count,
                items.size());
    }
    for (const std::string& item : items) {
      Message message = pop_message(in);
      ASSERT_EQ(message.text(), item);
      const std::size_t alignment = item.size() < kLargeItem ? kAlignment : kLargeAlignment;
      ASSERT_EQ(reinterpret_cast<std::uintptr_t>(message.bytes().data()) % alignment, 0U);
      message.ack();
    }
  }
}

TEST(ExclusiveRing, EnforcesMaxMessage) {
  const Queue queue = create_queue({.max_message = 10});
  Producer out = create_exclusive_producer(queue);
  EXPECT_ERROR(out.push(make_payload(11)), message_too_large, "max_message", "11");
  EXPECT_EQ(out.push(make_payload(10)), Outcome::ok);
  EXPECT_EQ(drain(queue), Strings{make_payload(10)});
}

TEST(ExclusiveRing, BatchStopsAtTheCapacityAndAtClose) {
  const Queue queue = create_queue({.capacity = 600});
  Producer out = create_exclusive_producer(queue);
  const std::vector<std::string_view> items(700, "x");
  const Pushed pushed = out.push_batch(items, {.timeout = 0s});
  EXPECT_EQ(pushed.count, 600U);
  EXPECT_EQ(pushed.outcome, Outcome::timed_out);
  EXPECT_EQ(drain(queue), Strings(600, "x"));

  out = Producer{queue};  // Detaches the owner, so that the next producer can open the ring.
  out = create_exclusive_producer(queue);
  queue.close();
  const Pushed late = out.push_batch(items);
  EXPECT_EQ(late.count, 0U);
  EXPECT_EQ(late.outcome, Outcome::closed);
  EXPECT_EQ(drain(queue), Strings{});
}

TEST(ExclusiveRing, BatchFollowsAnotherProducersItemAndWakesAConsumer) {
  const Queue queue = create_queue();
  Producer out = create_exclusive_producer(queue);
  const std::array<std::string_view, 2> items{"a", "b"};
  push_all(queue, {"contender"});
  EXPECT_EQ(out.push_batch(items).count, 2U);
  EXPECT_EQ(drain(queue), (Strings{"contender", "a", "b"}));

  out = create_exclusive_producer(queue);
  Child blocked = fork_blocked_consumer(queue, "a");
  EXPECT_EQ(out.push_batch(items).count, 2U);
  EXPECT_EQ(blocked.wait(), 0);
  EXPECT_EQ(drain(queue), Strings{"b"});
}

TEST(ExclusiveRing, RejectsAnInheritedOrMovedFromProducer) {
  const Queue queue = create_queue();
  Producer out = create_exclusive_producer(queue);
  Child child = Child::fork([&] { EXPECT_ERROR(out.push("x"), invalid_state, "fork"); });
  EXPECT_EQ(child.wait(), 0);
  Producer moved = std::move(out);
  // NOLINTNEXTLINE(bugprone-use-after-move): the behavior under test.
  EXPECT_ERROR(out.push("x"), invalid_state, "moved");
  EXPECT_EQ(moved.push("only"), Outcome::ok);
  EXPECT_EQ(drain(queue), Strings{"only"});
}

TEST(ExclusiveRing, LosesNoItemWhenItsOwnerCrashes) {
  const Queue queue = create_queue();
  fork_until_ready([&](const auto& notify_ready) {
    Producer out{queue};
    for (const std::string& item : make_numbers(500)) ASSERT_EQ(out.push(item), Outcome::ok);
    notify_ready();
  }).kill();
  ASSERT_NE(MappedFile{queue}.read_exclusive_ring().at(499), 0U);
  push_all(queue, {"500"});
  EXPECT_EQ(drain(queue), make_numbers(501));
}

TEST(ExclusiveRing, StoppedOwnerBlocksNeitherPushNorClose) {
  revoke_from_stopped_owner([] {}, [] {});
}

TEST(ExclusiveRing, RevocationDoesNotCallMembarrier) {
  revoke_from_stopped_owner(deny_membarrier, [] {});
  revoke_from_stopped_owner([] {}, deny_membarrier);
}

}  // namespace
}  // namespace weir::test
