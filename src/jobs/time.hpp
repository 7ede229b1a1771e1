#pragma once

#include <chrono>
#include <limits>

#include "weir/jobs/job.hpp"

namespace weir::jobs {

using SteadyClock = std::chrono::steady_clock;

/// A duration, or a time since the Unix epoch, in the unit that a store uses.
using Micros = std::int64_t;
inline constexpr Micros kNever = std::numeric_limits<Micros>::max();

[[nodiscard]] constexpr Micros to_micros(Duration duration) {
  return std::chrono::ceil<std::chrono::microseconds>(duration).count();
}
[[nodiscard]] constexpr Micros to_micros(Time time) {
  return std::chrono::floor<std::chrono::microseconds>(time.time_since_epoch()).count();
}
[[nodiscard]] constexpr Duration to_duration(Micros micros) {
  return std::chrono::microseconds{micros};
}
[[nodiscard]] constexpr Time to_time(Micros micros) {
  return Time{to_duration(micros)};
}

/// For messages. Formatting a `std::chrono` type would add a static initializer from libstdc++.
[[nodiscard]] constexpr double to_seconds(Duration duration) {
  return std::chrono::duration<double>{duration}.count();
}

}  // namespace weir::jobs
