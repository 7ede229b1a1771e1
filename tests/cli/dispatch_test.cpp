#include "cli/cli.hpp"

namespace weir::test {
namespace {

TEST(CliDispatch, ScopedRoutesByTypeAndExitsWhenDrained) {
  run_ok({"create", "q", "--mode", "dispatched"});
  Child dispatcher = start_weir({"dispatch", "q", "--policy", "scoped"});
  run_ok({"push", "q", "--type", "fruit", "apple", "pear"});
  run_ok({"push", "q", "--type", "tool", "saw", "--close"});
  EXPECT_EQ(run_ok({"pop", "q", "--type", "tool"}), "saw\n");
  EXPECT_EQ(run_ok({"work", "q", "--type", "fruit", "--", "echo", "{}"}), "apple\npear\n");
  EXPECT_EQ(dispatcher.wait(), 0);
}

TEST(CliDispatch, PartitionKeepsAKeysItemsTogetherAndInOrder) {
  run_ok({"create", "q", "--mode", "dispatched"});
  Child dispatcher = start_weir({"dispatch", "q", "--policy", "partition", "--partitions", "2"});
  Child first = start_shell("weir pop q --follow --partition 0 | cat");
  Child second = start_shell("weir pop q --follow --partition 1 | cat");
  run_ok({"push", "q", "--key", "k", "--close"}, make_lines(5000));
  EXPECT_THAT((Strings{first.finish().out, second.finish().out}),
              testing::UnorderedElementsAre("", make_lines(5000)));
}

TEST(CliDispatch, BroadcastReachesEveryConsumer) {
  run_ok({"create", "q", "--mode", "dispatched"});
  Child first = start_shell("weir pop q --follow | cat");
  Child second = start_shell("weir pop q --follow | cat");
  run_ok({"push", "q", "a", "b", "--subscribers", "2", "--close"});
  run_ok({"dispatch", "q", "--policy", "broadcast"});
  EXPECT_EQ(first.finish().out, "a\nb\n");
  EXPECT_EQ(second.finish().out, "a\nb\n");
}

TEST(CliDispatch, StandbyTakesOverAfterSigterm) {
  create_queue_with({"a", "b"}, {.mode = Mode::dispatched});
  Child first = start_weir({"dispatch", "q", "--policy", "demand"});
  EXPECT_EQ(run_ok({"pop", "q"}), "a\n");
  Child second = start_weir({"dispatch", "q", "--policy", "demand"});
  first.signal(SIGTERM);
  EXPECT_EQ(first.wait(), 0);
  EXPECT_EQ(run_ok({"pop", "q"}), "b\n");
}

TEST(CliDispatch, WhyReportsATypeWithNoConsumer) {
  run_ok({"create", "q", "--mode", "dispatched"});
  Child dispatcher = start_weir({"dispatch", "q", "--policy", "scoped"});
  Child consumer = start_weir({"pop", "q", "--type", "tool"});
  run_ok({"push", "q", "--type", "fruit", "apple", "--subscribers", "1"});
  ASSERT_TRUE(wait_for_count("q", &QueueInfo::dispatchers, 1));
  ASSERT_TRUE(wait_until([] { return get_info("q").dispatchers.at(0).active; }));
  EXPECT_THAT(run_ok({"why", "q"}), HasSubstr("no consumer takes items of type \"fruit\""));
}

TEST(CliDispatch, RejectsASharedQueueAndAMissingPartitionCount) {
  run_ok({"create", "q"});
  expect_failure(run_weir({"dispatch", "q", "--policy", "demand"}), 1, "mode is shared");
  expect_failure(run_weir({"dispatch", "q", "--policy", "partition"}), 2, "require each other");
}

TEST(CliDispatch, PolicyThatCouldReorderAKeyIsRefused) {
  run_ok({"create", "q", "--mode", "dispatched"});
  run_ok({"push", "q", "--key", "k", "a", "b"});
  Child first = start_weir({"dispatch", "q", "--policy", "partition", "--partitions", "1"});
  Child worker =
      start_weir({"work", "q", "--partition", "0", "--", "sh", "-c", "echo ready; exec sleep 100"});
  ASSERT_TRUE(wait_for_output(worker, "ready"));
  first.kill();
  for (const char* policy : {"partition --partitions 2", "demand"}) {
    const ProcessResult result =
        run_shell(std::format("timeout 10 weir dispatch q --policy {}", policy));
    expect_failure(result, 1, "could reorder a key");
    EXPECT_THAT(result.err, HasSubstr("`weir info q`"));
  }
}

TEST(Demo, CopiesAFileDespiteAnOutageAndAKilledWorker) {
  const ProcessResult result = run_shell("seq 20000 > 'my file'; WEIR=$0/weir '" WEIR_SOURCE_DIR
                                         "/tools/demo' 'my file' && "
                                         "sha256sum < 'my file' && ls");
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.out, HasSubstr("1 producer parked"));
  EXPECT_THAT(result.out, HasSubstr("every attempt has failed for"));
  EXPECT_THAT(result.out, HasSubstr("made no dead letter"));
  EXPECT_THAT(result.out, HasSubstr("on attempt 2"));
  const std::string checksum = result.out.substr(result.out.rfind("  -\n") - 64, 64);
  EXPECT_THAT(result.out, HasSubstr("copied  " + checksum));
  EXPECT_THAT(result.out, testing::EndsWith("  -\nmy file\n"));
}

}  // namespace
}  // namespace weir::test
