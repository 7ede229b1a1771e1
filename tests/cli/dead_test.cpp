#include "cli/cli.hpp"

namespace weir::test {
namespace {

/// Creates the queue "q", whose dead letters are `items`, with sequences from 0.
void create_dead_letters(const Strings& items) {
  create_queue_with(items, {.max_attempts = 1});
  Consumer consumer{Queue::open("q")};
  while (auto message = consumer.try_pop()) message->nack();
}

TEST(CliDead, ListsRequeuesAndPurgesDeadLetters) {
  run_ok({"create", "q", "--max-attempts", "1"});
  run_ok({"push", "q", "--close"}, make_lines(25));
  expect_failure(run_shell("weir work q -- false 2>&1 | tail -1 >&2"), 1, "25 dead letters");
  EXPECT_EQ(run_ok({"dead", "q"}), make_lines(25));
  EXPECT_EQ(run_ok({"dead", "q", "--requeue"}), "requeued 25 dead letters\n");
  EXPECT_EQ(run_ok({"pop", "q", "-n", "24"}), make_lines(24));
  expect_failure(run_shell("weir work q -- false 2>&1 | tail -1 >&2"), 1, "1 dead letter");
  EXPECT_EQ(run_ok({"dead", "q", "--purge", "--json"}), "{\"purged\":1}\n");
  EXPECT_EQ(run_ok({"dead", "q"}), "");
}

TEST(CliDead, SequenceSelectsForEveryAction) {
  create_dead_letters({"a", "b", "c", "d", "e", "f", "g"});
  EXPECT_EQ(run_ok({"dead", "q", "--sequence", "4", "1", "--sequence", "4"}), "b\ne\n");
  EXPECT_EQ(run_ok({"dead", "--sequence", "2", "3", "q"}), "c\nd\n");
  EXPECT_EQ(run_ok({"dead", "q", "--sequence", "1", "--requeue"}), "requeued 1 dead letter\n");
  EXPECT_EQ(run_ok({"dead", "q", "--purge", "--sequence", "2", "3"}), "purged 2 dead letters\n");
  EXPECT_EQ(run_ok({"dead", "q", "--drain", "--sequence=5"}), "f\n");
  EXPECT_EQ(run_ok({"dead", "q", "--drain", "-n", "1"}), "a\n");
  EXPECT_EQ(run_ok({"dead", "q"}), "e\ng\n");
  EXPECT_EQ(get_waiting_items("q"), Strings{"b"});
}

TEST(CliDead, UnknownSequenceIsReportedAndNothingChanges) {
  create_dead_letters({"a", "b"});
  for (const char* action : {"--jsonl", "--drain", "--requeue", "--purge"}) {
    const ProcessResult result = run_weir({"dead", "q", action, "--sequence", "0", "7", "9"});
    expect_failure(result, 1, "no dead letter with sequence 7, 9");
    EXPECT_EQ(result.out, "");
  }
  EXPECT_EQ(run_ok({"dead", "q"}), "a\nb\n");
}

TEST(CliDead, DrainKeepsWhatThePipesReaderNeverRead) {
  create_dead_letters({std::from_range, std::views::iota(1, 601) | std::views::transform([](int n) {
                                          return std::to_string(n);
                                        })});
  // Bash reads a pipe one byte at a time.
  const ProcessResult result = run_shell(
      "weir dead q --drain | { for i in {1..300}; do read line; echo $line; done; read -n 1; }");
  expect_failure(result, 1, "drained 300 dead letters");
  EXPECT_EQ(result.out + run_shell_ok("weir dead q --drain > out; cat out"), make_lines(600));
  EXPECT_EQ(get_info("q").dead_letters, 0U);
}

TEST(CliDead, DrainKeepsEverythingAfterAWriteError) {
  create_dead_letters({"a", "b"});
  expect_failure(run_shell("weir dead q --drain > /dev/full"), 1, "drained 0 dead letters");
  EXPECT_EQ(run_ok({"dead", "q"}), "a\nb\n");
}

TEST(CliDead, ItemThatDiesDuringADrainIsKept) {
  create_dead_letters({std::string(200000, 'x')});
  run_ok({"push", "q", "late"});
  Consumer consumer{Queue::open("q")};
  auto message = consumer.pop();
  Child drain = start_shell(
      "mkfifo gate; weir dead q --drain | { read -n 1; echo started; read < gate; wc -c; }");
  ASSERT_TRUE(wait_for_output(drain, "started"));
  message->nack();
  run_shell_ok("echo > gate");
  EXPECT_EQ(drain.wait(), 0);
  EXPECT_EQ(drain.out(), "started\n200000\n");
  EXPECT_EQ(run_ok({"dead", "q"}), "late\n");
}

TEST(CliDead, DrainStopsAtAnItemThatContainsTheDelimiter) {
  using namespace std::string_literals;
  create_dead_letters({"a\t", "b\nc", "d\0e"s});
  const ProcessResult lines = run_weir({"dead", "q", "--drain"});
  expect_failure(lines, 1, "item 1 contains a newline");
  EXPECT_EQ(lines.out, "a\t\n");
  expect_failure(run_weir({"dead", "q", "-0"}), 1, "item 2 contains a NUL byte");
  const ProcessResult nul_delimited = run_weir({"dead", "q", "--drain", "-0"});
  expect_failure(nul_delimited, 1, "item 2 contains a NUL byte");
  EXPECT_EQ(nul_delimited.out, "b\nc\0"s);
  EXPECT_EQ(Json::parse(run_ok({"dead", "q", "--drain", "--jsonl"}))["item"], "d\0e"s);
  EXPECT_EQ(get_info("q").dead_letters, 0U);
}

}  // namespace
}  // namespace weir::test
