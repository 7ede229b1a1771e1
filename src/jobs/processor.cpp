#include "weir/jobs/processor.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/log.hpp"
#include "scheduler/scheduler.hpp"
#include "validation.hpp"
#include "workers/supervisor.hpp"

namespace weir::jobs {
namespace {

/// Short, because other processors take over from one that stays disconnected.
constexpr Backoff kReconnectBackoff{std::chrono::milliseconds{20}, std::chrono::milliseconds{500}};

std::set<Scope> collect_scopes(const std::vector<Pool>& pools) {
  std::set<Scope> scopes;
  std::size_t worker_count = 0;
  for (const Pool& pool : pools) {
    if (!scopes.emplace(pool.type, pool.tenant).second) {
      throw_invalid_argument("two pools have type {:?} and {}; merge them", pool.type,
                             pool.tenant ? std::format("tenant {:?}", *pool.tenant) : "no tenant");
    }
    worker_count += pool.count;
  }
  if (worker_count > limits::kWorkers) {
    throw_error(ErrorCode::limit_exceeded,
                "the pools have {} workers in total; the maximum is {}. Use several processors",
                worker_count, limits::kWorkers);
  }
  return scopes;
}

ProcessorOptions resolve_options(ProcessorOptions options) {
  validate_duration("keep_done", options.keep_done);
  validate_duration("keep_failed", options.keep_failed);
  if (options.log) return options;
  options.log = [](std::string_view text) {
    std::string line{text};
    std::ranges::replace_if(line, [](unsigned char c) { return c < ' '; }, ' ');
    base::log_error(line);
  };
  return options;
}

}  // namespace

void validate(const Pool& pool) {
  validate_name("job type", pool.type, true);
  if (pool.tenant) validate_name("tenant", *pool.tenant);
  validate_duration("timeout", pool.timeout);
  validate_duration("backoff.first", pool.backoff.first);
  validate_duration("backoff.cap", pool.backoff.cap);
  if (pool.count > limits::kWorkers) {
    throw_error(ErrorCode::limit_exceeded, "count is {}; the maximum is {}", pool.count,
                limits::kWorkers);
  }
  if (pool.command.empty() == !pool.handler || (pool.linked && pool.handler)) {
    throw_invalid_argument(
        "the pool for type {:?} needs exactly one of command and handler; linked needs command",
        pool.type);
  }
  if (std::error_code error;
      !pool.directory.empty() && !std::filesystem::is_directory(pool.directory, error)) {
    throw Error{std::format("cannot use directory {:?}", pool.directory.string()),
                error ? error : std::make_error_code(std::errc::not_a_directory)};
  }
  if (!pool.command.empty()) (void)base::find_executable(make_subprocess_options(pool, {}, {}));
}

class Processor::Loop {
 public:
  Loop(const Store& store, ProcessorOptions options)
      : store_(store), options_(resolve_options(std::move(options))) {}

  void configure(std::vector<Pool> pools) {
    for (const Pool& pool : pools) validate(pool);
    collect_scopes(pools);
    const std::lock_guard lock{mutex_};
    pending_pools_ = std::move(pools);
    wake_event_.notify();
  }

  void abort() {
    is_abort_requested_ = true;
    wake_event_.notify();
  }

