#include "weir/jobs/schedule.hpp"

#include <cctz/civil_time.h>
#include <cctz/time_zone.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <iterator>
#include <map>
#include <random>
#include <sstream>
#include <vector>

#include "validation.hpp"

namespace weir::jobs {
namespace {

using Instant = cctz::time_point<cctz::seconds>;

cctz::time_zone load_zone(const std::string& name) {
  // cctz also accepts a file path or "localtime", whose meaning differs between hosts.
  const bool is_portable = !name.empty() && name.front() != '/' && name != "localtime" &&
                           name.find_first_of(std::string_view{".:\0", 3}) == std::string::npos;
  cctz::time_zone zone;
  if (!is_portable || !cctz::load_time_zone(name, &zone)) {
    throw_invalid_argument("unknown time zone {:?}; use an IANA name such as Europe/Berlin", name);
  }
  return zone;
}

/// Throws if TZ is invalid, where cctz would fall back to UTC.
cctz::time_zone load_local_zone() {
  const char* variable = std::getenv("TZ");
  const std::string name = variable == nullptr ? "" : variable + (*variable == ':' ? 1 : 0);
  cctz::time_zone zone;
  if (!name.empty() && name != "localtime" && !cctz::load_time_zone(name, &zone)) {
    throw_invalid_argument(
        "TZ is the unknown time zone {:?}; use an IANA name such as Europe/Berlin, or a time with "
        "an offset",
        name);
  }
  return cctz::local_time_zone();
}

struct CronField {
  std::string_view name;
  int min;
  int max;
  std::string_view value_names{};  // Three letters for each value, from `low` on.
};

constexpr std::array<CronField, 5> kCronFields{{
    {"minute", 0, 59},
    {"hour", 0, 23},
    {"day", 1, 31},
    {"month", 1, 12, "janfebmaraprmayjunjulaugsepoctnovdec"},
    {"weekday", 0, 7, "sunmontuewedthufrisat"},
}};

/// Parses a number or a three-letter name. Returns -1 if `text` is neither.
int parse_cron_value(const CronField& field, std::string_view text) {
  for (std::size_t offset = 0; offset < field.value_names.size(); offset += 3) {
    if (field.value_names.substr(offset, 3) == text)
      return field.min + static_cast<int>(offset / 3);
  }
  int value = -1;
  return std::from_chars(text.begin(), text.end(), value).ptr == text.end() ? value : -1;
}

/// Parses a list of "*", "5" and "1-5", each with an optional "/step". Empty if it is malformed.
std::bitset<64> parse_cron_field(const CronField& field, const std::string& text) {
  std::bitset<64> values;
  std::istringstream items{text + ','};
  for (std::string item; std::getline(items, item, ',');) {
    const auto slash = item.find('/');
    const bool has_step = slash != std::string::npos;
    const std::string range = item.substr(0, slash);
    const int step = has_step ? parse_cron_value({}, item.substr(slash + 1)) : 1;
    int first = field.min;
    int last = field.max;
    if (range != "*") {
      const auto dash = range.find('-');
      first = parse_cron_value(field, range.substr(0, dash));
      if (dash != std::string::npos) {
        last = parse_cron_value(field, range.substr(dash + 1));
        if (field.name == "weekday" && first > 0 && last == 0) last = 7;  // As in "fri-sun".
      } else if (!has_step) {
        last = first;
      }
    }
    if (first < field.min || last < first || last > field.max) return {};
    if (step < 1 || step > field.max + 1) return {};
    for (int value = first; value <= last; value += step) values.set(std::size_t(value));
  }
  return values;
}

class CronPattern {
 public:
  explicit CronPattern(const std::string& expression) {
    static const std::map<std::string, std::string> kShorthands{
        {"@hourly", "0 * * * *"},   {"@daily", "0 0 * * *"},   {"@midnight", "0 0 * * *"},
        {"@weekly", "0 0 * * 0"},   {"@monthly", "0 0 1 * *"}, {"@yearly", "0 0 1 1 *"},
        {"@annually", "0 0 1 1 *"},
    };
    std::string text = expression;
    for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    std::vector<std::string> fields = split_words(text);
    if (fields.size() == 1 && kShorthands.contains(fields[0])) {
      fields = split_words(kShorthands.at(fields[0]));
    }

    if (fields.size() != kCronFields.size()) {
      throw_invalid_argument(
          "cron expression {:?} needs five fields: minute, hour, day, month and weekday",
          expression);
    }
    for (std::size_t index = 0; index < fields.size(); ++index) {
      const CronField& field = kCronFields[index];
      values_[index] = parse_cron_field(field, fields[index]);
      is_wildcard_[index] = fields[index].starts_with('*');
      if (values_[index].none()) {
        throw_invalid_argument("cron expression {:?} has an invalid {} {:?}; the range is {} to {}",
                               expression, field.name, fields[index], field.min, field.max);
      }
    }
    if (values_[kWeekday][7]) values_[kWeekday].set(0);
  }

