#include "cli/cli.hpp"

namespace weir::test {
namespace {

bool has_exited(const std::string& pid) {
  const char state = get_process_state(std::stoi(pid));
  return state == 0 || state == 'Z';
}

TEST(CliWork, ItemReplacesTheBracesWithoutShellExpansion) {
  run_ok({"create", "q"});
  run_ok({"push", "q", "a b", "$(echo c); *", "{}", "--close"});
  EXPECT_EQ(run_ok({"work", "q", "--", "printf", "[%s,%s]", "{}", "x{}"}),
            "[a b,x{}][$(echo c); *,x{}][{},x{}]");
}

TEST(CliWork, WithoutBracesTheItemIsStdinByteForByte) {
  const std::string item = std::string{"a\0b\n\xff", 5} + std::string(500000, 'x');
  run_ok({"create", "q"});
  run_ok({"push", "q", "--whole", "--close"}, item);
  EXPECT_TRUE(run_ok({"work", "q", "--", "cat"}) == item);
}

TEST(CliWork, CommandNeedNotReadItsInput) {
  run_ok({"create", "q"});
  run_ok({"push", "q", "--close"}, std::string(500000, 'x'));
  run_ok({"work", "q", "--", "true"});
  EXPECT_EQ(get_info("q").depth, 0U);
}

TEST(CliWork, FailureIsRetriedWithTheAttemptInTheEnvironment) {
  run_ok({"create", "q"});
  run_ok({"push", "q", "a", "--key", "k", "--close"});
  const ProcessResult result = run_weir(
      {"work", "q", "--", "sh", "-c", "echo $WEIR_KEY$WEIR_ATTEMPT; [ $WEIR_ATTEMPT = 2 ]"});
  expect_failure(result, 0, "attempt 1 of 5: sh exited with status 1");
  EXPECT_EQ(result.out, "k1\nk2\n");
}

TEST(CliWork, OutageOfThreeSecondsMakesNoDeadLetterAndParksTheProducer) {
  run_shell_ok("weir create q --capacity 20; touch outage");
  Child producer = start_shell("seq 200 | weir push q --close");
  Child worker =
      start_shell("weir work q -j 2 -- sh -c '[ ! -e outage ] && echo $0' {} 2> log | sort -n");
  Json info;
  ASSERT_TRUE(wait_until([&] {
    info = get_info_json("q");
    return info["dead_letters"] > 0 || info["failing_for_ms"] >= 3000;
  }));
  ASSERT_EQ(info["dead_letters"], 0);
  EXPECT_EQ(info["parked"].size(), 1U);
  run_shell_ok("rm outage");
  EXPECT_EQ(producer.wait(), 0);
  EXPECT_EQ(worker.wait(), 0);
  EXPECT_EQ(worker.out(), make_lines(200));
}

TEST(CliWork, LogsWhenTheNextAttemptIsDue) {
  create_queue_with({"a"}, {.backoff = std::chrono::hours{1}, .max_backoff = std::chrono::days{1}});
  (*Consumer{Queue::open("q")}.pop()).nack(std::chrono::seconds{0});
  Child worker = start_weir({"work", "q", "--", "false"});
  ASSERT_TRUE(wait_until([&] { return worker.err().ends_with(" h\n"); })) << worker.err();
  const std::string log = worker.err();
  const std::chrono::duration<double, std::ratio<3600>> delay = get_info("q").next_retry_in.value();
  EXPECT_NEAR(std::stod(log.substr(log.find("due in ") + 7)), delay.count(), 0.1) << log;
}

TEST(CliWork, DeadLetterGivesStatusOneAndOtherItemsSucceed) {
  run_ok({"create", "q", "--max-attempts", "2"});
  run_ok({"push", "q", "a", "bad", "c", "--close"});
  const ProcessResult result =
      run_weir({"work", "q", "-j", "3", "--", "sh", "-c", "[ $0 != bad ] || kill -KILL $$", "{}"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("is a dead letter: sh was killed by SIGKILL"));
  EXPECT_EQ(run_ok({"dead", "q"}), "bad\n");
  EXPECT_EQ(get_info("q").depth, 0U);
}

TEST(CliWork, CommandThatCannotStartCountsNoAttempt) {
  run_ok({"create", "q", "--max-attempts", "1"});
  run_ok({"push", "q", "a", "b"});
  for (const char* command : {"no-such-command", "/dev/null"}) {
    expect_failure(run_weir({"work", "q", "-j", "2", "--", command}), 1, "cannot run");
    EXPECT_EQ(get_waiting_items("q"), (Strings{"a", "b"}));
    expect_no_attempts("q");
  }
}

TEST(CliWork, ItemThatCannotBeAnArgumentBecomesADeadLetter) {
  run_ok({"create", "q", "--max-attempts", "1", "--max-message", "4M"});
  run_ok({"push", "q", "--close"},
         std::string{"a\0b\n", 4} + std::string(3 << 20, 'x') + "\nfine\n");
  const ProcessResult result = run_weir({"work", "q", "--", "echo", "{}"});
  EXPECT_EQ(result.out, "fine\n");
  EXPECT_THAT(result.err, HasSubstr("NUL byte"));
  EXPECT_THAT(result.err, HasSubstr("too long for an argument"));
  EXPECT_EQ(get_info("q").dead_letters, 2U);
}

TEST(CliWork, JobsOptionBoundsConcurrencyAndDemand) {
  run_ok({"create", "q"});
  run_ok({"push", "q"}, make_lines(5));
  Child worker =
      start_weir({"work", "q", "-j", "3", "--", "sh", "-c", "echo $0; exec sleep 100", "{}"});
  ASSERT_TRUE(wait_until([&] { return worker.out().size() == 6; }));
  EXPECT_EQ(get_waiting_items("q"), (Strings{"4", "5"}));
}

TEST(CliWork, InterruptEndsTheCommandsAndCountsNoAttempt) {
  run_ok({"create", "q", "--max-attempts", "1"});
  run_ok({"push", "q", "a", "b", "c"});
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    Child worker = start_weir({"work", "q", "-j", "2", "--", "sleep", "100"});
    ASSERT_TRUE(wait_for_count("q", &QueueInfo::held, 2));
    worker.signal(signal);
    EXPECT_EQ(worker.wait(), 128 + signal);
    EXPECT_EQ(get_waiting_items("q"), (Strings{"a", "b", "c"}));
    expect_no_attempts("q");
  }
}

TEST(CliWork, ControlCCountsNoAttempt) {
  run_ok({"create", "q", "--max-attempts", "1"});
  run_ok({"push", "q", "a"});
  Child terminal = start_on_terminal("exec weir work q -- sh -c 'echo ready; exec sleep 100'");
  ASSERT_TRUE(wait_for_output(terminal, "ready"));
  terminal.write("\x03");
  EXPECT_EQ(terminal.wait(), 128 + SIGINT);
  EXPECT_EQ(get_waiting_items("q"), Strings{"a"});
}

TEST(CliWork, CommandThatReadsTheTerminalGetsAnErrorAndDoesNotHang) {
  run_ok({"create", "q"});
  run_ok({"push", "q", "a", "--close"});
  Child terminal = start_on_terminal("weir work q -- sh -c 'read x < /dev/tty || echo refused'");
  EXPECT_EQ(terminal.wait(), 0);
  EXPECT_THAT(terminal.out(), HasSubstr("refused"));
}

TEST(CliWork, SecondInterruptKillsACommandThatSurvivesTheFirst) {
  run_ok({"create", "q", "--max-attempts", "1"});
  run_ok({"push", "q", "a"});
  Child worker = start_weir({"work", "q", "--", "sh", "-c",
                             "trap 'echo trapped' TERM; echo ready; while :; do sleep 0.05; done"});
  ASSERT_TRUE(wait_for_output(worker, "ready"));
  worker.signal(SIGTERM);
  ASSERT_TRUE(wait_for_output(worker, "trapped"));
  worker.signal(SIGTERM);
  EXPECT_EQ(worker.wait(), 128 + SIGTERM);
  EXPECT_EQ(get_waiting_items("q"), Strings{"a"});
}

TEST(CliWork, SignalIgnoredByTheCallerStaysIgnored) {
  run_ok({"create", "q"});
  Child worker = start_shell("trap '' HUP; exec weir work q -- cat");
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::consumers, 1));
  worker.signal(SIGHUP);
  run_ok({"push", "q", "a", "--close"});
  EXPECT_EQ(worker.wait(), 0);
  EXPECT_EQ(worker.out(), "a");
}

