// Kills, stops and restarts producer, consumer and dispatcher processes at random, and checks for
// lost, corrupted, duplicated or reordered items, deadlocks and leaks. Two scenarios instead kill
// a resize or a migration.

#include <algorithm>
#include <chrono>
#include <print>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "stress/rebuild_round.hpp"
#include "stress/round.hpp"

namespace weir::stress {
namespace {

/// How many rounds beyond `--kills` a scenario may use to reach its required events.
constexpr int kMaxExtraRoundCount = 40;

struct Arguments {
  std::uint64_t kills = 1000;
  std::uint64_t seed = 1;
  bool requires_events = true;
  std::vector<Scenario> scenarios;
};

Arguments parse_arguments(std::span<char*> argv) {
  Arguments arguments;
  for (; !argv.empty(); argv = argv.subspan(2)) {
    if (argv.size() < 2) throw std::invalid_argument("no value");
    const std::string_view option = argv[0];
    const auto* scenario_name = std::ranges::find(kScenarioNames, argv[1]);
    if (option == "--kills") {
      arguments.kills = std::stoull(argv[1]);
    } else if (option == "--seed") {
      arguments.seed = std::stoull(argv[1]);
    } else if (option == "--repeat-round") {
      arguments = {.kills = 1,
                   .seed = std::stoull(argv[1]),
                   .requires_events = false,
                   .scenarios = arguments.scenarios};
    } else if (option == "--scenario" && scenario_name != kScenarioNames.end()) {
      arguments.scenarios.push_back(static_cast<Scenario>(scenario_name - kScenarioNames.begin()));
    } else {
      throw std::invalid_argument("unknown option");
    }
  }
  if (arguments.scenarios.empty()) {
    for (std::size_t index = 0; index < kScenarioNames.size(); ++index) {
      arguments.scenarios.push_back(static_cast<Scenario>(index));
    }
  }
  return arguments;
}

/// The nonzero counts, as "name=count" pairs.
std::string format_events(const EventCounts& events) {
  std::string text;
  for (std::size_t index = 0; index < kEventNames.size(); ++index) {
    if (const std::uint64_t count = events.get(static_cast<Event>(index))) {
      text += std::format("{}={} ", kEventNames.at(index), count);
    }
  }
  return text;
}

std::vector<std::string_view> find_missing_events(Scenario scenario, const EventCounts& events) {
  std::vector<std::string_view> names;
  for (const Event event : get_required_events(scenario)) {
    if (events.get(event) == 0) names.push_back(kEventNames.at(std::to_underlying(event)));
  }
  return names;
}

/// Runs the scenario's share of the kills. Prints the result, and returns whether it passed.
bool run_scenario(Scenario scenario, const Arguments& arguments, EventCounts& events) {
  const std::string_view name = kScenarioNames.at(std::to_underlying(scenario));
  const auto start = std::chrono::steady_clock::now();
  int extra_round_count = 0;
  for (std::uint64_t seed = arguments.seed;; ++seed) {
    if (events.get(Event::kill) * arguments.scenarios.size() >= arguments.kills) {
      const std::vector<std::string_view> missing = find_missing_events(scenario, events);
      if (missing.empty() || !arguments.requires_events) break;
      if (++extra_round_count > kMaxExtraRoundCount) {
        std::println(stderr, "{}: FAILED: no {:n:s} in {}", name, missing, format_events(events));
        return false;
      }
    }
    try {
      if (scenario == Scenario::resize) {
        run_resize_round(seed, events);
      } else if (scenario == Scenario::migration) {
        run_migration_round(seed, events);
      } else {
        run_round(scenario, seed, events);
      }
    } catch (const std::exception& error) {
      std::println(stderr, "{}: FAILED after {} kills: {}", name, events.get(Event::kill),
                   error.what());
      std::println(stderr, "To repeat the configuration: kill_test --scenario {} --repeat-round {}",
                   name, seed);
      return false;
    }
  }
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  std::println("{}: ok: {}in {:.1f} s", name, format_events(events), elapsed.count());
  return true;
}

int run_scenarios(const Arguments& arguments) {
  EventCounts totals;
  bool has_passed = true;
  for (const Scenario scenario : arguments.scenarios) {
    EventCounts events;
    has_passed &= run_scenario(scenario, arguments, events);
    totals.add_all(events);
  }
  if (arguments.scenarios.size() > 1) {
    std::println("total: {}: {}", has_passed ? "ok" : "FAILED", format_events(totals));
  }
  return has_passed ? 0 : 1;
}

}  // namespace
}  // namespace weir::stress

int main(int argc, char** argv) {
  using namespace weir::stress;
  try {
    return run_scenarios(
        parse_arguments(std::span(argv, static_cast<std::size_t>(argc)).subspan(1)));
  } catch (const std::logic_error&) {
    std::println(
        stderr,
        "usage: kill_test [--kills N] [--seed N] [--repeat-round SEED] [--scenario NAME]...");
    std::println(stderr, "scenarios: {:n:s}", kScenarioNames);
    return 2;
  }
}
