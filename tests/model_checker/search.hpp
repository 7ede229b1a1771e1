#pragma once

// The search for a schedule that fails.

#include <iosfwd>
#include <map>
#include <string>

#include "plan.hpp"

namespace weir::model_checker {

struct TestCase {
  [[nodiscard]] std::string name() const;
  [[nodiscard]] Plan plan() const;

  const Scenario* scenario;
  u32 variant;
};

struct Run {
  TestCase test_case;
  Schedule schedule;
};

/// Parses a replay string, as `print_failures` prints it.
Run parse_run(std::string_view text);
/// Parses the decimal `text`. An error names the parameter `name`.
u64 parse_number(std::string_view name, std::string_view text);
/// Returns the scenarios whose name starts with `prefix`, or every scenario for `all`.
std::vector<const Scenario*> find_scenarios(std::string_view prefix);
/// Returns the default schedule of every variant of those scenarios that are not random.
std::vector<Run> list_default_runs(std::string_view prefix = {});

class Search {
 public:
  /// Runs every schedule with at most `depth` deviations whose letters are in `actions`.
  void exhaust(const TestCase& test_case, u32 depth, std::string_view actions);
  /// Runs the random schedule of `seed`. Returns false if it fails.
  bool sample(const TestCase& test_case, u64 seed, Focus focus = {});

  void follow(const Run& script, std::ostream* trace = nullptr);

  /// Discards each run that exceeds `kMaxStep` also with the mutation of `site` removed. It is a
  /// long run, and says nothing about the mutant.
  void set_mutated_site(AccessSite& site) { mutated_site_ = &site; }

  [[nodiscard]] u64 schedules() const { return schedules_; }
  [[nodiscard]] bool has_failed() const { return !failures_.empty(); }
  /// Whether any failure violates a guarantee, and not only an ordering rule.
  [[nodiscard]] bool has_guarantee_violation() const { return has_guarantee_violation_; }

  struct Counterexample {
    std::string replay;
    std::string message;
  };
  /// Returns the shortest guarantee violation, or else the shortest order violation.
  [[nodiscard]] Counterexample get_counterexample() const;
  /// Prints each distinct failure with its minimized schedule.
  void print_failures() const;

 private:
  struct Failure {
    u64 count = 0;
    bool violates_guarantee = false;
    TestCase test_case{};
    Schedule schedule;
  };

  bool run(const TestCase& test_case, const Plan& plan, Scheduler& scheduler,
           std::ostream* trace = nullptr);
  static std::string shrink(const std::string& message, const Failure& failure);
  void extend(const TestCase& test_case, const Plan& plan, Schedule& schedule, u32 depth,
              std::string_view actions);

  [[nodiscard]] bool is_long_without_mutation(const Plan& plan, const Schedule& schedule) const;

  AccessSite* mutated_site_ = nullptr;
  u64 schedules_ = 0;
  bool has_guarantee_violation_ = false;
  std::map<std::string, Failure> failures_;
};

}  // namespace weir::model_checker
