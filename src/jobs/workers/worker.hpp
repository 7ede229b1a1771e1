#pragma once

#include <mutex>
#include <stop_token>

#include "weir/jobs/worker.hpp"
#include "workers/wire.hpp"

namespace weir::jobs {

/// Thrown by a handler whose command could not start. It counts no attempt, and ends the worker.
class CommandStartError : public Error {
 public:
  using Error::Error;
};
/// Thrown by a handler whose command was killed.
class CommandKilledError : public Error {
 public:
  using Error::Error;
};

/// A stop source that is addressed by ticket, so that a late request cannot stop the next job.
class JobStopSource {
 public:
  [[nodiscard]] std::stop_token begin_job(Ticket ticket) {
    const std::lock_guard lock{mutex_};
    if (source_.stop_requested() && !is_permanent_) source_ = {};
    ticket_ = ticket;
    return source_.get_token();
  }
  /// Ticket 0 stops the current job and every later one.
  void request_stop(Ticket ticket) {
    const std::lock_guard lock{mutex_};
    is_permanent_ = is_permanent_ || ticket == 0;
    if (is_permanent_ || ticket == ticket_) source_.request_stop();
  }

 private:
  std::mutex mutex_;
  std::stop_source source_;
  Ticket ticket_ = 0;
  bool is_permanent_ = false;
};

/// Runs jobs until `exit_token` is triggered. With `prefetch`, demand grows while jobs are short.
void run_worker(const WorkerEndpoint& endpoint, const ChannelQueues& queues, const Handler& handler,
                bool prefetch, JobStopSource& job_stop, const std::stop_token& exit_token);

}  // namespace weir::jobs
