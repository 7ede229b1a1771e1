#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "weir/jobs/schedule.hpp"
#include "weir/jobs/store.hpp"
#include "weir/jobs/worker.hpp"

namespace weir::jobs {

/// The workers for one type of job. Give either `handler` or `command`.
struct Pool {
  std::string type{};
  Handler handler{};  ///< Runs on `count` threads of this process.
  /// Runs once for each job, with no shell and the payload on stdin. Status 0 is `ok` with stdout
  /// as the value, 75 is `retry`, and any other is `error`. Status 75 after a last line of
  /// "rate-limited DURATION [LIMIT]" is `rate_limited`.
  std::vector<std::string> command{};
  bool linked = false;  ///< The command is long-lived instead, and calls `serve`.
  std::size_t count = 1;
  /// Dedicates the pool to one tenant. While it exists, no shared pool of any processor on the
  /// store claims that tenant's jobs of this type.
  std::optional<std::string> tenant{};
  bool paused = false;  ///< Claims no more jobs.
  Duration timeout{};   ///< For jobs that have none of their own. Zero is no timeout.
  Backoff backoff{};
  std::filesystem::path directory{};                 ///< The command's working directory.
  std::map<std::string, std::string> environment{};  ///< Added to the command's environment.
};

/// Throws if `pool` is invalid, as when its command does not exist.
void validate(const Pool& pool);

struct ProcessorOptions {
  Duration keep_done = std::chrono::days{7};  ///< Then done and cancelled jobs are pruned.
  Duration keep_failed = std::chrono::days{30};
  /// Receives failed attempts, halts, crashes, takeovers and store outages. Default stderr.
  std::function<void(std::string_view)> log{};
};

/// Claims due jobs from a store, as many as its workers have demand for, and dispatches them
/// through shared memory. Any number of processors may share a store.
class Processor {
 public:
  Processor(const Store& store, std::vector<Pool> pools, ProcessorOptions options = {});
  Processor(const Processor&) = delete;
  Processor& operator=(const Processor&) = delete;
  ~Processor();

  /// Runs until `stop`, then drains: running jobs finish and their results are stored. It retries
  /// while the store is down or full. Call it once. Returns false if `abort` ended it with unstored
  /// results, whose jobs will run again.
  bool run(const std::stop_token& stop = {});

  // Any thread may call these.

  /// Replaces the pools, matching old to new by type and tenant. Surplus workers finish their jobs
  /// first. A pool with a `handler` keeps the one it has. If this throws, nothing has changed.
  void configure(std::vector<Pool> pools);
  /// Ends `run` without a drain. Kills the workers and requeues their jobs, counting no attempt.
  void abort();

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace weir::jobs
