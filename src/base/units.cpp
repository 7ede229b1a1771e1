#include "base/units.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <format>
#include <span>

namespace weir::base {
namespace {

struct UnitScale {
  std::string_view name;
  double scale;
};

// Each table is sorted by scale. Of two names for one scale, the last is used for formatting.
constexpr auto kSizeUnits = std::to_array<UnitScale>(
    {{"B", 1}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}});
constexpr auto kTimeUnits = std::to_array<UnitScale>({{"ns", 1},
                                                      {"us", 1e3},
                                                      {"ms", 1e6},
                                                      {"s", 1e9},
                                                      {"m", 60e9},
                                                      {"min", 60e9},
                                                      {"h", 3600e9},
                                                      {"d", 86400e9}});
constexpr auto kRateUnits = std::to_array<UnitScale>({{"", 1}, {"k", 1e3}, {"M", 1e6}, {"G", 1e9}});
constexpr double kMaxQuantity = 9e18;  // Fits in 63 bits.

struct Quantity {
  double number = 0;
  std::string unit;  // In lower case.
};

/// Removes a number and its unit from the front of `text`.
std::optional<Quantity> consume_quantity(std::string_view& text) {
  const auto consume_prefix = [&text](std::size_t length) {
    const std::string_view prefix = text.substr(0, length);
    text.remove_prefix(prefix.size());
    return prefix;
  };
  const std::string_view digits = consume_prefix(text.find_first_not_of("0123456789."));
  Quantity quantity;
  const auto parsed = std::from_chars(digits.begin(), digits.end(), quantity.number);
  if (parsed.ec != std::errc{} || parsed.ptr != digits.end()) return std::nullopt;
  consume_prefix(text.find_first_not_of(' '));
  for (const char letter : consume_prefix(text.find_first_of("0123456789. "))) {
    quantity.unit += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  consume_prefix(text.find_first_not_of(' '));
  return quantity;
}

/// Formats `value` in the largest unit that does not exceed it, with one decimal place below 10.
std::string format_scaled(double value, std::span<const UnitScale> units,
                          std::string_view separator) {
  UnitScale unit = units.front();
  for (const UnitScale& candidate : units) {
    if (value >= candidate.scale) unit = candidate;
  }
  const double number = value / unit.scale;
  const double rounded = number < 10 ? std::round(number * 10) / 10 : std::round(number);
  return std::format("{:.16g}{}{}", rounded, separator, unit.name);
}

}  // namespace

std::optional<std::size_t> parse_size(std::string_view text) {
  const auto quantity = consume_quantity(text);
  if (!quantity || !text.empty()) return std::nullopt;
  std::string_view prefix = quantity->unit;
  double bytes = quantity->number;
  if (prefix.ends_with('b')) prefix.remove_suffix(1);
  if (prefix.empty()) {
    if (bytes != std::floor(bytes)) return std::nullopt;
  } else {
    if (prefix.ends_with('i')) prefix.remove_suffix(1);
    const std::size_t index = std::string_view{"kmgt"}.find(prefix);
    if (prefix.size() != 1 || index == std::string_view::npos) return std::nullopt;
    bytes = std::round(bytes * kSizeUnits[index + 1].scale);
  }
  return bytes > kMaxQuantity ? SIZE_MAX : static_cast<std::size_t>(bytes);
}

std::optional<std::chrono::nanoseconds> parse_duration(std::string_view text) {
  double total = 0;
  do {
    const auto quantity = consume_quantity(text);
    if (!quantity) return std::nullopt;
    if (quantity->number == 0 && quantity->unit.empty() && text.empty()) break;
    const auto unit = std::ranges::find(kTimeUnits, quantity->unit, &UnitScale::name);
    if (unit == kTimeUnits.end()) return std::nullopt;
    total += quantity->number * unit->scale;
  } while (!text.empty());
  if (total > kMaxQuantity) return std::chrono::nanoseconds::max();
  return std::chrono::nanoseconds{std::llround(total)};
}

std::string format_size(std::uint64_t bytes) {
  return format_scaled(static_cast<double>(bytes), kSizeUnits, " ");
}

std::string format_duration(std::chrono::nanoseconds duration) {
  if (duration.count() == 0) return "0 s";
  return format_scaled(static_cast<double>(duration.count()), kTimeUnits, " ");
}

std::string format_rate(double per_second) {
  return format_scaled(per_second, kRateUnits, "") + "/s";
}

}  // namespace weir::base
