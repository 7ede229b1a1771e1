// The scheduler alone, one iteration at a time, with a frozen clock.

#include "scheduler/scheduler.hpp"
#include "fixture.hpp"

namespace weir::jobs {
namespace {

const Time kNoon = parse_time("2030-01-01T12:00:00Z");

struct TestProcessor {
  explicit TestProcessor(const Store& store, Scope job_scope = {"a", {}})
      : scope(std::move(job_scope)),
        scheduler(StoreAccess::get_impl(store), options, [this] { return held; }) {
    scheduler.set_scopes({scope});
  }

  std::vector<Claim> claim_jobs(std::size_t max_count) {
    JobDemand demand{scope, max_count, max_count};
    scheduler.run_iteration({}, {&demand, 1});
    for (const Claim& claim : demand.claims) held.emplace(claim.id, claim.attempt);
    return demand.claims;
  }
  /// Returns the concatenated payloads of the claimed jobs.
  std::string claim_payloads(std::size_t max_count) {
    std::string text;
    for (const Claim& claim : claim_jobs(max_count)) text += *claim.payload;
    return text;
  }
  /// For a job whose notification may not have arrived.
  Claim wait_for_claim() {
    std::vector<Claim> claims;
    EXPECT_TRUE(wait_until([&] { return !(claims = claim_jobs(1)).empty(); }));
    return claims.at(0);
  }
  void store_result(const JobResult& result) { scheduler.run_iteration({&result, 1}, {}); }

