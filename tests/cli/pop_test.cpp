#include "cli/cli.hpp"

namespace weir::test {
namespace {

TEST(CliPop, PopsOnlyTheRequestedCount) {
  run_ok({"create", "q"});
  run_ok({"push", "q"}, make_lines(13));
  EXPECT_EQ(run_ok({"pop", "q", "-n", "0"}), "");
  EXPECT_EQ(run_ok({"pop", "q", "-n", "11"}), make_lines(11));
  EXPECT_EQ(get_waiting_items("q"), (Strings{"12", "13"}));
  EXPECT_EQ(get_info("q").returned, 0U);
}

TEST(CliPop, ExitCodeDistinguishesTimeoutFromClose) {
  run_ok({"create", "q"});
  expect_failure(run_weir({"pop", "q", "--timeout", "10ms"}), 3, "timed out");
  expect_failure(run_weir({"pop", "q", "--follow", "--timeout", "0"}), 3, "timed out");
  run_ok({"push", "q", "a", "--close"});
  const ProcessResult partial = run_weir({"pop", "q", "-n", "2"});
  expect_failure(partial, 4, "popped 1 item");
  EXPECT_EQ(partial.out, "a\n");
  EXPECT_EQ(run_ok({"pop", "q", "--follow"}), "");
}

TEST(CliPop, FollowPrintsEachItemImmediately) {
  run_ok({"create", "q"});
  Child consumer = start_weir({"pop", "q", "--follow"});
  for (const char* item : {"one", "two"}) {
    run_ok({"push", "q", item});
    ASSERT_TRUE(wait_for_output(consumer, item));
  }
  run_ok({"close", "q"});
  EXPECT_EQ(consumer.wait(), 0);
}

TEST(CliPop, StreamKeepsItsOrderThroughASmallQueue) {
  const ProcessResult result = run_shell(
      "weir create q --capacity 100; seq 50000 | weir push q --close --timeout 30s & "
      "weir pop q --follow | cmp - <(seq 50000) && wait $!");
  EXPECT_EQ(result.status, 0) << result.out << result.err;
}

TEST(CliPop, SlowReaderGetsEveryItemOnceAndInOrder) {
  // The jump in line length makes a batch overflow the pipe, so that part of it is released.
  const std::string prelude =
      "{ seq 12000; seq -f %0300g 3000; } > in; "
      "copy() { weir pop q --follow $1 | { sleep 0.1; head -c 30000; sleep 0.1; cat; } | cmp - in; "
      "}; "
      "fill() { weir create q --capacity 20000 --mode $1; weir push q --close < in; }; ";
  for (const char* script : {"fill shared; copy", "fill broadcast; copy",
                             "fill dispatched; weir dispatch q --policy broadcast & copy",
                             "fill dispatched; weir dispatch q --policy partition --partitions 1 & "
                             "copy --partition=0"}) {
    const ProcessResult result = run_shell(prelude + script + " && wait && weir rm q");
    ASSERT_EQ(result.status, 0) << script << "\n" << result.out << result.err;
  }
}

TEST(CliPop, ConcurrentPopsOnOnePipeDoNotInterleaveLines) {
  const ProcessResult result = run_shell(
      "weir create q; seq 100000 | weir push q --close & "
      "{ weir pop q --follow & weir pop q --follow; wait; } | sort -n | cmp - <(seq 100000)");
  EXPECT_EQ(result.status, 0) << result.out << result.err;
}

TEST(CliPop, WriteErrorLosesNoItemAndCountsNoAttempt) {
  create_queue_with({"a", "b"}, {.max_attempts = 1});
  for (const char* redirection : {"> /dev/full", ">&-"}) {
    expect_failure(run_shell(std::string{"weir pop q -n 2 "} + redirection), 1,
                   "cannot write to stdout");
    EXPECT_EQ(get_waiting_items("q"), (Strings{"a", "b"}));
    expect_no_attempts("q");
  }
}

TEST(CliPop, FileSizeLimitKeepsEveryIncompleteItemQueued) {
  run_ok({"create", "q"});
  run_ok({"push", "q", "--close"}, make_lines(1000));
  expect_failure(run_shell("ulimit -f 1; weir pop q --follow > out"), 1, "cannot write to stdout");
  expect_no_attempts("q");
  std::string written = read_file(get_temp_directory() + "/out");
  written.erase(written.rfind('\n') + 1);
  EXPECT_EQ(written + run_ok({"pop", "q", "--follow"}), make_lines(1000));
}

TEST(CliPop, IdlePopExitsWhenStdoutIsClosed) {
  run_ok({"create", "q"});
  Child consumer = start_weir({"pop", "q", "--follow"});
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::consumers, 1));
  consumer.close_stdout();
  expect_failure(consumer.finish(), 1, "cannot write to stdout");
}

