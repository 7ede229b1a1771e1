#include <unistd.h>

#include <array>
#include <filesystem>
#include <format>
#include <mutex>
#include <optional>

#include "error.hpp"
#include "store/lock_file.hpp"
#include "store/schema.hpp"
#include "store/sqlite_connection.hpp"
#include "store/store_impl.hpp"

namespace weir::jobs {
namespace {

using Cursor = SqliteConnection::Cursor;

constexpr std::int64_t kApplicationId = 0x77656972;  // "weir"
constexpr std::int64_t kRetainedNotificationCount = 1 << 15;

/// SQLite records its locks in process memory, which fork copies although the child inherits no
/// lock. A child that opened a file that its parent had open would hold none, and lose commits.
class ForkGuard {
 public:
  explicit ForkGuard(const std::string& path) {
    const std::lock_guard lock{get_registry().mutex};
    const auto found = get_registry().pid_by_path.find(path);
    if (found != get_registry().pid_by_path.end() && found->second != ::getpid()) {
      throw_error(ErrorCode::invalid_state,
                  "job store {} was open when this process was forked, which SQLite does not "
                  "support; open stores only after forking, or start the child with exec",
                  path);
    }
    entry_ = get_registry().pid_by_path.emplace(path, ::getpid());
  }
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard() {
    const std::lock_guard lock{get_registry().mutex};
    get_registry().pid_by_path.erase(entry_);
  }

 private:
  struct Registry {
    std::mutex mutex;
    std::multimap<std::string, pid_t> pid_by_path;
  };
  static Registry& get_registry() {
    static auto* const registry = new Registry;  // Leaked, because a global may hold a store.
    return *registry;
  }

  std::multimap<std::string, pid_t>::iterator entry_;
};

class SqliteListener final : public Listener {
 public:
  /// If `connection` is null, `read` only waits for the writer and returns nothing.
  SqliteListener(const std::string& path, Topic topic, SqliteConnection* connection)
      : path_(path), file_(path), events_(file_.watch(topic)), connection_(connection) {
    wait_for_writer();
    if (connection == nullptr) return;
    Cursor row{*connection, connection->prepare("SELECT max(seq) FROM news"), {}};
    if (row.next()) last_sequence_ = row.read_int64();
  }

  [[nodiscard]] int fd() const override { return events_.get(); }

  std::vector<Notification> read() override {
    if (file_.is_deleted())
      throw_error(ErrorCode::removed,
                  "lock file {} was deleted while in use; keep it with its store",
                  LockFile::get_path(path_));
    std::array<char, 4096> events{};
    if (::read(fd(), events.data(), events.size()) <= 0) return {};
    wait_for_writer();
    std::vector<Notification> notifications;
    if (connection_ == nullptr) return notifications;
    sqlite3_stmt* select =
        connection_->prepare("SELECT seq, text FROM news WHERE seq > $1 ORDER BY seq");
    for (Cursor row{*connection_, select, {last_sequence_}}; row.next();) {
      const std::int64_t previous = std::exchange(last_sequence_, row.read_int64());
      if (last_sequence_ != previous + 1) notifications.push_back({Notification::Kind::overflow});
      notifications.push_back(Notification::decode(row.read_view()));
    }
    return notifications;
  }

  void acquire_liveness_lock(ProcessorId processor) override {
    file_.acquire_liveness_lock(processor);
  }

 private:
  /// A writer notifies before it commits, so that a crash cannot lose the notification.
  void wait_for_writer() const { LockFile{path_}.lock(); }

