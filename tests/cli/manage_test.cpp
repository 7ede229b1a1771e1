#include "cli/cli.hpp"
#include "common/command_error.hpp"

namespace weir::test {
namespace {

TEST(CliCreate, AppliesEveryOption) {
  run_ok({"create",
          "q",
          "--capacity",
          "7",
          "--memory",
          "2MiB",
          "--max-message",
          "64K",
          "--mode",
          "broadcast",
          "--overflow",
          "drop-oldest",
          "--max-attempts",
          "3",
          "--dedup-window",
          "16",
          "--max-peers",
          "9",
          "--max-held",
          "4096",
          "--permissions",
          "640",
          "--backoff",
          "1s",
          "--max-backoff",
          "5m",
          "--expected-producers",
          "2"});
  const QueueOptions options = Queue::open("q").options();
  EXPECT_EQ(options.capacity, 7U);
  EXPECT_EQ(options.memory, 2U << 20);
  EXPECT_EQ(options.max_message, 64U << 10);
  EXPECT_EQ(options.mode, Mode::broadcast);
  EXPECT_EQ(options.overflow, Overflow::drop_oldest);
  EXPECT_EQ(options.max_attempts, 3U);
  EXPECT_EQ(options.dedup_window, 16U);
  EXPECT_EQ(options.max_peers, 9U);
  EXPECT_EQ(options.max_held, 4096U);
  EXPECT_EQ(options.permissions, 0640U);
  EXPECT_EQ(options.backoff, std::chrono::seconds{1});
  EXPECT_EQ(options.max_backoff, std::chrono::minutes{5});
  EXPECT_EQ(options.expected_producers, 2U);
}

TEST(CliCreate, ExistingQueueRequiresIfMissingAndEqualOptions) {
  run_ok({"create", "q", "--capacity", "7"});
  expect_failure(run_weir({"create", "q"}), 1, "already exists");
  run_ok({"create", "q", "--if-missing", "--capacity", "7"});
  expect_failure(run_weir({"create", "q", "--if-missing", "--capacity", "8"}), 1, "capacity 7");
}

TEST(CliCreate, NoOtherCommandCreatesAQueue) {
  for (const char* command : {"push", "pop", "info", "close", "rm", "resize", "dead", "peek", "why",
                              "top", "graph", "metrics"}) {
    expect_failure(run_weir({command, "absent"}), 1, "does not exist");
  }
  expect_failure(run_weir({"work", "absent", "--", "true"}), 1, "does not exist");
  EXPECT_EQ(run_ok({"ls", "--json"}), "[]\n");
}

TEST(CliCreate, IfMissingReportsAClosedQueue) {
  run_ok({"create", "q"});
  run_ok({"push", "q", "a", "--close"});
  expect_failure(run_weir({"create", "q", "--if-missing"}), 0, "consume its 1 remaining item");
  run_ok({"pop", "q"});
  expect_failure(run_weir({"create", "q", "--if-missing"}), 4,
                 "is closed, so it accepts no push; `weir rm q` and create it again");
}

TEST(CliResize, ChangesEveryOptionAndKeepsTheContent) {
  run_ok({"create", "q", "--max-attempts", "1"});
  run_ok({"push", "q", "dead"});
  (*Consumer{Queue::open("q")}.pop()).nack();
  run_ok({"push", "q", "a", "--id", "1", "--key", "k", "--type", "t"});
  const std::string items = run_ok({"peek", "q", "--jsonl"}) + run_ok({"dead", "q", "--jsonl"});
  run_shell_ok(
      "weir resize q --capacity 7 --memory 2M --max-message 64K --overflow drop_oldest "
      "--max-attempts 3 --backoff 1s --max-backoff 5m --expected-producers 2 "
      "--dedup-window 16 --max-peers 9 --max-held 4096 --permissions 640");
  run_ok({"resize", "q", "--capacity", "8"});
  run_ok({"push", "q", "duplicate", "--id", "1"});
  EXPECT_EQ(run_ok({"peek", "q", "--jsonl"}) + run_ok({"dead", "q", "--jsonl"}), items);

  const Json info = get_info_json("q");
  const Json expected{{"capacity", 8},
                      {"memory", 2 << 20},
                      {"max_message", 64 << 10},
                      {"overflow", "drop_oldest"},
                      {"max_attempts", 3},
                      {"backoff_ms", 1000},
                      {"max_backoff_ms", 300000},
                      {"expected_producers", 2},
                      {"dedup_window", 16},
                      {"max_peers", 9},
                      {"max_held", 4096},
                      {"closed", false}};
  for (const auto& field : expected.items())
    EXPECT_EQ(info[field.key()], field.value()) << field.key();
  EXPECT_EQ(Queue::open("q").options().permissions, 0640U);
}

TEST(CliResize, NamesTheAttachedPeersAndChangesNothing) {
  run_ok({"create", "q", "--capacity", "7"});
  Child consumer = start_weir({"pop", "q"});
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::consumers, 1));
  expect_failure(run_weir({"resize", "q", "--capacity", "8"}), 1,
                 std::format("consumer {}", consumer.pid()));
  EXPECT_EQ(get_info("q").capacity, 7U);
}

