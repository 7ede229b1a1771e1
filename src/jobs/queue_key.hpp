#pragma once

#include <compare>
#include <string>
#include <string_view>
#include <vector>

#include "time.hpp"

namespace weir::jobs {

/// The sort key of a waiting job within its job queue.
struct Position {
  Micros due = 0;
  JobId id = 0;

  auto operator<=>(const Position&) const = default;
};

/// Identifies a job queue: the waiting jobs that the scheduler treats alike. The store indexes jobs
/// by key (the SQL column `lane`), then by position. So the next job to run is always at the head
/// of a queue, and no claim scans past jobs that are not due, throttled or another tenant's.
struct QueueKey {
  std::string type;
  std::string tenant;
  std::string limit;
  int priority = 0;

  /// The members, joined by tabs, which no name may contain.
  [[nodiscard]] std::string encode() const;
  [[nodiscard]] static QueueKey decode(std::string_view text);

  /// The rate limiters that apply, outermost first: "slack" and "slack/acme". If `limit` is empty,
  /// one named after `type` and `tenant`, which has no rate and so blocks only while halted.
  [[nodiscard]] std::vector<std::string> get_limiter_names() const;
};

}  // namespace weir::jobs
