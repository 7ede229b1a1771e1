// `weir run` and `weir jobs`, as real processes.

#include <csignal>
#include <fstream>
#include <random>

#include "fixture.hpp"
#include "weir/queue.hpp"

namespace weir::jobs {
namespace {

using test::Child;

const std::string kShellConsumer = "[[consumer]]\ntype = 'a'\ncommand = ['sh']\n";
const std::string kLinkedConsumer =
    "[[consumer]]\ntype = 'a'\ncommand = ['" WEIR_WORKER "']\nlinked = true\ncount = 2\n";

/// timeout(1) moves to a process group of its own.
const std::string kNewProcessGroupScript = "timeout 100 sh -c 'echo $$ >pid; exec sleep 100'; true";

bool has_descendant_exited() {
  const std::string pid = test::read_file(get_temp_path("pid"));
  if (!pid.ends_with('\n')) return false;
  const char state = test::get_process_state(std::stoi(pid));
  return state == 0 || state == 'Z';
}

void write_config(const std::string& location, const std::string& body) {
  std::ofstream{get_temp_path("weir.toml")} << "store = '" << location << "'\n" << body;
}
Child start_run() {
  return Child::spawn({WEIR_COMMAND, "run", get_temp_path("weir.toml")});
}
Child start_run(const std::string& location, const std::string& body) {
  write_config(location, body);
  return start_run();
}
test::ProcessResult run_jobs_command(const std::string& location, std::vector<std::string> argv) {
  argv.insert(argv.begin(), {WEIR_COMMAND, "jobs"});
  argv.insert(argv.end(), {"--store", location});
  return test::run(argv);
}
/// Runs `script` in a mount namespace, with `weir` as $1 and the test's directory as $2.
test::ProcessResult run_in_mount_namespace(const char* script) {
  return test::run({"unshare", "-rm", "sh", "-c", script, "sh", WEIR_COMMAND, get_temp_path("")});
}
bool wait_for_log(Child& child, const char* text) {
  return wait_until([&] { return child.err().contains(text); });
}
/// Holds SQLite's write lock, as another program would, until the returned handle is closed.
sqlite3* lock_store() {
  sqlite3* db = nullptr;
  sqlite3_open(get_temp_path("jobs.db").c_str(), &db);
  sqlite3_busy_timeout(db, 10'000);
  EXPECT_EQ(sqlite3_exec(db, "BEGIN IMMEDIATE", nullptr, nullptr, nullptr), SQLITE_OK);
  return db;
}
std::size_t count_runs() {
  const std::string runs = test::read_file(get_temp_path("runs"));
  return static_cast<std::size_t>(std::ranges::count(runs, '\n'));
}
/// Expects that every job is done, and that none ran more often than its attempt count.
void expect_all_done(const Store& store, std::int64_t jobs) {
  ASSERT_TRUE(wait_until([&] { return count_jobs(store, State::done) == jobs; }));
  EXPECT_EQ(store.counts().size(), 1U);
  std::map<JobId, int> runs;
  std::ifstream file{get_temp_path("runs")};
  for (JobId id = 0; file >> id;) ++runs[id];
  for (const JobInfo& job : store.list({.max_count = 100'000})) {
    ASSERT_GE(runs[job.id], 1) << job.id;
    ASSERT_LE(runs[job.id], job.attempt) << job.id;
  }
}

TEST_P(StoreTest, CommandLineRunsAJobAndDrainsOnSigterm) {
  Child run = start_run(location, kShellConsumer);
  const std::string script = "touch started; until test -e go; do sleep 0.01; done; echo hi";
  EXPECT_EQ(run_jobs_command(location, {"enqueue", "a", script, "true"}).out, "1\n2\n");
  ASSERT_TRUE(wait_until([] { return std::filesystem::exists(get_temp_path("started")); }));
  run.signal(SIGTERM);
  ASSERT_TRUE(wait_for_log(run, "draining"));
  std::ofstream{get_temp_path("go")} << '\n';
  EXPECT_EQ(run.wait(), 0);
  EXPECT_EQ(run_jobs_command(location, {"wait", "1"}).out, "hi\n");
  EXPECT_THAT(run_jobs_command(location, {"list", "--json"}).out,
              HasSubstr(R"({"id":2,"type":"a","state":"waiting","attempt":0,"result":null)"));
  EXPECT_TRUE(Queue::list().empty());
}

TEST_P(StoreTest, NoDescendantOutlivesAKilledProcessor) {
  store.enqueue("a", kNewProcessGroupScript);
  Child run = start_run(location, kShellConsumer);
  ASSERT_TRUE(wait_until([] { return test::read_file(get_temp_path("pid")).ends_with('\n'); }));
  run.kill();
  EXPECT_TRUE(wait_until(has_descendant_exited));
}

// `weir run` lists the queues at start-up. If that opened the store, closing it would release
// SQLite's locks, and each enqueue would delete the WAL that the processor still uses.
TEST(Sqlite, StoreInsideTheQueueDirectoryLosesNoJob) {
  const std::string location = queue_directory() / "jobs.db";
  Child run = start_run(location, kShellConsumer);
  ASSERT_TRUE(wait_until([] { return Queue::list().size() == 2; }));
  for (int id = 1; id <= 20; ++id) {
    ASSERT_EQ(run_jobs_command(location, {"enqueue", "a", "echo >>runs"}).out,
              std::format("{}\n", id));
  }
  ASSERT_TRUE(wait_until([] { return count_runs() == 20; }));
  run.signal(SIGTERM);
  EXPECT_EQ(run.wait(), 0);
  EXPECT_EQ(count_jobs(Store::open(location), State::done), 20);
}

TEST(Sqlite, TimeoutKillsAWholeSessionWhileTheStoreIsLocked) {
  const Store store = Store::open(get_temp_path("jobs.db"));
  store.enqueue("a", kNewProcessGroupScript, {.attempts = 1, .timeout = 2s});
  store.enqueue("a", "until test -e go; do sleep 0.01; done");
  const Child run = start_run("jobs.db", kShellConsumer + "count = 2\n");
  ASSERT_TRUE(wait_until([&] { return count_jobs(store, State::waiting) == 0; }));
  sqlite3* db = lock_store();
  std::ofstream{get_temp_path("go")} << '\n';  // The processor now waits to store this result.
  EXPECT_TRUE(wait_until(has_descendant_exited, 20s));
  sqlite3_close(db);
  EXPECT_THAT((*store.wait(1, {.timeout = test::kTestTimeout})).result, HasSubstr("timed out"));
}

TEST(JobsCommand, RunReapsOrphansAsPidOne) {
  const Store store = Store::open(get_temp_path("jobs.db"));
  write_config("jobs.db", kShellConsumer);
  // A zombie accepts signal 0 until it is reaped.
  store.enqueue("a", R"(orphan=$(sleep 100 >/dev/null & echo $!); kill $orphan
                        while kill -0 $orphan 2>/dev/null; do sleep 0.01; done; echo parent $PPID)");
  const Child run = Child::spawn({"unshare", "-rp", "--mount-proc", "--kill-child", WEIR_COMMAND,
                                  "run", get_temp_path("weir.toml")});
  ASSERT_TRUE(store.wait(1, {.timeout = test::kTestTimeout}));
  EXPECT_EQ(store.find(1)->result, "parent 1\n");
}

TEST(JobsCommand, MisplacedUrlShowsNoPassword) {
  const auto result = test::run({WEIR_COMMAND, "run", "postgres://u:hunter2@/db?password=hunter2"});
  EXPECT_THAT(result.err, HasSubstr("postgres://u:***@/db?password=***"));
}

TEST(JobsCommand, ConfigErrorNamesTheInvalidKey) {
  const auto check_config = [](const std::string& body) {
    write_config("jobs.db", body);
    return test::run({WEIR_COMMAND, "run", "--check", get_temp_path("weir.toml")}).err;
  };
  EXPECT_THAT(check_config("tenant = \"a\\tb\"\n" + kShellConsumer),
              HasSubstr("weir.toml:2: tenant: "));
  EXPECT_THAT(check_config(kShellConsumer + "backoff = '2h'\nmax_backoff = '1h'\n"),
              HasSubstr("weir.toml:6: max_backoff: is less than backoff"));
  EXPECT_EQ(check_config(kShellConsumer + "backoff = '2h'\n"), "");
  EXPECT_EQ(check_config(kShellConsumer + "max_backoff = '10ms'\n"), "");
}

TEST(JobsCommand, EmptyIdAndUnknownLocalZoneAreRejected) {
  const auto enqueue = [](const char* zone, const char* option, const char* value) {
    return test::run({"env", zone, WEIR_COMMAND, "jobs", "enqueue", "a", "x", option, value,
                      "--store", get_temp_path("jobs.db")});
  };
  EXPECT_THAT(enqueue("TZ=", "--id", "").err, HasSubstr("--id is empty"));
  EXPECT_THAT(enqueue("TZ=Foo/Bar", "--at", "2030-01-31 09:00").err, HasSubstr("Foo/Bar"));
  EXPECT_EQ(enqueue("TZ=Foo/Bar", "--at", "2030-01-31T09:00Z").out, "1\n");
  EXPECT_EQ(enqueue("TZ=:Asia/Tokyo", "--at", "2030-01-31 18:00").out, "2\n");
  const Store store = Store::open(get_temp_path("jobs.db"));
  EXPECT_EQ(store.find(1)->due, store.find(2)->due);
}

TEST_P(StoreTest, HaltIsLoggedAndListed) {
  store.enqueue("a", "echo rate-limited 1h; exit 75", {.tenant = "acme"});
  Child run = start_run(location, kShellConsumer);
  ASSERT_TRUE(wait_for_log(run, "halts its tenant's jobs of that type for 3600000 ms"));
  ASSERT_TRUE(wait_until([this] { return !store.halts().empty(); }));
  EXPECT_THAT(run_jobs_command(location, {"halts", "--json"}).out,
              HasSubstr(R"([{"limit":"","type":"a","tenant":"acme","until":"2)"));
}

TEST_P(StoreTest, HaltedJobDoesNotRunAgainOnAnotherProcessor) {
  write_config(location, kShellConsumer + "count = 2\n");
  const std::array hosts{start_run(), start_run(), start_run()};
  for (int tenant = 0; tenant < 100; ++tenant) {
    store.enqueue("a", "echo >>runs; echo rate-limited 1h; exit 75",
                  {.tenant = std::to_string(tenant)});
  }
  ASSERT_TRUE(wait_until(
      [this] { return store.halts().size() == 100 && count_jobs(store, State::running) == 0; }));
  EXPECT_EQ(count_runs(), 100U);
}

TEST(Sqlite, StoppedWorkerIsKilledForTheJobsThatItHasNotStarted) {
  const Store store = Store::open(get_temp_path("jobs.db"));
  Child run = start_run("jobs.db",
                        "[[consumer]]\ntype = 'a'\ncommand = ['" WEIR_WORKER "']\nlinked = true\n");
  ASSERT_TRUE(store.wait(store.enqueue("a", "pid").id, {.timeout = test::kTestTimeout}));
  const pid_t worker = std::stoi(store.find(1)->result);
  ASSERT_EQ(::kill(worker, SIGSTOP), 0);
  ASSERT_TRUE(wait_until([worker] { return test::get_process_state(worker) == 'T'; }));
  store.enqueue("a", "pid", {.attempts = 1});
  ASSERT_TRUE(wait_until([&] { return store.find(2)->state == State::done; }, 100s));
  EXPECT_NE(std::stoi(store.find(2)->result), worker);
  EXPECT_EQ(store.find(2)->attempt, 1);
  EXPECT_THAT(run.err(), HasSubstr("it may be stopped"));
}

TEST(Sqlite, AnotherProgramsLockIsLoggedAndDoesNotBlockSignals) {
  const Store store = Store::open(get_temp_path("jobs.db"));
  store.enqueue("a", "touch started; until test -e go; do sleep 0.01; done");
  Child run = start_run("jobs.db", kShellConsumer);
  ASSERT_TRUE(wait_until([] { return std::filesystem::exists(get_temp_path("started")); }));
  sqlite3* db = lock_store();
  std::ofstream{get_temp_path("go")} << '\n';
  run.signal(SIGTERM);
  EXPECT_TRUE(wait_for_log(run, "database is locked"));
  EXPECT_TRUE(wait_for_log(run, "results are waiting"));
  run.signal(SIGTERM);
  EXPECT_EQ(run.wait(), 1);
  sqlite3_close(db);
}

TEST_P(StoreTest, SurvivorRemovesAKilledProcessorsQueues) {
  write_config(location, kShellConsumer);
  store.enqueue("a", "test $WEIR_JOB_ATTEMPT = 2 || sleep 100");
  Child killed = start_run();
  ASSERT_TRUE(wait_until([this] { return get_state(1) == State::running; }));
  const Child survivor = start_run();
  wait_for_job(store.enqueue("a", "").id);
  EXPECT_EQ(Queue::list().size(), 4U);
  killed.kill();
  EXPECT_EQ(wait_for_job(1).state, State::done);
  EXPECT_TRUE(wait_until([] { return Queue::list().size() == 2; }));
}

TEST(Sqlite, LargestJobsRunBesideADefaultQueueInAContainersSharedMemory) {
  std::filesystem::create_directory(get_temp_path("shm"));
  write_config("jobs.db", "[[consumer]]\ntype = 'a'\ncommand = ['cat']\ncount = 4\n");
  Store::open(get_temp_path("jobs.db"))
      .enqueue(std::vector<NewJob>(8, {"a", std::string(limits::kPayload, 'x')}));
  const char* script = R"(
      cd "$2" && mount -t tmpfs -o size=64m tmpfs shm && export WEIR_DIR=$PWD/shm || exit
      "$1" create mine || exit
      "$1" run weir.toml & run=$!
      for id in 1 2 3 4 5 6 7 8; do
        "$1" jobs wait $id --store jobs.db --timeout 30s || break
      done | wc -c
      kill $run; wait $run)";
  const auto result = run_in_mount_namespace(script);
  EXPECT_EQ(result.out, std::to_string(8 * limits::kPayload) + '\n') << result.err;
}

TEST(JobsCommand, HelpCompletionAndMetricsIncludeJobsThroughASymlink) {
  const std::string link = get_temp_path("link");
  std::filesystem::create_symlink(WEIR_COMMAND, link);
  Store::open(get_temp_path("jobs.db")).enqueue("a", "");
  EXPECT_EQ(test::run({link, "--help"}).out, test::run({WEIR_COMMAND "-jobs", "--help"}).out);
  EXPECT_THAT(test::run({link, "run", "--help"}).out, HasSubstr("--check"));
  EXPECT_THAT(test::run({link, "complete", "--", "jobs"}).out, HasSubstr("enqueue\n"));
  EXPECT_THAT(test::run({link, "metrics", "--store", get_temp_path("jobs.db")}).out,
              HasSubstr(R"(weir_jobs{type="a",state="waiting"} 1)"));
}

TEST_P(StoreTest, DrainingProcessorReleasesItsDedicatedTenant) {
  store.enqueue("a", "sleep 100", {.tenant = "acme"});
  Child dedicated = start_run(location, "tenant = 'acme'\n" + kShellConsumer);
  ASSERT_TRUE(wait_until([this] { return get_state(1) == State::running; }));
  dedicated.signal(SIGTERM);
  const Child shared = start_run(location, kShellConsumer);
  EXPECT_EQ(wait_for_job(store.enqueue("a", "", {.tenant = "acme"}).id).state, State::done);
}

TEST_P(StoreTest, ReloadResumesAPoolAndABadFileChangesNothing) {
  store.enqueue("a", "");
  Child run = start_run(
      location, kShellConsumer + "paused = true\n[[consumer]]\ntype = 'b'\ncommand = ['cat']\n");
  wait_for_job(store.enqueue("b", "").id);
  write_config(location, kShellConsumer + "cuont = 2\n");
  run.signal(SIGHUP);
  ASSERT_TRUE(wait_for_log(run, "weir.toml:5: cuont: unknown key"));
  wait_for_job(store.enqueue("b", "").id);
  EXPECT_EQ(get_state(1), State::waiting);
  write_config(location, kShellConsumer + "count = 3\n");
  run.signal(SIGHUP);
  EXPECT_EQ(wait_for_job(1).state, State::done);
}

TEST_P(StoreTest, CommandThatCannotStartCountsNoAttempt) {
  std::ofstream{get_temp_path("broken")} << "#!/no/such/shell\n";
  std::filesystem::permissions(get_temp_path("broken"), std::filesystem::perms::owner_all);
  store.enqueue("a", "", {.attempts = 1});
  Child run = start_run(location, "[[consumer]]\ntype = 'a'\ncommand = ['./broken']\n");
  ASSERT_TRUE(wait_for_log(run, "interpreter is missing"));
  write_config(location, kShellConsumer);
  run.signal(SIGHUP);
  const JobInfo job = wait_for_job(1);
  EXPECT_EQ(std::tie(job.state, job.attempt), std::tuple(State::done, 1));
}

TEST_P(StoreTest, PoolGrowsOnReloadAndASecondSignalCountsNoAttempt) {
  enqueue_copies(4, {"a", "echo >>runs; sleep 100"});
  Child run = start_run(location, kShellConsumer);
  ASSERT_TRUE(wait_until([] { return count_runs() == 1; }));
  EXPECT_EQ(count_jobs(store, State::running), 1);
  write_config(location, kShellConsumer + "count = 3\n");
  run.signal(SIGHUP);
  ASSERT_TRUE(wait_until([] { return count_runs() == 3; }));
  run.signal(SIGTERM);
  ASSERT_TRUE(wait_for_log(run, "draining"));
  run.signal(SIGTERM);
  EXPECT_EQ(run.wait(), 0);
  for (const JobInfo& job : store.list()) {
    EXPECT_EQ(std::tie(job.state, job.attempt), std::tuple(State::waiting, 0));
  }
}

TEST_P(StoreTest, TwoProcessorsRunEachJobExactlyOnce) {
  write_config(location, kLinkedConsumer);
  const Child first = start_run();
  const Child second = start_run();
  for (int batch = 0; batch < 50; ++batch) enqueue_copies(100, {"a"});
  expect_all_done(store, 5000);
  EXPECT_EQ(count_runs(), 5000U);
}

TEST_P(StoreTest, RandomKillsOfProcessorsAndWorkersLoseNoJob) {
  write_config(location, kLinkedConsumer);
  std::minstd_rand random{7};
  std::array hosts{start_run(), start_run()};
  for (int round = 0; round < 20; ++round) {
    const std::size_t target = count_runs() + 1 + random() % 40;
    enqueue_copies(20, {"a", "slow"});
    enqueue_copies(1, {"a", "crash_once"});
    enqueue_copies(20, {"a"});
    ASSERT_TRUE(wait_until([target] { return count_runs() >= target; }));
    hosts.at(random() % 2) = start_run();
  }
  expect_all_done(store, 20 * 41);
}

TEST(Postgres, DisconnectedHostsLateResultIsRejectedAndItRejoins) {
  const std::string url = create_store_location(Backend::postgres);
  const Store store = Store::open(url);
  store.enqueue("a",
                "echo >>runs; until test -e go$WEIR_JOB_ATTEMPT; do sleep 0.01; done; echo "
                "$WEIR_JOB_ATTEMPT");
  const Child disconnected = start_run(url + "&application_name=lost", kShellConsumer);
  ASSERT_TRUE(wait_until([] { return count_runs() == 1; }));
  disconnected.stop();
  run_sql(url,
          "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
          " WHERE application_name = 'lost' AND datname = current_database()");
  write_config(url, kShellConsumer);
  // Another host has its own queue directory. The stopped processor may hold this one's lock.
  std::filesystem::create_directory(get_temp_path("shm"));
  const Child successor = Child::spawn(
      {"env", "WEIR_DIR=" + get_temp_path("shm"), WEIR_COMMAND, "run", get_temp_path("weir.toml")});
  ASSERT_TRUE(wait_until([] { return count_runs() == 2; }));
  std::ofstream{get_temp_path("go1")} << '\n';
  disconnected.resume();
  ASSERT_TRUE(store.wait(store.enqueue("a", "").id, {.timeout = test::kTestTimeout}));
  EXPECT_EQ(store.find(1)->state, State::running);
  std::ofstream{get_temp_path("go2")} << '\n';
  EXPECT_EQ((*store.wait(1, {.timeout = test::kTestTimeout})).result, "2\n");
}

TEST(Postgres, ServerCrashesLoseNoJob) {
  struct Server {
    [[nodiscard]] int run_control(const char* verb) const {
      return test::run({WEIR_POSTGRES_SCRIPT, verb, link}).status;
    }
    ~Server() { EXPECT_EQ(run_control("stop"), 0); }
    std::string link = get_temp_path("server");
  } const server;
  ASSERT_EQ(server.run_control("start"), 0);
  const std::string url = make_postgres_url(server.link, "postgres");
  const Store store = Store::open(url);
  write_config(url, kLinkedConsumer);
  const std::array hosts{start_run(), start_run()};
  for (std::size_t round = 0; round < 3; ++round) {
    store.enqueue(std::vector<NewJob>(400, {"a", "slow"}));
    ASSERT_TRUE(wait_until([round] { return count_runs() > round * 400 + 50; }));
    ASSERT_EQ(server.run_control("restart"), 0);
  }
  expect_all_done(store, 1200);
}

TEST(Sqlite, FullDiskIsAClearErrorAndWorkResumesAfterIt) {
  const std::string disk = get_temp_path("disk");
  std::filesystem::create_directory(disk);
  write_config(disk + "/jobs.db",
               "[[consumer]]\ntype = 'a'\n"
               "command = ['sh', '-c', 'cat /dev/zero >disk/filler; head -c 99999 /dev/zero']\n");
  const char* script = R"(
      cd "$2" && mount -t tmpfs -o size=2m tmpfs disk || exit
      "$1" jobs enqueue a x --store disk/jobs.db
      "$1" run weir.toml 2>log & run=$!
      until grep -q 'disk is full' log; do sleep 0.02; done
      head -c 99999 /dev/zero | "$1" jobs enqueue b --store disk/jobs.db; echo "status $?"
      rm disk/filler
      "$1" jobs wait 1 --store disk/jobs.db | wc -c
      "$1" jobs list --json --store disk/jobs.db | grep -o '"attempt":[0-9]*'
      kill $run; wait $run)";
  const auto result = run_in_mount_namespace(script);
  EXPECT_EQ(result.out, "1\nstatus 1\n99999\n\"attempt\":1\n");
  EXPECT_THAT(result.err, HasSubstr("jobs.db: the disk is full"));
}

}  // namespace
}  // namespace weir::jobs
