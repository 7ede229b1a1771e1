#include <filesystem>

#include "cli/cli.hpp"

namespace weir::test {
namespace {

TEST(CliInspect, ItemsAreEscapedInTextAndJson) {
  run_ok({"create", "q"});
  run_ok({"push", "q", "\x1b[2J\"\n\xc2\x9b", "\xff"});
  for (const char* command : {"info", "peek"}) {
    EXPECT_THAT(run_ok({command, "q"}), HasSubstr(R"(\x1b[2J)"));
    for (const std::string& text : {run_ok({command, "q"}), run_ok({command, "q", "--json"})}) {
      EXPECT_EQ(text.find_first_of("\x1b\x9b\xff"), std::string::npos) << text;
    }
  }
  EXPECT_EQ(Json::parse(run_ok({"info", "q", "--json"}))["items"][0], "\x1b[2J\"\n\xc2\x9b");
  EXPECT_EQ(Json::parse(run_ok({"peek", "q", "--json"}))[1]["hex"], "ff");
}

TEST(CliInspect, InfoShowsEachConsumerAndTheOldestTwentyItems) {
  run_ok({"create", "q", "--capacity", "40"});
  run_ok({"push", "q"}, make_lines(30));
  Consumer consumer{Queue::open("q"), {.manual = true}};
  consumer.ask(1);
  const auto held = consumer.pop();
  const Json info = Json::parse(run_ok({"info", "q", "--json"}));
  EXPECT_EQ(info["capacity"], 40);
  EXPECT_EQ(info["depth"], 29);
  EXPECT_EQ(info["items"].size(), 20U);
  EXPECT_EQ(info["items"][0], "2");
  EXPECT_EQ(info["dead_letters"], 0);
  EXPECT_EQ(info["consumers"][0]["pid"], getpid());
  EXPECT_EQ(info["consumers"][0]["demand"], 0);
  EXPECT_EQ(info["consumers"][0]["held"], 1);
  EXPECT_THAT(run_ok({"info", "q"}), HasSubstr("and 9 more"));
}

TEST(CliInspect, CommandsAreReadOnlyAndPrintNoColorToAPipe) {
  create_queue_with({"a", "b"}, {.memory = 1 << 20});
  const std::string before = read_file(get_info("q").path);
  const std::vector<Strings> commands{{"ls"},        {"info", "q"},       {"peek", "q"},
                                      {"dead", "q"}, {"why", "q"},        {"graph"},
                                      {"metrics"},   {"top", "-i", "1ms"}};
  for (Strings command : commands) {
    EXPECT_THAT(run_ok(command), Not(HasSubstr("\x1b")));
    command.emplace_back("--json");
    EXPECT_TRUE(Json::accept(run_ok(command))) << command.front();
  }
  EXPECT_TRUE(read_file(get_info("q").path) == before);
}

TEST(CliInspect, CorruptedQueueIsListedWithTheOthers) {
  for (const char* name : {"bad", "good"}) run_ok({"create", name});
  std::filesystem::resize_file(get_info("bad").path, 8192);
  const ProcessResult listing = run_weir({"ls"});
  expect_failure(listing, 0, "truncated");
  EXPECT_THAT(listing.out, testing::ContainsRegex("good +shared +open.*bad +- +unreadable"));
  EXPECT_THAT(run_weir({"metrics"}).out, HasSubstr("\nweir_unreadable_queues 1\n"));
  run_ok({"rm", "bad", "--force"});
  EXPECT_EQ(Queue::list(), Strings{"good"});
}

TEST(CliInspect, MetricsReportDepthAndParkedProducers) {
  run_ok({"create", "q", "--capacity", "2"});
  Child producer = start_weir({"push", "q", "a", "b", "c"});
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::parked, 1));
  const std::string text = run_ok({"metrics"});
  EXPECT_THAT(text, HasSubstr("weir_queue_depth{queue=\"q\"} 2\n"));
  EXPECT_THAT(text, HasSubstr("weir_queue_parked_producers{queue=\"q\"} 1\n"));
  EXPECT_THAT(text, HasSubstr("# TYPE weir_queue_pushed_total counter\n"));
}

