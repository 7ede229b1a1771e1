#include "weir/jobs/store.hpp"

#include <unistd.h>

#include <array>
#include <tuple>
#include <utility>

#include "base/file_descriptor.hpp"
#include "store/store_impl.hpp"
#include "validation.hpp"

namespace weir::jobs {
namespace {

ConnectionFactory make_factory(std::string_view location) {
  if (location.starts_with("postgres://") || location.starts_with("postgresql://")) {
    return make_postgres_factory(std::string{location});
  }
  // A mistyped URL may contain a password, so it must appear in neither a file name nor the error.
  if (location.empty() || location.contains("://") ||
      (location.contains(':') && location.contains('@')) || location.contains("password=") ||
      location.contains('\0')) {
    throw_invalid_argument(
        "location must be a SQLite file's path, or a URL that begins with postgres://");
  }
  return make_sqlite_factory(location);
}

// Subqueries, not joins, so that each is one index lookup whatever the planner estimates.
constexpr std::string_view kSelectJobs = R"(
    SELECT id, type, CASE WHEN $2 = 1 THEN payload END, tenant, priority, unique_id, attempts,
           timeout, limit_key,
           coalesce((SELECT state FROM finished WHERE id = jobs.id),
                    (SELECT 1 FROM running WHERE id = jobs.id), 0),
           coalesce((SELECT attempt FROM finished WHERE id = jobs.id),
                    (SELECT attempt FROM running WHERE id = jobs.id), attempt),
           created, due, (SELECT at FROM finished WHERE id = jobs.id),
           (SELECT result FROM finished WHERE id = jobs.id), error
    FROM jobs )";

JobInfo read_job(Row& row) {
  JobInfo job{row.read_int64(),
              row.read_string(),
              row.read_string(),
              {row.read_string(), row.read_int(), row.read_string(), row.read_int(),
               to_duration(row.read_int64()), row.read_string()},
              static_cast<State>(row.read_int64()),
              row.read_int(),
              to_time(row.read_int64()),
              to_time(row.read_int64()),
              to_time(row.read_int64()),
              row.read_string(),
              row.read_string()};
  if (job.state < State::done) job.finished.reset();
  if (job.state == State::failed) job.error = job.result;
  return job;
}

std::optional<JobInfo> find_job(Database& database, JobId id, bool include_payload) {
  std::optional<JobInfo> job;
  database.execute(std::string{kSelectJobs} + "WHERE id = $1", {id, include_payload ? 1 : 0},
                   [&job](Row& row) { job = read_job(row); });
  return job;
}

/// The query for a page of jobs in `state`. It scans `running` or `finished` where it can, so
/// listing a few failed jobs does not visit every waiting one.
std::string build_list_query(std::optional<State> state) {
  constexpr std::string_view kFilters = "AND ($3 = 0 OR type = $4) AND ($5 = 0 OR tenant = $6)";
  if (!state || *state == State::waiting) {
    constexpr std::string_view kIsWaiting =
        " AND (SELECT 1 FROM finished WHERE id = jobs.id) IS NULL"
        " AND (SELECT 1 FROM running WHERE id = jobs.id) IS NULL";
    return std::format("{} WHERE id > $1 {}{} ORDER BY id LIMIT $7", kSelectJobs, kFilters,
                       state ? kIsWaiting : "");
  }
  // "+ 0" keeps the planner from using `finished_by_age`, which is not in id order.
  const std::string table =
      *state == State::running
          ? "running own WHERE"
          : std::format("finished own WHERE state + 0 = {} AND", to_state_code(*state));
  return std::format(
      "{} WHERE id IN (SELECT id FROM {} id > $1"
      " AND (SELECT 1 FROM jobs WHERE id = own.id {}) = 1 ORDER BY id LIMIT $7) ORDER BY id",
      kSelectJobs, table, kFilters);
}

std::string get_queue_key(const JobInfo& job) {
  return QueueKey{job.type, job.options.tenant, job.options.limit, job.options.priority}.encode();
}

/// Deletes the job's row from its state's table if `is_allowed(state)`, and returns the job as it
/// was. Retries if another host changes the state between the read and the delete.
std::optional<JobInfo> remove_from_state(Database& database, JobId id, bool (*is_allowed)(State)) {
  for (;;) {
    std::optional<JobInfo> job = find_job(database, id, false);
    if (!job || !is_allowed(job->state)) return std::nullopt;
    std::int64_t row_count = 0;
    if (job->state == State::waiting) {
      row_count = database.execute("DELETE FROM waiting WHERE lane = $1 AND due = $2 AND id = $3",
                                   {get_queue_key(*job), to_micros(job->due), id});
    } else if (job->state == State::running) {
      row_count = database.execute("DELETE FROM running WHERE id = $1 AND attempt = $2",
                                   {id, job->attempt});
    } else {
      row_count =
          database.execute("DELETE FROM finished WHERE id = $1 AND state = $2 AND attempt = $3",
                           {id, to_state_code(job->state), job->attempt});
    }
    if (row_count == 1) return job;
  }
}

}  // namespace

