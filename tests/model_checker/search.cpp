#include "search.hpp"

#include <charconv>
#include <print>
#include <stdexcept>

#include "actors.hpp"

namespace weir::model_checker {

namespace {

std::string describe_failure(const Simulation& simulation) {
  const std::string& message = simulation.machine.failure();
  if (!message.empty()) return message.substr(0, message.find(" (item"));
  return "order violation at " + format_location(simulation.machine.order_violation()->location);
}

}  // namespace

std::string TestCase::name() const {
  return std::format("{}/{}", scenario->name, variant);
}

Plan TestCase::plan() const {
  Plan plan;
  scenario->write(plan, variant);
  return plan;
}

std::vector<const Scenario*> find_scenarios(std::string_view prefix) {
  std::vector<const Scenario*> found;
  for (const auto* group :
       {&kTinyScenarios, &kPushScenarios, &kPopScenarios, &kRoutingScenarios, &kFastPathScenarios,
        &kRetryScenarios, &kLeaseScenarios, &kKeyOrderScenarios, &kDropScenarios, &kRandomScenarios,
        &kRandomFailureScenarios}) {
    for (const Scenario& scenario : *group) {
      if (prefix == "all" || scenario.name.starts_with(prefix)) found.push_back(&scenario);
    }
  }
  if (found.empty()) throw std::invalid_argument{std::format("unknown scenario '{}'", prefix)};
  return found;
}

std::vector<Run> list_default_runs(std::string_view prefix) {
  std::vector<Run> runs;
  for (const Scenario* scenario : find_scenarios(prefix)) {
    for (u32 i = 0; scenario->is_fixed() && i < scenario->variants; ++i)
      runs.push_back({{scenario, i}, {}});
  }
  return runs;
}

u64 parse_number(std::string_view name, std::string_view text) {
  u64 number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc{} && end == text.data() + text.size()) return number;
  throw std::invalid_argument{std::format("{} must be a number, not '{}'", name, text)};
}

bool Search::is_long_without_mutation(const Plan& plan, const Schedule& schedule) const {
  const Mutation mutation = std::exchange(mutated_site_->mutation, Mutation::none);
  ReplayScheduler scheduler{schedule};
  Simulation simulation{plan, scheduler};
  simulation.run();
  mutated_site_->mutation = mutation;
  return simulation.machine.failure().starts_with("livelock");
}

bool Search::run(const TestCase& test_case, const Plan& plan, Scheduler& scheduler,
                 std::ostream* trace) {
  ++schedules_;
  std::optional<Simulation> simulation{std::in_place, plan, scheduler, trace};
  if (simulation->run()) return true;
  const std::string message = describe_failure(*simulation);
  const bool violates_guarantee = !simulation->machine.failure().empty();
  const Schedule schedule = simulation->machine.schedule();
  simulation.reset();  // At most one may exist.
  if (mutated_site_ != nullptr && message.starts_with("livelock") &&
      is_long_without_mutation(plan, schedule))
    return true;
  Failure& failure = failures_[message];
  failure.violates_guarantee = violates_guarantee;
  has_guarantee_violation_ |= violates_guarantee;
  if (failure.count++ == 0 || schedule.size() < failure.schedule.size()) {
    failure.test_case = test_case;
    failure.schedule = schedule;
  }
  return false;
}

void Search::extend(const TestCase& test_case, const Plan& plan, Schedule& schedule, u32 depth,
                    std::string_view actions) {
  Schedule extensions;
  ReplayScheduler scheduler{schedule, depth == 0 ? nullptr : &extensions};
  // A schedule with only an order violation is extended, because it may lead to a worse failure.
  if (!run(test_case, plan, scheduler) && has_guarantee_violation_) return;
  for (const ScheduleDeviation& deviation : extensions) {
    if (!actions.contains(std::to_underlying(deviation.action))) continue;
    schedule.push_back(deviation);
    extend(test_case, plan, schedule, depth - 1, actions);
    schedule.pop_back();
  }
}

void Search::exhaust(const TestCase& test_case, u32 depth, std::string_view actions) {
  Schedule schedule;
  extend(test_case, test_case.plan(), schedule, depth, actions);
}

bool Search::sample(const TestCase& test_case, u64 seed, Focus focus) {
  RandomScheduler scheduler{seed, focus};
  return run(test_case, test_case.plan(), scheduler);
}

void Search::follow(const Run& script, std::ostream* trace) {
  ReplayScheduler scheduler{script.schedule};
  run(script.test_case, script.test_case.plan(), scheduler, trace);
}

Run parse_run(std::string_view text) {
  const std::size_t slash = text.find('/');
  const std::size_t colon = text.find(':');
  if (slash < colon && colon != std::string_view::npos) {
    const u64 variant = parse_number("VARIANT", text.substr(slash + 1, colon - slash - 1));
    for (const Scenario* scenario : find_scenarios(text.substr(0, slash))) {
      if (scenario->name.size() != slash) continue;
      return {{scenario, static_cast<u32>(variant)}, parse_schedule(text.substr(colon + 1))};
    }
  }
  throw std::invalid_argument{std::format("'{}' is not SCENARIO/VARIANT:SCHEDULE", text)};
}

/// Removes runs of deviations while the failure stays `message`. Returns a replay string.
std::string Search::shrink(const std::string& message, const Failure& failure) {
  const Plan plan = failure.test_case.plan();
  Schedule best = failure.schedule;
  for (std::size_t before = 0; std::exchange(before, best.size()) != best.size();) {
    for (const std::size_t length : {32U, 8U, 3U, 2U, 1U}) {
      for (std::size_t index = 0; index + length <= best.size(); ++index) {
        Schedule shorter = best;
        const auto first = shorter.begin() + static_cast<std::ptrdiff_t>(index);
        shorter.erase(first, first + static_cast<std::ptrdiff_t>(length));
        ReplayScheduler scheduler{shorter};
        Simulation simulation{plan, scheduler};
        if (!simulation.run() && describe_failure(simulation) == message)
          best = simulation.machine.schedule();
      }
    }
  }
  return failure.test_case.name() + ':' + format_schedule(best);
}

Search::Counterexample Search::get_counterexample() const {
  const auto& [message, failure] = *std::ranges::min_element(failures_, {}, [](const auto& entry) {
    return std::pair{!entry.second.violates_guarantee, entry.second.schedule.size()};
  });
  return {shrink(message, failure), message};
}

void Search::print_failures() const {
  for (const auto& [message, failure] : failures_) {
    std::println("FAILED {} ({} schedules)\n  weir_explore replay {}", message, failure.count,
                 shrink(message, failure));
  }
}

}  // namespace weir::model_checker
