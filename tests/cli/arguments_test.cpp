#include "cli/cli.hpp"

namespace weir::test {
namespace {

TEST(CliArguments, UsageErrorIsOneLineThatNamesTheCause) {
  const std::vector<std::pair<Strings, std::string>> cases{
      {{}, "a subcommand is required"},
      {{"pusj"}, "unexpected argument \"pusj\""},
      {{"push"}, "NAME is required"},
      {{"pop", "q", "[extra]"}, "unexpected argument \"[extra]\" (see `weir pop --help`)"},
      {{"pop", "q", "--nonsense=1"}, "unexpected argument \"--nonsense=1\""},
      {{"pop", "q", "-n", "-1"}, "\"-1\" is not an integer"},
      {{"pop", "q", "-n", "2", "--follow"}, "--count excludes --follow"},
      {{"pop", "q", "--timeout", "5"}, "--timeout: \"5\" is not a duration"},
      {{"pop", "q", "--timeout"}, "--timeout: 1 required DURATION missing"},
      {{"create", "q", "--memory", "lots\n"}, R"(--memory: "lots\n" is not a size)"},
      {{"create", "q", "--mode", "x"}, "not one of shared|broadcast|dispatched"},
      {{"create", "q", "--capacity", "0"}, "--capacity: \"0\" is not an integer of 1 or more"},
      {{"create", "q", "--permissions", "999"}, "\"999\" is not an octal file mode"},
      {{"work", "q"}, "COMMAND is required"},
      {{"work", "q", "-j", "0", "--", "true"}, "1 or more"},
      {{"work", "q", "-j", "2", "--partition", "0", "--", "true"},
       "would reorder the items of a key"},
      {{"work", "q", "--timeout", "0", "--", "true"}, "--timeout is 0 s, but must be from 1 ms"},
      {{"work", "q", "--timeout", "30d", "--", "true"}, "to 29 d"},
      {{"work", "q", "--kill-after", "1s", "--", "true"}, "--kill-after requires --timeout"},
      {{"pop", "q", "--keep-latest", "0"}, "1 or more"},
      {{"pop", "q", "-0", "--jsonl"}, "--null excludes --jsonl"},
      {{"push", "q", "--jsonl", "--id", "1"}, "--jsonl excludes --id"},
      {{"push", "q", "--jsonl", "a"}, "excludes --jsonl"},
      {{"peek", "q", "--jsonl", "--bytes", "1"}, "--bytes excludes --jsonl"},
      {{"resize", "q", "--mode", "broadcast"}, "unexpected argument"},
      {{"dead", "q", "--drain", "--bytes", "1"}, "--drain excludes --bytes"},
      {{"dead", "q", "--drain", "--purge"}, "--purge excludes --drain"},
      {{"dead", "q", "--sequence", "1", "4,182"}, "--sequence: \"4,182\" is not an integer"},
      {{"dead", "q", "--requeue", "--purge"}, "--requeue excludes --purge"},
      {{"dead", "q", "-n", "1", "--purge"}, "--purge excludes --count"}};
  for (const auto& [arguments, text] : cases) expect_failure(run_weir(arguments), 2, text);
  EXPECT_TRUE(Queue::list().empty());
}

TEST(CliArguments, EverySubcommandsHelpHasExamples) {
  const ProcessResult result = run_shell(
      "for name in $(weir complete | grep -v '^-'); do "
      "weir $name --help | grep -c '^Examples:' >/dev/null && echo $name || exit 1; done");
  EXPECT_EQ(result.status, 0) << "last subcommands with examples:  " << result.out;
  EXPECT_THAT(result.out, HasSubstr("push\n"));
}

TEST(CliArguments, QueueCommandsNeedNeitherJobsNorTheirLibraries) {
  EXPECT_THAT(run({"ldd", WEIR_BIN_DIR "/weir"}).out,
              testing::AllOf(HasSubstr("libc.so"), Not(testing::ContainsRegex("libpq|sqlite"))));
  // Not in the test's directory, because /dev/shm is often mounted noexec.
  const ProcessResult result = run_shell(
      "d=$(mktemp -d); trap 'rm -r $d' EXIT; cp \"$0/weir\" $d; "
      "$d/weir create jobs && $d/weir push jobs run && $d/weir pop jobs && $d/weir jobs list");
  EXPECT_EQ(result.out, "run\n");
  expect_failure(result, 1, "/weir-jobs: No such file");
}

std::string get_completions(const std::string& words) {
  return run_shell(". '" WEIR_SOURCE_DIR "/tools/cli/weir.bash'; COMP_WORDS=(weir " + words +
                   "); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _weir weir; echo \"${COMPREPLY[@]}\"")
      .out;
}

TEST(CliArguments, BashCompletesSubcommandsOptionsChoicesAndQueues) {
  run_ok({"create", "orders"});
  EXPECT_EQ(get_completions("p"), "push pop peek\n");
  EXPECT_EQ(get_completions("pop --fo"), "--follow\n");
  EXPECT_EQ(get_completions("pop --timeout 1s ''"), "orders\n");
  EXPECT_EQ(get_completions("resize ''"), "orders\n");
  EXPECT_EQ(get_completions("resize orders --max-b"), "--max-backoff\n");
  EXPECT_EQ(get_completions("dead orders --sequence 1 2 --dr"), "--drain\n");
  EXPECT_EQ(get_completions("pop orders ''"), "\n");
  EXPECT_EQ(get_completions("create q --mode b"), "broadcast\n");
  EXPECT_EQ(get_completions("create q --mode = b"), "broadcast\n");
}

}  // namespace
}  // namespace weir::test