StoreImpl::StoreImpl(ConnectionFactory connection_factory, StoreOptions store_options)
    : factory(std::move(connection_factory)),
      options(std::move(store_options)),
      owner_pid_(::getpid()),
      database_(factory.connect(options.create)) {}

StoreImpl::~StoreImpl() {
  // Closing it in a forked child would end the parent's session, or checkpoint without locks.
  if (::getpid() != owner_pid_) std::ignore = database_.release();
}

void StoreImpl::throw_if_forked() const {
  if (::getpid() == owner_pid_) return;
  throw_error(ErrorCode::invalid_state,
              "job store {} was opened by process {} before a fork; open it after forking",
              factory.name, owner_pid_);
}

std::string_view to_string(State state) noexcept {
  constexpr std::array kNames{"waiting", "running", "done", "failed", "cancelled"};
  return kNames[std::to_underlying(state)];
}

Store Store::open(std::string_view location, const StoreOptions& options) {
  return Store{std::make_shared<StoreImpl>(make_factory(location), options)};
}

const std::string& Store::name() const noexcept {
  return impl_->factory.name;
}

Enqueued Store::enqueue(std::string_view type, std::string_view payload,
                        const JobOptions& options) const {
  return enqueue_in({}, type, payload, options);
}

Enqueued Store::enqueue_at(Time time, std::string_view type, std::string_view payload,
                           const JobOptions& options) const {
  const NewJob job{std::string{type}, std::string{payload}, options, time};
  return enqueue({&job, 1}).front();
}

Enqueued Store::enqueue_in(Duration delay, std::string_view type, std::string_view payload,
                           const JobOptions& options) const {
  const NewJob job{std::string{type}, std::string{payload}, options, std::nullopt, delay};
  return enqueue({&job, 1}).front();
}

std::vector<Enqueued> Store::enqueue(std::span<const NewJob> jobs) const {
  return impl_->with_database([&](Database& database) {
    const Micros now = impl_->now(database);
    std::vector<JobInsertion> insertions;
    insertions.reserve(jobs.size());
    for (const NewJob& job : jobs) {
      validate_job(job.type, job.payload, job.options);
      const Micros due = (job.at ? to_micros(*job.at) : now) + to_micros(job.delay);
      if (due - now > to_micros(limits::kDuration)) {
        throw_invalid_argument("at and delay make a job due in {}s; the maximum is 100 years",
                               (due - now) / 1'000'000);
      }
      insertions.push_back(
          make_insertion(job.type, job.payload, job.options, std::max<Micros>(due, 0)));
    }
    Transaction transaction{database};
    std::vector<Enqueued> results = transaction.insert(insertions, now);
    transaction.commit();
    return results;
  });
}

bool Store::cancel(JobId id) const {
  return impl_->with_database([&](Database& database) {
    Transaction transaction{database};
    const auto job =
        remove_from_state(database, id, [](State state) { return state < State::done; });
    if (!job) return false;
    const FinishedJob finished_job{id, State::cancelled, job->attempt, {}};
    database.finish_jobs({&finished_job, 1}, impl_->now(database));
    transaction.record_transition(job->type, job->state, State::cancelled);
    if (job->state == State::running)
      transaction.add_notification({Notification::Kind::job_cancelled, {0, id}});
    transaction.commit();
    return true;
  });
}