  [[nodiscard]] bool follows_real_time() const { return values_[kHour].count() == 24; }

  /// `time` if it matches, or else a later time with no match before it.
  [[nodiscard]] cctz::civil_minute find_next_candidate(cctz::civil_minute time) const {
    const cctz::civil_day day{time};
    const bool matches_day = matches(kDay, time.day());
    const bool matches_weekday =
        matches(kWeekday, (static_cast<int>(cctz::get_weekday(day)) + 1) % 7);
    // As in crontab(5): if both day and weekday are restricted, either may match.
    const bool matches_date = is_wildcard_[kDay] || is_wildcard_[kWeekday]
                                  ? matches_day && matches_weekday
                                  : matches_day || matches_weekday;
    if (!matches_date || !matches(kMonth, time.month())) return day + 1;
    if (!matches(kHour, time.hour())) return cctz::civil_hour{time} + 1;
    return matches(kMinute, time.minute()) ? time : time + 1;
  }

 private:
  enum Index { kMinute, kHour, kDay, kMonth, kWeekday };

  static std::vector<std::string> split_words(const std::string& text) {
    std::istringstream stream{text};
    return {std::istream_iterator<std::string>{stream}, {}};
  }
  [[nodiscard]] bool matches(Index field, int value) const {
    return values_[field][static_cast<std::size_t>(value)];
  }

  std::array<std::bitset<64>, 5> values_;
  std::array<bool, 5> is_wildcard_{};
};

}  // namespace

Time get_next_firing(const Cron& cron, Time after) {
  const CronPattern pattern{cron.expression};
  const cctz::time_zone zone = load_zone(cron.zone);
  const Instant start = std::chrono::floor<cctz::seconds>(after);

  // Civil time may be about to repeat, so start 3 hours early: the largest backward transition.
  cctz::civil_minute time = cctz::civil_minute{cctz::convert(start, zone)} - 3 * 60;
  const auto last_year = time.year() + 40;  // The longest wait for 29 February on a given weekday.
  Instant next_repeat = Instant::max();
  while (time.year() <= last_year) {
    if (const auto candidate = pattern.find_next_candidate(time); candidate != time) {
      time = candidate;
      continue;
    }
    const auto lookup = zone.lookup(time++);
    const bool is_skipped = lookup.kind == cctz::time_zone::civil_lookup::SKIPPED;
    if (is_skipped && pattern.follows_real_time()) continue;
    const Instant first = is_skipped ? lookup.trans : lookup.pre;
    if (first > start) return std::min(first, next_repeat);
    if (pattern.follows_real_time() && lookup.post > start)
      next_repeat = std::min(next_repeat, lookup.post);
  }
  throw_invalid_argument("cron expression {:?} never fires; check its day and month",
                         cron.expression);
}

Time parse_time(std::string_view text, const std::string& zone) {
  const cctz::time_zone explicit_zone = zone.empty() ? cctz::utc_time_zone() : load_zone(zone);
  std::string input{text};
  if (input.size() > 10 && (input[10] == 'T' || input[10] == 't')) input[10] = ' ';
  for (const char* format : {"%E4Y-%m-%d %H:%M:%E*S %Ez", "%E4Y-%m-%d %H:%M %Ez",
                             "%E4Y-%m-%d %H:%M:%E*S", "%E4Y-%m-%d %H:%M", "%E4Y-%m-%d"}) {
    cctz::time_point<std::chrono::microseconds> time;
    const bool is_local = zone.empty() && !std::string_view{format}.ends_with("%Ez");
    if (!cctz::parse(format, input, is_local ? load_local_zone() : explicit_zone, &time)) continue;
    if (time.time_since_epoch().count() < 0 ||
        time > std::chrono::floor<cctz::seconds>(Time::max())) {
      throw_invalid_argument("time {:?} is not between 1970 and 2262", text);
    }
    return time;
  }
  throw_invalid_argument("{:?} is not a time such as 2030-01-31T09:00:00Z or \"2030-01-31 09:00\"",
                         text);
}

std::string format_time(Time time) {
  return cctz::format("%Y-%m-%dT%H:%M:%E*SZ", time, cctz::utc_time_zone());
}

Duration Backoff::get_delay(int attempt) const noexcept {
  thread_local std::minstd_rand random{std::random_device{}()};
  // In floating point, where doubling ends at infinity and does not wrap.
  const double doubled = std::ldexp(static_cast<double>(first.count()), std::max(attempt, 1) - 1);
  const double capped = std::min(doubled, static_cast<double>(cap.count()));
  return Duration{std::llround(capped * std::uniform_real_distribution{0.5, 1.0}(random))};
}

}  // namespace weir::jobs
