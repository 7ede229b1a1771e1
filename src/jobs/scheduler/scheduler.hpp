#pragma once

// A processor's side of the store, the same for SQLite and PostgreSQL.
//
// J1  A result is stored only if its claim, by owner and attempt, is still in `running`.
// J2  Each of a processor's transactions first locks its own row in `processors`. A takeover
//     deletes that row, so the two never interleave, and the processor detects the takeover.
// J3  Any failure discards the connection and all cached state. The next iteration listens before
//     it scans, so it misses no change. It also releases claims whose commit was not confirmed.

#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "scheduler/fair_queue.hpp"
#include "store/store_impl.hpp"
#include "store/transaction.hpp"
#include "weir/jobs/processor.hpp"

namespace weir::jobs {

/// The jobs that a pool claims: a type, and a tenant if it is dedicated.
using Scope = std::pair<std::string, std::optional<std::string>>;

/// Claims, by job id and attempt.
using ClaimSet = std::set<std::pair<JobId, int>>;

/// A pool's request for up to `count` jobs. The scheduler fills `claims`.
struct JobDemand {
  Scope scope;
  std::size_t count = 0;
  std::size_t limited_count = 0;  ///< How many of `count` may be under a rate limit.
  std::vector<Claim> claims{};
};

/// How a claim ended.
struct JobResult {
  enum class Kind : std::uint8_t { done, failed, retry, rate_limited, released };

  Claim claim;
  Kind kind = Kind::released;
  std::string text{};  ///< The value, the reason, or the limiter to halt.
  Duration delay{};
};

class Scheduler {
 public:
  /// Returns the claims whose results have not yet been stored by `run_iteration`.
  using GetHeldClaims = std::function<ClaimSet()>;

  Scheduler(const StoreImpl& store, const ProcessorOptions& options, GetHeldClaims get_held_claims)
      : store_(store), options_(options), get_held_claims_(std::move(get_held_claims)) {}

  void set_scopes(std::set<Scope> scopes);

  /// Handles notifications, runs maintenance, stores `results` and fills `demands`. Everything is
  /// committed on return. If it throws, discard the claims in `demands` and pass `results` again.
  void run_iteration(std::span<const JobResult> results, std::span<JobDemand> demands);
  /// For a claim with no inline payload, right after `run_iteration`. Empty if the job is deleted.
  [[nodiscard]] std::optional<std::string> fetch_payload(JobId id);
  /// Removes this processor from the store, and releases its claims with no attempt counted.
  void deregister();

  [[nodiscard]] ProcessorId id() const { return id_; }
  /// Readable when a notification arrives, or -1 if disconnected.
  [[nodiscard]] int fd() const { return listener_ ? listener_->fd() : -1; }
  /// When the next iteration is due, if no event comes first.
  [[nodiscard]] SteadyClock::time_point next_iteration_time() const { return next_iteration_time_; }
  /// The running jobs that were cancelled since the last call.
  [[nodiscard]] std::vector<JobId> take_cancelled_jobs() { return std::exchange(cancelled_, {}); }
  /// Whether a `membership_changed` notification has arrived since the last call.
  [[nodiscard]] bool take_membership_change() { return std::exchange(membership_changed_, false); }

 private:
  // In scheduler.cpp.
  void handle_notification(const Notification& notification);
  void add_job(const std::string& key, Position position);
  Transaction& get_transaction();
  static bool lock_processor(Transaction& transaction, ProcessorId processor, RowLock lock);
  void lock_own_row(Transaction& transaction) const;
  [[noreturn]] void throw_taken_over() const;
  std::future<void> begin_storing_results(std::span<const JobResult> results);
  void store_results(Transaction& transaction, std::span<const JobResult> results, Micros time);
  bool fill_demand(JobDemand& demand);
  void claim_picks(FairQueue& fair_queue, std::span<const FairQueue::Pick> picks,
                   JobDemand& demand);
  Micros now() { return store_.now(*database_); }

  // In maintenance.cpp.
  void connect();
  void disconnect() noexcept;
  void release_claims(Transaction& transaction, ProcessorId owner, bool count_attempt);
  void remove_processor(Transaction& transaction, ProcessorId processor, bool count_attempt);
  void run_maintenance();
  void check_peers();
  void load_blocked_limiters();
  void rescan();
  void prune();

  const StoreImpl& store_;
  const ProcessorOptions& options_;
  GetHeldClaims get_held_claims_;
  ProcessorId id_ = 0;

  std::unique_ptr<Database> database_;
  std::unique_ptr<Database> result_database_;  // Stores large batches concurrently with claims.
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<Listener> retired_listener_;  // Never read. It holds the liveness lock.
  std::optional<Transaction> transaction_;      // The iteration's, begun on first use.

  std::set<Scope> scopes_;
  bool scopes_changed_ = false;
  std::map<Scope, FairQueue> fair_queues_;
  std::mt19937 random_;
  std::set<Scope> dedicated_scopes_;  // By any processor.
  BlockedLimiters blocked_;
  std::vector<JobId> cancelled_;
  std::map<ProcessorId, SteadyClock::time_point> missing_since_;

  Micros next_schedule_time_ = 0;
  bool membership_changed_ = false;
  bool needs_compaction_ = false;
  bool is_pruning_ = false;
  SteadyClock::time_point next_peer_check_;
  SteadyClock::time_point next_rescan_;
  SteadyClock::time_point next_iteration_time_;
};

}  // namespace weir::jobs