/// Starts a `pop` whose stdout is not read, and returns when it blocks on the full pipe.
Child start_blocked_pop() {
  run_ok({"create", "q", "--capacity", "100000"});
  run_ok({"push", "q", "--close"}, make_lines(100000));
  Child consumer = start_weir({"pop", "q", "--follow", "--ack-on-write"});
  std::size_t depth = 0;
  EXPECT_TRUE(wait_until([&] {
    const bool asleep = get_process_state(consumer.pid()) == 'S';
    const QueueInfo info = get_info("q");
    return std::exchange(depth, info.depth) == info.depth && depth < 95000 && info.held == 0 &&
           asleep && get_process_state(consumer.pid()) == 'S';
  }));
  return consumer;
}

TEST(CliPop, WithAckOnWriteASignalWhileBlockedLosesNoItemAndCountsNoAttempt) {
  for (const int signal : {SIGINT, SIGTERM, SIGKILL}) {
    Child consumer = start_blocked_pop();
    consumer.signal(signal);
    ASSERT_TRUE(wait_until([&] { return get_process_state(consumer.pid()) == 'Z'; }));
    const ProcessResult result = consumer.finish();
    EXPECT_EQ(result.status, 128 + signal);
    expect_no_attempts("q");
    EXPECT_TRUE(result.out + run_ok({"pop", "q", "--follow"}) == make_lines(100000));
    run_ok({"rm", "q"});
  }
}

TEST(CliPop, SignalDuringAPartialWriteReleasesTheItem) {
  create_queue_with({std::string(1 << 20, 'x')}, {.max_attempts = 1});
  Child consumer = start_weir({"pop", "q"});
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::held, 1));
  consumer.signal(SIGTERM);
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::depth, 1));
  expect_no_attempts("q");
}

TEST(CliPop, NamedSubscriptionKeepsItsPositionUntilRemoved) {
  create_queue_with({"a", "b", "c"}, {.mode = Mode::broadcast});
  EXPECT_EQ(run_ok({"pop", "q", "--name", "audit"}), "a\n");
  EXPECT_EQ(run_ok({"pop", "q", "--name", "audit"}), "b\n");
  expect_failure(run_weir({"rm", "q", "--name", "audit"}), 1, "1 unread item");
  run_ok({"rm", "q", "--name", "audit", "--force"});
  EXPECT_TRUE(get_info("q").subscriptions.empty());
  expect_failure(run_weir({"rm", "q", "--name", "audit"}), 1, "there is no subscription");
}

/// A reader that exits, with no read, once its stdin has data.
constexpr const char* kWaitForInput = "until read -t 0; do sleep 0.01; done";

TEST(CliPop, ItemsThatThePipesReaderNeverReadStayQueued) {
  run_ok({"create", "q"});
  run_ok({"push", "q", "--close"}, make_lines(1000));
  const ProcessResult result = run_shell(std::format("weir pop q -n 1000 | {}", kWaitForInput));
  expect_failure(result, 1, "the reader closed it; popped 0 items");
  EXPECT_EQ(Json::parse(run_ok({"peek", "q", "--json"})).at(0)["attempts"], 0);
  EXPECT_EQ(run_ok({"pop", "q", "--follow"}), make_lines(1000));
}

TEST(CliPop, OnlyFullyReadItemsAreRemoved) {
  run_ok({"create", "q", "--capacity", "100000"});
  run_ok({"push", "q", "--close"}, make_lines(100000));
  // Bash reads a pipe one byte at a time. It reads 12 lines, and the first byte of the next.
  const ProcessResult result = run_shell(
      "weir pop q --follow | { for i in {1..12}; do read line; echo $line; done; read -n 1; }");
  EXPECT_EQ(result.status, 1);
  EXPECT_TRUE(result.out + run_ok({"pop", "q", "--follow"}) == make_lines(100000));
}

