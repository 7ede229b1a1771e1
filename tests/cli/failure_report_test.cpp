#include <fcntl.h>

#include "cli/cli.hpp"

namespace weir::test {
namespace {

using namespace std::chrono_literals;
using testing::ContainsRegex;

TEST(CliFailureReport, EveryCommandShowsAnOutage) {
  run_shell_ok("weir create q --capacity 10 --backoff 1h");
  Child producer = start_shell("seq 100 | weir push q");
  Child worker = start_shell("weir work q -- false 2> /dev/null");
  ASSERT_TRUE(wait_until([] {
    const QueueInfo info = get_info("q");
    return info.failing_for >= 1s && !info.parked.empty() && info.held == 0 &&
           info.retrying == info.depth;
  }));
  const std::size_t count = get_info("q").retrying;
  const std::string retries = std::format("{} items await a retry, the next in ", count);
  expect_cause("q", "failing", retries);
  for (const Strings& command : {Strings{"why", "q"}, {"info", "q"}, {"top", "-i", "1ms"}}) {
    EXPECT_THAT(run_ok(command), ContainsRegex("every attempt has failed for [0-9.]+ s"));
    EXPECT_THAT(run_ok(command), HasSubstr(retries));
  }
  EXPECT_THAT(run_ok({"info", "q"}), ContainsRegex("\n0 +1 +\"1\" +retry in "));
  EXPECT_THAT(run_ok({"ls"}), ContainsRegex(std::format("full .* {} +0 +0 +0\n", count)));
  EXPECT_THAT(run_ok({"metrics"}),
              HasSubstr(std::format("weir_queue_retrying{{queue=\"q\"}} {}\n", count)));
  EXPECT_THAT(run_ok({"metrics"}), ContainsRegex("weir_queue_failing_seconds.queue=\"q\". [1-9]"));
  EXPECT_GE(get_info_json("q")["failing_for_ms"], 1000);
  EXPECT_GT(Json::parse(run_ok({"peek", "q", "--json"}))[0]["retry_in_ms"], 1800000);
}

TEST(CliFailureReport, FailureBeforeASuccessIsOnlyARetry) {
  create_queue_with({"bad", "good"}, {.backoff = 1h});
  Consumer consumer{Queue::open("q")};
  (*consumer.pop()).nack();
  (*consumer.pop()).ack();
  expect_cause("q", "retrying", "1 item waiting; 1 item awaits a retry");
  EXPECT_TRUE(get_info_json("q")["failing_for_ms"].is_null());
}

TEST(CliFailureReport, StuckConsumerIsTheCauseDespiteAnEarlierFailure) {
  create_queue_with({"bad", "slow", "next"}, {.backoff = 1h});
  Consumer consumer{Queue::open("q")};
  (*consumer.pop()).nack();
  const auto held = consumer.pop();
  ASSERT_TRUE(wait_until([] { return get_info("q").consumers.at(0).held_for >= 1s; }));
  expect_cause("q", "slow_consumer", "`weir work --timeout`");
}

TEST(CliFailureReport, NamesTheFailingSubscription) {
  run_shell_ok("weir create q --mode broadcast --backoff 1h");
  Child worker = start_weir({"work", "q", "--name", "billing", "--", "false"});
  run_ok({"push", "q", "a", "--subscribers", "1"});
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::retrying, 1));
  expect_cause("q", "failing", " in subscription \"billing\"");
}

TEST(CliFailureReport, BlockedKeyIsExplainedAndEscaped) {
  run_shell_ok("weir create q --mode dispatched --backoff 1h");
  run_ok({"push", "q", "--key", "é\x1b[2J\"\xff", "a", "b", "c"});
  Child dispatcher = start_weir({"dispatch", "q", "--policy", "partition", "--partitions", "1"});
  Child worker = start_weir({"work", "q", "--partition", "0", "--", "false"});
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::blocked, 2));
  const std::string key = R"("é\x1b[2J\"\xff")";
  const std::string text =
      "key " + key + " is blocked by the retry of item 0, with 2 items behind it";
  expect_cause("q", "blocked_key", text);
  EXPECT_THAT(run_ok({"top", "-i", "1ms"}), HasSubstr(text));
  EXPECT_THAT(run_ok({"info", "q"}), HasSubstr(key + "  3      retry of item 0"));
  EXPECT_THAT(run_ok({"metrics"}), HasSubstr("weir_queue_blocked{queue=\"q\"} 2\n"));
  EXPECT_THAT(run_ok({"metrics"}), HasSubstr("weir_queue_blocked_keys{queue=\"q\"} 1\n"));
  EXPECT_EQ(get_info_json("q")["keys"][0]["key_hex"], "c3a91b5b324a22ff");
  for (const char* command : {"info", "top", "why", "metrics"}) {
    EXPECT_EQ((run_ok({command, "q"}) + run_ok({command, "q", "--json"})).find_first_of("\x1b\xff"),
              std::string::npos)
        << command;
  }
}

