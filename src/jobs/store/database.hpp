#pragma once

// The interface to both backends. Portable SQL is written once, by its caller, and goes through
// `execute`. The other methods cover what differs: batches, locks and notifications. The tables are
// defined in schema.cpp.

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "queue_key.hpp"

namespace weir::jobs {

using ProcessorId = std::int64_t;
using CountByType = std::map<std::string, std::int64_t>;

struct Blob {
  std::string_view bytes;
};
using Value = std::variant<std::int64_t, std::string_view, Blob>;
using Values = std::initializer_list<Value>;

[[nodiscard]] constexpr std::int64_t to_state_code(State state) {
  return static_cast<std::int64_t>(state);
}

/// Reads a row's columns from left to right. NULL reads as zero or empty.
class Row {
 public:
  virtual std::int64_t read_int64() = 0;
  /// Text or a blob, valid until the row callback returns.
  virtual std::string_view read_view() = 0;

  int read_int() { return static_cast<int>(read_int64()); }
  std::string read_string() { return std::string{read_view()}; }

 protected:
  ~Row() = default;
};
using RowCallback = std::function<void(Row&)>;

/// An event that a commit publishes to processors. The values of `Kind` are a stored format.
struct Notification {
  enum class Kind : char {
    job_available = 'w',       ///< Job queue `name` has a job at `position`.
    limiter_halted = 'h',      ///< Limiter `name` is blocked until `position.due`.
    job_cancelled = 'c',       ///< Running job `position.id` was cancelled.
    limits_changed = 'l',      ///< A rate changed, or a halt was removed.
    membership_changed = 'r',  ///< The processors or the recurring jobs changed.
    overflow = 'm',            ///< Some notifications were lost.
  };

  Kind kind = Kind::overflow;
  Position position{};
  std::string name{};

  [[nodiscard]] std::string encode() const;
  [[nodiscard]] static Notification decode(std::string_view text);
};

class Listener {
 public:
  enum class Topic : std::uint8_t { notifications, completions };

  virtual ~Listener() = default;

  [[nodiscard]] virtual int fd() const = 0;
  /// Does not wait for a notification. On return, the transaction that made `fd` readable has
  /// committed or rolled back.
  virtual std::vector<Notification> read() = 0;
  /// Makes `Database::is_alive(processor)` true for the lifetime of this listener.
  virtual void acquire_liveness_lock(ProcessorId processor) = 0;
};

struct JobInsertion {
  std::string_view type;
  std::string_view payload;
  const JobOptions* options;
  std::string key;
  Micros due;
};

/// A job that a processor has moved from waiting to running.
struct Claim {
  JobId id = 0;
  Micros due = 0;
  ProcessorId owner = 0;
  int attempt = 0;  ///< With `owner`, the fencing token for its result.
  int attempts = 0;
  Micros timeout = 0;
  /// Absent if it exceeds `kMaxInlinePayloadSize`, which bounds the size of a batch.
  std::optional<std::string> payload;
  std::shared_ptr<const QueueKey> key;

  /// From the columns id, due, attempt, attempts, timeout, the payload's size and the payload.
  [[nodiscard]] static Claim read(Row& row, ProcessorId owner);
};
inline constexpr std::int64_t kMaxInlinePayloadSize = 2048;

/// A request for up to `max_count` due jobs of one job queue. `claims` and `head` are outputs.
struct ClaimRequest {
  std::string_view key;
  Position from;
  std::int64_t max_count = 0;

  std::vector<Claim> claims{};
  std::optional<Position> head{};  ///< The first remaining job, even if it is locked.
};

struct FinishedJob {
  JobId id;
  State state;
  int attempt;
  std::string_view result;
};

struct RequeuedJob {
  std::string key;
  Position position;
  int attempt;             ///< Attempts used.
  std::string_view error;  ///< Empty keeps the previous error.
};

struct QueueHead {
  std::string key;
  Position head;