  Scope scope;
  ProcessorOptions options{.log = [](std::string_view) {}};
  ClaimSet held;
  Scheduler scheduler;
};

TEST_P(StoreTest, TenantsAreRoundRobinAndEachIsOrderedByPriority) {
  enqueue_copies(50, {"a", "x", {.tenant = "big"}});
  enqueue_copies(2, {"a", "X", {.tenant = "big", .priority = 1}});
  enqueue_copies(3, {"a", "y", {.tenant = "small"}});
  TestProcessor host{store};
  std::string order;
  for (int iteration = 0; iteration < 8; ++iteration) order += host.claim_payloads(1);
  EXPECT_EQ(order, "XyXyxyxx");
}

TEST_P(StoreTest, JobDelayedOrRunningForYearsRunsOnce) {
  set_clock(kNoon);
  store.enqueue_in(24h * 400, "a", "x");
  TestProcessor host{store};
  advance_clock(24h * 400 - 1us);
  EXPECT_EQ(host.claim_payloads(9), "");
  advance_clock(1us);
  EXPECT_EQ(host.claim_payloads(9), "x");
  advance_clock(24h * 400);
  EXPECT_EQ(host.claim_payloads(9) + TestProcessor{store}.claim_payloads(9), "");
}

TEST_P(StoreTest, ThrottledJobsDoNotDelayOtherJobs) {
  set_clock(kNoon);
  store.set_limit("slack", {1, 1s});
  enqueue_copies(100, {"a", "s", {.limit = "slack"}});
  enqueue_copies(1, {"a", "u"});
  EXPECT_EQ(TestProcessor{store}.claim_payloads(4), "su");
}

TEST_P(StoreTest, NestedRatesHoldAcrossHosts) {
  set_clock(kNoon);
  store.set_limit("slack", {10, 1s});
  store.set_limit("slack/*", {2, 1s});
  store.set_limit("slack/z", {100, 1s});
  for (const std::string tenant : {"x", "z"})
    enqueue_copies(100, {"a", tenant, {.tenant = tenant, .limit = "slack/" + tenant}});
  TestProcessor first{store};
  TestProcessor second{store};
  std::string order;
  for (int tick = 0; tick < 60; ++tick, advance_clock(50ms)) {
    order += first.claim_payloads(2);
    order += second.claim_payloads(2);
  }
  EXPECT_EQ(order, "xzzzzxzzzzxzzzzxzzzzxzzzzxzzzz");
}

TEST_P(StoreTest, TenantsDueAtOneInstantGoOldestFirstAndShareALimitEvenly) {
  set_clock(kNoon);
  store.set_limit("slack", {1, 1s});
  for (const char tenant : std::string{"qwerty"})
    enqueue_copies(2, {"a", {tenant}, {.tenant = {tenant}, .limit = "slack"}});
  TestProcessor host{store};
  std::string order;
  for (int tick = 0; tick < 12; ++tick, advance_clock(1s)) order += host.claim_payloads(1);
  EXPECT_EQ(order, "qwertyqwerty");
}

TEST_P(StoreTest, TenantKeepsItsPositionWhenAnotherHostConsumesTheToken) {
  set_clock(kNoon);
  store.set_limit("slack", {1, 1s});
  for (const std::string tenant : {"x", "y"})
    enqueue_copies(9, {"a", tenant, {.tenant = tenant, .limit = "slack"}});
  TestProcessor first{store};
  TestProcessor second{store};
  std::string order;
  for (int tick = 0; tick < 8; ++tick, advance_clock(1s)) {
    order += (tick % 2 == 0 ? first : second).claim_payloads(1);
    order += (tick % 2 == 0 ? second : first).claim_payloads(1);
  }
  EXPECT_EQ(order, "xxyyxxyy");
}

TEST_P(StoreTest, RateLimitedCountsNoAttemptAndHaltsOnlyItsLimit) {
  set_clock(kNoon);
  enqueue_copies(2, {"a", "x", {.attempts = 1, .limit = "slack/x"}});
  enqueue_copies(1, {"a", "y", {.limit = "slack/y"}});
  TestProcessor host{store};
  host.store_result({host.claim_jobs(1).at(0), JobResult::Kind::rate_limited, "slack/x", 1min});
  EXPECT_EQ(store.find(1)->attempt, 0);
  EXPECT_EQ(host.claim_payloads(9), "y");
  advance_clock(1min);
  EXPECT_EQ(host.claim_payloads(9), "xx");
}

TEST_P(StoreTest, MissedFiringsCoalesceAndTwoHostsFireOnce) {
  set_clock(kNoon);
  store.enqueue_every(Cron{"* * * * *"}, "a", "x");
  advance_clock(10min + 30s);
  store.enqueue_every(Cron{"* * * * *"}, "a", "x");  // As a restarted program does.
  TestProcessor first{store};
  TestProcessor second{store};
  first.wait_for_claim();
  EXPECT_EQ(second.claim_payloads(9), "");
  EXPECT_EQ(store.schedules().at(0).next, kNoon + 11min);
  advance_clock(30s);
  second.wait_for_claim();
  EXPECT_EQ(first.claim_payloads(9), "");
  EXPECT_EQ(store.list().size(), 2U);
}

TEST_P(StoreTest, DeadHostsJobIsTakenOverAndItsLateResultIsRejected) {
  store.enqueue("a", "x", {.attempts = 1});
  const Claim stale = TestProcessor{store}.claim_jobs(1).at(0);
  TestProcessor successor{store};
  const Claim fresh = successor.wait_for_claim();
  EXPECT_EQ(fresh.attempt, 2);
  successor.store_result({stale, JobResult::Kind::done, "late"});
  EXPECT_EQ(get_state(1), State::running);
  successor.store_result({fresh, JobResult::Kind::done, "right"});
  EXPECT_EQ(store.find(1)->result, "right");
}

TEST_P(StoreTest, SharedPoolSkipsATenantWhileItsDedicatedProcessorIsRegistered) {
  enqueue_copies(2, {"a", "d", {.tenant = "acme"}});
  enqueue_copies(1, {"a", "s"});
  TestProcessor dedicated{store, {"a", "acme"}};
  EXPECT_EQ(dedicated.claim_payloads(1), "d");
  TestProcessor shared{store};
  EXPECT_EQ(shared.claim_payloads(9), "s");
  dedicated.scheduler.deregister();
  EXPECT_EQ(shared.wait_for_claim().id, 2);
}

TEST_P(StoreTest, TypesShareALimitWhateverElseTheyRun) {
  set_clock(kNoon);
  store.set_limit("slack", {1, 1s});
  for (const char* type : {"a", "b"})
    enqueue_copies(40, {type, "", {.priority = 1, .limit = "slack"}});
  enqueue_copies(200, {"a", "", {.limit = "teams"}});
  TestProcessor host{store};
  host.scheduler.set_scopes({{"a", {}}, {"b", {}}});
  int type_b_count = 0;
  for (int tick = 0; tick < 40; ++tick, advance_clock(1s)) {
    std::array demands{JobDemand{{"a", {}}, 2, 2}, JobDemand{{"b", {}}, 2, 2}};
    host.scheduler.run_iteration({}, demands);
    type_b_count += static_cast<int>(demands[1].claims.size());
  }
  EXPECT_NEAR(type_b_count, 20, 10);
}

TEST_P(StoreTest, ScheduleNameDependsOnLimitButNotOnCronFormatting) {
  store.enqueue_every(Cron{"0 9 * * mon"}, "a", "", {.limit = "slack/x"});
  store.enqueue_every(Cron{"0  9 * * MON"}, "a", "", {.limit = "slack/x"});
  EXPECT_EQ(store.schedules().size(), 1U);
  store.enqueue_every(Cron{"0 9 * * mon"}, "a", "", {.limit = "slack/y"});
  EXPECT_EQ(store.schedules().size(), 2U);
}

TEST(Postgres, CancelDuringADisconnectionIsDetected) {
  const std::string url = create_store_location(Backend::postgres);
  const Store store = Store::open(url);
  store.enqueue("a", "");
  TestProcessor host{store};
  host.claim_jobs(1);
  run_sql(url,
          "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity"
          " WHERE datname = current_database() AND pid <> pg_backend_pid()");
  EXPECT_TRUE(store.cancel(1));
  EXPECT_ERROR(host.claim_jobs(1), unavailable, "connection");
  host.claim_jobs(1);
  EXPECT_THAT(host.scheduler.take_cancelled_jobs(), ElementsAre(1));
}

TEST_P(StoreTest, ProcessorPrunesDoneJobsBeforeFailedOnes) {
  set_clock(kNoon);
  enqueue_copies(2, {"a"});
  TestProcessor host{store};
  host.store_result({host.claim_jobs(1).at(0), JobResult::Kind::done});
  host.store_result({host.claim_jobs(1).at(0), JobResult::Kind::failed});
  advance_clock(24h * 8);
  TestProcessor{store}.claim_jobs(1);
  EXPECT_FALSE(store.find(1));
  EXPECT_TRUE(store.find(2));
}

}  // namespace
}  // namespace weir::jobs