TEST(CliInspect, GraphJoinsQueuesThroughAShellPipeline) {
  for (const char* name : {"a", "b"}) run_ok({"create", name});
  Child pipeline = start_shell("weir pop a --follow | cat | weir push b");
  ASSERT_TRUE(wait_for_count("a", &QueueInfo::consumers, 1));
  ASSERT_TRUE(wait_for_count("b", &QueueInfo::producers, 1));
  // The shell may not have connected the pipes of `cat` yet.
  ASSERT_TRUE(wait_until([] { return run_ok({"graph"}).contains("feeds"); }));
  EXPECT_EQ(run_ok({"graph"}),
            std::format("[a 0/1024]\n`- pops -> {} (weir)\n   `- feeds -> {} (weir)\n"
                        "      `- pushes -> [b 0/1024]\n",
                        get_info("a").consumers[0].pid, get_info("b").producers[0].pid));
  EXPECT_THAT(run_ok({"graph", "--format", "dot"}), HasSubstr("n0 -> n1 [label=\"pops\"];"));
  EXPECT_THAT(run_ok({"graph", "--format", "mermaid"}), HasSubstr("n0 -->|pops| n1"));
}

TEST(CliInspect, TopShowsFillParkedProducersAndConsumers) {
  run_ok({"create", "q", "--capacity", "2"});
  Child producer = start_weir({"push", "q", "a", "b", "c", "d"});
  Child worker = start_weir({"work", "q", "--name", "slow", "--", "sleep", "100"});
  ASSERT_TRUE(wait_until([] {
    const QueueInfo info = get_info("q");
    return info.parked.size() == 1 && info.parked[0].item.bytes == "d";
  }));
  const std::string frame = run_ok({"top", "-i", "1ms"});
  EXPECT_THAT(frame, testing::ContainsRegex("q +#+ 2/2 +full"));
  EXPECT_THAT(frame, HasSubstr("1 parked for"));
  EXPECT_THAT(frame, HasSubstr("(slow): demand 0 held 1 lag 2"));
}

TEST(CliInspect, TopOnATerminalShowsNewQueuesAndQuits) {
  Child terminal = start_on_terminal("weir top -i 20ms");
  ASSERT_TRUE(wait_for_output(terminal, "no queues"));
  run_ok({"create", "ZZZZ", "--capacity", "77"});
  ASSERT_TRUE(wait_for_output(terminal, "0/77"));
  terminal.write("q");
  EXPECT_EQ(terminal.wait(), 0);
}

TEST(CliInspect, TerminalOutputHasColorAndEscapedItems) {
  create_queue_with({"\x1b[2J"});
  Child terminal = start_on_terminal("weir ls; weir pop q");
  EXPECT_EQ(terminal.wait(), 0);
  EXPECT_THAT(terminal.out(), HasSubstr("\x1b[1mNAME"));
  EXPECT_THAT(terminal.out(), HasSubstr(R"(\x1b[2J)"));
}

TEST(CliInspect, TopReportsRatesWhileItemsFlow) {
  run_ok({"create", "q"});
  Child flow = start_shell("yes | weir push q & weir pop q --follow > /dev/null");
  EXPECT_TRUE(wait_until([] {
    const Json queue = Json::parse(run_ok({"top", "--json", "-i", "20ms"}))[0];
    return queue["in_per_second"] > 0 && queue["out_per_second"] > 0;
  }));
}

TEST(CliBench, ReportsEveryMeasurementAndLeavesNoQueue) {
  const Json report = Json::parse(run_ok({"bench", "--duration", "20ms", "--json"}));
  EXPECT_GT(report["items_per_second"]["single"], 0);
  EXPECT_GT(report["items_per_second"]["batched"], 0);
  for (const char* wait_mode : {"default", "busy_poll"}) {
    const Json& latencies = report["round_trip"][wait_mode];
    EXPECT_LE(latencies["p50_ns"], latencies["max_ns"]);
    std::size_t sample_count = 0;
    for (const Json& bucket : latencies["histogram"])
      sample_count += bucket["count"].get<std::size_t>();
    EXPECT_EQ(sample_count, latencies["count"]);
  }
  EXPECT_TRUE(Queue::list().empty());
}

TEST(CliBench, InterruptLeavesNoQueue) {
  Child bench = start_weir({"bench", "--duration", "100s"});
  ASSERT_TRUE(wait_until([] { return !Queue::list().empty(); }));
  bench.signal(SIGINT);
  EXPECT_EQ(bench.wait(), 128 + SIGINT);
  EXPECT_TRUE(Queue::list().empty());
}

}  // namespace
}  // namespace weir::test
