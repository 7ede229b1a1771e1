#include <fstream>
#include <thread>

#include "fixture.hpp"

namespace weir::jobs {

INSTANTIATE_TEST_SUITE_P(Jobs, StoreTest, testing::Values(Backend::sqlite, Backend::postgres));

namespace {

TEST_P(StoreTest, PreservesPayloadAndNamesExactly) {
  const std::string payload{"\0\xff'); DROP TABLE jobs;--\r\n", 26};
  const JobId id = store.enqueue("it's $1", payload, {.tenant = "é\"\\", .priority = -3}).id;
  const JobInfo job = *Store::open(location).find(id);
  EXPECT_EQ(job.payload, payload);
  EXPECT_EQ(job.type, "it's $1");
  EXPECT_EQ(job.options.tenant, "é\"\\");
  EXPECT_EQ(job.options.priority, -3);
}

TEST_P(StoreTest, InvalidJobRejectsItsWholeBatch) {
  EXPECT_ERROR(store.enqueue("", ""), invalid_argument, "job type is empty");
  EXPECT_ERROR(store.enqueue("a\tb", ""), invalid_argument, "control character");
  EXPECT_ERROR(store.enqueue("a\xed\xa0\x80", ""), invalid_argument, "not UTF-8");  // A surrogate.
  EXPECT_ERROR(store.enqueue("a\xc3", ""), invalid_argument, "not UTF-8");
  EXPECT_ERROR(store.enqueue("a", "", {.limit = "slack/"}), invalid_argument,
               "\"slack/\" must have the form slack");
  const std::vector<NewJob> batch{{"a"}, {"a", std::string(limits::kPayload + 1, 'x')}};
  EXPECT_ERROR(store.enqueue(batch), message_too_large, "4194305 bytes; the maximum is 4194304");
  EXPECT_TRUE(store.list().empty());
}

TEST_P(StoreTest, UniqueIdHoldsPerTypeAndTenantUntilPruned) {
  const NewJob job{"a", "", {.unique_id = "u"}};
  const std::vector<NewJob> batch{job, job, {"a", "", {.tenant = "t", .unique_id = "u"}}};
  const auto results = store.enqueue(batch);
  EXPECT_TRUE(results[1].duplicate);
  EXPECT_EQ(results[1].id, results[0].id);
  EXPECT_FALSE(results[0].duplicate || results[2].duplicate);
  store.cancel(results[0].id);
  EXPECT_TRUE(store.enqueue("a", "", job.options).duplicate);
  EXPECT_EQ(store.prune(1h), 0U);
  EXPECT_EQ(store.prune(0s), 1U);
  EXPECT_GT(store.enqueue("a", "", job.options).id, results[2].id);
  EXPECT_EQ(count_jobs(store, State::waiting), 2);
  EXPECT_EQ(count_jobs(store, State::cancelled), 0);
}

TEST_P(StoreTest, CancelRetryListAndWaitAgree) {
  enqueue_copies(3, {"a"});
  EXPECT_EQ(store.wait(2, {.timeout = 5ms}).outcome(), Outcome::timed_out);
  const std::jthread canceller{[this] { Store::open(location).cancel(2); }};
  EXPECT_EQ(wait_for_job(2).state, State::cancelled);
  EXPECT_FALSE(store.cancel(2));
  EXPECT_EQ(store.list({.state = State::cancelled}).at(0).id, 2);
  EXPECT_EQ(store.list({.state = State::waiting, .after = 1}).at(0).id, 3);
  EXPECT_TRUE(store.list({.type = "b"}).empty());
  EXPECT_TRUE(store.retry(2));
  EXPECT_EQ(count_jobs(store, State::waiting), 3);
  EXPECT_ERROR(store.wait(9), not_found, "has no job 9");
}

TEST_P(StoreTest, OtherSchemaVersionIsRejectedUnmodified) {
  const bool is_sqlite = GetParam() == Backend::sqlite;
  ASSERT_EQ(run_sql(location,
                    is_sqlite ? "PRAGMA user_version = 2" : "UPDATE weir.version SET version = 2"),
            "");
  const auto read_contents = [&] {
    // In another process, because closing the file here would release SQLite's locks.
    return is_sqlite ? test::run({"cat", location, location + "-wal"}).out : "";
  };
  const std::string before = read_contents();
  EXPECT_ERROR(Store::open(location), version_mismatch, "schema version 2");
  EXPECT_EQ(read_contents(), before);
}

TEST_P(StoreTest, UseAfterForkIsRejectedAndTheParentStillWorks) {
  auto child = test::Child::fork(
      [this] { EXPECT_ERROR(store.enqueue("a", ""), invalid_state, "before a fork"); });
  EXPECT_EQ(child.wait(), 0);
  EXPECT_EQ(store.enqueue("a", "").id, 1);
}

TEST(Sqlite, AnotherProgramsDatabaseIsRejected) {
  run_sql(get_temp_path("app.db"), "CREATE TABLE users (name)");
  EXPECT_ERROR(Store::open(get_temp_path("app.db")), already_exists, "another program's");
  EXPECT_FALSE(std::filesystem::exists(get_temp_path("app.db-lock")));
}

TEST(Sqlite, OpenErrorsHaveACodeAndACause) {
  const std::string path = get_temp_path("jobs");
  EXPECT_ERROR(Store::open(path, {.create = false}), not_found, "No such file");
  EXPECT_ERROR(Store::open(path + "/jobs"), not_found, "No such file");
  std::ofstream{path} << "text";
  EXPECT_ERROR(Store::open(path), corrupted, "not a database");
}

TEST(Sqlite, AnotherStoreIsNeverUsedAsTheLockFile) {
  const Store store = Store::open(get_temp_path("jobs-lock"));
  EXPECT_ERROR(Store::open(get_temp_path("jobs")), already_exists, "contains data");
  EXPECT_EQ(store.enqueue("a", "").id, 1);
}

TEST(Postgres, ErrorsHaveACodeAndACauseButNoPassword) {
  const auto expect_error = [](const std::string& prefix, ErrorCode code, const char* cause) {
    EXPECT_THAT([&] { (void)Store::open(prefix + "host=" + get_temp_path("none")); },
                ThrowsError(code, AllOf(HasSubstr(cause), Not(HasSubstr("hunter2")))))
        << prefix;
  };
  for (const char* url : {"postgres://u:hunter2@/db?", "postgres:///db?password=hunter2&"}) {
    expect_error(url, ErrorCode::unavailable, "No such file");
  }
  for (const char* url : {"postgres://u:hunter2%zz@/db?", "postgres://u:x@hunter2@/db?",
                          "postgres://u:hunter2/x@/db?"}) {
    expect_error(url, ErrorCode::invalid_argument, "percent-encode");
  }
  expect_error("postgress://u:hunter2@/db?", ErrorCode::invalid_argument, "begins with postgres:");
  EXPECT_ERROR(Store::open(make_postgres_url(WEIR_POSTGRES_SERVER, "none")), not_found,
               "not exist");
}

TEST(Postgres, SqlEnqueueFollowsItsTransactionAndWakesAProcessor) {
  const std::string url = create_store_location(Backend::postgres);
  const Store store = Store::open(url);
  Processor processor{store, {{"a", [](const Job& job) { return ok(std::string{job.payload}); }}}};
  const std::jthread thread{[&](const std::stop_token& stop) { processor.run(stop); }};
  ASSERT_TRUE(store.wait(store.enqueue("a", "").id, {.timeout = test::kTestTimeout}));
  const std::string call = "SELECT weir.enqueue('a', 'kept', tenant => 't', unique_id => 'u');";
  EXPECT_EQ(run_sql(url, "BEGIN; SELECT weir.enqueue('a', 'undone'); ROLLBACK"), "");
  EXPECT_EQ(run_sql(url, call + call), "");
  EXPECT_THAT(run_sql(url, "SELECT weir.enqueue(E'a\\tb')"), HasSubstr("control character"));
  ASSERT_TRUE(wait_until([&] { return count_jobs(store, State::done) == 2; }));
  EXPECT_EQ(store.list().size(), 2U);
  EXPECT_EQ(store.list().back().result, "kept");
}

}  // namespace
}  // namespace weir::jobs
