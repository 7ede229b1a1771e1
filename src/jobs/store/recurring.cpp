#include "store/recurring.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <format>
#include <locale>
#include <sstream>

#include "store/store_impl.hpp"
#include "validation.hpp"

namespace weir::jobs {
namespace {

constexpr std::string_view kSelectSchedules =
    "SELECT name, type, payload, tenant, priority, attempts, timeout, limit_key, period, cron,"
    " zone, next, last_job FROM schedules";

ScheduleInfo read_schedule(Row& row) {
  return {row.read_string(),
          row.read_string(),
          row.read_string(),
          {row.read_string(),
           row.read_int(),
           {},
           row.read_int(),
           to_duration(row.read_int64()),
           row.read_string()},
          to_duration(row.read_int64()),
          {row.read_string(), row.read_string()},
          to_time(row.read_int64())};
}

/// A hash of the job and its timing, identical in every process and on every host.
std::string derive_schedule_name(const ScheduleInfo& job) {
  std::string cron;
  std::istringstream words{job.cron.expression};
  for (std::string word; words >> word;) cron += word + ' ';
  for (char& letter : cron) letter = std::tolower(letter, std::locale::classic());
  const std::string identity =
      std::format("{}\t{}\t{}\t{}\t{}\t{}\t{}", job.type, job.options.tenant, job.options.limit,
                  cron, job.cron.zone, to_micros(job.interval), job.payload);
  return std::format("{:x}", XXH64(identity.data(), identity.size(), 0));
}

/// The first firing after `now`. An interval keeps the phase of `job.next`.
Micros compute_next_firing(const ScheduleInfo& job, Micros now) {
  const Micros period = to_micros(job.interval);
  if (period == 0) return to_micros(get_next_firing(job.cron, to_time(now)));
  return now + period - (now - to_micros(job.next)) % period;
}

ScheduleInfo save_schedule(const StoreImpl& store, ScheduleInfo job) {
  validate_job(job.type, job.payload, job.options);
  job.name = job.options.unique_id.empty() ? derive_schedule_name(job) : job.options.unique_id;
  job.options.unique_id.clear();
  store.with_database([&](Database& database) {
    const Micros now = store.now(database);
    job.next = to_time(now);
    const Micros first_firing = compute_next_firing(job, now);
    Transaction transaction{database};
    const JobOptions& options = job.options;
    // An unchanged timing keeps its next firing, so that restarts neither skip nor postpone one.
    const std::int64_t saved_count = database.execute(
        "INSERT INTO schedules (name, next, period, cron, zone, attempts, timeout, priority, type,"
        " tenant, limit_key, payload) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)"
        " ON CONFLICT (name) DO UPDATE SET next = CASE"
        " WHEN (schedules.period, schedules.cron, schedules.zone) = ($3, $4, $5)"
        " THEN schedules.next ELSE $2 END, period = $3, cron = $4, zone = $5, attempts = $6,"
        " timeout = $7, priority = $8, limit_key = $11, payload = excluded.payload"
        " WHERE schedules.type = $9 AND schedules.tenant = $10 RETURNING next",
        {job.name, first_firing, to_micros(job.interval), job.cron.expression, job.cron.zone,
         options.attempts, to_micros(options.timeout), options.priority, job.type, options.tenant,
         options.limit, Blob{job.payload}},
        [&job](Row& row) { job.next = to_time(row.read_int64()); });
    if (saved_count == 0) {
      throw_error(ErrorCode::already_exists,
                  "recurring job {:?} exists with another type or tenant; choose another unique_id",
                  job.name);
    }
    transaction.add_notification({Notification::Kind::membership_changed});
    transaction.commit();
  });
  return job;
}

bool is_unstarted(Database& database, JobId id) {
  return database.query_int64(
             "SELECT 1 FROM jobs WHERE id = $1 AND attempt = 0"
             " AND NOT EXISTS (SELECT 1 FROM running WHERE id = $1)"
             " AND NOT EXISTS (SELECT 1 FROM finished WHERE id = $1)",
             {id}) != 0;
}

}  // namespace

void fire_due_schedules(Database& database, Micros now,
                        const std::function<void(std::string_view)>& log) {
  Transaction transaction{database};
  auto due_schedules = database.query_rows(
      std::format("{} WHERE next <= $1 ORDER BY next LIMIT 64{}", kSelectSchedules,
                  database.get_lock_clause(RowLock::skip_locked)),
      {now}, [](Row& row) { return std::pair{read_schedule(row), row.read_int64()}; });
  for (auto& [job, last_job_id] : due_schedules) {
    // Skip this firing if the previous one has not started, so that none accumulate.
    if (!is_unstarted(database, last_job_id)) {
      const JobInsertion firing =
          make_insertion(job.type, job.payload, job.options, to_micros(job.next));
      last_job_id = transaction.insert({&firing, 1}, now).front().id;
    }
    Micros next = now + to_micros(std::chrono::days{1});
    try {
      next = compute_next_firing(job, now);
    } catch (const Error& error) {  // This host lacks the time zone. Other jobs must still run.
      log(std::format("recurring job {} is postponed by a day: {}", job.name, error.what()));
    }
    database.execute("UPDATE schedules SET next = $2, last_job = $3 WHERE name = $1",
                     {job.name, next, last_job_id});
  }
  transaction.commit();
}

Micros get_next_schedule_time(Database& database) {
  Micros next = kNever;
  database.execute("SELECT next FROM schedules ORDER BY next LIMIT 1", {},
                   [&next](Row& row) { next = row.read_int64(); });
  return next;
}

ScheduleInfo Store::enqueue_every(Duration interval, std::string_view type,
                                  std::string_view payload, const JobOptions& options) const {
  validate_duration("interval", interval);
  if (interval < std::chrono::milliseconds{1})
    throw_invalid_argument("interval is {}ns; the minimum is 1ms", interval.count());
  return save_schedule(
      *impl_, {{}, std::string{type}, std::string{payload}, options, interval, {"", ""}, {}});
}

ScheduleInfo Store::enqueue_every(const Cron& cron, std::string_view type, std::string_view payload,
                                  const JobOptions& options) const {
  return save_schedule(*impl_,
                       {{}, std::string{type}, std::string{payload}, options, {}, cron, {}});
}

bool Store::unschedule(std::string_view name) const {
  validate_name("name", name);
  return impl_->with_transaction([name](Transaction& transaction) {
    return transaction->execute("DELETE FROM schedules WHERE name = $1", {name}) > 0;
  });
}

std::vector<ScheduleInfo> Store::schedules() const {
  return impl_->query_rows(std::format("{} ORDER BY name", kSelectSchedules), {}, read_schedule);
}

}  // namespace weir::jobs
