#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weir/jobs/job.hpp"
#include "weir/jobs/schedule.hpp"
#include "weir/options.hpp"
#include "weir/outcome.hpp"

namespace weir::jobs {

/// A store of any other version is rejected and left unmodified.
inline constexpr int kSchemaVersion = 1;

struct StoreOptions {
  bool create = true;  ///< Otherwise a store that does not exist is an error.
  /// Replaces the store's clock, for tests. It is called from several threads.
  std::function<Time()> clock{};
};

/// Jobs that match every member given, in order of id.
struct Filter {
  std::optional<State> state{};
  std::optional<std::string> type{};
  std::optional<std::string> tenant{};
  JobId after = 0;  ///< The last id of the previous page.
  std::size_t max_count = 1000;
  bool payloads = true;  ///< Otherwise each `payload` is left empty.
};

struct Count {
  std::string type;
  State state = State::waiting;
  std::int64_t jobs = 0;
};

/// A `rate_limited` halt: of `limit`, or else of the jobs of `type` and `tenant` with no limit.
struct Halt {
  std::string limit{};
  std::string type{};
  std::string tenant{};
  Time until{};
};

struct StoreImpl;

/// A handle to a job store. Copies share one connection; it may be used from any thread, but not
/// across a fork. Once a call returns, its change survives power loss. Failures throw
/// `weir::Error`, whose text never holds a password.
class Store {
 public:
  /// `location` is a SQLite file's path, or a `postgres://` URL.
  [[nodiscard]] static Store open(std::string_view location, const StoreOptions& options = {});

  /// The location without credentials.
  [[nodiscard]] const std::string& name() const noexcept;

  // NOLINTBEGIN(modernize-use-nodiscard): callers often have no use for what a change reports.
  Enqueued enqueue(std::string_view type, std::string_view payload,
                   const JobOptions& options = {}) const;
  Enqueued enqueue_at(Time time, std::string_view type, std::string_view payload,
                      const JobOptions& options = {}) const;
  Enqueued enqueue_in(Duration delay, std::string_view type, std::string_view payload,
                      const JobOptions& options = {}) const;
  /// Enqueues all of `jobs` atomically, in one commit.
  std::vector<Enqueued> enqueue(std::span<const NewJob> jobs) const;

  /// Adds a recurring job, or replaces the one of the same name. The name is `options.unique_id`,
  /// or else is made from the type, tenant, limit, payload and timing, so calling this at every
  /// start of a program is safe. An interval first fires one interval from now.
  ScheduleInfo enqueue_every(Duration interval, std::string_view type, std::string_view payload,
                             const JobOptions& options = {}) const;
  ScheduleInfo enqueue_every(const Cron& cron, std::string_view type, std::string_view payload,
                             const JobOptions& options = {}) const;
  /// False if there is no such recurring job.
  bool unschedule(std::string_view name) const;

  /// Cancels a waiting or running job. False if it is finished or unknown.
  bool cancel(JobId id) const;
  /// Makes a failed, cancelled or waiting job due now, with at least one attempt left. False if it
  /// is running, done or unknown.
  bool retry(JobId id) const;
  /// Deletes the jobs that finished at least `age` ago. Returns how many.
  std::size_t prune(Duration age) const;

  /// Sets the rate of "slack", of "slack/acme", or with "slack/*", of each limit directly under
  /// "slack" that has none of its own.
  void set_limit(std::string_view limit, const Rate& rate) const;
  /// Removes a limit's rate and ends its halt. False if it had neither.
  bool remove_limit(std::string_view limit) const;
  // NOLINTEND(modernize-use-nodiscard)

  [[nodiscard]] std::optional<JobInfo> find(JobId id) const;
  [[nodiscard]] std::vector<JobInfo> list(const Filter& filter = {}) const;
  /// Waits until the job is done, failed or cancelled. Throws `not_found` for an unknown `id`.
  Result<JobInfo> wait(JobId id, const WaitOptions& options = {}) const;
  /// By type and state, leaving out zeros. Its cost does not grow with the number of jobs.
  [[nodiscard]] std::vector<Count> counts() const;
  [[nodiscard]] std::vector<ScheduleInfo> schedules() const;
  [[nodiscard]] std::map<std::string, Rate> rates() const;
  /// The active halts, in order of expiry.
  [[nodiscard]] std::vector<Halt> halts() const;

  // A move copies, so that no handle is ever empty.
  Store(const Store&) = default;
  Store& operator=(const Store&) = default;
  ~Store() = default;

 private:
  friend struct StoreAccess;
  explicit Store(std::shared_ptr<StoreImpl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<StoreImpl> impl_;
};

}  // namespace weir::jobs