  std::string path_;
  LockFile file_;
  base::FileDescriptor events_;
  SqliteConnection* connection_;
  std::int64_t last_sequence_ = 0;
};

class Sqlite final : public Database {
 public:
  Sqlite(const std::string& path, bool create) : guard_(path), connection_(path, create) {
    // Closing must not checkpoint the file unless it is a supported job store.
    sqlite3_db_config(connection_.handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
    const bool is_initialized = has_schema();
    if (!is_initialized && !create) throw_empty_store(path);
    sqlite3_db_config(connection_.handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, nullptr);
    connection_.execute_script(
        "PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF; PRAGMA cache_size = -16384;"
        "PRAGMA journal_size_limit = 67108864; PRAGMA temp_store = MEMORY");
    LockFile::create(path);
    if (!is_initialized) create_schema();
  }

  Micros now() override { return to_micros(std::chrono::system_clock::now()); }
  bool is_broken() override { return false; }
  void shorten_busy_timeout() override { sqlite3_busy_timeout(connection_.handle(), 2000); }

  std::int64_t execute(std::string_view sql, Values values,
                       const RowCallback& on_row = {}) override {
    return connection_.execute(connection_.prepare(sql), values, on_row);
  }
  [[nodiscard]] std::string get_lock_clause(RowLock /*lock*/) const override { return {}; }
  [[nodiscard]] bool supports_concurrent_writes() const override { return false; }

  std::unique_ptr<Listener> listen(Listener::Topic topic) override {
    return std::make_unique<SqliteListener>(
        connection_.path(), topic,
        topic == Listener::Topic::notifications ? &connection_ : nullptr);
  }
  bool is_alive(ProcessorId processor) override {
    return LockFile{connection_.path()}.is_alive(processor);
  }
  [[nodiscard]] Duration get_grace_period() const override { return {}; }

  std::vector<QueueHead> find_queue_heads(std::string_view type) override {
    std::vector<QueueHead> found;
    sqlite3_stmt* next = connection_.prepare(
        "SELECT lane, due, id FROM waiting WHERE lane > $1 AND lane < $2"
        " ORDER BY lane, due, id LIMIT 1");
    const std::string end = std::string{type} + '\n';
    for (std::string after = std::string{type} + '\t';; after = found.back().key) {
      Cursor row{connection_, next, {after, end}};
      if (!row.next()) return found;
      found.push_back(QueueHead::read(row));
    }
  }

  void compact_job_counts() override {}

  void begin() override {
    auto lock = std::make_unique<LockFile>(connection_.path());
    lock->lock();
    execute("BEGIN IMMEDIATE", {});
    writer_lock_ = std::move(lock);
  }

  void commit(std::span<const std::string> notifications, bool has_completions) override {
    for (const std::string& text : notifications)
      execute("INSERT INTO news (text) VALUES ($1)", {text});
    if (!notifications.empty()) {
      // Trim every 1,024 rows, so that most commits write one page fewer.
      const std::int64_t last_sequence = sqlite3_last_insert_rowid(connection_.handle());
      if (last_sequence % 1024 < std::ssize(notifications))
        execute("DELETE FROM news WHERE seq < $1", {last_sequence - kRetainedNotificationCount});
      writer_lock_->notify(Listener::Topic::notifications);
    }
    if (has_completions) writer_lock_->notify(Listener::Topic::completions);
    execute("COMMIT", {});
    writer_lock_.reset();
  }

  void rollback() noexcept override {
    sqlite3_exec(connection_.handle(), "ROLLBACK", nullptr, nullptr, nullptr);
    writer_lock_.reset();
  }

  void update_job_count(std::string_view type, State state, std::int64_t delta) override {
    execute(
        "INSERT INTO tallies VALUES ($1, $2, $3)"
        " ON CONFLICT (type, state) DO UPDATE SET jobs = jobs + $3",
        {type, to_state_code(state), delta});
  }

  void lock_limits() override {}

  std::vector<Enqueued> insert(std::span<const JobInsertion> jobs, Micros now) override {
    sqlite3_stmt* insert_job = connection_.prepare(
        "INSERT INTO jobs (created, due, attempts, timeout, priority, type, tenant, limit_key,"
        " unique_id, payload) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)");
    sqlite3_stmt* insert_waiting = connection_.prepare(kInsertWaiting);
    std::vector<Enqueued> results;
    results.reserve(jobs.size());
    for (const JobInsertion& job : jobs) {
      const JobOptions& options = *job.options;
      if (const JobId duplicate_id = find_duplicate(job); duplicate_id != 0) {
        results.push_back({duplicate_id, true});
        continue;
      }
      connection_.execute(insert_job, {now, job.due, options.attempts, to_micros(options.timeout),
                                       options.priority, job.type, options.tenant, options.limit,
                                       options.unique_id, Blob{job.payload}});
      results.push_back({sqlite3_last_insert_rowid(connection_.handle())});
      connection_.execute(insert_waiting, {job.due, results.back().id, job.key});
    }
    return results;
  }

  void claim_jobs(std::span<ClaimRequest> requests, ProcessorId owner, Micros now) override {
    sqlite3_stmt* select_waiting = connection_.prepare(
        "SELECT id, waiting.due, attempt + 1, attempts, timeout, length(payload),"
        " CASE WHEN length(payload) <= $2 THEN payload END"
        " FROM waiting CROSS JOIN jobs USING (id) WHERE lane = $1 ORDER BY waiting.due, id");
    sqlite3_stmt* delete_waiting =
        connection_.prepare("DELETE FROM waiting WHERE lane = $1 AND (due, id) <= ($2, $3)");
    sqlite3_stmt* insert_running = connection_.prepare("INSERT INTO running VALUES ($1, $2, $3)");
    for (ClaimRequest& request : requests) {
      for (Cursor row{connection_, select_waiting, {request.key, kMaxInlinePayloadSize}};
           row.next();) {
        Claim claim = Claim::read(row, owner);
        if (claim.due > now || std::ssize(request.claims) == request.max_count) {
          request.head = {claim.due, claim.id};
          break;
        }
        request.claims.push_back(std::move(claim));
      }
      if (request.claims.empty()) continue;
      connection_.execute(delete_waiting,
                          {request.key, request.claims.back().due, request.claims.back().id});
      for (const Claim& claim : request.claims)
        connection_.execute(insert_running, {claim.id, owner, claim.attempt});
    }
  }

  std::vector<bool> remove_claims(std::span<const Claim* const> claims) override {
    sqlite3_stmt* delete_running =
        connection_.prepare("DELETE FROM running WHERE id = $1 AND owner = $2 AND attempt = $3");
    std::vector<bool> was_running;
    for (const Claim* claim : claims) {
      was_running.push_back(
          connection_.execute(delete_running, {claim->id, claim->owner, claim->attempt}) == 1);
    }
    return was_running;
  }

  void finish_jobs(std::span<const FinishedJob> jobs, Micros now) override {
    sqlite3_stmt* insert_job =
        connection_.prepare("INSERT INTO finished VALUES ($1, $2, $3, $4, $5)");
    for (const FinishedJob& job : jobs) {
      connection_.execute(insert_job,
                          {job.id, to_state_code(job.state), now, job.attempt, Blob{job.result}});
    }
  }

  void requeue(std::span<const RequeuedJob> jobs) override {
    sqlite3_stmt* update = connection_.prepare(
        "UPDATE jobs SET due = $2, attempt = $3, error = coalesce(nullif($4, x''), error)"
        " WHERE id = $1");
    sqlite3_stmt* insert_waiting = connection_.prepare(kInsertWaiting);
    for (const RequeuedJob& job : jobs) {
      connection_.execute(update,
                          {job.position.id, job.position.due, job.attempt, Blob{job.error}});
      connection_.execute(insert_waiting, {job.position.due, job.position.id, job.key});
    }
  }

  CountByType prune(State state, Micros time, std::int64_t max_count) override {
    CountByType count_by_type;
    std::vector<JobId> ids;
    execute(
        "SELECT id, type FROM finished CROSS JOIN jobs USING (id)"
        " WHERE state = $1 AND at <= $2 LIMIT $3",
        {to_state_code(state), time, max_count}, [&](Row& row) {
          ids.push_back(row.read_int64());
          ++count_by_type[row.read_string()];
        });
    for (const char* sql :
         {"DELETE FROM finished WHERE id = $1", "DELETE FROM jobs WHERE id = $1"}) {
      sqlite3_stmt* remove = connection_.prepare(sql);
      for (const JobId id : ids) connection_.execute(remove, {id});
    }
    return count_by_type;
  }

 private:
  static constexpr std::string_view kInsertWaiting = "INSERT INTO waiting VALUES ($1, $2, $3)";

  /// False for an empty file. Throws unless it is that or a store of `kSchemaVersion`.
  bool has_schema() {
    Cursor row{connection_,
               connection_.prepare(
                   "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
                   " FROM pragma_application_id, pragma_user_version"),
               {}};
    row.next();
    const std::int64_t application_id = row.read_int64();
    const std::int64_t version = row.read_int64();
    if (application_id == 0 && version == 0 && row.read_int64() == 0) return false;
    if (application_id != kApplicationId) {
      throw_error(ErrorCode::already_exists,
                  "job store {} is another program's database (application_id={}); use "
                  "a separate file for jobs",
                  connection_.path(), application_id);
    }
    validate_schema_version(connection_.path(), version);
    return true;
  }

  void create_schema() {
    LockFile lock{connection_.path()};
    lock.lock();
    if (has_schema()) return;
    // Changing the journal mode ignores the busy timeout if another connection is reading.
    for (int attempt = 0; attempt < 1000; ++attempt) {
      const char* sql = "PRAGMA journal_mode = WAL";
      if (sqlite3_exec(connection_.handle(), sql, nullptr, nullptr, nullptr) != SQLITE_BUSY) break;
      sqlite3_sleep(10);
    }
    connection_.execute_script(
        std::format("PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {}"
                    "CREATE UNIQUE INDEX tallies_by_kind ON tallies (type, state);"
                    "CREATE TABLE news (seq INTEGER PRIMARY KEY, text TEXT NOT NULL);"
                    "PRAGMA application_id = {}; PRAGMA user_version = {}; COMMIT",
                    get_shared_schema({"INTEGER PRIMARY KEY AUTOINCREMENT", "INTEGER", "TEXT",
                                       "BLOB", "WITHOUT ROWID"}),
                    kApplicationId, kSchemaVersion));
  }

  JobId find_duplicate(const JobInsertion& job) {
    if (job.options->unique_id.empty()) return 0;
    return query_int64(
        "SELECT id FROM jobs WHERE unique_id = $1 AND type = $2 AND tenant = $3"
        " AND unique_id <> ''",
        {job.options->unique_id, job.type, job.options->tenant});
  }

  ForkGuard guard_;
  SqliteConnection connection_;
  std::unique_ptr<LockFile> writer_lock_;  // Held during a transaction.
};

}  // namespace

ConnectionFactory make_sqlite_factory(std::string_view path) {
  // Absolute, so that SQLite sees no special name such as ":memory:", and canonical, so that every
  // process uses the same lock file.
  std::error_code error;
  const auto absolute = std::filesystem::absolute(path, error);
  if (error) throw Error{std::format("job store {}", path), error};
  const auto canonical = std::filesystem::weakly_canonical(absolute, error);
  const std::string file = error ? absolute : canonical;  // SQLite reports an unusable path.
  return {file, [file](bool create) {
            if (!create && ::access(file.c_str(), F_OK) != 0)
              base::throw_system_error("job store " + file);
            return std::make_unique<Sqlite>(file, create);
          }};
}

}  // namespace weir::jobs
