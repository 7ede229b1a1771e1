#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "weir/jobs/job.hpp"

namespace weir::jobs {

struct Cron {
  /// Minute, hour, day, month and weekday, as in crontab(5); or `@hourly`, `@daily` and the like.
  std::string expression{};
  std::string zone = "UTC";  ///< An IANA name, such as "Europe/Berlin".
};

/// The first firing later than `after`. A time of day that a clock change skips fires at the
/// change, and one that it repeats fires once. With `*` for the hour, firings follow real time.
[[nodiscard]] Time get_next_firing(const Cron& cron, Time after);

/// Parses "2030-01-31T09:00:00+01:00", or "2030-01-31 09:00" in `zone`, by default the local one.
[[nodiscard]] Time parse_time(std::string_view text, const std::string& zone = {});
/// RFC 3339, in UTC.
[[nodiscard]] std::string format_time(Time time);

/// A recurring job.
struct ScheduleInfo {
  std::string name;
  std::string type;
  std::string payload;
  JobOptions options;
  Duration interval{};  ///< Zero if it follows `cron`.
  Cron cron;
  Time next;
};

/// The exponential back-off before a retry.
struct Backoff {
  Duration first = std::chrono::seconds{1};
  Duration cap = std::max<Duration>(first, std::chrono::hours{1});

  /// `first`, doubled for each attempt after the first, up to `cap`. Jitter subtracts up to half.
  [[nodiscard]] Duration get_delay(int attempt) const noexcept;

  bool operator==(const Backoff&) const = default;
};

/// A token bucket: `count` job starts in each `period`, evenly spaced, with capacity `burst`.
struct Rate {
  int count = 1;
  Duration period = std::chrono::seconds{1};
  int burst = 1;

  bool operator==(const Rate&) const = default;
};

/// Throws if `limit` or `rate` is invalid.
void validate(std::string_view limit, const Rate& rate);

}  // namespace weir::jobs
