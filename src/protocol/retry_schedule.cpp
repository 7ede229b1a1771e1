#include "protocol/retry_schedule.hpp"

#include <algorithm>

namespace weir::protocol {
namespace {

/// With the default options and the most jitter, four delays total more than 30 s.
constexpr u64 kGrowthFactor = 6;
constexpr u64 kMaxJitterPercent = 15;

u64 grow_delay(const Config& config, u64 delay) {
  return std::min(delay * kGrowthFactor, config.max_backoff);
}

}  // namespace

os::Time compute_retry_delay(const Config& config, u32 attempt, Position position) {
  u64 delay = config.backoff;
  for (u32 count = 1; count < attempt && delay != 0 && delay != config.max_backoff; ++count) {
    delay = grow_delay(config, delay);
  }
  const u64 random_byte = (position * 8 + attempt) * 0x9e3779b97f4a7c15 >> 56;
  return os::Time{delay - delay / 100 * kMaxJitterPercent / 256 * random_byte};
}

os::Time compute_retry_cycle(const Config& config) {
  constexpr auto kLimit = static_cast<u64>(os::Time{limits::kDelay}.count());
  u64 total = 0;
  u64 delay = config.backoff;
  u64 count = config.max_attempts - 1;
  for (; count != 0 && delay != 0 && delay != config.max_backoff; --count) {
    total += delay;
    delay = grow_delay(config, delay);
  }
  if (delay != 0) total += std::min(count, kLimit / delay + 1) * delay;
  return os::Time{std::min(total, kLimit)};
}

}  // namespace weir::protocol