  /// From the columns lane, due and id.
  [[nodiscard]] static QueueHead read(Row& row) {
    return {row.read_string(), {row.read_int64(), row.read_int64()}};
  }
};

enum class RowLock : std::uint8_t {
  shared,
  exclusive,
  skip_locked,  ///< Exclusive, and skips rows that another connection has locked.
};

/// A connection, for one thread at a time.
class Database {
 public:
  virtual ~Database() = default;

  /// The store's clock, which all hosts share.
  [[nodiscard]] virtual Micros now() = 0;
  /// Whether the connection was lost while idle.
  [[nodiscard]] virtual bool is_broken() = 0;

  /// For a caller that retries: fail quickly if another program has locked the whole store.
  virtual void shorten_busy_timeout() {}

  /// Executes one statement with `values` bound to $1, $2 and so on. Returns the changed row count.
  virtual std::int64_t execute(std::string_view sql, Values values = {},
                               const RowCallback& on_row = {}) = 0;
  /// The first column of the last row, or zero.
  std::int64_t query_int64(std::string_view sql, Values values = {}) {
    std::int64_t number = 0;
    execute(sql, values, [&number](Row& row) { number = row.read_int64(); });
    return number;
  }
  /// A vector of `read_row(row)` for each row.
  auto query_rows(std::string_view sql, Values values, const auto& read_row) {
    std::vector<decltype(read_row(std::declval<Row&>()))> rows;
    execute(sql, values, [&](Row& row) { rows.push_back(read_row(row)); });
    return rows;
  }
  /// The clause that makes a SELECT lock its rows.
  [[nodiscard]] virtual std::string get_lock_clause(RowLock lock) const = 0;
  /// Whether two connections can write at once.
  [[nodiscard]] virtual bool supports_concurrent_writes() const = 0;

  /// A listener for `Topic::notifications` must not be read after its database is destroyed.
  [[nodiscard]] virtual std::unique_ptr<Listener> listen(Listener::Topic topic) = 0;
  [[nodiscard]] virtual bool is_alive(ProcessorId processor) = 0;
  /// How long `is_alive` must be false before a processor's jobs are taken over.
  [[nodiscard]] virtual Duration get_grace_period() const = 0;

  /// The head of every job queue of `type`, at one index lookup for each.
  [[nodiscard]] virtual std::vector<QueueHead> find_queue_heads(std::string_view type) = 0;
  /// Merges the rows that `update_job_count` inserted.
  virtual void compact_job_counts() = 0;

  // `Transaction` calls these.
  virtual void begin() = 0;
  /// Listeners are notified even if this process dies during the commit.
  virtual void commit(std::span<const std::string> notifications, bool has_completions) = 0;
  virtual void rollback() noexcept = 0;
  virtual void update_job_count(std::string_view type, State state, std::int64_t delta) = 0;

  // The remaining methods require a transaction.

  /// Locks the tables `gates` and `rates` against other hosts until the transaction ends.
  virtual void lock_limits() = 0;
  /// Inserts waiting jobs. The results are in the order of `jobs`.
  virtual std::vector<Enqueued> insert(std::span<const JobInsertion> jobs, Micros now) = 0;
  /// Moves jobs from waiting to running.
  virtual void claim_jobs(std::span<ClaimRequest> requests, ProcessorId owner, Micros now) = 0;
  /// Deletes `claims` from `running`, and returns for each whether it was still there.
  virtual std::vector<bool> remove_claims(std::span<const Claim* const> claims) = 0;
  /// These two set the new state of jobs that this transaction has removed from their old one.
  virtual void finish_jobs(std::span<const FinishedJob> jobs, Micros now) = 0;
  virtual void requeue(std::span<const RequeuedJob> jobs) = 0;
  /// Deletes up to `max_count` jobs that reached `state` by `time`. Returns the count by type.
  virtual CountByType prune(State state, Micros time, std::int64_t max_count) = 0;
};

}  // namespace weir::jobs
