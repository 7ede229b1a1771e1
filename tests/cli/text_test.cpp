#include "common/text.hpp"
#include "cli/cli.hpp"
#include "common/units.hpp"

namespace weir::test {
namespace {

using namespace std::chrono_literals;

void expect_rejected(auto parse, const char* cause, const Strings& inputs) {
  const auto throws = testing::ThrowsMessage<std::invalid_argument>(HasSubstr(cause));
  for (const auto& text : inputs) EXPECT_THAT([&] { (void)parse(text); }, throws) << text;
}

TEST(CliUnits, ParsesDurationsAndRejectsInvalidSyntax) {
  const std::vector<std::pair<const char*, std::chrono::nanoseconds>> cases{
      {"0", 0s},   {"50ms", 50ms}, {"2s", 2s},       {"5m", 5min}, {"1.5s", 1500ms},
      {"2 S", 2s}, {"5min", 5min}, {"1h30m", 90min}, {"7d", 168h}, {"250us", 250us}};
  for (const auto& [text, value] : cases) EXPECT_EQ(cli::parse_duration(text), value) << text;
  expect_rejected(cli::parse_duration, "is not a duration",
                  {"", "5", "s", "-1s", "1x", "1.2.3s", "1h30", "nan", "1e3s"});
  expect_rejected(cli::parse_duration, "is too long", {"999999d"});
}

TEST(CliUnits, ParsesSizesAndRejectsInvalidSyntax) {
  const std::vector<std::pair<const char*, std::size_t>> cases{
      {"4096", 4096},     {"64K", 65536},     {"64kb", 65536}, {"16MiB", 16 << 20},
      {"16 M", 16 << 20}, {"1.5G", 3U << 29}, {"10B", 10},     {"0", 0}};
  for (const auto& [text, value] : cases) EXPECT_EQ(cli::parse_size(text), value) << text;
  expect_rejected(cli::parse_size, "is not a size",
                  {"", "K", "-1", "1.5", "1X", "1K2", "1,024", "0x10"});
  expect_rejected(cli::parse_size, "is too large", {"99999999999T"});
}

TEST(CliUnits, FormatsQuantitiesWithUnits) {
  EXPECT_EQ(cli::format_count(1234567, "item"), "1,234,567 items");
  EXPECT_EQ(base::format_size(3 << 19), "1.5 MiB");
  EXPECT_EQ(base::format_duration(12345ms), "12 s");
  EXPECT_EQ(base::format_rate(1234), "1.2k/s");
}

TEST(CliText, EscapesControlCharactersAndInvalidUtf8) {
  EXPECT_EQ(cli::escape_text("\x1b[2J\r\n\t\x7f"), R"(\x1b[2J\r\n\t\x7f)");
  EXPECT_EQ(cli::escape_text(std::string{"a\0b", 3}), R"(a\x00b)");
  EXPECT_EQ(cli::escape_text("\xc2\x9b \xff \xe6\x97"), R"(\xc2\x9b \xff \xe6\x97)");
  EXPECT_EQ(cli::escape_text(std::string{'\xe2', '\x80', '\xae'}), R"(\xe2\x80\xae)");
  EXPECT_EQ(cli::escape_text("naïve 日本"), "naïve 日本");
  EXPECT_EQ(cli::quote_text(R"(a"b\)"), R"("a\"b\\")");
}

TEST(CliText, WideCharactersOccupyTwoColumns) {
  EXPECT_EQ(cli::fit_to_width("日本語", 5), "日本 ");
  EXPECT_THAT(cli::format_table({{"日本", "a"}, {"x", "b"}}), testing::EndsWith("\nx     b\n"));
}

}  // namespace
}  // namespace weir::test
