#pragma once

#include <deque>
#include <list>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "scheduler/scheduler.hpp"
#include "workers/worker_channel.hpp"
#include "workers/worker_handle.hpp"

namespace weir::jobs {

/// Keeps each pool's workers running, dispatches claims to them, and produces exactly one
/// `JobResult` for each claim. It does not access the store.
class Supervisor {
 public:
  explicit Supervisor(const ProcessorOptions& options) : options_(options) {}
  Supervisor(const Supervisor&) = delete;
  Supervisor& operator=(const Supervisor&) = delete;
  ~Supervisor() { channel_.close(); }

  void configure(const std::vector<Pool>& pools);
  /// Kills every worker, and accepts no more jobs.
  void abort();

  /// Reads reports, reaps and starts workers, and enforces timeouts.
  void process_events();
  [[nodiscard]] std::vector<JobDemand> get_demands() const;
  void add_claims(JobDemand& demand);
  /// Sends the jobs from `add_claims`. `fetch_payload` loads a payload that was not inline.
  void send_requests(const std::function<std::optional<std::string>(JobId)>& fetch_payload);
  /// Stops the jobs whose results the store would reject.
  void revoke_claims(const std::function<bool(const Claim&)>& is_revoked);
  /// Blocks until `process_events` has work, either descriptor is readable, or `deadline`.
  void wait_for_events(int wake_fd, int notification_fd, SteadyClock::time_point deadline);

  [[nodiscard]] std::vector<JobResult>& results() { return results_; }
  [[nodiscard]] ClaimSet get_held_claims() const;
  [[nodiscard]] bool is_idle() const { return workers_.empty() && in_flight_.empty(); }

 private:
  /// A `Pool` and its workers. If the command changes, it is retired and replaced.
  struct WorkerPool {
    Pool options;
    std::string scope;
    bool is_retired = false;
    std::size_t worker_count = 0;
    std::size_t active_count = 0;  // Of `worker_count`, those not asked to exit.
    std::size_t job_count = 0;
    std::size_t limited_count = 0;  // Of `job_count`, those under a rate limit.
    std::deque<Ticket> unsent{};
    int failure_count = 0;  // Worker failures since a worker last finished a job.
    SteadyClock::time_point next_start{};
  };
  struct WorkerState {
    WorkerPool* pool;
    std::unique_ptr<WorkerHandle> handle;
    SteadyClock::time_point start_time = SteadyClock::now();
    bool is_exiting = false;
    bool has_exited = false;
    Ticket running_ticket = 0;
    Ticket interrupted_ticket = 0;
    int unresponsive_checks = 0;
    SteadyClock::time_point deadline = SteadyClock::time_point::max();
  };
  struct InFlightJob {
    Claim claim;
    WorkerPool* pool;
    WorkerId worker_id = 0;  // Zero until it has started.
    bool is_revoked = false;
  };

  void read_reports();
  void handle_report(const WorkerReport& report, std::string_view text);
  void apply_verdict(Ticket ticket, const WorkerReport& report, std::string text);
  void handle_crash(Ticket ticket, std::string reason);
  void complete_job(Ticket ticket, JobResult::Kind kind, std::string text = {},
                    Duration delay = {});
  void reap_worker(WorkerId id);
  void resize_pool(WorkerPool& pool);
  void interrupt(WorkerState& worker);
  void kill_unresponsive_workers();
  void delay_restart(WorkerPool& pool, std::string_view reason, Duration max_delay);

  const ProcessorOptions& options_;
  WorkerChannel channel_;
  std::list<WorkerPool> pools_;
  std::map<WorkerId, WorkerState> workers_;
  std::unordered_map<Ticket, InFlightJob> in_flight_;
  std::vector<JobResult> results_;
  std::uint64_t last_id_ = 0;  // The counter for tickets, worker ids and scopes.
  std::size_t unstarted_count_ = 0;
  SteadyClock::time_point next_check_time_;
  bool are_reports_drained_ = false;  // The last `read_reports` emptied the queue.
  bool is_aborted_ = false;
};

}  // namespace weir::jobs
