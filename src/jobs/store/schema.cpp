#include "store/schema.hpp"

#include <initializer_list>
#include <utility>

#include "error.hpp"
#include "weir/jobs/store.hpp"

namespace weir::jobs {
namespace {

// Times and durations are microseconds, and a state is the number of its `State`. A change here
// needs a new `kSchemaVersion`.
//
// S1  Every job has a row in `jobs`, and one in exactly one of `waiting`, `running` and `finished`.
//     Only the transaction that deleted the old row inserts the new row.
// S2  A waiting job's row holds the queue key (`lane`) and due time of its row in `jobs`.
// S3  The rows of `tallies` for a type and state sum to the number of such jobs.
// S4  The owner of a running job has a row in `processors`.
constexpr std::string_view kSharedSchema = R"(
CREATE TABLE jobs (
  id {serial},
  created {integer} NOT NULL,
  due {integer} NOT NULL,
  attempt {integer} NOT NULL DEFAULT 0,  -- Attempts used before it last began to wait.
  attempts {integer} NOT NULL,
  timeout {integer} NOT NULL,
  priority {integer} NOT NULL,
  type {name} NOT NULL,
  tenant {name} NOT NULL,
  limit_key {name} NOT NULL,
  unique_id {name} NOT NULL,
  error {blob},
  payload {blob} NOT NULL);
CREATE UNIQUE INDEX jobs_by_unique_id ON jobs (unique_id, type, tenant) WHERE unique_id <> '';

CREATE TABLE waiting (
  due {integer} NOT NULL,
  id {integer} NOT NULL,
  lane {name} NOT NULL,
  PRIMARY KEY (lane, due, id)) {clustered};

CREATE TABLE running (
  id {integer} PRIMARY KEY,
  owner {integer} NOT NULL,
  attempt {integer} NOT NULL);

CREATE TABLE finished (
  id {integer} PRIMARY KEY,
  state {integer} NOT NULL,
  at {integer} NOT NULL,
  attempt {integer} NOT NULL,
  result {blob} NOT NULL);
CREATE INDEX finished_by_age ON finished (state, at);

CREATE TABLE tallies (type {name} NOT NULL, state {integer} NOT NULL, jobs {integer} NOT NULL);

CREATE TABLE schedules (
  name {name} PRIMARY KEY,
  next {integer} NOT NULL,
  last_job {integer} NOT NULL DEFAULT 0,
  period {integer} NOT NULL,  -- Zero if it follows `cron`.
  cron {name} NOT NULL,
  zone {name} NOT NULL,
  attempts {integer} NOT NULL,
  timeout {integer} NOT NULL,
  priority {integer} NOT NULL,
  type {name} NOT NULL,
  tenant {name} NOT NULL,
  limit_key {name} NOT NULL,
  payload {blob} NOT NULL);
CREATE INDEX schedules_by_next ON schedules (next);

CREATE TABLE rates (
  name {name} PRIMARY KEY,
  starts {integer} NOT NULL,
  period {integer} NOT NULL,
  burst {integer} NOT NULL) {clustered};

CREATE TABLE gates (
  name {name} PRIMARY KEY,
  paid {integer} NOT NULL,    -- When the rate will have paid for every start so far.
  halted {integer} NOT NULL,  -- Until when a handler halted it.
  opens {integer} NOT NULL) {clustered};

CREATE TABLE processors (id {serial}, label {blob} NOT NULL);

CREATE TABLE dedications (
  processor {integer} NOT NULL,
  type {name} NOT NULL,
  tenant {name} NOT NULL);
)";

}  // namespace

std::string get_shared_schema(const Dialect& dialect) {
  std::string sql{kSharedSchema};
  const std::initializer_list<std::pair<std::string_view, std::string_view>> substitutions{
      {"{serial}", dialect.serial},
      {"{integer}", dialect.integer},
      {"{name}", dialect.name},
      {"{blob}", dialect.blob},
      {"{clustered}", dialect.clustered}};
  for (const auto& [placeholder, text] : substitutions) {
    while (sql.contains(placeholder)) sql.replace(sql.find(placeholder), placeholder.size(), text);
  }
  return sql;
}

void validate_schema_version(const std::string& store_name, long long version) {
  if (version == kSchemaVersion) return;
  throw_error(ErrorCode::version_mismatch,
              "job store {} has schema version {}, but this build supports only "
              "version {}; open it with the weir release that created it",
              store_name, version, kSchemaVersion);
}

void throw_empty_store(const std::string& store_name) {
  throw_error(ErrorCode::not_found,
              "job store {} is empty; create it by enqueuing a job, or open it with create=true",
              store_name);
}

}  // namespace weir::jobs
