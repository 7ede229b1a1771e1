#include "fixture.hpp"

namespace weir::jobs {
namespace {

std::vector<std::string> list_firings(const Cron& cron, const char* from, const char* until) {
  std::vector<std::string> times;
  for (Time time = parse_time(from); (time = get_next_firing(cron, time)) < parse_time(until);) {
    times.push_back(format_time(time));
  }
  return times;
}

TEST(Cron, EveryMinuteHasNoGapWhenClocksChange) {
  const Cron cron{"* * * * *", "America/New_York"};
  EXPECT_EQ(list_firings(cron, "2030-03-10T03:59:30Z", "2030-03-10T10:00Z").size(), 360U);
  EXPECT_EQ(list_firings(cron, "2030-11-03T03:59:30Z", "2030-11-03T10:00Z").size(), 360U);
}

TEST(Cron, DailyJobsFireOnceADayWhenClocksChange) {
  const auto list_new_york_firings = [](const char* expression, const char* from,
                                        const char* until) {
    return list_firings({expression, "America/New_York"}, from, until);
  };
  EXPECT_THAT(list_new_york_firings("30 1 * * *", "2030-03-10T00:00Z", "2030-03-12T00:00Z"),
              ElementsAre("2030-03-10T06:30:00Z", "2030-03-11T05:30:00Z"));
  EXPECT_THAT(list_new_york_firings("30 2 * * *", "2030-03-10T00:00Z", "2030-03-12T00:00Z"),
              ElementsAre("2030-03-10T07:00:00Z", "2030-03-11T06:30:00Z"));
  EXPECT_THAT(list_new_york_firings("30 1 * * *", "2030-11-03T00:00Z", "2030-11-05T00:00Z"),
              ElementsAre("2030-11-03T05:30:00Z", "2030-11-04T06:30:00Z"));
  EXPECT_THAT(list_new_york_firings("30 2 * * *", "2030-11-03T00:00Z", "2030-11-05T00:00Z"),
              ElementsAre("2030-11-03T07:30:00Z", "2030-11-04T07:30:00Z"));
}

TEST(Cron, DayOrWeekdayMatchesWhenBothAreRestricted) {
  EXPECT_THAT(list_firings({"0 9 2 JAN sun"}, "2030-01-01T00:00Z", "2030-01-08T00:00Z"),
              ElementsAre("2030-01-02T09:00:00Z", "2030-01-06T09:00:00Z"));
}

TEST(Cron, InvalidInputNamesItsCause) {
  const Time now = Time::clock::now();
  EXPECT_ERROR(get_next_firing({"* * * *"}, now), invalid_argument, "five fields");
  EXPECT_ERROR(get_next_firing({"60 * * * *"}, now), invalid_argument, "invalid minute \"60\"");
  EXPECT_ERROR(get_next_firing({"* */0 * * *"}, now), invalid_argument, "invalid hour \"*/0\"");
  EXPECT_ERROR(get_next_firing({"0 0 30 2 *"}, now), invalid_argument, "never fires");
  EXPECT_ERROR(get_next_firing({"@daily", "Mars/Olympus"}, now), invalid_argument,
               "unknown time zone");
  EXPECT_ERROR(parse_time("2030-02-30 10:00"), invalid_argument, "is not a time");
  EXPECT_EQ(parse_time("2030-07-01 12:00", "Europe/Berlin"), parse_time("2030-07-01T10:00:00Z"));
}

TEST(Backoff, DefaultCapDoesNotShortenALongFirstDelay) {
  EXPECT_GE(Backoff{4h}.get_delay(1), 2h);
}

TEST(Backoff, StaysAtItsCap) {
  for (const int attempt : {31, 32, 64, 10'000}) {
    EXPECT_GE(Backoff{}.get_delay(attempt), 30min);
    EXPECT_LE(Backoff{}.get_delay(attempt), 1h);
  }
  EXPECT_LE(Backoff{}.get_delay(1), 1s);
}

}  // namespace
}  // namespace weir::jobs
