#include <unistd.h>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

TEST(Info, CountsEveryStateOfAnItem) {
  const Queue queue = create_queue({.max_attempts = 2, .backoff = 0s},
                                   {"acked", "dead", "held", "returned", "waiting"});
  Consumer in{queue, {.name = "resizer"}};
  pop_message(in).ack();
  pop_message(in).nack();
  pop_message(in).nack();
  const Message held = pop_message(in);
  pop_message(in).nack();

  const QueueInfo info = queue.info();
  EXPECT_EQ(info.pushed, 5U);
  EXPECT_EQ(info.depth, 2U);
  EXPECT_EQ(info.returned, 1U);
  EXPECT_EQ(info.held, 1U);
  EXPECT_EQ(get_payloads(info.items), (Strings{"returned", "waiting"}));
  EXPECT_EQ(info.items.at(0).attempts, 1U);
  EXPECT_EQ(info.items.at(1).sequence, 4U);
  EXPECT_EQ(get_payloads(info.dead), Strings{"dead"});
  const ConsumerInfo& consumer = info.consumers.at(0);
  EXPECT_EQ(consumer.pid, getpid());
  EXPECT_EQ(consumer.name, "resizer");
  EXPECT_EQ(consumer.held, 1U);
  EXPECT_EQ(consumer.oldest_held, 2U);
  EXPECT_EQ(consumer.delivered, 5U);
  EXPECT_FALSE(consumer.asleep);
}

TEST(Info, PreviewsTheOldestTwentyItemsByDefault) {
  const Queue queue = create_queue({}, make_numbers(30));
  EXPECT_EQ(peek_waiting(queue), make_numbers(20));
  const QueueInfo info = queue.info({.items = 25, .bytes = 1});
  ASSERT_EQ(info.items.size(), 25U);
  EXPECT_EQ(info.items.back().bytes, "2");
  EXPECT_EQ(info.items.back().size, 2U);
}

TEST(Info, ReportsDemandAndParkedProducers) {
  const Queue queue = create_queue({.capacity = 1}, {"a"});
  Child producer =
      fork_parked_producer(queue, "b", Outcome::ok, {.id = "i", .key = "k", .type = "t"});
  Consumer in{queue, {.manual = true}};
  const QueueInfo info = queue.info();
  const ParkedInfo& entry = info.parked.at(0);
  EXPECT_EQ(entry.pid, producer.pid());
  EXPECT_FALSE(entry.needs_memory);
  EXPECT_EQ((Strings{entry.item.id, entry.item.key, entry.item.type}), (Strings{"i", "k", "t"}));
  EXPECT_EQ(info.consumers.at(0).demand, 0U);
  EXPECT_TRUE(wait_until([&] { return queue.info().parked.at(0).waited >= 20ms; }));

  in.ask(10);
  consume_items(in, 2);
  EXPECT_EQ(queue.info().consumers.at(0).demand, 8U);
}

TEST(Info, OmitsCrashedPeersAndDoesNotModifyTheFile) {
  const Queue queue = create_queue({.capacity = 1, .memory = kMiB}, {"a"});
  Child consumer = fork_holder(queue, 1);
  push_all(queue, {"b"});
  Child producer = fork_parked_producer(queue, "c");
  producer.stop();
  consumer.kill();
  producer.kill();
  const std::string path = get_temp_path("q");
  const std::string before = read_file(path);
  ASSERT_FALSE(before.empty());
  const QueueInfo info = Queue::open("q").info();
  EXPECT_EQ(get_payloads(info.items), (Strings{"a", "b"}));
  EXPECT_EQ(info.held + info.consumers.size() + info.producers.size() + info.parked.size(), 0U);
  EXPECT_TRUE(read_file(path) == before);
}

TEST(Info, InspectorUsesNoPeerSlotReadsNoTornItemAndBlocksNoPeer) {
  const Queue queue = create_queue({.capacity = 8, .memory = 64 * kKiB, .max_peers = 2});
  Child producer = Child::fork([&] {
    Producer out{queue};
    std::size_t index = 0;
    while (out.push(make_payload(index % 200, index)) == Outcome::ok) ++index;
  });
  Consumer in{queue};
  std::size_t received = 0;
  const auto consume_and_verify = [&] {
    for (const std::string& item : consume_items(in, 200)) {
      EXPECT_TRUE(item == make_payload(received % 200, received));
      ++received;
    }
  };
  for (int round = 0; round < 10; ++round) {
    const Counter snapshot_count;
    Child inspector = Child::fork([&] {
      for (const Queue view = Queue::open("q");; ++*snapshot_count) {
        for (const ItemInfo& item : view.info().items) {
          ASSERT_TRUE(item.bytes == make_payload(item.sequence % 200, item.sequence));
        }
      }
    });
    while (*snapshot_count < 20 && inspector.running()) consume_and_verify();
    inspector.stop();
    consume_and_verify();
    ASSERT_TRUE(inspector.running());
    inspector.kill();
  }
  queue.close();
  EXPECT_EQ(producer.wait(), 0);
}

}  // namespace
}  // namespace weir::test
