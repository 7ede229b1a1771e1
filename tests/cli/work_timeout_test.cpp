#include "cli/cli.hpp"

namespace weir::test {
namespace {

TEST(CliWorkTimeout, AttemptIsCountedAndLoggedOnce) {
  run_shell_ok("weir create q --max-attempts 2 --backoff 0; weir push q a --close");
  const ProcessResult result = run_weir({"work", "q", "--timeout", "50ms", "--", "sleep", "100"});
  EXPECT_EQ(result.status, 1);
  EXPECT_EQ(result.err,
            "weir: item \"a\" failed on attempt 1 of 2: sleep timed out after 50 ms; the next "
            "attempt is due now\n"
            "weir: item \"a\" failed on attempt 2 of 2 and is a dead letter: sleep timed out after "
            "50 ms\n"
            "weir: made 1 dead letter; see `weir dead q`\n");
  EXPECT_EQ(get_info("q").dead.at(0).attempts, 2U);
}

TEST(CliWorkTimeout, CommandThatFinishesInTimeIsAcked) {
  run_shell_ok("weir create q; weir push q a b --close");
  EXPECT_EQ(run_ok({"work", "q", "--timeout", "1h", "--", "cat"}), "ab");
  EXPECT_EQ(get_info("q").depth, 0U);
}

TEST(CliWorkTimeout, NextAttemptStartsAfterTheWholeSessionIsKilled) {
  // The first attempt leaves a descendant that ignores SIGTERM, in another process group. The grace
  // period exceeds the margin of the ack timeout, and a second worker is idle throughout.
  const ProcessResult result = run_shell(R"sh(
      weir create q --backoff 0; weir push q a --close
      cat > step <<'END'
      if [ $WEIR_ATTEMPT = 1 ]; then
        set -m; (trap '' TERM; while :; do echo first >> log; sleep 0.01; done) & wait
      fi
      for i in 1 2 3 4 5; do echo second >> log; sleep 0.01; done
END
      work() { weir work q --timeout 2s --kill-after 2500ms -- bash step; }
      work & work && wait $! && uniq log)sh");
  expect_failure(result, 0, "attempt 1 of 5: bash timed out after 2 s");
  EXPECT_EQ(result.out, "first\nsecond\n");
  EXPECT_EQ(get_info("q").expired_acks, 0U);
}

TEST(CliWorkTimeout, DescendantsHandleSigtermAndStatusZeroIsStillAFailure) {
  const ProcessResult result = run_shell(R"sh(
      weir create q --max-attempts 1; weir push q a --close
      weir work q --timeout 2s --kill-after 1h -- bash -c '
        trap "exit 0" TERM
        (trap "sleep 0.2; echo cleaned up; exit" TERM; sleep 100 & wait) & wait')sh");
  EXPECT_EQ(result.out, "cleaned up\n");
  EXPECT_THAT(result.err, HasSubstr("is a dead letter: bash timed out"));
}

TEST(CliWorkTimeout, ItemOfAStoppedWorkerGoesToAnotherConsumer) {
  run_shell_ok("weir create q; weir push q a --close");
  Child worker = start_weir({"work", "q", "--timeout", "2s", "--", "sh", "-c",
                             "kill -STOP $PPID; echo ready; exec sleep 100"});
  ASSERT_TRUE(wait_for_output(worker, "ready"));
  EXPECT_EQ(run_ok({"work", "q", "--", "sh", "-c", "echo $WEIR_ATTEMPT"}), "2\n");
  EXPECT_EQ(get_info("q").expired_acks, 1U);
  worker.resume();
  expect_failure(worker.finish(), 0,
                 "attempt 1 of 5: sh timed out after 2 s; its ack timeout had passed");
}

TEST(CliWorkTimeout, TimeoutAppliesWhileStdoutIsFull) {
  run_shell_ok("weir create q --max-attempts 1; weir push q a --close");
  // The reader reads nothing until the command has received SIGTERM.
  const ProcessResult result = run_shell(R"sh(
      weir work q -j 2 --timeout 1s -- sh -c 'trap "touch terminated" TERM; yes & wait' |
        { until [ -e terminated ]; do sleep 0.01; done; cat > /dev/null; })sh");
  EXPECT_THAT(result.err, HasSubstr("is a dead letter: sh timed out after 1 s"));
}

}  // namespace
}  // namespace weir::test
