#include "cli/cli.hpp"

namespace weir::test {
namespace {

/// Each item's payload, id, key and type.
std::vector<Strings> get_labeled_items(const std::string& name) {
  std::vector<Strings> items;
  for (const ItemInfo& item : get_info(name).items)
    items.push_back({item.bytes, item.id, item.key, item.type});
  return items;
}

TEST(CliJsonl, RoundTripPreservesEveryByteOfPayloadsAndLabels) {
  const std::string all_bytes{
      std::from_range,
      std::views::iota(0, 256) | std::views::transform([](int n) { return static_cast<char>(n); })};
  // Among them a surrogate, an overlong form, a code point above U+10FFFF and a byte order mark.
  const Strings values{"",
                       "plain",
                       "a\nb\r\n\"\\",
                       std::string(255, '\0'),
                       "naïve 日本 😀",
                       "\xed\xa0\x80",
                       "\xc0\xaf",
                       "\xf4\x90\x80\x80",
                       "\xef\xbb\xbf",
                       "\xe6\x97",
                       "\x7f\x1b[2J",
                       all_bytes.substr(1)};
  {
    Producer producer{Queue::create("q", {.max_message = 100000, .max_attempts = 1})};
    for (const std::string& value : values) {
      ASSERT_EQ(producer.push(value, {.id = value, .key = value, .type = value}), Outcome::ok);
    }
    ASSERT_EQ(producer.push(std::string(100000, '\0'), {.key = "\xff"}), Outcome::ok);
  }
  const std::vector<Strings> expected = get_labeled_items("q");
  ASSERT_EQ(expected.size(), values.size() + 1);
  const auto expect_round_trip = [&](const std::string& command, const std::string& target) {
    run_shell_ok(
        std::format("weir create {1} --max-message 100000 && weir {0} --jsonl | tee lines | weir "
                    "push {1} --jsonl --close",
                    command, target));
    EXPECT_TRUE(get_labeled_items(target) == expected) << command;
    EXPECT_EQ(run_shell("LC_ALL=C grep -c '[^ -~]' lines").out, "0\n");
  };
  expect_round_trip("peek q", "peeked");
  expect_round_trip("pop peeked --follow", "popped");
  for (Consumer consumer{Queue::open("q")}; auto message = consumer.try_pop();) message->nack();
  expect_round_trip("dead q", "listed");
  expect_round_trip("dead q --drain", "drained");
  EXPECT_EQ(get_info("q").dead_letters, 0U);
}

TEST(CliJsonl, OutputHasTheDocumentedFields) {
  run_ok({"create", "q"});
  run_ok({"push", "q", "a\nb", "--id", "1", "--key", "k"});
  run_ok({"push", "q", "\xff", "--type", "\xfe"});
  EXPECT_EQ(run_ok({"pop", "q", "-n", "2", "--jsonl"}),
            R"({"sequence":0,"attempts":1,"id":"1","key":"k","type":"","item":"a\nb"})"
            "\n"
            R"({"sequence":1,"attempts":1,"id":"","key":"","type_hex":"fe","hex":"ff"})"
            "\n");
}

TEST(CliJsonl, AcceptsCommonVariationsOfTheInput) {
  run_ok({"create", "q"});
  run_ok({"push", "q", "--jsonl", "--key", "default"},
         "\xef\xbb\xbf{\"item\": \"a\"}\r\n\r\n \t\n"
         " { \"id\" : 17, \"key\": null, \"hex\": \"0aFF\" } \n"
         R"({"item":"\ud83d\ude00","key":"k","sequence":9,"attempts":3})");
  EXPECT_EQ(get_labeled_items("q"),
            (std::vector<Strings>{
                {"a", "", "default", ""}, {"\n\xff", "17", "default", ""}, {"😀", "", "k", ""}}));
}

TEST(CliJsonl, InvalidLineIsNamedAndOnlyEarlierLinesArePushed) {
  using namespace std::string_literals;
  const std::vector<std::pair<std::string, std::string>> cases{
      {"plain text", "starts with \"plain text\" and is not one JSON object"},
      {"[", "starts a JSON array"},
      {"{\"item\":\"a\"}\r{\"item\":\"b\"}", "not CR"},
      {"{", "`jq -c .`"},
      {"{", "at byte 2"},
      {R"({"item":"a"}{"item":"b"})", "is not one JSON object"},
      {"{\"item\":\"a\"}\0{}"s, "has a NUL byte"},
      {"{\"item\":\"caf\xe9\"}", "ill-formed UTF-8"},
      {R"({"item":"\ud800"})", "surrogate"},
      {R"({"item":"a","id":1e999})", "number overflow"},
      {R"("a")", "is a JSON string, not an object"},
      {R"({"item":{"a":1}})", "nested array or object"},
      {R"({"item":5})", "has a JSON number in \"item\""},
      {R"({"item":"a","id":1.5})", "has a JSON number in \"id\""},
      {R"({"key":"k"})", "has no payload"},
      {R"({"item":"a","Key":"k"})", "unknown field \"Key\""},
      {R"({"item":"a","item":"b"})", "has the field \"item\" twice"},
      {R"({"item":"a","hex":"62"})", R"(has both "item" and "hex")"},
      {R"({"hex":"abc"})", "not pairs of hexadecimal digits"},
      {R"({"item":"a","key_hex":"zz"})", "\"key_hex\" that is not pairs"},
      {Json{{"item", "a"}, {"key", std::string(256, 'k')}}.dump(), "256 bytes in \"key\""},
      {Json{{"item", std::string(101, 'x')}}.dump(), "max_message"},
      {std::string(20000, 'x'), "too many for the max_message"}};
  run_ok({"create", "q", "--max-message", "100"});
  for (const auto& [line, cause] : cases) {
    const ProcessResult result =
        run_weir({"push", "q", "--jsonl", "--close"},
                 "{\"item\":\"first\"}\n\n" + line + "\n{\"item\":\"last\"}\n");
    expect_failure(result, 1, cause);
    EXPECT_THAT(result.err,
                testing::AllOf(HasSubstr("line 3 of stdin: "), HasSubstr("; pushed 1 item\n")));
  }
  EXPECT_EQ(get_waiting_items("q"), Strings(cases.size(), "first"));
}

TEST(CliJsonl, SkippedDuplicatesAreReported) {
  run_ok({"create", "q"});
  expect_failure(run_weir({"push", "q", "--jsonl"},
                          "{\"item\":\"a\",\"id\":1}\n{\"item\":\"b\",\"id\":\"1\"}"),
                 0, "skipped 1 line");
  EXPECT_EQ(get_waiting_items("q"), Strings{"a"});
}

}  // namespace
}  // namespace weir::test