bool Store::retry(JobId id) const {
  return impl_->with_database([&](Database& database) {
    Transaction transaction{database};
    const auto job = remove_from_state(
        database, id, [](State state) { return state != State::running && state != State::done; });
    if (!job) return false;
    // `attempt` is not reset, because it is the fencing token for results.
    const RequeuedJob requeued{
        get_queue_key(*job), {impl_->now(database), id}, job->attempt, job->error};
    transaction.requeue({&requeued, 1});
    database.execute("UPDATE jobs SET attempts = attempt + 1 WHERE id = $1 AND attempts <= attempt",
                     {id});
    transaction.record_transition(job->type, job->state, State::waiting);
    transaction.commit();
    return true;
  });
}

std::size_t Store::prune(Duration age) const {
  validate_duration("age", age);
  const Micros time = impl_->now() - to_micros(age);
  std::int64_t total = 0;
  for (const State state : {State::done, State::failed, State::cancelled}) {
    // Commit each batch, so that other writers are not starved.
    for (bool has_more = true; has_more;) {
      impl_->with_transaction([&](Transaction& transaction) {
        const std::int64_t count = transaction.prune(state, time);
        total += count;
        has_more = count == Transaction::kPruneBatchSize;
        return count > 0;
      });
    }
  }
  return static_cast<std::size_t>(total);
}

std::optional<JobInfo> Store::find(JobId id) const {
  return impl_->with_database([id](Database& database) { return find_job(database, id, true); });
}

std::vector<JobInfo> Store::list(const Filter& filter) const {
  const std::string type = filter.type.value_or("");
  const std::string tenant = filter.tenant.value_or("");
  validate_name("job type", type);
  validate_name("tenant", tenant);
  const auto max_count = static_cast<std::int64_t>(std::min<std::size_t>(filter.max_count, kNever));
  return impl_->query_rows(build_list_query(filter.state),
                           {filter.after, filter.payloads ? 1 : 0, filter.type ? 1 : 0, type,
                            filter.tenant ? 1 : 0, tenant, max_count},
                           read_job);
}

Result<JobInfo> Store::wait(JobId id, const WaitOptions& options) const {
  using namespace std::chrono_literals;
  const auto deadline =
      SteadyClock::now() + std::min<Duration>(options.timeout.duration(), limits::kDuration);
  const base::EventFd stop_event;
  const std::stop_callback on_stop{options.stop, [&stop_event] { stop_event.notify(); }};
  std::optional<JobInfo> job = find(id);
  std::unique_ptr<Listener> listener;
  for (bool has_listened = false;;) {
    if (!job) throw_error(ErrorCode::not_found, "job store {} has no job {}", name(), id);
    if (job->finished) return std::move(*job);
    if (options.stop.stop_requested()) return Outcome::cancelled;
    if (SteadyClock::now() >= deadline) return Outcome::timed_out;
    if (has_listened) {
      std::array entries{base::make_read_poll(stop_event.fd()),
                         base::make_read_poll(listener ? listener->fd() : -1)};
      base::poll_until(entries,
                       std::min(deadline, SteadyClock::now() + (listener ? 10'000ms : 200ms)));
    }
    try {
      if (!listener) {
        listener = impl_->with_database(
            [](Database& database) { return database.listen(Listener::Topic::completions); });
      }
      listener->read();
      job = find(id);
      has_listened = true;
    } catch (const Error&) {
      if (!has_listened) throw;
      listener.reset();  // The server may be restarting.
    }
  }
}

std::vector<Count> Store::counts() const {
  return impl_->query_rows(
      "SELECT type, state, CAST(sum(jobs) AS bigint) FROM tallies GROUP BY type, state"
      " HAVING sum(jobs) <> 0 ORDER BY type, state",
      {}, [](Row& row) {
        return Count{row.read_string(), static_cast<State>(row.read_int64()), row.read_int64()};
      });
}

}  // namespace weir::jobs
