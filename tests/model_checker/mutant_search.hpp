#pragma once

// The search for a schedule that fails with one mutation applied.

#include <set>

#include "search.hpp"

namespace weir::model_checker {

/// A random run that reached a site. `focus_seed` determines the run from that site on.
struct CandidateRun {
  TestCase test_case;
  u64 seed;
  u64 focus_seed = 0;
};
/// By scenario name, so that each scenario gets an equal share of the search.
using CandidateRuns = std::map<std::string_view, std::vector<CandidateRun>>;

/// The runs of the unmutated protocol that reach one site.
struct SiteCoverage {
  CandidateRuns candidates;
  std::vector<const Run*> recorded;
};

class MutantSearch {
 public:
  /// `site` is already mutated. An order violation ends the search only after `min_schedules`.
  MutantSearch(AccessSite& site, const SiteCoverage& coverage, u64 min_schedules)
      : site_(site), coverage_(coverage), min_schedules_(min_schedules) {
    search_.set_mutated_site(site);
  }

  /// `similar` are the recorded runs of mutants on the same field, with this mutant's own first.
  /// Returns false if the mutant survives `max_schedules`.
  bool run(std::span<const Run* const> similar, u64 max_schedules);
  [[nodiscard]] const Search& search() const { return search_; }

 private:
  [[nodiscard]] bool is_detected() const;
  [[nodiscard]] bool is_done() const;
  template <class Range>
  const auto& pick_from(const Range& range);
  void try_shifted(Run recorded);
  void try_each_kill(const TestCase& test_case);
  void try_sample(const Run* recorded);

  const AccessSite& site_;
  const SiteCoverage& coverage_;
  u64 min_schedules_;
  RandomGenerator random_{0};
  Search search_;
  CandidateRuns order_violations_;
  std::set<std::string> kill_tested_;
};

}  // namespace weir::model_checker
