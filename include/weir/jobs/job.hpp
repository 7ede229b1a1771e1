#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "weir/detail/toolchain.hpp"

namespace weir::jobs {

/// Increases with each job, and is never reused within a store.
using JobId = std::int64_t;

// Stores keep times to the microsecond.
using Time = std::chrono::system_clock::time_point;
using Duration = std::chrono::nanoseconds;

/// Hard limits. A call that exceeds one throws.
namespace limits {
/// Bytes in a type, tenant, unique id or limit. Each is UTF-8 without control characters.
inline constexpr std::size_t kName = 255;
inline constexpr std::size_t kPayload = std::size_t{4} << 20;  ///< Bytes in a payload or result.
inline constexpr int kAttempts = 1'000'000;
inline constexpr std::size_t kWorkers = 1000;  ///< Over all of one processor's pools.
inline constexpr Duration kDuration = std::chrono::hours{24 * 36525};  ///< A century.
}  // namespace limits

enum class State : std::uint8_t {
  waiting,  ///< For its time, its rate limit or a worker.
  running,
  done,
  failed,
  cancelled,
};

[[nodiscard]] std::string_view to_string(State state) noexcept;

struct JobOptions {
  std::string tenant{};  ///< Tenants are served round-robin.
  int priority = 0;      ///< Among one tenant's due jobs of a type, the highest goes first.
  /// Until a job is pruned, another of the same type, tenant and unique id is a duplicate.
  std::string unique_id{};
  int attempts = 20;
  Duration timeout{};  ///< For each attempt. Zero uses `Pool::timeout`.
  /// A rate-limit key. "slack/acme" is under both the limit "slack" and the limit "slack/acme".
  std::string limit{};
};

/// One job of a bulk enqueue.
struct NewJob {
  std::string type{};
  std::string payload{};
  JobOptions options{};
  std::optional<Time> at{};  ///< Default now.
  Duration delay{};          ///< Added to `at`.
};

struct Enqueued {
  JobId id = 0;
  bool duplicate = false;  ///< Nothing was added, and `id` is the earlier job's.
};

struct JobInfo {
  JobId id = 0;
  std::string type;
  std::string payload;
  JobOptions options;
  State state = State::waiting;
  int attempt = 0;  ///< Attempts so far, the running one included.
  Time created;
  Time due;
  std::optional<Time> finished;
  std::string result;  ///< The handler's value if done, or the reason if failed.
  std::string error;   ///< Why the latest unsuccessful attempt ended.
};

}  // namespace weir::jobs
