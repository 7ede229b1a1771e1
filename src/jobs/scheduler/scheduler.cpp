#include "scheduler/scheduler.hpp"

#include <algorithm>
#include <ranges>

#include "error.hpp"
#include "store/rate_limiter.hpp"

namespace weir::jobs {
namespace {

constexpr int kMaxPassesPerIteration = 32;
/// How long to skip a job queue whose due jobs are all locked by another host.
constexpr Micros kContentionDelay = 5'000;
constexpr std::size_t kMinConcurrentBatchSize = 256;
constexpr std::size_t kMaxErrorSize = 4096;

}  // namespace

void Scheduler::set_scopes(std::set<Scope> scopes) {
  scopes_changed_ = scopes_changed_ || scopes != scopes_;
  scopes_ = std::move(scopes);
}

void Scheduler::run_iteration(std::span<const JobResult> results, std::span<JobDemand> demands) {
  try {
    if (!database_) connect();
    for (const Notification& notification : listener_->read()) handle_notification(notification);
    run_maintenance();
    std::future<void> pending_results = begin_storing_results(results);  // Its destructor waits.

    // Shuffled, so that pools that share a rate limit have an equal chance at each token.
    std::vector<JobDemand*> order;
    for (JobDemand& demand : demands) order.push_back(&demand);
    std::ranges::shuffle(order, random_);
    Micros wake_time = is_pruning_ ? 0 : next_schedule_time_;
    for (JobDemand* demand : order) {
      if (fill_demand(*demand)) wake_time = 0;
      if (demand->count > 0)
        wake_time = std::min(wake_time, fair_queues_.at(demand->scope).get_next_wake_time());
    }
    const Micros wait = std::clamp<Micros>(wake_time - now(), 0, 60'000'000);
    next_iteration_time_ = std::min(next_peer_check_, SteadyClock::now() + to_duration(wait));

    if (transaction_) {
      transaction_->commit();
      transaction_.reset();
      needs_compaction_ = true;
    }
    if (pending_results.valid()) pending_results.get();
  } catch (...) {
    disconnect();
    throw;
  }
}

std::optional<std::string> Scheduler::fetch_payload(JobId id) {
  try {
    auto rows = database_->query_rows("SELECT payload FROM jobs WHERE id = $1", {id},
                                      std::mem_fn(&Row::read_string));
    return rows.empty() ? std::nullopt : std::optional{std::move(rows.front())};
  } catch (...) {
    disconnect();
    throw;
  }
}

void Scheduler::handle_notification(const Notification& notification) {
  switch (notification.kind) {
    case Notification::Kind::job_available:
      add_job(notification.name, notification.position);
      break;
    case Notification::Kind::limiter_halted:
      blocked_[notification.name] =
          std::max(blocked_[notification.name], notification.position.due);
      break;
    case Notification::Kind::job_cancelled:
      cancelled_.push_back(notification.position.id);
      break;
    case Notification::Kind::limits_changed:
      load_blocked_limiters();
      break;
    case Notification::Kind::membership_changed:
      membership_changed_ = true;
      next_peer_check_ = {};
      break;
    case Notification::Kind::overflow: {
      Transaction transaction{*database_};
      release_claims(transaction, id_, false);
      transaction.commit();
      next_peer_check_ = next_rescan_ = {};
      break;
    }
  }
}

void Scheduler::add_job(const std::string& key, Position position) {
  QueueKey decoded = QueueKey::decode(key);
  Scope scope{std::move(decoded.type), std::move(decoded.tenant)};
  if (!dedicated_scopes_.contains(scope)) scope.second.reset();
  const auto fair_queue = fair_queues_.find(scope);
  if (fair_queue != fair_queues_.end()) fair_queue->second.add_job(key, position);
}

Transaction& Scheduler::get_transaction() {
  if (!transaction_) {
    transaction_.emplace(*database_);
    lock_own_row(*transaction_);
  }
  return *transaction_;
}

bool Scheduler::lock_processor(Transaction& transaction, ProcessorId processor, RowLock lock) {
  const std::string sql =
      "SELECT 1 FROM processors WHERE id = $1" + transaction->get_lock_clause(lock);
  return transaction->query_int64(sql, {processor}) != 0;
}

void Scheduler::lock_own_row(Transaction& transaction) const {
  if (!lock_processor(transaction, id_, RowLock::shared)) throw_taken_over();
}

void Scheduler::throw_taken_over() const {
  throw_error(ErrorCode::unavailable,
              "another processor declared processor {} dead and took over its jobs", id_);
}

/// Final results change no job queue and no limiter, so a large batch of them is stored on a second
/// connection, concurrently with the claims. Others precede the claims in the same transaction.
std::future<void> Scheduler::begin_storing_results(std::span<const JobResult> results) {
  if (results.empty()) return {};
  const Micros time = now();
  const auto is_final = [](const JobResult& result) {
    return result.kind == JobResult::Kind::done || result.kind == JobResult::Kind::failed;
  };
  if (results.size() < kMinConcurrentBatchSize || !database_->supports_concurrent_writes() ||
      !std::ranges::all_of(results, is_final)) {
    store_results(get_transaction(), results, time);
    return {};
  }
  try {
    if (!result_database_ || result_database_->is_broken())
      result_database_ = store_.factory.connect(false);
  } catch (const Error&) {  // The server has no free connection, so use the first.
    store_results(get_transaction(), results, time);
    return {};
  }
  return std::async(std::launch::async, [this, results, time] {
    Transaction transaction{*result_database_};
    lock_own_row(transaction);
    store_results(transaction, results, time);
    transaction.commit();
  });
}

void Scheduler::store_results(Transaction& transaction, std::span<const JobResult> results,
                              Micros time) {
  const auto claims = results |
                      std::views::transform([](const JobResult& result) { return &result.claim; }) |
                      std::ranges::to<std::vector>();
  const std::vector<bool> was_running = transaction->remove_claims(claims);

  std::vector<FinishedJob> finished_jobs;
  std::vector<RequeuedJob> requeued_jobs;
  std::map<std::string, Micros> halts;
  for (std::size_t index = 0; index < results.size(); ++index) {
    const auto& [claim, kind, text, delay] = results[index];
    const Micros retry_time = time + to_micros(delay);
    if (kind == JobResult::Kind::rate_limited) halts[text] = std::max(halts[text], retry_time);
    if (!was_running[index]) continue;

    State state = State::waiting;
    if (kind == JobResult::Kind::released || kind == JobResult::Kind::rate_limited) {
      // Claiming a job without a limit reads no limiter, so delay the job itself: another host
      // could claim it before it receives the notification.
      const bool is_halted = kind == JobResult::Kind::rate_limited && claim.key->limit.empty();
      requeued_jobs.push_back({claim.key->encode(),
                               {is_halted ? retry_time : claim.due, claim.id},
                               claim.attempt - 1,
                               {}});
    } else if (kind == JobResult::Kind::retry && claim.attempt < claim.attempts) {
      requeued_jobs.push_back({claim.key->encode(),
                               {retry_time, claim.id},
                               claim.attempt,
                               std::string_view{text}.substr(0, kMaxErrorSize)});
    } else {
      state = kind == JobResult::Kind::done ? State::done : State::failed;
      finished_jobs.push_back({claim.id, state, claim.attempt, text});
    }
    transaction.record_transition(claim.key->type, State::running, state);
  }
  transaction->finish_jobs(finished_jobs, time);
  transaction.requeue(requeued_jobs);
  for (const RequeuedJob& job : requeued_jobs) add_job(job.key, job.position);

  if (!halts.empty()) transaction->lock_limits();
  for (const auto& [name, until] : halts) {
    RateLimiter limiter{transaction.database(), name};
    limiter.halt(transaction, until);
    blocked_[name] = limiter.get_unblock_time();
  }
}

/// Returns true if it reached `kMaxPassesPerIteration`, so that more jobs may be available.
bool Scheduler::fill_demand(JobDemand& demand) {
  FairQueue& fair_queue = fair_queues_.at(demand.scope);
  for (int pass = 0; pass < kMaxPassesPerIteration; ++pass) {
    if (demand.count == 0) return false;
    const auto picks = fair_queue.pick(demand.count, demand.limited_count, now(), blocked_);
    if (picks.empty()) return false;
    claim_picks(fair_queue, picks, demand);
  }
  return true;
}

void Scheduler::claim_picks(FairQueue& fair_queue, std::span<const FairQueue::Pick> picks,
                            JobDemand& demand) {
  Transaction& transaction = get_transaction();
  std::vector<ClaimRequest> requests;
  for (const FairQueue::Pick& pick : picks) {
    requests.push_back(
        {pick.entry->name, pick.entry->head, static_cast<std::int64_t>(pick.max_count)});
  }
  std::vector<RateLimiter> limiters;
  if (const QueueKey& last = *picks.back().entry->key; !last.limit.empty()) {
    transaction->lock_limits();
    for (std::string& name : last.get_limiter_names())
      limiters.emplace_back(*database_, std::move(name));
  }
  const Micros time = now();
  for (const RateLimiter& limiter : limiters)
    requests.back().max_count =
        std::min(requests.back().max_count, limiter.get_available_tokens(time));

  transaction->claim_jobs(requests, id_, time);

  if (const std::size_t claim_count = requests.back().claims.size(); !limiters.empty()) {
    for (RateLimiter& limiter : limiters) {
      limiter.consume_tokens(*database_, static_cast<std::int64_t>(claim_count), time);
      if (limiter.get_unblock_time() > time) blocked_[limiter.name()] = limiter.get_unblock_time();
    }
    demand.limited_count -= claim_count;
  }
  for (std::size_t index = 0; index < requests.size(); ++index) {
    ClaimRequest& request = requests[index];
    FairQueue::Entry& entry = *picks[index].entry;
    std::ranges::sort(request.claims, {},
                      [](const Claim& claim) { return Position{claim.due, claim.id}; });
    for (Claim& claimed : request.claims) {
      claimed.key = entry.key;
      demand.claims.push_back(std::move(claimed));
    }
    demand.count -= request.claims.size();
    transaction.record_transition(entry.key->type, State::waiting, State::running,
                                  std::ssize(request.claims));
    if (!request.head) {
      fair_queue.erase(entry);
      continue;
    }
    const bool is_contended =
        request.claims.empty() && request.max_count > 0 && request.head->due <= time;
    fair_queue.restore(entry, *request.head, !request.claims.empty(),
                       is_contended ? time + kContentionDelay : 0, time, blocked_);
  }
}

}  // namespace weir::jobs