  bool run(const std::stop_token& stop) {
    if (has_run_.exchange(true))
      throw Error{ErrorCode::invalid_state,
                  "Processor::run was already called; construct a new Processor"};
    const std::stop_callback on_stop{stop, [this] { wake_event_.notify(); }};
    Supervisor supervisor{options_};
    Scheduler scheduler{StoreAccess::get_impl(store_), options_,
                        [&supervisor] { return supervisor.get_held_claims(); }};
    for (bool has_logged_wait = false;;) {
      wake_event_.clear();
      const bool is_aborting = is_abort_requested_;
      const bool is_draining = is_aborting || stop.stop_requested();
      if (is_draining) scheduler.set_scopes({});  // Shared pools now serve its dedicated tenants.
      if (is_aborting) {
        supervisor.abort();
      } else if (is_draining) {
        supervisor.configure({});
      } else if (const auto pools = take_pools()) {
        supervisor.configure(*pools);
        scheduler.set_scopes(collect_scopes(*pools));
      }
      supervisor.process_events();
      if (SteadyClock::now() >= retry_time_) run_iteration(supervisor, scheduler);
      if (is_draining && supervisor.is_idle()) {
        if (supervisor.results().empty() || is_aborting) break;
        if (failure_count_ > 0 && !std::exchange(has_logged_wait, true)) {
          options_.log("no job is running, but results are waiting for the store");
        }
      }
      supervisor.wait_for_events(
          wake_event_.fd(), failure_count_ > 0 ? -1 : scheduler.fd(),
          failure_count_ > 0 ? retry_time_ : scheduler.next_iteration_time());
    }
    try {
      scheduler.deregister();
    } catch (const Error& failure) {  // The next processor's takeover cleans up.
      options_.log(failure.what());
    }
    const auto unstored_count = std::ranges::count_if(
        supervisor.results(),
        [](const JobResult& result) { return result.kind != JobResult::Kind::released; });
    if (unstored_count != 0) {
      options_.log(std::format("stopped with {} {} will run again", unstored_count,
                               unstored_count == 1 ? "result unstored, so that job"
                                                   : "results unstored, so those jobs"));
    }
    return unstored_count == 0;
  }

 private:
  std::optional<std::vector<Pool>> take_pools() {
    const std::lock_guard lock{mutex_};
    return std::exchange(pending_pools_, std::nullopt);
  }

  void run_iteration(Supervisor& supervisor, Scheduler& scheduler) {
    try {
      std::vector<JobDemand> demands = supervisor.get_demands();
      scheduler.run_iteration(supervisor.results(), demands);
      supervisor.results().clear();
      // Before adding the new claims: a job may have been cancelled, retried and claimed again.
      const std::vector<JobId> cancelled_ids = scheduler.take_cancelled_jobs();
      if (std::exchange(owner_, scheduler.id()) != scheduler.id() || !cancelled_ids.empty()) {
        const std::set<JobId> cancelled{cancelled_ids.begin(), cancelled_ids.end()};
        supervisor.revoke_claims(
            [&](const Claim& job) { return job.owner != owner_ || cancelled.contains(job.id); });
      }
      for (JobDemand& demand : demands) supervisor.add_claims(demand);
      supervisor.send_requests([&scheduler](JobId id) { return scheduler.fetch_payload(id); });
      if (!supervisor.results().empty()) wake_event_.notify();
      if (scheduler.take_membership_change()) WorkerChannel::remove_abandoned();
      if (failure_count_ > 0)
        options_.log(std::format("job store {} has recovered", store_.name()));
      failure_count_ = 0;
      last_failure_.clear();
    } catch (const Error& failure) {
      if (failure.what() != last_failure_)
        options_.log(std::format("{}; retrying", failure.what()));
      last_failure_ = failure.what();
      retry_time_ = SteadyClock::now() + kReconnectBackoff.get_delay(++failure_count_);
    }
  }

  const Store store_;
  const ProcessorOptions options_;
  const base::EventFd wake_event_;
  std::atomic<bool> has_run_ = false;
  std::atomic<bool> is_abort_requested_ = false;
  std::mutex mutex_;
  std::optional<std::vector<Pool>> pending_pools_;

  ProcessorId owner_ = 0;
  int failure_count_ = 0;
  std::string last_failure_;
  SteadyClock::time_point retry_time_;
};

Processor::Processor(const Store& store, std::vector<Pool> pools, ProcessorOptions options)
    : loop_(std::make_unique<Loop>(store, std::move(options))) {
  configure(std::move(pools));
}

Processor::~Processor() = default;

bool Processor::run(const std::stop_token& stop) {
  return loop_->run(stop);
}

void Processor::configure(std::vector<Pool> pools) {
  loop_->configure(std::move(pools));
}

void Processor::abort() {
  loop_->abort();
}

}  // namespace weir::jobs
