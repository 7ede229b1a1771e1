#pragma once

// The parsers ignore letter case. They return `std::nullopt` for invalid syntax, and saturate at
// the result type's maximum on overflow.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weir::base {

/// Accepts "4096", "64K", "1.5GB", "16MiB". Every unit is a power of 1,024.
[[nodiscard]] std::optional<std::size_t> parse_size(std::string_view text);
/// Accepts "0", "50ms", "1.5 s", "5m", "1h30m", "7d". Only zero may omit the unit.
[[nodiscard]] std::optional<std::chrono::nanoseconds> parse_duration(std::string_view text);

[[nodiscard]] std::string format_size(std::uint64_t bytes);                    ///< "1.5 MiB"
[[nodiscard]] std::string format_duration(std::chrono::nanoseconds duration);  ///< "12 s"
[[nodiscard]] std::string format_rate(double per_second);                      ///< "1.2M/s"

}  // namespace weir::base
