#include "common/units.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <format>
#include <ranges>
#include <stdexcept>

#include "common/text.hpp"

namespace weir::cli {
namespace {

[[noreturn]] void throw_invalid_value(std::string_view text, std::string_view reason) {
  throw std::invalid_argument(std::format("{} is {}", quote_text(text), reason));
}

}  // namespace

std::size_t parse_count(std::string_view text, std::size_t minimum) {
  std::size_t count = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), count);
  if (parsed.ec == std::errc::result_out_of_range) throw_invalid_value(text, "too large");
  if (parsed.ec != std::errc{} || parsed.ptr != text.end() || count < minimum) {
    throw_invalid_value(text, std::format("not an integer of {} or more", minimum));
  }
  return count;
}

std::size_t parse_size(std::string_view text) {
  const auto size = base::parse_size(text);
  if (!size) throw_invalid_value(text, "not a size such as 4096, 64K or 16MiB");
  if (*size == SIZE_MAX) throw_invalid_value(text, "too large");
  return *size;
}

std::chrono::nanoseconds parse_duration(std::string_view text) {
  const auto duration = base::parse_duration(text);
  if (!duration) throw_invalid_value(text, "not a duration such as 0, 50ms, 2s or 5m");
  if (*duration == std::chrono::nanoseconds::max()) throw_invalid_value(text, "too long");
  return *duration;
}

std::size_t parse_choice(std::string_view text, std::string_view choices) {
  const auto normalize = [](unsigned char byte) { return byte == '-' ? '_' : std::tolower(byte); };
  for (const auto [index, choice] : choices | std::views::split('|') | std::views::enumerate) {
    if (std::ranges::equal(choice, text, {}, normalize, normalize)) {
      return static_cast<std::size_t>(index);
    }
  }
  throw_invalid_value(text, std::format("not one of {}", choices));
}

std::string format_count(std::uint64_t count) {
  std::string digits = std::to_string(count);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

std::string format_count(std::uint64_t count, std::string_view noun) {
  return std::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

}  // namespace weir::cli
