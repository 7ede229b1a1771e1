#pragma once

#include <gmock/gmock.h>
#include <libpq-fe.h>
#include <sqlite3.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <format>
#include <memory>

#include "support/child.hpp"
#include "support/temp_directory.hpp"
#include "support/wait.hpp"
#include "weir/jobs.hpp"

/// Expects that `call` throws an `Error` with `code`, whose message contains `text`.
#define EXPECT_ERROR(call, code, text) \
  EXPECT_THAT([&] { (void)(call); }, ThrowsError(ErrorCode::code, testing::HasSubstr(text)))

namespace weir::jobs {

using namespace std::chrono_literals;
using test::wait_until;
using testing::ElementsAre;
using testing::HasSubstr;

inline auto ThrowsError(ErrorCode code, const auto& message) {
  using testing::Property;
  return testing::Throws<Error>(
      testing::AllOf(Property(&Error::code, code), Property(&Error::what, message)));
}

enum class Backend { sqlite, postgres };
inline void PrintTo(Backend backend, std::ostream* out) {
  *out << (backend == Backend::sqlite ? "sqlite" : "postgres");
}

inline std::string get_temp_path(const std::string& name) {
  return test::get_temp_directory() + '/' + name;
}

inline std::string make_postgres_url(const std::string& server, const std::string& database) {
  return std::format("postgres://weir@:5432/{}?host={}", database,
                     std::filesystem::read_symlink(server).string());
}

/// Runs SQL as another program would. Returns the error, if there is one.
inline std::string run_sql(const std::string& location, const std::string& sql) {
  if (location.starts_with("postgres://")) {
    const std::unique_ptr<PGconn, decltype(&PQfinish)> db{PQconnectdb(location.c_str()), PQfinish};
    PQclear(PQexec(db.get(), sql.c_str()));
    return PQerrorMessage(db.get());
  }
  sqlite3* db = nullptr;
  sqlite3_open(location.c_str(), &db);
  const bool failed = sqlite3_exec(db, sql.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK;
  std::string message = failed ? sqlite3_errmsg(db) : "";
  sqlite3_close(db);
  return message;
}

/// An empty store. For PostgreSQL it is on the server that ctest starts.
inline std::string create_store_location(Backend backend) {
  if (backend == Backend::sqlite) return get_temp_path("jobs.db");
  const std::string name = std::format("test{}", Time::clock::now().time_since_epoch().count());
  EXPECT_EQ(run_sql(make_postgres_url(WEIR_POSTGRES_SERVER, "postgres"), "CREATE DATABASE " + name),
            "");
  return make_postgres_url(WEIR_POSTGRES_SERVER, name);
}

inline std::int64_t count_jobs(const Store& store, State state) {
  std::int64_t jobs = 0;
  for (const Count& count : store.counts()) jobs += count.state == state ? count.jobs : 0;
  return jobs;
}

/// Every test of this suite runs on both stores.
class StoreTest : public testing::TestWithParam<Backend> {
 protected:
  JobInfo wait_for_job(JobId id) { return *store.wait(id, {.timeout = test::kTestTimeout}); }
  State get_state(JobId id) { return store.find(id)->state; }
  /// Freezes the store's clock at `time`.
  void set_clock(Time time) { frozen_time = time; }
  void advance_clock(Duration duration) { frozen_time = frozen_time.load() + duration; }
  void enqueue_copies(std::size_t count, const NewJob& job) {
    store.enqueue(std::vector<NewJob>(count, job));
  }

  std::atomic<Time> frozen_time{};
  const std::string location = create_store_location(GetParam());
  const Store store =
      Store::open(location, {.clock = [this] {
                    return frozen_time.load() == Time{} ? Time::clock::now() : frozen_time.load();
                  }});
};

}  // namespace weir::jobs