TEST(CliFailureReport, KeyBehindADeadLetterIsRequeuedInOrder) {
  run_shell_ok("weir create q --mode dispatched --max-attempts 1; weir push q --key k a b c");
  Child dispatcher = start_weir({"dispatch", "q", "--policy", "partition", "--partitions", "1"});
  Child worker = start_shell("weir work q --partition 0 -- sh -c '[ -e fixed ] && cat'");
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::dead_letters, 3));
  expect_cause("q", "blocked_key", "key \"k\" is blocked by dead letter 0, with 2 items behind it");
  expect_failure(run_weir({"dead", "q", "--requeue", "--sequence", "1"}), 1, "would overtake");
  run_shell_ok("touch fixed; weir dead q --requeue");
  EXPECT_TRUE(wait_for_output(worker, "abc"));
}

TEST(CliFailureReport, ShowsALateAndEvictedConsumer) {
  create_queue_with({"a"}, {.mode = Mode::dispatched});
  Child dispatcher = start_weir({"dispatch", "q", "--policy", "demand"});
  Consumer consumer{Queue::open("q"), {.ack_timeout = 200ms}};
  const auto held = consumer.pop();
  ASSERT_TRUE(wait_until([] { return get_info("q").consumers.at(0).evicted; }));
  expect_cause("q", "late_consumer", "is late with 1 message and is evicted");
  EXPECT_THAT(run_ok({"info", "q"}),
              HasSubstr("ack timeout 200 ms, is late with 1 message, is evicted"));
  EXPECT_THAT(run_ok({"top", "-i", "1ms"}),
              ContainsRegex("1 expired ack\n.*is late with 1 message"));
  EXPECT_THAT(run_ok({"ls"}), ContainsRegex("LATE\nq .* 1 +1\n"));
  for (const char* metric : {"expired_acks_total", "late_messages", "evicted_consumers"}) {
    EXPECT_THAT(run_ok({"metrics"}),
                HasSubstr(std::format("weir_queue_{}{{queue=\"q\"}} 1\n", metric)));
  }
}

TEST(CliFailureReport, Format1FileWithAnOldPeerIsListedWithTheReason) {
  run_shell_ok("gzip -dc '" WEIR_SOURCE_DIR
               "/tests/queue/format1/shared.gz' > old; weir create new");
  {
    // A live peer holds a lock on the byte of its generation.
    const base::FileDescriptor file{
        ::open((get_temp_directory() + "/old").c_str(), O_RDWR | O_CLOEXEC),
        "cannot open the fixture"};
    const flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = 1, .l_len = 1, .l_pid = 0};
    ASSERT_EQ(::fcntl(file.get(), F_OFD_SETLK, &lock), 0);
    const ProcessResult listing = run_weir({"ls"});
    expect_failure(listing, 0, "the file has format 1");
    EXPECT_THAT(listing.out, ContainsRegex("new +shared +open.*old +- +old-format"));
    EXPECT_EQ(Json::parse(run_ok({"ls", "--json"}))[1]["code"], "busy");
    EXPECT_THAT(run_ok({"top", "-i", "1ms"}), HasSubstr("the file has format 1"));
    const ProcessResult info = run_weir({"info", "old"});
    expect_failure(info, 1, "peers of the older release are attached");
    EXPECT_THAT(info.err, Not(HasSubstr("`weir")));
  }
  EXPECT_THAT(run_ok({"ls"}), ContainsRegex("old +shared"));
}

}  // namespace
}  // namespace weir::test
