#include "workers/supervisor.hpp"

#include <algorithm>
#include <format>
#include <ranges>
#include <tuple>

namespace weir::jobs {
namespace {

using namespace std::chrono_literals;

constexpr auto kNoDeadline = SteadyClock::time_point::max();
constexpr Ticket kNoJob = ~Ticket{0};
constexpr std::size_t kMaxInFlightCount = 8192;
constexpr std::size_t kMaxUnstoredBytes = std::size_t{32} << 20;
/// How long an idle worker may take to exit once asked.
constexpr auto kExitTimeout = 10s;
/// How many checks, a second apart, may find that a worker holds requests and has sent no report. A
/// count, not a duration, because the processor may have been suspended along with the worker.
constexpr int kMaxUnresponsiveChecks = 10;

bool have_same_workers(const Pool& a, const Pool& b) {
  return std::tie(a.type, a.tenant, a.command, a.linked, a.directory, a.environment) ==
         std::tie(b.type, b.tenant, b.command, b.linked, b.directory, b.environment);
}

}  // namespace

void Supervisor::configure(const std::vector<Pool>& pools) {
  for (WorkerPool& pool : pools_) {
    const auto matches = [&pool](const Pool& options) {
      return have_same_workers(pool.options, options);
    };
    pool.is_retired = pool.is_retired || std::ranges::none_of(pools, matches);
  }
  for (const Pool& options : pools) {
    const auto pool = std::ranges::find_if(pools_, [&options](const WorkerPool& existing) {
      return !existing.is_retired && have_same_workers(existing.options, options);
    });
    if (pool == pools_.end()) {
      pools_.push_back({options, std::to_string(++last_id_)});
    } else {
      Handler handler = std::move(pool->options.handler);
      pool->options = options;
      pool->options.handler = std::move(handler);
    }
  }
}

void Supervisor::abort() {
  configure({});
  is_aborted_ = true;
  for (WorkerState& worker : std::views::values(workers_)) worker.handle->abort();
}

void Supervisor::process_events() {
  read_reports();
  const auto now = SteadyClock::now();
  std::vector<WorkerId> exited;
  for (auto& [id, worker] : workers_) {
    // Only after the reports are drained, because they may include this worker's last result.
    if (worker.has_exited && are_reports_drained_) exited.push_back(id);
    if (now >= worker.deadline && are_reports_drained_) interrupt(worker);
  }
  for (const WorkerId id : exited) reap_worker(id);
  // Otherwise a worker may be blocked on the full report queue.
  if (are_reports_drained_ && unstarted_count_ > 0 && now >= next_check_time_)
    kill_unresponsive_workers();

  for (WorkerPool& pool : pools_) resize_pool(pool);
  channel_.dispatch();
  for (WorkerPool& pool : pools_) {
    if (pool.active_count == 0) {
      for (const Ticket ticket : std::exchange(pool.unsent, {}))
        complete_job(ticket, JobResult::Kind::released);
    }
    if (channel_.get_load(pool.scope).waiting == 0) continue;
    for (const Ticket ticket : channel_.recall_requests(pool.scope)) {
      handle_report({0, ticket, ReportKind::released, 0, 0}, {});
    }
  }
  pools_.remove_if([](const WorkerPool& pool) {
    return pool.is_retired && pool.worker_count + pool.job_count == 0;
  });
}

std::vector<JobDemand> Supervisor::get_demands() const {
  std::vector<JobDemand> demands;
  const auto subtract = [](std::size_t a, std::size_t b) { return a - std::min(a, b); };
  for (const WorkerPool& pool : pools_) {
    if (pool.is_retired || pool.options.paused || pool.active_count == 0) continue;
    const std::size_t count = subtract(channel_.get_load(pool.scope).demand, pool.unsent.size());
    // Jobs under a limit are never prefetched, or they would start in bursts and ignore a halt.
    demands.push_back({{pool.options.type, pool.options.tenant},
                       std::min(count, subtract(kMaxInFlightCount, pool.job_count)),
                       subtract(pool.worker_count, pool.limited_count)});
  }
  return demands;
}

void Supervisor::add_claims(JobDemand& demand) {
  WorkerPool& pool = *std::ranges::find_if(pools_, [&demand](const WorkerPool& candidate) {
    return !candidate.is_retired &&
           demand.scope == Scope{candidate.options.type, candidate.options.tenant};
  });
  for (Claim& claim : demand.claims) {
    if (claim.timeout == 0) claim.timeout = to_micros(pool.options.timeout);
    if (!claim.key->limit.empty()) ++pool.limited_count;
    ++pool.job_count;
    ++unstarted_count_;
    pool.unsent.push_back(++last_id_);
    in_flight_.emplace(last_id_, InFlightJob{std::move(claim), &pool});
  }
}

void Supervisor::send_requests(
    const std::function<std::optional<std::string>(JobId)>& fetch_payload) {
  for (WorkerPool& pool : pools_) {
    for (; !pool.unsent.empty(); pool.unsent.pop_front()) {
      InFlightJob& job = in_flight_.at(pool.unsent.front());
      if (!job.claim.payload) job.claim.payload = fetch_payload(job.claim.id);
      if (job.is_revoked || !job.claim.payload) {
        complete_job(pool.unsent.front(), JobResult::Kind::released);
        continue;
      }
      if (!channel_.send(pool.scope, pool.unsent.front(), job.claim)) break;
      std::string{}.swap(*job.claim.payload);
    }
  }
  channel_.dispatch();
}

void Supervisor::revoke_claims(const std::function<bool(const Claim&)>& is_revoked) {
  for (InFlightJob& job : std::views::values(in_flight_)) {
    if (job.is_revoked || !is_revoked(job.claim)) continue;
    job.is_revoked = true;
    // `process_events` interrupts it, after checking that the worker is still on this job.
    if (job.worker_id != 0) workers_.at(job.worker_id).deadline = {};
  }
}

void Supervisor::wait_for_events(int wake_fd, int notification_fd,
                                 SteadyClock::time_point deadline) {
  std::vector entries{base::make_read_poll(wake_fd), base::make_read_poll(notification_fd),
                      base::make_read_poll(-1)};
  const auto now = SteadyClock::now();
  // Unstored results are bounded, so a backlog of reports waits until they are stored.
  const bool can_read_reports = are_reports_drained_ || results_.empty();
  if (can_read_reports) entries.back().fd = channel_.reports().fd();
  if (can_read_reports && !are_reports_drained_) deadline = now;
  // Poll: nothing signals that the queue has freed memory or recovered a dead worker's requests.
  if (unstarted_count_ > 0) deadline = std::min(deadline, now + 5ms);
  for (const WorkerPool& pool : pools_) {
    if (!pool.is_retired && pool.active_count < pool.options.count)
      deadline = std::min(deadline, pool.next_start);
  }
  for (const WorkerState& worker : std::views::values(workers_)) {
    entries.push_back(base::make_read_poll(worker.has_exited ? -1 : worker.handle->fd()));
    if (can_read_reports) deadline = std::min(deadline, worker.deadline);
  }
  base::poll_until(entries, deadline);
  std::size_t index = 3;
  for (WorkerState& worker : std::views::values(workers_)) {
    if (entries[index++].revents != 0) worker.has_exited = true;
  }
}

ClaimSet Supervisor::get_held_claims() const {
  ClaimSet claims;
  for (const InFlightJob& job : std::views::values(in_flight_)) {
    claims.emplace(job.claim.id, job.claim.attempt);
  }
  for (const JobResult& result : results_) claims.emplace(result.claim.id, result.claim.attempt);
  return claims;
}

void Supervisor::read_reports() {
  std::size_t bytes = 0;
  for (const JobResult& result : results_) bytes += result.text.size();
  are_reports_drained_ = false;
  while (bytes < kMaxUnstoredBytes || is_aborted_) {
    Result<Message> message = channel_.reports().try_pop();
    are_reports_drained_ = !message;
    if (are_reports_drained_) return;
    std::string_view item = message->text();
    const auto report = read_header<WorkerReport>(item);
    handle_report(report, item);
    bytes += item.size();
    message->ack();
  }
}

void Supervisor::handle_report(const WorkerReport& report, std::string_view text) {
  const auto sender = workers_.find(report.worker);
  if (sender != workers_.end()) sender->second.unresponsive_checks = 0;
  const auto found = in_flight_.find(report.ticket);
  if (found == in_flight_.end()) return;
  InFlightJob& job = found->second;
  if (report.kind == ReportKind::released) {
    // If another worker started it, that worker has died, and `reap_worker` counts the attempt.
    if (job.worker_id == 0 || job.worker_id == report.worker)
      complete_job(report.ticket, JobResult::Kind::released);
    return;
  }
  if (sender == workers_.end()) return;
  WorkerState& worker = sender->second;
  if (report.kind == ReportKind::started) {
    job.worker_id = report.worker;
    --unstarted_count_;
    worker.running_ticket = report.ticket;
    const Duration timeout = to_duration(job.claim.timeout);
    worker.deadline = timeout == Duration{} ? kNoDeadline : SteadyClock::now() + timeout;
    if (job.is_revoked) worker.deadline = {};
    return;
  }
  if (report.kind == ReportKind::timed_out) {
    worker.interrupted_ticket = report.ticket;
    return;
  }
  worker.pool->failure_count = 0;
  const bool succeeded = report.kind == ReportKind::finished &&
                         static_cast<Verdict::Kind>(report.verdict) == Verdict::Kind::ok;
  if ((is_aborted_ || worker.interrupted_ticket == report.ticket) && !succeeded) {
    handle_crash(report.ticket, {});
  } else if (report.kind == ReportKind::crashed) {
    handle_crash(report.ticket, std::string{text});
  } else {
    apply_verdict(report.ticket, report, std::string{text});
  }
}

void Supervisor::apply_verdict(Ticket ticket, const WorkerReport& report, std::string text) {
  const InFlightJob& job = in_flight_.at(ticket);
  switch (static_cast<Verdict::Kind>(report.verdict)) {
    case Verdict::Kind::ok:
      return complete_job(ticket, JobResult::Kind::done, std::move(text));
    case Verdict::Kind::error:
      return complete_job(ticket, JobResult::Kind::failed, std::move(text));
    case Verdict::Kind::rate_limited: {
      const std::vector<std::string> limiters = job.claim.key->get_limiter_names();
      if (text.empty()) text = limiters.back();
      if (std::ranges::contains(limiters, text)) {
        // An interval of 0, as from "Retry-After: 0", would rerun the job in a busy loop.
        const Duration interval =
            report.interval > 0 ? Duration{report.interval} : job.pool->options.backoff.first;
        return complete_job(ticket, JobResult::Kind::rate_limited, std::move(text),
                            std::clamp<Duration>(interval, 1ms, limits::kDuration));
      }
      text =
          std::format("rate_limited names the limit {:?}, which does not apply to this job", text);
      break;
    }
    case Verdict::Kind::retry:
      if (text.empty()) text = "the handler returned retry";
      break;
  }
  complete_job(ticket, JobResult::Kind::retry, std::move(text),
               job.pool->options.backoff.get_delay(job.claim.attempt));
}

/// An empty `reason` means that the processor interrupted the job.
void Supervisor::handle_crash(Ticket ticket, std::string reason) {
  const InFlightJob& job = in_flight_.at(ticket);
  if (is_aborted_ || job.is_revoked) return complete_job(ticket, JobResult::Kind::released);
  // A first crash is as likely due to the worker as to the job, so that retry has no back-off.
  const bool retry_immediately = !reason.empty() && job.claim.attempt == 1;
  if (reason.empty()) reason = std::format("it timed out after {} ms", job.claim.timeout / 1000);
  complete_job(
      ticket, JobResult::Kind::retry, std::move(reason),
      retry_immediately ? Duration{} : job.pool->options.backoff.get_delay(job.claim.attempt));
}

void Supervisor::complete_job(Ticket ticket, JobResult::Kind kind, std::string text,
                              Duration delay) {
  InFlightJob job = std::move(in_flight_.extract(ticket).mapped());
  --job.pool->job_count;
  if (!job.claim.key->limit.empty()) --job.pool->limited_count;
  if (job.worker_id == 0) {
    --unstarted_count_;
  } else {
    WorkerState& worker = workers_.at(job.worker_id);
    worker.running_ticket = 0;
    worker.deadline = worker.is_exiting ? SteadyClock::now() + kExitTimeout : kNoDeadline;
  }
  const auto log = [&](std::string_view event) {
    options_.log(std::format("job {} ({}), attempt {}: {}", job.claim.id, job.claim.key->type,
                             job.claim.attempt, event));
  };
  if (kind == JobResult::Kind::retry || kind == JobResult::Kind::failed) {
    log(text.substr(0, 500));
  } else if (kind == JobResult::Kind::rate_limited) {
    const bool has_limit = !job.claim.key->limit.empty();
    log(std::format("rate-limited, which halts {} for {} ms",
                    has_limit ? text : "its tenant's jobs of that type", delay / 1ms));
  }
  results_.push_back({std::move(job.claim), kind, std::move(text), delay});
}

void Supervisor::reap_worker(WorkerId id) {
  WorkerState& worker = workers_.at(id);
  WorkerPool& pool = *worker.pool;
  const std::string exit_reason = worker.handle->wait_for_exit();
  // An interrupt does not end a thread, so a thread can have exited only through an error.
  const bool was_killed = worker.interrupted_ticket != 0 && pool.options.linked;
  const Ticket running_ticket = worker.running_ticket;
  if (running_ticket != 0 && was_killed && worker.interrupted_ticket != running_ticket) {
    complete_job(running_ticket, JobResult::Kind::released);  // The kill targeted an earlier job.
  } else if (running_ticket != 0) {
    handle_crash(running_ticket, was_killed ? "" : "its worker " + exit_reason);
  }
  --pool.worker_count;
  if (!worker.is_exiting) {
    --pool.active_count;
    if (SteadyClock::now() - worker.start_time > 10s) pool.failure_count = 0;
    // Jobs that kill their workers have a back-off of their own, and must not stall the pool.
    if (!was_killed && !is_aborted_)
      delay_restart(pool, exit_reason, running_ticket != 0 ? 1s : 30s);
  }
  workers_.erase(id);
}

void Supervisor::resize_pool(WorkerPool& pool) {
  const std::size_t target_count = pool.is_retired ? 0 : pool.options.count;
  for (const bool include_busy : {false, true}) {
    for (WorkerState& worker : std::views::values(workers_)) {
      if (pool.active_count <= target_count) break;
      if (worker.pool != &pool || worker.is_exiting) continue;
      if (worker.running_ticket != 0 && !include_busy) continue;
      worker.handle->request_exit();
      worker.is_exiting = true;
      if (worker.running_ticket == 0) worker.deadline = SteadyClock::now() + kExitTimeout;
      --pool.active_count;
    }
  }
  while (pool.active_count < target_count && SteadyClock::now() >= pool.next_start) {
    try {
      const WorkerEndpoint endpoint{channel_.name_prefix(), pool.scope, ++last_id_};
      workers_.emplace(endpoint.worker,
                       WorkerState{&pool, std::make_unique<WorkerHandle>(pool.options, endpoint,
                                                                         channel_.queues())});
      ++pool.worker_count;
      ++pool.active_count;
    } catch (const std::runtime_error& failure) {
      delay_restart(pool, std::format("failed: {}", failure.what()), 30s);
    }
  }
}

void Supervisor::interrupt(WorkerState& worker) {
  worker.interrupted_ticket = worker.running_ticket;
  worker.deadline = kNoDeadline;
  worker.handle->interrupt(worker.running_ticket);
}

/// A running worker starts or releases its requests. Those of a stopped one, and the queue memory
/// that they occupy, are freed only when it dies.
void Supervisor::kill_unresponsive_workers() {
  next_check_time_ = SteadyClock::now() + 1s;
  const std::set<WorkerId> holders = channel_.get_workers_with_requests();
  for (auto& [id, worker] : workers_) {
    if (!worker.pool->options.linked || !holders.contains(id)) {
      worker.unresponsive_checks = 0;
    } else if (++worker.unresponsive_checks == kMaxUnresponsiveChecks) {
      options_.log(std::format(
          "killing a worker for {} that has not started its jobs in {} s; it may be stopped",
          worker.pool->options.type, kMaxUnresponsiveChecks));
      worker.interrupted_ticket = kNoJob;
      worker.handle->abort();
    }
  }
}

void Supervisor::delay_restart(WorkerPool& pool, std::string_view reason, Duration max_delay) {
  const Duration delay = pool.failure_count == 0
                             ? Duration{}
                             : Backoff{100ms, max_delay}.get_delay(pool.failure_count);
  ++pool.failure_count;
  pool.next_start = SteadyClock::now() + delay;
  options_.log(std::format("a worker for {} {}; the next starts in {} ms", pool.options.type,
                           reason, delay / 1ms));
}

}  // namespace weir::jobs
