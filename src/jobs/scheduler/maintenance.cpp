// The scheduler's maintenance: registration, takeover, rescans and pruning.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <format>
#include <ranges>

#include "scheduler/scheduler.hpp"
#include "store/recurring.hpp"

namespace weir::jobs {
namespace {

constexpr std::chrono::seconds kPeerCheckInterval{1};
/// A fallback for notifications that a server failed to send. No normal wake-up relies on it.
constexpr std::chrono::seconds kRescanInterval{60};
/// A dead processor's jobs may never have started, so a takeover does not fail a job at its last
/// attempt. Only a job that repeatedly crashes its host fails, after this many more.
constexpr int kExtraTakeoverAttempts = 10;

std::string make_processor_label() {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  return std::format("pid {} on {}", ::getpid(), host.data());
}

}  // namespace

void Scheduler::connect() {
  database_ = store_.factory.connect(false);
  database_->shorten_busy_timeout();
  listener_ = database_->listen(Listener::Topic::notifications);
  if (id_ != 0) listener_->acquire_liveness_lock(id_);
  Transaction transaction{*database_};
  ProcessorId id = id_;
  // Exclusive, to wait for any transaction that is still open on a lost connection.
  if (lock_processor(transaction, id, RowLock::exclusive)) {
    release_claims(transaction, id, false);
  } else {
    id = database_->query_int64("INSERT INTO processors (label) VALUES ($1) RETURNING id",
                                {Blob{make_processor_label()}});
    listener_->acquire_liveness_lock(id);
  }
  transaction.commit();
  id_ = id;
  scopes_changed_ = true;
}

void Scheduler::disconnect() noexcept {
  transaction_.reset();
  fair_queues_.clear();
  missing_since_.clear();
  // Keep the listener's liveness lock, so that a failure such as a full disk causes no takeover.
  if (listener_) retired_listener_ = std::move(listener_);
  database_.reset();
  result_database_.reset();
}

void Scheduler::deregister() {
  if (!database_) return;
  Transaction transaction{*database_};
  remove_processor(transaction, id_, false);
  transaction.commit();
}

/// Requeues the running jobs of `owner`, except those that this processor holds. A held claim that
/// is not in `running` was cancelled, and the notification was lost.
void Scheduler::release_claims(Transaction& transaction, ProcessorId owner, bool count_attempt) {
  const auto held = owner == id_ ? get_held_claims_() : ClaimSet{};
  std::vector<Claim> orphaned;
  std::set<JobId> running;
  transaction->execute(
      "SELECT running.id, due, running.attempt, attempts, type, tenant, limit_key, priority"
      " FROM running CROSS JOIN jobs WHERE owner = $1 AND jobs.id = running.id",
      {owner}, [&](Row& row) {
        Claim claim{
            row.read_int64(), row.read_int64(), owner, row.read_int(), row.read_int(), 0, {}, {}};
        claim.key = std::make_shared<QueueKey>(
            QueueKey{row.read_string(), row.read_string(), row.read_string(), row.read_int()});
        running.insert(claim.id);
        if (!held.contains({claim.id, claim.attempt})) orphaned.push_back(std::move(claim));
      });
  for (const JobId id : std::views::keys(held)) {
    if (!running.contains(id)) cancelled_.push_back(id);
  }
  const auto claims = orphaned | std::views::transform([](const Claim& claim) { return &claim; }) |
                      std::ranges::to<std::vector>();
  const std::vector<bool> removed = transaction->remove_claims(claims);

  const std::string_view reason = count_attempt ? "its processor died" : "";
  std::vector<RequeuedJob> requeued_jobs;
  std::vector<FinishedJob> failures;
  for (std::size_t index = 0; index < orphaned.size(); ++index) {
    if (!removed[index]) continue;
    const Claim& job = orphaned[index];
    const bool is_exhausted = count_attempt && job.attempt >= job.attempts + kExtraTakeoverAttempts;
    if (is_exhausted) {
      failures.push_back({job.id, State::failed, job.attempt, reason});
    } else {
      requeued_jobs.push_back(
          {job.key->encode(), {job.due, job.id}, job.attempt - (count_attempt ? 0 : 1), reason});
    }
    transaction.record_transition(job.key->type, State::running,
                                  is_exhausted ? State::failed : State::waiting);
  }
  transaction.requeue(requeued_jobs);
  transaction->finish_jobs(failures, now());
}

void Scheduler::remove_processor(Transaction& transaction, ProcessorId processor,
                                 bool count_attempt) {
  transaction->execute("DELETE FROM processors WHERE id = $1", {processor});
  transaction->execute("DELETE FROM dedications WHERE processor = $1", {processor});
  release_claims(transaction, processor, count_attempt);
  transaction.add_notification({Notification::Kind::membership_changed});
}

void Scheduler::run_maintenance() {
  if (scopes_changed_) {
    Transaction& transaction = get_transaction();
    transaction->execute("DELETE FROM dedications WHERE processor = $1", {id_});
    for (const auto& [type, tenant] : scopes_) {
      if (tenant)
        transaction->execute("INSERT INTO dedications VALUES ($1, $2, $3)", {id_, type, *tenant});
    }
    transaction.add_notification({Notification::Kind::membership_changed});
    transaction.commit();
    transaction_.reset();
    retired_listener_.reset();
    fair_queues_.clear();
    scopes_changed_ = false;
    next_peer_check_ = next_rescan_ = {};
  }
  if (SteadyClock::now() >= next_peer_check_) {
    next_peer_check_ = SteadyClock::now() + kPeerCheckInterval;
    check_peers();
    next_schedule_time_ = get_next_schedule_time(*database_);
    if (std::exchange(needs_compaction_, false)) database_->compact_job_counts();
    std::erase_if(blocked_, [time = now()](const auto& limiter) { return limiter.second <= time; });
  }
  if (SteadyClock::now() >= next_rescan_) {
    next_rescan_ = SteadyClock::now() + kRescanInterval;
    rescan();
    is_pruning_ = needs_compaction_ = true;
  }
  if (const Micros time = now(); time >= next_schedule_time_) {
    fire_due_schedules(*database_, time, options_.log);
    // A schedule that is still due is locked by another host, or belongs to the next batch.
    next_schedule_time_ = std::max(get_next_schedule_time(*database_), time + 1000);
  }
  if (is_pruning_) prune();
}

void Scheduler::check_peers() {
  std::map<ProcessorId, std::string> peers;
  database_->execute("SELECT id, label FROM processors", {},
                     [&peers](Row& row) { peers.insert({row.read_int64(), row.read_string()}); });
  if (peers.erase(id_) == 0) throw_taken_over();

  const auto previously_missing = std::exchange(missing_since_, {});
  for (const auto& [peer, label] : peers) {
    if (database_->is_alive(peer)) continue;
    const auto since =
        previously_missing.contains(peer) ? previously_missing.at(peer) : SteadyClock::now();
    missing_since_[peer] = since;
    if (SteadyClock::now() - since < database_->get_grace_period()) continue;

    Transaction transaction{*database_};
    if (!lock_processor(transaction, peer, RowLock::skip_locked) || database_->is_alive(peer))
      continue;
    remove_processor(transaction, peer, true);
    transaction.commit();
    options_.log("took over from a dead processor, " + label);
  }

  std::set<Scope> dedicated;
  database_->execute("SELECT type, tenant FROM dedications", {}, [&dedicated](Row& row) {
    dedicated.insert(Scope{row.read_string(), row.read_string()});
  });
  if (dedicated == dedicated_scopes_) return;
  dedicated_scopes_ = std::move(dedicated);
  fair_queues_.clear();
  next_rescan_ = {};
}

void Scheduler::load_blocked_limiters() {
  blocked_.clear();
  database_->execute("SELECT name, opens FROM gates WHERE opens > $1", {now()},
                     [this](Row& row) { blocked_.insert({row.read_string(), row.read_int64()}); });
  for (FairQueue& fair_queue : std::views::values(fair_queues_)) fair_queue.recheck_limiters();
}

void Scheduler::rescan() {
  std::set<std::string> types;
  for (const Scope& scope : scopes_) {
    fair_queues_.try_emplace(scope);
    types.insert(scope.first);
  }
  load_blocked_limiters();
  for (const std::string& type : types) {
    for (const QueueHead& queue : database_->find_queue_heads(type)) add_job(queue.key, queue.head);
  }
}

/// Prunes one batch, so that a large backlog does not stall claims.
void Scheduler::prune() {
  is_pruning_ = false;  // If this throws, the retry does claims and results first.
  const Micros time = now();
  Transaction transaction{*database_};
  std::int64_t max_count = 0;
  for (const State state : {State::done, State::failed, State::cancelled}) {
    const Duration retention = state == State::failed ? options_.keep_failed : options_.keep_done;
    max_count = std::max(max_count, transaction.prune(state, time - to_micros(retention)));
  }
  if (max_count < Transaction::kPruneBatchSize) {
    transaction->lock_limits();
    transaction->execute("DELETE FROM gates WHERE paid <= $1 AND halted <= $1", {time});
  }
  transaction.commit();
  is_pruning_ = max_count == Transaction::kPruneBatchSize;
}

}  // namespace weir::jobs
