#include <algorithm>
#include <format>
#include <ranges>

#include "error.hpp"
#include "store/postgres_connection.hpp"
#include "store/postgres_enqueue.hpp"
#include "store/schema.hpp"
#include "store/store_impl.hpp"

namespace weir::jobs {
namespace {

// Advisory locks are (kLockClass, n), where a positive n is a processor's id.
constexpr std::int64_t kLockClass = 0x77656972;  // "weir"
constexpr std::int64_t kSchemaLock = -1;
constexpr std::int64_t kLimitsLock = -2;

/// Uses its own connection, which is never in a transaction, so notifications are never deferred.
class PgListener final : public Listener {
 public:
  PgListener(const std::string& url, Topic topic) : connection_(url) {
    connection_.execute_script(topic == Topic::notifications ? "LISTEN weir_news"
                                                             : "LISTEN weir_finishes");
  }

  [[nodiscard]] int fd() const override { return PQsocket(connection_.handle()); }

  std::vector<Notification> read() override {
    return connection_.read_notifications() | std::views::transform(Notification::decode) |
           std::ranges::to<std::vector>();
  }

  void acquire_liveness_lock(ProcessorId processor) override {
    // Shared, because the server may still hold this lock for a connection that has dropped.
    connection_.execute("SELECT pg_advisory_lock_shared($1::integer, $2::integer)",
                        {kLockClass, processor});
  }

 private:
  PgConnection connection_;
};

class Postgres final : public Database {
 public:
  Postgres(const std::string& url, bool create) : url_(url), connection_(url) {
    if (has_schema()) return;
    if (!create) throw_empty_store(connection_.name());
    // A session lock, so that the second check runs in a new transaction and sees tables that
    // another connection has just created.
    execute("SELECT pg_advisory_lock($1::integer, $2::integer)", {kLockClass, kSchemaLock});
    if (!has_schema()) create_schema();
    connection_.execute_script("SELECT pg_advisory_unlock_all()");
  }

  Micros now() override {
    const auto get_local_time = [] { return to_micros(std::chrono::system_clock::now()); };
    if (const Micros before = get_local_time(); std::abs(before - last_sync_time_) > 10'000'000) {
      const Micros server_time =
          query_int64("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint");
      last_sync_time_ = get_local_time();
      // Adjust by the minimum that the measurement requires, so synchronized clocks have no skew.
      skew_ = std::min(std::max(skew_, server_time - last_sync_time_), server_time - before);
    }
    return get_local_time() + skew_;
  }
  bool is_broken() override { return connection_.is_broken(); }

  std::int64_t execute(std::string_view sql, Values values = {},
                       const RowCallback& on_row = {}) override {
    return connection_.execute(sql, values, on_row);
  }
  [[nodiscard]] std::string get_lock_clause(RowLock lock) const override {
    if (lock == RowLock::shared) return " FOR KEY SHARE";
    return lock == RowLock::exclusive ? " FOR UPDATE" : " FOR UPDATE SKIP LOCKED";
  }
  [[nodiscard]] bool supports_concurrent_writes() const override { return true; }

  std::unique_ptr<Listener> listen(Listener::Topic topic) override {
    return std::make_unique<PgListener>(url_, topic);
  }
  bool is_alive(ProcessorId processor) override {
    return query_int64(
               "SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database"
               " WHERE datname = current_database() AND locktype = 'advisory' AND objsubid = 2"
               " AND classid::bigint = $1 AND objid::bigint = $2",
               {kLockClass, processor}) > 0;
  }
  /// A live host that loses its connection also loses its lock, until it reconnects.
  [[nodiscard]] Duration get_grace_period() const override { return std::chrono::seconds{2}; }

  std::vector<QueueHead> find_queue_heads(std::string_view type) override {
    return query_rows(R"(
        WITH RECURSIVE head AS (
          (SELECT lane, due, id FROM waiting WHERE lane > $1 AND lane < $2
           ORDER BY lane, due, id LIMIT 1)
          UNION ALL
          SELECT later.* FROM head, LATERAL (
            SELECT lane, due, id FROM waiting WHERE lane > head.lane AND lane < $2
            ORDER BY lane, due, id LIMIT 1) later)
        SELECT * FROM head)",
                      {std::string{type} + '\t', std::string{type} + '\n'}, QueueHead::read);
  }

  void compact_job_counts() override {
    execute(R"(
        WITH old AS (
          DELETE FROM tallies
          WHERE ctid = ANY (ARRAY(SELECT ctid FROM tallies FOR UPDATE SKIP LOCKED)) RETURNING *)
        INSERT INTO tallies
        SELECT type, state, sum(jobs) FROM old GROUP BY type, state HAVING sum(jobs) <> 0)");
  }

