#include "cli/cli.hpp"

namespace weir::test {
namespace {

TEST(CliWhy, DistinguishesAnIdleQueueFromAStalledOne) {
  run_ok({"create", "q"});
  expect_cause("q", "no_producer", "empty");
  run_ok({"push", "q", "a"});
  EXPECT_EQ(run_ok({"why", "q"}), "q: 1 item waiting; no consumer is attached\n");
  const Consumer consumer{Queue::open("q"), {.manual = true}};
  expect_cause("q", "no_demand", "has no demand");
}

TEST(CliWhy, DiagnosesATemporaryQueue) {
  const Queue queue = Queue::create_temporary();
  run_ok({"push", queue.name(), "a"});
  EXPECT_EQ(run_ok({"why", queue.name()}),
            queue.name() + ": 1 item waiting; no consumer is attached\n");
}

TEST(CliWhy, ReportsAStoppedConsumerAndItsItem) {
  run_ok({"create", "q", "--capacity", "1"});
  Child worker = start_weir({"work", "q", "--name", "resize", "--", "sleep", "100"});
  run_ok({"push", "q", "a", "b"});
  Child producer = start_weir({"push", "q", "c"});
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::parked, 1));
  worker.stop();
  ASSERT_TRUE(wait_until([] { return get_info("q").consumers[0].held_for.count() >= 1000; }));
  EXPECT_THAT(
      run_ok({"why", "q"}),
      testing::MatchesRegex(
          "q: full: 1 producer parked for .*s; consumer " + std::to_string(worker.pid()) +
          " .resize. is stopped and has held item 0 for [0-9.]+ s; `weir work --timeout` .*\n"));
}

TEST(CliWhy, ReportsAMissingDispatcher) {
  create_queue_with({"a"}, {.mode = Mode::dispatched});
  expect_cause("q", "no_dispatcher", "weir dispatch q");
}

TEST(CliWhy, ReportsTheSlowestSubscriber) {
  run_ok({"create", "q", "--mode", "broadcast"});
  Child fast = start_weir({"pop", "q", "--follow", "--name", "fast"});
  Child slow = start_weir({"work", "q", "--name", "slow", "--", "sleep", "100"});
  run_ok({"push", "q", "a", "b", "c", "--subscribers", "2"});
  ASSERT_TRUE(wait_for_output(fast, "c"));
  ASSERT_TRUE(wait_until([] {
    return std::ranges::all_of(get_info("q").consumers, [](const ConsumerInfo& each) {
      return each.held == (each.name == "slow" ? 1U : 0U);
    });
  }));
  expect_cause("q", "laggard", "2 items behind: consumer " + std::to_string(slow.pid()));
  slow.kill();
  expect_cause("q", "abandoned_subscription", "subscription \"slow\"");
}

TEST(CliWhy, ReportsWhatOccupiesTheMemory) {
  const Queue queue =
      Queue::create("q", {.memory = 1 << 20, .max_message = 200000, .max_attempts = 1});
  Consumer consumer{queue};
  std::vector<Message> held;
  const std::string item(200000, 'x');
  {
    Producer producer{queue};
    while (producer.try_push(item) == Outcome::ok) held.push_back(*consumer.pop());
  }
  Child parked = start_weir({"push", "q"});
  parked.write(item + "\n");
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::parked, 1));
  expect_cause("q", "held_memory", "consumer " + std::to_string(getpid()));
  parked.kill();
  held.clear();
  expect_cause("q", "dead_letters", "dead letters take");
}

TEST(CliWhy, TracesAStallDownstream) {
  for (const char* name : {"a", "b", "c"}) run_ok({"create", name, "--capacity", "1"});
  Child first = start_shell("yes $(printf %01000d 0) | weir push a");
  Child piped = start_shell("weir pop a --follow | cat | weir push b");
  Child worker = start_shell("weir work b -- weir push c {}");
  Json chain;
  EXPECT_TRUE(wait_until([&] {
    chain = Json::parse(run_ok({"why", "a", "--json"}));
    return chain.size() == 3 && chain[0]["stalled"] && chain[0]["waits_on"] == Json{"b"};
  })) << chain;
  EXPECT_EQ(chain[2]["queue"], "c");
  EXPECT_EQ(chain[2]["cause"], "no_consumer");
}

TEST(CliWhy, ReportsACycleOnce) {
  create_queue_with({"a"}, {.capacity = 1});
  Child worker = start_shell("weir work q -- weir push q b c");
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::parked, 1));
  expect_cause("q", "slow_consumer", "is parked on q, which closes a cycle");
}

}  // namespace
}  // namespace weir::test
