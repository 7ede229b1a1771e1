#pragma once

#include "base/units.hpp"

namespace weir::cli {

// Parsers of argument values. Each throws `std::invalid_argument`, naming the expected syntax.

[[nodiscard]] std::size_t parse_count(std::string_view text, std::size_t minimum = 0);
[[nodiscard]] std::size_t parse_size(std::string_view text);
[[nodiscard]] std::chrono::nanoseconds parse_duration(std::string_view text);
/// The index of `text` in `choices`, such as "park|drop_oldest". Ignores case, and accepts - for _.
[[nodiscard]] std::size_t parse_choice(std::string_view text, std::string_view choices);

[[nodiscard]] std::string format_count(std::uint64_t count);                         ///< "4,182"
[[nodiscard]] std::string format_count(std::uint64_t count, std::string_view noun);  ///< "2 items"

}  // namespace weir::cli
