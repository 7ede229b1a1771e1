#include "cli/cli.hpp"

namespace weir::test {
namespace {

TEST(CliPush, EachLineIsAByteExactItemAndEmptyInputIsNone) {
  run_ok({"create", "q"});
  run_ok({"push", "q"}, "");
  run_ok({"push", "q"}, "a\n\n b \r\n\xff\nno newline");
  EXPECT_EQ(get_waiting_items("q"), (Strings{"a", "", " b \r", "\xff", "no newline"}));
}

TEST(CliPush, NulDelimitedItemsKeepTheirNewlines) {
  using namespace std::string_literals;
  run_ok({"create", "q"});
  run_ok({"push", "q", "-0"}, "a\nb\0c\0"s);
  run_ok({"push", "q", "--whole"}, "d\0e\n"s);
  EXPECT_EQ(run_ok({"pop", "q", "-0", "-n", "2"}), "a\nb\0c\0"s);
  EXPECT_EQ(run_ok({"pop", "q"}), "d\0e\n\n"s);
}

TEST(CliPush, DoubleDashEndsOptionsAtAnyPosition) {
  run_ok({"create", "q"});
  run_ok({"push", "--", "q", "-a"});
  run_ok({"push", "q", "b", "--", "-c", "--"});
  run_ok({"push", "q", "d", "-0", "--", "--key"});
  run_ok({"push", "q", "--", "--help", "-0", "--id=x"});
  run_ok({"push", "q", "--key", "--", "e", "--type", "t"});  // "--" is the value of --key.
  EXPECT_EQ(get_waiting_items("q"),
            (Strings{"-a", "b", "-c", "--", "d", "--key", "--help", "-0", "--id=x", "e"}));
}

TEST(CliPush, ArgumentsArePushedVerbatim) {
  const Strings items{"[1,2]", "[]", "{}", "", "++", "%%", "ls", "-5", "a,b", "'x'", "a=b"};
  run_ok({"create", "q"});
  Strings arguments{"push", "q", "--key="};
  arguments.append_range(items);
  run_ok(arguments);
  EXPECT_EQ(get_waiting_items("q"), items);
}

TEST(CliPush, CompleteLineIsPushedWithoutWaitingForMoreInput) {
  run_ok({"create", "q"});
  Child producer = start_weir({"push", "q"});
  producer.write("one\ntw");
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::depth, 1));
  producer.write("o\n");
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::depth, 2));
  EXPECT_EQ(get_waiting_items("q"), (Strings{"one", "two"}));
}

TEST(CliPush, OversizedItemIsReportedAndOnlyEarlierLinesArePushed) {
  run_ok({"create", "q", "--max-message", "4"});
  expect_failure(run_weir({"push", "q", "x", "12345"}), 1, "max_message");
  expect_failure(run_weir({"push", "q", "--id", "1"}, "12345"), 1, "line 1 of stdin is longer");
  expect_failure(run_shell("weir push q < /dev/zero"), 1, "line 1 of stdin is longer");
  expect_failure(run_weir({"push", "q"}, "a\n1234\n12345\nb\n"), 1, "line 3 of stdin is longer");
  EXPECT_EQ(get_waiting_items("q"), (Strings{"a", "1234"}));
}

TEST(CliPush, LinesLongerThanTheReadBufferAreIntact) {
  const std::string lines =
      std::string(1 << 20, 'x') + "\nshort\n" + std::string(70000, 'y') + "\n";
  run_ok({"create", "q"});
  run_ok({"push", "q", "--close"}, lines);
  EXPECT_TRUE(run_ok({"pop", "q", "--follow"}) == lines);
}

TEST(CliPush, DuplicateIdSucceedsAndAddsNothing) {
  run_ok({"create", "q"});
  run_ok({"push", "q", "a", "--id", "1"});
  run_ok({"push", "q", "--id", "1"}, "b\n");
  run_ok({"push", "q", "--id", "2"}, "c\n");
  EXPECT_EQ(get_waiting_items("q"), (Strings{"a", "c"}));
}

TEST(CliPush, IdNeedsExactlyOneItem) {
  run_ok({"create", "q"});
  expect_failure(run_weir({"push", "q", "a", "b", "--id", "1"}), 2, "exactly one item");
  expect_failure(run_weir({"push", "q", "--id", "1"}, "a\nb"), 2, "exactly one item");
  expect_failure(run_weir({"push", "q", "--id", "1"}), 2, "exactly one item");
  expect_failure(run_weir({"push", "q", "a", "--id", ""}), 2, "--id is empty");
  EXPECT_EQ(get_info("q").pushed, 0U);
}

TEST(CliPush, TimeoutReportsTheAdmittedCount) {
  run_ok({"create", "q", "--capacity", "2"});
  expect_failure(run_weir({"push", "q", "--timeout", "0", "--close"}, "a\nb\nc\n"), 3,
                 "pushed 2 items");
  EXPECT_FALSE(get_info("q").closed);
}

TEST(CliPush, ErrorInABatchReportsItsCauseAndTheAdmittedCount) {
  run_ok({"create", "q", "--memory", "1M", "--max-message", "50000", "--max-attempts", "1"});
  const std::string large_item(50000, 'x');
  Consumer consumer{Queue::open("q")};
  while (run_weir({"push", "q", large_item}).status == 0) (*consumer.pop()).nack();
  const ProcessResult result = run_weir({"push", "q", "a", "b", large_item, "c"});
  expect_failure(result, 1,
                 "`weir dead q` lists, requeues or purges the dead letters; pushed 2 items\n");
  EXPECT_THAT(result.err, Not(HasSubstr("full")));
  EXPECT_EQ(get_waiting_items("q"), (Strings{"a", "b"}));
}

TEST(CliPush, CloseFailsParkedAndLaterPushes) {
  run_ok({"create", "q", "--capacity", "1"});
  Child producer = start_weir({"push", "q", "a", "b"});
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::parked, 1));
  run_ok({"close", "q"});
  expect_failure(producer.finish(), 4, "is closed; pushed 1 item");
  expect_failure(run_weir({"push", "q", "c"}), 4, "is closed");
}

TEST(CliPush, WaitsForTheRequestedSubscriberCount) {
  run_ok({"create", "q", "--mode", "broadcast"});
  Child producer = start_weir({"push", "q", "a", "b", "--subscribers", "2", "--close"});
  Child first = start_weir({"pop", "q", "--follow"});
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::consumers, 1));
  EXPECT_EQ(run_ok({"pop", "q", "--follow"}), "a\nb\n");
  EXPECT_EQ(first.finish().out, "a\nb\n");
}

TEST(CliPush, LastOfTheExpectedProducersClosesTheQueue) {
  run_ok({"create", "q", "--expected-producers", "2", "--capacity", "3"});
  run_ok({"push", "q", "a", "--close"});
  run_ok({"push", "q", "b"});
  expect_failure(run_weir({"push", "q", "c", "x", "--close", "--timeout", "0"}), 3, "timed out");
  EXPECT_THAT(run_ok({"info", "q"}), HasSubstr("1 of 2 expected producers"));
  EXPECT_EQ(run_ok({"pop", "q", "-n", "3"}), "a\nb\nc\n");
  EXPECT_THAT(run_ok({"why", "q"}), HasSubstr("1 of the 2 expected finished"));
  run_ok({"push", "q", "d", "--close"});
  EXPECT_EQ(run_ok({"pop", "q", "--follow"}), "d\n");
}

}  // namespace
}  // namespace weir::test
