#include "cli/cli.hpp"

namespace weir::test {
namespace {

/// Waits until `weir info --json` shows `items` waiting and `parked` parked.
bool wait_for_items(const Strings& items, const Strings& parked) {
  return wait_until([&] {
    const Json info = Json::parse(run_ok({"info", "q", "--json"}));
    Strings parked_items;
    for (const Json& entry : info["parked"]) parked_items.push_back(entry["item"]);
    return info["items"] == Json(items) && info["depth"] == items.size() && parked_items == parked;
  });
}

TEST(CliWalkthrough, EachPopAdmitsOneParkedItem) {
  run_ok({"create", "q", "--capacity", "2"});
  Child producer = start_weir({"push", "q", "1", "2", "3", "4", "5"});
  ASSERT_TRUE(wait_for_items({"1", "2"}, {"3"}));
  EXPECT_TRUE(wait_until([&] { return is_blocked_in_futex(producer.pid()); }));
  EXPECT_EQ(Json::parse(run_ok({"info", "q", "--json"}))["parked"][0]["pid"], producer.pid());

  EXPECT_EQ(run_ok({"pop", "q"}), "1\n");
  ASSERT_TRUE(wait_for_items({"2", "3"}, {"4"}));
  EXPECT_EQ(run_ok({"pop", "q"}), "2\n");
  ASSERT_TRUE(wait_for_items({"3", "4"}, {"5"}));
  for (const char* line : {"3\n", "4\n", "5\n"}) EXPECT_EQ(run_ok({"pop", "q"}), line);
  EXPECT_EQ(producer.wait(), 0);
}

TEST(CliWalkthrough, ParkedItemOfAKilledProducerIsSkipped) {
  create_queue_with({"a"}, {.capacity = 1});
  std::vector<Child> producers;
  Strings parked;
  for (const char* item : {"b", "c", "d"}) {
    producers.push_back(start_weir({"push", "q", item}));
    parked.emplace_back(item);
    ASSERT_TRUE(wait_for_items({"a"}, parked));
  }
  producers[1].kill();
  for (const char* expected : {"a\n", "b\n", "d\n"}) EXPECT_EQ(run_ok({"pop", "q"}), expected);
  EXPECT_TRUE(wait_for_items({}, {}));
}

TEST(CliWalkthrough, PushThatTimedOutIsNeverDelivered) {
  create_queue_with({"first"}, {.capacity = 1});
  expect_failure(run_weir({"push", "q", "timed_out", "--timeout", "50ms"}), 3, "timed out");
  EXPECT_EQ(run_ok({"pop", "q"}), "first\n");
  EXPECT_TRUE(wait_for_items({}, {}));
}

TEST(CliWalkthrough, DocumentedBatchScriptTerminates) {
  const std::string manual = read_file(WEIR_SOURCE_DIR "/docs/cli.md");
  const std::size_t begin = manual.find("```sh\n", manual.find("## A batch")) + 6;
  const std::string script = manual.substr(begin, manual.find("```", begin) - begin);
  const ProcessResult result =
      run_shell("mkdir app db; touch {app,db}/{1..20}.log 'db/a b.log'; set -e\n" + script +
                "weir ls; find . -name '*.log.gz' | wc -l");
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(result.out, "41\n");
}

}  // namespace
}  // namespace weir::test
