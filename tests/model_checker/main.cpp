#include <iostream>
#include <print>
#include <stdexcept>

#include "mutation_test.hpp"
#include "search.hpp"

namespace weir::model_checker {
namespace {

constexpr const char* kUsage = R"(Usage:
  weir_explore exhaust DEPTH [SCENARIO [ACTIONS [KEY]]]  every schedule with up to DEPTH deviations
  weir_explore sample COUNT [SCENARIO [SEED]]  COUNT random schedules of each scenario
  weir_explore replay STRING [KEY]             one schedule, with a trace of every access
  weir_explore mutate COUNT [FILTER]           up to COUNT schedules for each mutant
  weir_explore record COUNT [FILTER]           the same, and update mutants.txt
  weir_explore deepen COUNT [FILTER]           the same, searching on for a guarantee violation
SCENARIO is a name prefix, or `all`. Those that start with `tiny` suit a DEPTH of 2 or 3.
ACTIONS are letters: r run another fiber, w wake, t time out, k kill, p pause, s stale load.
KEY is the key of a mutant to apply. FILTER is part of a mutant's key or source location.
)";

int run_command(std::vector<std::string> arguments) {
  arguments.resize(5);
  const std::string& command = arguments[0];
  const std::map<std::string, MutationMode> modes{{"mutate", MutationMode::check},
                                                  {"record", MutationMode::record},
                                                  {"deepen", MutationMode::deepen}};
  if (modes.contains(command)) {
    return run_mutation_test(modes.at(command), arguments[2], parse_number("COUNT", arguments[1]))
               ? 0
               : 1;
  }
  Search search;
  if (command == "exhaust") {
    const auto depth = static_cast<u32>(parse_number("DEPTH", arguments[1]));
    if (!arguments[4].empty()) apply_mutant(arguments[4]);
    for (const Run& run : list_default_runs(arguments[2])) {
      search.exhaust(run.test_case, depth, arguments[3].empty() ? kAllActions : arguments[3]);
    }
  } else if (command == "sample") {
    RandomGenerator random{arguments[3].empty() ? 0 : parse_number("SEED", arguments[3])};
    for (const Scenario* scenario : find_scenarios(arguments[2])) {
      for (u64 left = parse_number("COUNT", arguments[1]); left != 0; --left) {
        const TestCase test_case{scenario, random.next_below(scenario->variants)};
        search.sample(test_case, random.next());
      }
    }
  } else if (command == "replay") {
    if (!arguments[2].empty()) apply_mutant(arguments[2]);
    search.follow(parse_run(arguments[1]), &std::cout);
  } else {
    throw std::invalid_argument{std::format("unknown command '{}'", command)};
  }
  search.print_failures();
  std::println("{} schedules explored", search.schedules());
  return search.has_failed() ? 1 : 0;
}

}  // namespace
}  // namespace weir::model_checker

int main(int argc, char** argv) try {
  return weir::model_checker::run_command({argv + 1, argv + argc});
} catch (const std::logic_error& error) {
  std::cerr << "weir_explore: " << error.what() << '\n' << weir::model_checker::kUsage;
  return 2;
} catch (const std::runtime_error& error) {
  std::cerr << "weir_explore: " << error.what() << '\n';
  return 1;
}