TEST(CliRemove, QueueThatCannotBeDeletedStaysOpen) {
  run_ok({"create", "q", "--permissions", "666"});
  // Root becomes another user in a sticky directory, and any other user gets a read-only one.
  const std::string prelude = geteuid() == 0
                                  ? "chmod 1777 .; exec 3<$0/weir; setpriv --reuid=65534 "
                                    "--regid=65534 --clear-groups /proc/self/fd/3"
                                  : "trap 'chmod 700 .' EXIT; chmod 500 .; weir";
  for (const char* arguments : {" rm q", " rm q --force"}) {
    expect_failure(run_shell(prelude + arguments), 1, "cannot delete");
    EXPECT_EQ(get_info_json("q")["closed"], false) << arguments;
  }
}

TEST(CliRemove, RejectsANonEmptyQueueUnlessForced) {
  create_queue_with({"a"}, {.max_attempts = 1});
  expect_failure(run_weir({"rm", "q"}), 1, "1 waiting item");
  Consumer consumer{Queue::open("q")};
  auto message = consumer.pop();
  expect_failure(run_weir({"rm", "q"}), 1, "1 unacked item");
  message->nack();
  expect_failure(run_weir({"rm", "q"}), 1, "1 dead letter");
  EXPECT_FALSE(get_info("q").closed);
  run_ok({"rm", "q", "--force"});
  EXPECT_TRUE(Queue::list().empty());
  run_ok({"rm", "q", "--force"});
}

TEST(CliRemove, TerminatesABlockedConsumer) {
  run_ok({"create", "q"});
  Child consumer = start_weir({"pop", "q", "--follow"});
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::consumers, 1));
  run_ok({"rm", "q"});
  EXPECT_EQ(consumer.wait(), 0);
}

TEST(CliError, HintDependsOnTheCodeAndTheQueueState) {
  const auto format_error = [](auto code) { return cli::format_queue_error({code, "x"}, "q"); };
  EXPECT_THAT(format_error(ErrorCode::not_found), HasSubstr("x; see `weir ls`"));
  create_queue_with({"a"}, {.max_attempts = 1});
  EXPECT_EQ(format_error(ErrorCode::not_found), "x");  // The queue exists.
  EXPECT_THAT(format_error(ErrorCode::corrupted), HasSubstr("x; `weir rm --force q`"));
  EXPECT_THAT(format_error(ErrorCode::limit_exceeded), HasSubstr("x; `weir info q`"));
  EXPECT_THAT(format_error(ErrorCode::already_exists), HasSubstr("`weir resize q`"));
  EXPECT_THAT(format_error(ErrorCode::message_too_large),
              HasSubstr("`weir resize q --max-message"));
  EXPECT_THAT(format_error(ErrorCode::busy), HasSubstr("x; `weir info q` shows the queue's peers"));
  (*Consumer{Queue::open("q")}.pop()).nack();
  EXPECT_THAT(format_error(ErrorCode::no_space), HasSubstr("x; `weir dead q`"));
  expect_failure(run_shell("weir dead q > /dev/full"), 1, "No space left on device\n");
}

}  // namespace
}  // namespace weir::test