  void begin() override { execute("BEGIN"); }

  /// Notifies after the commit. Inside it, NOTIFY holds a server-wide lock until the WAL is
  /// flushed, so that no two such commits could share a flush.
  void commit(std::span<const std::string> notifications, bool has_completions) override {
    if (notifications.empty() && !has_completions) {
      execute("COMMIT");
      return;
    }
    const PgArray payloads{text, notifications, std::identity{}};
    connection_.commit_and_execute(
        "SELECT count(pg_notify('weir_news', text)) FROM unnest($1::text[]) text"
        " UNION ALL SELECT count(pg_notify('weir_finishes', '')) WHERE $2 = 1",
        {payloads.blob(), has_completions ? 1 : 0});
  }

  void rollback() noexcept override { PQclear(PQexec(connection_.handle(), "ROLLBACK")); }

  /// Inserts a row, because updating one would serialize all writers on its lock.
  void update_job_count(std::string_view type, State state, std::int64_t delta) override {
    execute("INSERT INTO tallies VALUES ($1, $2, $3)", {type, to_state_code(state), delta});
  }

  void lock_limits() override {
    execute("SELECT pg_advisory_xact_lock($1::integer, $2::integer)", {kLockClass, kLimitsLock});
  }

  std::vector<Enqueued> insert(std::span<const JobInsertion> jobs, Micros now) override {
    std::vector<Enqueued> results;
    while (results.size() < jobs.size()) {
      insert_batch(get_first_batch(jobs.subspan(results.size()), &JobInsertion::payload), now,
                   results);
    }
    return results;
  }