TEST(CliPop, ReadItemsAreAckedWhileTheQueueIsIdle) {
  create_queue_with({"a", "b"});
  Child consumer = start_weir({"pop", "q", "--follow"});
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::held, 2));
  ASSERT_TRUE(wait_for_output(consumer, "b\n"));
  EXPECT_TRUE(wait_for_count("q", &QueueInfo::held, 0));
  EXPECT_EQ(get_info("q").depth, 0U);
}

TEST(CliPop, SignalReleasesUnreadItemsAndCountsNoAttempt) {
  create_queue_with({"a", "b"});
  Child consumer = start_weir({"pop", "q", "-n", "2"});
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::held, 2));
  consumer.signal(SIGTERM);
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::consumers, 0));
  EXPECT_EQ(consumer.wait(), 128 + SIGTERM);
  EXPECT_EQ(get_waiting_items("q"), (Strings{"a", "b"}));
  expect_no_attempts("q");
}

TEST(CliPop, ItemIsAckedInAPipeThatAnotherWriterKeepsFull) {
  create_queue_with({"a"});
  const ProcessResult result = run_shell(
      "{ yes & weir pop q; echo $? > status; kill $!; } | while read -r; do :; done; cat status");
  EXPECT_EQ(result.out, "0\n");
  EXPECT_EQ(get_info("q").depth, 0U);
}

TEST(CliPop, NulDelimitedOutputRefusesAnItemWithANulAndKeepsIt) {
  using namespace std::string_literals;
  run_ok({"create", "q"});
  run_ok({"push", "q"}, "a\nb\nc\0d\ne\n"s);
  expect_failure(run_weir({"peek", "q", "-0"}), 1, "item 2 contains a NUL byte");
  const ProcessResult result = run_weir({"pop", "q", "-0", "-n", "4"});
  expect_failure(result, 1, "item 2 contains a NUL byte");
  EXPECT_THAT(result.err, HasSubstr("use --jsonl; popped 2 items"));
  EXPECT_EQ(result.out, "a\0b\0"s);
  EXPECT_EQ(Json::parse(run_ok({"peek", "q", "--json"})).at(0)["attempts"], 0);
  EXPECT_EQ(run_ok({"pop", "q", "-n", "2", "--timeout", "0"}), "c\0d\ne\n"s);
}

TEST(CliPop, KeepLatestSkipsItemsWhileAnotherSubscriptionLosesNone) {
  run_ok({"create", "q", "--mode", "broadcast"});
  run_ok({"pop", "q", "-n", "0", "--name", "recorder"});
  run_ok({"pop", "q", "-n", "0", "--name", "viewer", "--keep-latest", "2"});
  run_ok({"pop", "q", "-n", "0", "--name", "worker", "--keep-latest", "1"});
  run_ok({"push", "q", "--close"}, make_lines(100));
  EXPECT_EQ(run_ok({"pop", "q", "--follow", "--name", "viewer", "--keep-latest", "2"}),
            "99\n100\n");
  EXPECT_EQ(run_ok({"work", "q", "--name", "worker", "--keep-latest", "1", "--", "cat"}), "100");
  EXPECT_EQ(run_ok({"pop", "q", "--follow", "--name", "recorder"}), make_lines(100));

  EXPECT_THAT(run_ok({"info", "q"}),
              testing::ContainsRegex("viewer +0 +0 +0 +98 +keeps the latest 2"));
  EXPECT_THAT(run_ok({"top", "-i", "1ms"}),
              HasSubstr("subscription \"viewer\": lag 0, dropped 98"));
  const std::string metrics = run_ok({"metrics"});
  EXPECT_THAT(metrics, HasSubstr("dropped_total{queue=\"q\",subscription=\"worker\"} 99\n"));
  EXPECT_THAT(metrics, HasSubstr("dropped_total{queue=\"q\",subscription=\"recorder\"} 0\n"));
}

}  // namespace
}  // namespace weir::test
