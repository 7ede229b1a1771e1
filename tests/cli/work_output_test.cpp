#include "cli/cli.hpp"

namespace weir::test {
namespace {

TEST(CliWorkOutput, ConcurrentCommandsWriteWholeLines) {
  // Each line is one letter repeated, written in blocks that end in the middle of a line.
  const std::string script = R"sh(
      weir create q; weir push q a b c d --close
      work() { weir work q -j 4 -- sh -c "yes \$(printf %0100d 0 | tr 0 \$0) | head -n 20000 $1" {}; }
      )sh";
  for (const char* command : {"work | cat > out", "work > out", "work '>&2' 2>&1 | cat > out"}) {
    EXPECT_EQ(run_shell_ok(script + command +
                           "; weir rm q; sort out | uniq -c | awk '{ print $1, length($2) }'"),
              "20000 100\n20000 100\n20000 100\n20000 100\n")
        << command;
  }
}

TEST(CliWorkOutput, LineLongerThanTheBufferIsWholeAndNeedsNoMoreMemory) {
  // Each line has 40 MB. The command prints the peak memory of `work`, in KiB, once it is written.
  const ProcessResult result = run_shell(R"sh(
      weir create q; weir push q a b --close
      weir work q -j 2 -- sh -c '
        head -c 40000000 /dev/zero | tr "\0" $0; echo
        grep VmHWM /proc/$PPID/status | tr -dc "0-9\n" > peak.$0' {} > out
      tr -s ab < out | sort
      weir rm q; weir create q; weir push q a --close
      base=$(weir work q -j 2 -- sh -c 'grep VmHWM /proc/$PPID/status | tr -dc 0-9')
      (( $(sort -n peak.* | tail -n 1) - base < 30000 )))sh");
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(result.out, "a\nb\n");
}

TEST(CliWorkOutput, BinaryOutputIsExactAndContiguous) {
  EXPECT_EQ(run_shell_ok(R"sh(
      weir create q; weir push q a b c d --close
      head -c 3000000 /dev/urandom > data
      weir work q -j 4 -- gzip -1 -c data | gzip -d | cmp - <(cat data data data data) && echo equal)sh"),
            "equal\n");
}

TEST(CliWorkOutput, NoNewlineIsAddedAndStderrStaysSeparate) {
  run_shell_ok("weir create q; weir push q a --close");
  const ProcessResult result =
      run_weir({"work", "q", "-j", "2", "--", "sh", "-c", "printf 'x\\ny'; printf z >&2"});
  EXPECT_EQ(result.out, "x\ny");
  EXPECT_EQ(result.err, "z");
}

TEST(CliWorkOutput, MergedStreamsKeepTheirOrder) {
  EXPECT_EQ(run_shell_ok(R"sh(
      weir create q; weir push q a --close
      weir work q -j 2 -- sh -c 'for i in $(seq 1 2 200); do echo $i; echo $((i + 1)) >&2; done' 2>&1)sh"),
            make_lines(200));
}

TEST(CliWorkOutput, CompleteLineIsWrittenWhileTheCommandRuns) {
  create_queue_with({"a"});
  Child worker = start_weir(
      {"work", "q", "-j", "2", "--", "sh", "-c", "printf 'line\\npartial'; exec sleep 100"});
  ASSERT_TRUE(wait_for_output(worker, "line\n"));
  EXPECT_EQ(worker.out(), "line\n");
}

TEST(CliWorkOutput, WriteErrorReleasesTheItem) {
  create_queue_with({"a"}, {.max_attempts = 1});
  Child worker = start_weir({"work", "q", "-j", "2", "--", "sh", "-c",
                             "until [ -e $WEIR_DIR/closed ]; do sleep 0.01; done; cat"});
  worker.close_stdout();
  run_shell_ok("touch closed");
  expect_failure(worker.finish(), 1, "cannot write to stdout");
  EXPECT_EQ(get_waiting_items("q"), Strings{"a"});
  expect_no_attempts("q");
}

TEST(CliWorkOutput, SignalEndsAWorkerWhoseStdoutIsFull) {
  create_queue_with({"a", "b"}, {.max_attempts = 1});
  Child worker = start_weir({"work", "q", "-j", "2", "--", "sh", "-c",
                             "head -c 200000 /dev/zero; touch $WEIR_DIR/done.$0", "{}"});
  ASSERT_TRUE(wait_until([] { return run_shell("ls done.a done.b").status == 0; }));
  worker.signal(SIGTERM);
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::consumers, 0));
  EXPECT_EQ(get_waiting_items("q"), (Strings{"a", "b"}));
  expect_no_attempts("q");
}

TEST(CliWorkOutput, BackgroundProcessCanWriteAfterTheWorkerHasExited) {
  EXPECT_EQ(run_shell_ok(R"sh(
      weir create q; weir push q a --close; mkfifo fifo
      weir work q -j 2 -- sh -c 'echo started; (timeout 60 cat fifo; echo survived) &' > output
      echo resumed > fifo
      until grep -q survived output; do sleep 0.01; done; cat output)sh"),
            "started\nresumed\nsurvived\n");
}

}  // namespace
}  // namespace weir::test