TEST(CliWork, NoDescendantOutlivesAKilledWorker) {
  run_ok({"create", "q"});
  run_ok({"push", "q", "a", "--close"});
  Child worker = start_weir({"work", "q", "--", "sh", "-c", "sleep 100 & echo $$ $!; wait"});
  ASSERT_TRUE(wait_for_output(worker, "\n"));
  const std::string pids = worker.out();
  worker.signal(SIGKILL);
  EXPECT_TRUE(
      wait_until([&] { return has_exited(pids) && has_exited(pids.substr(pids.find(' '))); }));
  EXPECT_EQ(run_ok({"work", "q", "--", "cat"}), "a");
}

/// Prints the id of a descendant that timeout(1) has moved to another process group.
constexpr const char* kNewProcessGroupScript =
    "timeout 100 sh -c 'echo $$; exec sleep 100'; exit 1";

TEST(CliWork, DescendantInAnotherProcessGroupDoesNotOutliveTheWorker) {
  run_ok({"create", "q"});
  run_ok({"push", "q", "a"});
  for (const int signal : {SIGTERM, SIGKILL}) {
    Child worker = start_weir({"work", "q", "--", "sh", "-c", kNewProcessGroupScript});
    ASSERT_TRUE(wait_for_output(worker, "\n"));
    const std::string pid = worker.out();
    worker.signal(signal);
    EXPECT_TRUE(wait_until([&] { return has_exited(pid); })) << "signal " << signal;
  }
}

