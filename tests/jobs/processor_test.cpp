#include <thread>

#include "fixture.hpp"

namespace weir::jobs {
namespace {

constexpr Backoff kShortBackoff{1ms, 1ms};

struct ProcessorThread {
  ProcessorThread(const Store& store, const Pool& pool) : processor(store, {pool}) {}
  ProcessorThread(const ProcessorThread&) = delete;
  ~ProcessorThread() { processor.abort(); }

  Processor processor;
  std::jthread thread{[this](const std::stop_token& stop) { processor.run(stop); }};
};

Pool make_linked_pool() {
  return {.type = "a",
          .command = {WEIR_WORKER},
          .linked = true,
          .backoff = kShortBackoff,
          .directory = get_temp_path("")};
}

Verdict act_on_payload(const Job& job) {
  if (job.payload == "throw") throw std::runtime_error("thrown");
  if (job.payload == "error") return error("no");
  while (job.payload == "block" && !job.stop.stop_requested()) std::this_thread::sleep_for(1ms);
  return job.payload == "again" && job.attempt < 3 ? retry() : ok(std::string{job.payload});
}

TEST_P(StoreTest, EachVerdictHasItsEffect) {
  const ProcessorThread runner{store,
                               {.type = "a", .handler = act_on_payload, .backoff = kShortBackoff}};
  EXPECT_EQ(wait_for_job(store.enqueue("a", "again").id).attempt, 3);
  const JobInfo thrown = wait_for_job(store.enqueue("a", "throw", {.attempts = 2}).id);
  EXPECT_EQ(std::tie(thrown.state, thrown.attempt, thrown.result),
            std::tuple(State::failed, 2, "thrown"));
  const JobInfo failed = wait_for_job(store.enqueue("a", "error").id);
  EXPECT_EQ(std::tie(failed.state, failed.attempt, failed.result),
            std::tuple(State::failed, 1, "no"));
  EXPECT_TRUE(store.retry(thrown.id));
  EXPECT_EQ(wait_for_job(thrown.id).attempt, 3);
}

TEST(Processor, InvalidPoolErrorNamesItsCause) {
  EXPECT_ERROR(validate({.type = "a"}), invalid_argument, "one of command and handler");
  EXPECT_ERROR(validate({.type = "a", .command = {"no-such-command"}}), not_found,
               "no-such-command");
  EXPECT_ERROR(validate({.type = "a", .count = 1001}), limit_exceeded, "count is 1001");
  EXPECT_ERROR(validate({.type = "a", .timeout = -2s}), invalid_argument, "timeout is -2s");
}

TEST_P(StoreTest, LargestPayloadsAndResultsPassThrough) {
  const std::string large(limits::kPayload, 'x');
  enqueue_copies(8, {"a", large});
  const ProcessorThread runner{store, {.type = "a", .handler = act_on_payload, .count = 8}};
  for (JobId id = 1; id <= 8; ++id) EXPECT_TRUE(wait_for_job(id).result == large);
}

TEST_P(StoreTest, SlowJobDoesNotBlockPrefetchedJobsAndCancelStopsIt) {
  enqueue_copies(3000, {"a"});
  const JobId slow = store.enqueue("a", "block").id;
  enqueue_copies(3000, {"a"});
  ProcessorThread runner{store, {.type = "a", .handler = act_on_payload, .count = 2}};
  ASSERT_TRUE(wait_until([this] { return count_jobs(store, State::done) == 6000; }));
  EXPECT_TRUE(store.cancel(slow));
  runner.thread.request_stop();
  runner.thread.join();
  EXPECT_EQ(get_state(slow), State::cancelled);
}

TEST_P(StoreTest, CrashCountsAnAttemptOnlyForTheRunningJob) {
  enqueue_copies(1000, {"a", "", {.attempts = 1}});
  const JobId poison = store.enqueue("a", "crash", {.attempts = 3}).id;
  enqueue_copies(1000, {"a", "", {.attempts = 1}});
  const ProcessorThread runner{store, make_linked_pool()};
  EXPECT_THAT(wait_for_job(poison).result, HasSubstr("SIGKILL"));
  ASSERT_TRUE(wait_until([this] { return count_jobs(store, State::done) == 2000; }));
  const std::string runs = test::read_file(get_temp_path("runs"));
  EXPECT_EQ(std::ranges::count(runs, '\n'), 2003);
}

TEST_P(StoreTest, TimedOutWorkerIsKilledAndReplaced) {
  const ProcessorThread runner{store, make_linked_pool()};
  const JobId id = store.enqueue("a", "hang", {.attempts = 2, .timeout = 50ms}).id;
  EXPECT_THAT(wait_for_job(id).result, HasSubstr("timed out after 50 ms"));
  EXPECT_EQ(wait_for_job(store.enqueue("a", "next").id).result, "next");
}

TEST_P(StoreTest, ExitStatusDeterminesTheVerdict) {
  const ProcessorThread runner{
      store,
      {.type = "a", .command = {"sh"}, .backoff = kShortBackoff, .directory = get_temp_path("")}};
  const auto run = [this](const char* script) {
    const JobInfo job =
        wait_for_job(store.enqueue("a", script, {.attempts = 2, .timeout = 20s}).id);
    return std::format("{} {} {}", to_string(job.state), job.attempt, job.result);
  };
  EXPECT_EQ(run("echo $WEIR_JOB_TYPE"), "done 1 a\n");
  EXPECT_EQ(run("echo why >&2; exit 3"), "failed 1 the command exited with status 3: why");
  EXPECT_EQ(run("exit 75"), "failed 2 the command exited with status 75");
  EXPECT_EQ(run("kill -9 $$"), "failed 2 the command was killed by SIGKILL");
  EXPECT_EQ(run("test -e seen && exit; touch seen; echo rate-limited 20ms; exit 75"), "done 1 ");
  EXPECT_THAT(run("yes"), HasSubstr("failed 1 the result exceeds"));
}

TEST_P(StoreTest, RateLimitedLineAcceptsEveryDurationFormat) {
  const ProcessorThread runner{store, {.type = "a", .command = {"sh"}, .backoff = {7h}}};
  const std::vector<std::tuple<const char*, const char*, Duration>> cases{
      {"300", "2nd/x", 300s},        {"9m30s", "2nd/x", 570s},
      {"5min", "2nd/x", 5min},       {"400 S", "2nd/x", 400s},
      {"1h  30m 2nd", "2nd", 90min}, {"500.5 2nd", "2nd", 500'500ms},
      {"2 h\r", "2nd/x", 2h},        {"0", "2nd/x", 7h}};
  for (const auto& [arguments, limit, interval] : cases) {
    SCOPED_TRACE(arguments);
    const std::string script = std::format("echo 'rate-limited {}'; exit 75", arguments);
    const JobId id = store.enqueue("a", script, {.limit = "2nd/x"}).id;
    ASSERT_TRUE(wait_until([this] { return !store.halts().empty(); }));
    const Halt halt = store.halts().at(0);
    EXPECT_EQ(halt.limit, limit);
    EXPECT_GE(halt.until, store.find(id)->created + interval);
    EXPECT_LE(halt.until, Time::clock::now() + interval);
    EXPECT_EQ(store.find(id)->attempt, 0);
    store.cancel(id);
    store.remove_limit(limit);
  }
  const JobId id = store.enqueue("a", "echo rate-limited soon; exit 75", {.attempts = 1}).id;
  EXPECT_THAT(wait_for_job(id).result, HasSubstr("needs a duration"));
}

}  // namespace
}  // namespace weir::jobs