  void claim_jobs(std::span<ClaimRequest> requests, ProcessorId owner, Micros now) override {
    const PgArray keys{text, requests, &ClaimRequest::key};
    const PgArray due_times{bigint, requests, [](const auto& row) { return row.from.due; }};
    const PgArray ids{bigint, requests, [](const auto& row) { return row.from.id; }};
    const PgArray counts{bigint, requests, &ClaimRequest::max_count};
    // Starting at `from` skips the index entries of deleted rows, which remain until a vacuum.
    execute(R"(
        WITH picked AS (
          SELECT request.n, next.*
          FROM unnest($1::text[], $2::bigint[], $3::bigint[], $4::bigint[])
                 WITH ORDINALITY request (lane, due, id, max_count, n),
               LATERAL (SELECT ctid AS row_id, id FROM waiting
                        WHERE lane = request.lane AND (due, id) >= (request.due, request.id) AND due <= $5
                        ORDER BY due, id LIMIT request.max_count FOR UPDATE SKIP LOCKED) next),
        deleted AS (DELETE FROM waiting WHERE ctid = ANY (ARRAY(SELECT row_id FROM picked))),
        claimed AS (
          SELECT picked.n, job.* FROM picked, LATERAL (
            SELECT id, due, attempt + 1 AS attempt, attempts, timeout, octet_length(payload),
                   CASE WHEN octet_length(payload) <= $7 THEN payload END
            FROM jobs WHERE id = picked.id OFFSET 0) job),
        started AS (INSERT INTO running SELECT id, $6, attempt FROM claimed)
        SELECT * FROM claimed)",
            {keys.blob(), due_times.blob(), ids.blob(), counts.blob(), now, owner,
             kMaxInlinePayloadSize},
            [&](Row& row) {
              ClaimRequest& request = requests[read_index(row)];
              request.claims.push_back(Claim::read(row, owner));
            });
    execute(R"(
        SELECT request.n, head.*
        FROM unnest($1::text[], $2::bigint[], $3::bigint[]) WITH ORDINALITY request (lane, due, id, n),
             LATERAL (SELECT due, id FROM waiting
                      WHERE lane = request.lane AND (due, id) >= (request.due, request.id)
                      ORDER BY due, id LIMIT 1) head)",
            {keys.blob(), due_times.blob(), ids.blob()}, [&](Row& row) {
              ClaimRequest& request = requests[read_index(row)];
              request.head = {row.read_int64(), row.read_int64()};
            });
  }

  std::vector<bool> remove_claims(std::span<const Claim* const> claims) override {
    const PgArray ids{bigint, claims, &Claim::id};
    const PgArray owners{bigint, claims, &Claim::owner};
    const PgArray attempts{bigint, claims, &Claim::attempt};
    std::vector<bool> was_running(claims.size());
    // OFFSET 0 forces an index lookup for each claim, even if the planner expects few rows.
    execute(R"(
        WITH found AS (
          SELECT claim.n, held.row_id
          FROM unnest($1::bigint[], $2::bigint[], $3::bigint[])
                 WITH ORDINALITY claim (id, owner, attempt, n),
               LATERAL (SELECT ctid AS row_id FROM running WHERE id = claim.id
                        AND owner = claim.owner AND attempt = claim.attempt OFFSET 0) held)
        DELETE FROM running USING found WHERE running.ctid = found.row_id RETURNING found.n)",
            {ids.blob(), owners.blob(), attempts.blob()},
            [&was_running](Row& row) { was_running[read_index(row)] = true; });
    return was_running;
  }

  void finish_jobs(std::span<const FinishedJob> jobs, Micros now) override {
    while (!jobs.empty()) {
      const auto batch = get_first_batch(jobs, &FinishedJob::result);
      const PgArray ids{bigint, batch, &FinishedJob::id};
      const PgArray states{bigint, batch, [](const auto& row) { return to_state_code(row.state); }};
      const PgArray attempts{bigint, batch, &FinishedJob::attempt};
      const PgArray results{bytea, batch, &FinishedJob::result};
      execute(
          "INSERT INTO finished SELECT unnest($1::bigint[]), unnest($2::bigint[]), $5,"
          " unnest($3::bigint[]), unnest($4::bytea[])",
          {ids.blob(), states.blob(), attempts.blob(), results.blob(), now});
      jobs = jobs.subspan(batch.size());
    }
  }

  void requeue(std::span<const RequeuedJob> jobs) override {
    const PgArray due_times{bigint, jobs, [](const auto& row) { return row.position.due; }};
    const PgArray ids{bigint, jobs, [](const auto& row) { return row.position.id; }};
    const PgArray keys{text, jobs, &RequeuedJob::key};
    const PgArray attempts{bigint, jobs, &RequeuedJob::attempt};
    const PgArray errors{bytea, jobs, &RequeuedJob::error};
    execute(R"(
        WITH requeued AS (
          SELECT input.*, (SELECT ctid FROM jobs WHERE id = input.id) AS row_id
          FROM unnest($1::bigint[], $2::bigint[], $3::text[], $4::bigint[], $5::bytea[])
                 input (due, id, lane, attempt, error)),
        updated AS (
          UPDATE jobs SET due = requeued.due, attempt = requeued.attempt,
                          error = coalesce(nullif(requeued.error, ''), jobs.error)
          FROM requeued WHERE jobs.ctid = requeued.row_id)
        INSERT INTO waiting SELECT due, id, lane FROM requeued)",
            {due_times.blob(), ids.blob(), keys.blob(), attempts.blob(), errors.blob()});
  }

  CountByType prune(State state, Micros time, std::int64_t max_count) override {
    CountByType count_by_type;
    execute(R"(
        WITH old AS (
          DELETE FROM finished WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM finished WHERE state = $1 AND at <= $2
            ORDER BY state, at LIMIT $3 FOR UPDATE SKIP LOCKED)) RETURNING id),
        deleted AS (DELETE FROM jobs WHERE id = ANY (ARRAY(SELECT id FROM old)) RETURNING type)
        SELECT count(*), type FROM deleted GROUP BY type)",
            {to_state_code(state), time, max_count}, [&count_by_type](Row& row) {
              const std::int64_t count = row.read_int64();
              count_by_type[row.read_string()] = count;
            });
    return count_by_type;
  }

 private:
  static std::size_t read_index(Row& row) { return static_cast<std::size_t>(row.read_int64() - 1); }

  /// The prefix of `items` to send in one statement. An array is limited to 1 GB.
  template <class T>
  static std::span<const T> get_first_batch(std::span<const T> items, std::string_view T::* bytes) {
    std::size_t count = 0;
    for (std::size_t size = 0; count < items.size() && size < (std::size_t{16} << 20); ++count) {
      size += (items[count].*bytes).size() + 1024;
    }
    return items.first(count);
  }

  /// Appends one element to `results` for each of `jobs`.
  void insert_batch(std::span<const JobInsertion> jobs, Micros now,
                    std::vector<Enqueued>& results) {
    const std::size_t first = results.size();
    const auto options = std::views::transform(jobs, &JobInsertion::options);
    const PgArray due_times{bigint, jobs, &JobInsertion::due};
    const PgArray types{text, jobs, &JobInsertion::type};
    const PgArray payloads{bytea, jobs, &JobInsertion::payload};
    const PgArray keys{text, jobs, &JobInsertion::key};
    const PgArray attempts{bigint, options, &JobOptions::attempts};
    const PgArray timeouts{bigint, options,
                           [](const auto& row) { return to_micros(row->timeout); }};
    const PgArray priorities{bigint, options, &JobOptions::priority};
    const PgArray tenants{text, options, &JobOptions::tenant};
    const PgArray limit_keys{text, options, &JobOptions::limit};
    const PgArray unique_ids{text, options, &JobOptions::unique_id};
    // Insert in order of unique id, so that overlapping batches cannot deadlock.
    std::vector<bool> is_inserted(jobs.size());
    results.resize(first + jobs.size());
    execute(
        R"(
        WITH input AS MATERIALIZED (
          SELECT nextval('jobs_id_seq') AS id, *
          FROM unnest($2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[], $6::text[],
                      $7::text[], $8::text[], $9::text[], $10::bytea[], $11::text[])
                 WITH ORDINALITY job (due, attempts, timeout, priority, type, tenant, limit_key,
                                      unique_id, payload, lane, n)),
        added AS (
          INSERT INTO jobs (id, created, due, attempts, timeout, priority, type, tenant, limit_key,
                            unique_id, payload)
          SELECT id, $1, due, attempts, timeout, priority, type, tenant, limit_key, unique_id, payload
          FROM input ORDER BY unique_id COLLATE "C", n
          ON CONFLICT (unique_id, type, tenant) WHERE unique_id <> '' DO NOTHING RETURNING id),
        inserted AS (SELECT n, id, due, lane FROM input WHERE (id IN (SELECT id FROM added)) IS TRUE),
        queued AS (INSERT INTO waiting SELECT due, id, lane FROM inserted)
        SELECT n, id FROM inserted)",
        {now, due_times.blob(), attempts.blob(), timeouts.blob(), priorities.blob(), types.blob(),
         tenants.blob(), limit_keys.blob(), unique_ids.blob(), payloads.blob(), keys.blob()},
        [&](Row& row) {
          const std::size_t index = read_index(row);
          is_inserted[index] = true;
          results[first + index] = {row.read_int64()};
        });
    if (!std::ranges::contains(is_inserted, false)) return;

    execute(R"(
        SELECT n, (SELECT id FROM jobs WHERE unique_id = job.unique_id AND type = job.type
                   AND tenant = job.tenant AND unique_id <> '')
        FROM unnest($1::text[], $2::text[], $3::text[])
               WITH ORDINALITY job (unique_id, type, tenant, n))",
            {unique_ids.blob(), types.blob(), tenants.blob()}, [&](Row& row) {
              const std::size_t index = read_index(row);
              if (!is_inserted[index]) results[first + index] = {row.read_int64(), true};
            });
    for (std::size_t index = 0; index < jobs.size(); ++index) {
      if (results[first + index].id != 0) continue;
      // The job that it conflicted with was pruned between the two statements.
      results[first + index] = insert(jobs.subspan(index, 1), now).front();
    }
  }

  /// False if there are no tables. Throws unless it is that or a store of `kSchemaVersion`.
  bool has_schema() {
    const std::vector<std::string> tables = query_rows(
        "SELECT relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace"
        " WHERE nspname = 'weir'",
        {}, std::mem_fn(&Row::read_string));
    if (tables.empty()) return false;
    if (!std::ranges::contains(tables, "version")) {
      throw_error(ErrorCode::already_exists,
                  "job store {}: the schema \"weir\" holds another program's tables; "
                  "use a separate database for jobs",
                  connection_.name());
    }
    validate_schema_version(connection_.name(), query_int64("SELECT version FROM weir.version"));
    return true;
  }

  void create_schema() {
    // An administrator may have created the schema for a role that lacks the privilege.
    if (query_int64("SELECT count(*) FROM pg_namespace WHERE nspname = 'weir'") == 0) {
      connection_.execute_script("CREATE SCHEMA weir");
    }
    // Vacuum takes an exclusive lock to truncate a table, and these two would soon grow again.
    connection_.execute_script(std::format(
        "{}ALTER TABLE running SET (vacuum_truncate = false);"
        "ALTER TABLE waiting SET (vacuum_truncate = false, autovacuum_vacuum_scale_factor = 0.05);"
        "{}CREATE TABLE version AS SELECT {} AS version",
        get_shared_schema({"bigserial PRIMARY KEY", "bigint", "text COLLATE \"C\"", "bytea", ""}),
        kEnqueueFunction, kSchemaVersion));
  }

  using enum PgType;

  std::string url_;
  PgConnection connection_;
  Micros skew_ = 0;            // The server's clock minus the local clock.
  Micros last_sync_time_ = 0;  // When `skew_` was last measured.
};

}  // namespace

ConnectionFactory make_postgres_factory(const std::string& url) {
  return {PgConnection::get_display_name(url),
          [url](bool create) { return std::make_unique<Postgres>(url, create); }};
}

}  // namespace weir::jobs