TEST(CliWork, ForwardedSignalReachesAnotherProcessGroup) {
  run_ok({"create", "q"});
  run_ok({"push", "q", "a"});
  // The outer shell survives SIGTERM, so it exits only if the signal ends timeout(1).
  Child worker = start_weir(
      {"work", "q", "--", "sh", "-c", std::string{"trap : TERM; "} + kNewProcessGroupScript});
  ASSERT_TRUE(wait_for_output(worker, "\n"));
  worker.signal(SIGTERM);
  EXPECT_EQ(worker.wait(), 128 + SIGTERM);
}

TEST(CliWork, BackgroundProcessOfAFinishedCommandKeepsRunning) {
  run_ok({"create", "q"});
  run_ok({"push", "q", "a", "--close"});
  const ProcessResult result = run_shell(R"(
      mkfifo fifo
      weir work q -- sh -c '(timeout 60 cat fifo; echo survived) &' >output
      echo >fifo
      until grep survived output; do sleep 0.01; done)");
  EXPECT_EQ(result.out, "survived\n");
}

TEST(CliWork, ReapsOrphansAsPidOne) {
  run_ok({"create", "q", "--max-attempts", "1"});
  run_ok({"push", "q", "a", "b", "c", "--close"});
  // A zombie accepts signal 0 until it is reaped.
  const ProcessResult result = run_shell(R"sh(
      exec unshare -rp --mount-proc --kill-child weir work q -j 2 -- sh -c '
        orphan=$(sleep 100 >/dev/null & echo $!); kill $orphan
        while kill -0 $orphan 2>/dev/null; do sleep 0.01; done; echo parent $PPID')sh");
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(result.out, "parent 1\nparent 1\nparent 1\n");
}

TEST(CliWork, BrokenStdoutCountsNoAttempt) {
  run_ok({"create", "q", "--max-attempts", "1"});
  Child worker = start_weir({"work", "q", "--", "cat"});
  worker.close_stdout();
  run_ok({"push", "q", "a", "b"});
  expect_failure(worker.finish(), 1, "cannot write to stdout");
  EXPECT_EQ(get_waiting_items("q"), (Strings{"a", "b"}));
  expect_no_attempts("q");
}

}  // namespace
}  // namespace weir::test
