#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include "weir/jobs/job.hpp"

namespace weir::jobs {

/// A handler's argument. The views are valid until it returns.
struct Job {
  JobId id = 0;
  std::string_view type;
  std::string_view tenant;
  std::string_view limit;
  std::string_view payload;
  int attempt = 0;  ///< Starts at 1.
  /// Triggered when the job times out or is cancelled, if the handler runs on a thread of the
  /// processor. A worker process is killed instead.
  std::stop_token stop;
};

/// What a handler returns. A throw or a crash counts as `retry`.
struct Verdict {
  enum class Kind : std::uint8_t { ok, retry, rate_limited, error };

  Kind kind = Kind::ok;
  std::string text{};  ///< The value, the reason, or the limit to halt.
  Duration interval{};
};

/// The job is done, and `value` is stored as its result.
[[nodiscard]] inline Verdict ok(std::string value = {}) {
  return {Verdict::Kind::ok, std::move(value)};
}
/// The job runs again after a back-off, if it has an attempt left.
[[nodiscard]] inline Verdict retry(std::string reason = {}) {
  return {Verdict::Kind::retry, std::move(reason)};
}
/// Counts no attempt, and for `interval` halts every job under `limit`. The default is the job's
/// own key or, if it has none, its tenant's jobs of its type that have none. An `interval` of zero
/// means the pool's `backoff.first`.
[[nodiscard]] inline Verdict rate_limited(Duration interval, std::string limit = {}) {
  return {Verdict::Kind::rate_limited, std::move(limit), interval};
}
/// The job has failed permanently.
[[nodiscard]] inline Verdict error(std::string reason) {
  return {Verdict::Kind::error, std::move(reason)};
}

using Handler = std::function<Verdict(const Job&)>;

/// The main loop of a linked worker: a process that a processor started. It returns when the
/// processor asks it to exit, and throws `invalid_state` if no processor started this process.
void serve(const Handler& handler);

}  // namespace weir::jobs
