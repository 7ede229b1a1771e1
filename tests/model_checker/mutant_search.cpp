#include "mutant_search.hpp"

#include <algorithm>

namespace weir::model_checker {

bool MutantSearch::is_detected() const {
  // A skipped write also removes its synchronization, so an order violation proves nothing there.
  const bool order_counts = site_.mutation != Mutation::skip || site_.is_fence();
  return order_counts ? search_.has_failed() : search_.has_guarantee_violation();
}

bool MutantSearch::is_done() const {
  return search_.has_guarantee_violation() ||
         (is_detected() && search_.schedules() >= min_schedules_);
}

template <class Range>
const auto& MutantSearch::pick_from(const Range& range) {
  return *std::next(range.begin(), random_.next_below(static_cast<u32>(range.size())));
}

/// A change to the protocol shifts the step ids of a recorded schedule by a few accesses.
void MutantSearch::try_shifted(Run recorded) {
  std::array<u32, kMaxFibers> shifts{};
  const auto size = static_cast<u32>(recorded.schedule.size());
  for (ScheduleDeviation& deviation : recorded.schedule) {
    u32& shift = shifts.at(deviation.step_id.fiber);
    if (random_.next_below(size) < 2) shift += random_.next_below(9) - 4;
    deviation.step_id.count += shift;
  }
  search_.follow(recorded);
}

void MutantSearch::try_each_kill(const TestCase& test_case) {
  if (test_case.scenario->is_fixed() && kill_tested_.insert(test_case.name()).second) {
    search_.exhaust(test_case, 1, "k");
  }
}

void MutantSearch::try_sample(const Run* recorded) {
  CandidateRun run = pick_from(pick_from(coverage_.candidates).second);
  if (random_.one_in(2)) run.seed = random_.next();
  if (recorded != nullptr && random_.one_in(3)) run = {recorded->test_case, random_.next()};
  run.focus_seed = random_.next();
  // A weaker memory order is unlikely to violate a guarantee in a run with no order violation.
  if (!order_violations_.empty() && !random_.one_in(3))
    run = pick_from(pick_from(order_violations_).second);

  if (search_.sample(run.test_case, run.seed, {&site_, run.focus_seed, random_.next()})) return;
  std::vector<CandidateRun>& known = order_violations_[run.test_case.scenario->name];
  if (!std::ranges::contains(known, run.focus_seed, &CandidateRun::focus_seed))
    known.push_back(run);
}

bool MutantSearch::run(std::span<const Run* const> similar, u64 max_schedules) {
  random_ = RandomGenerator{site_.hash + max_schedules};
  for (const auto runs : {similar, std::span{coverage_.recorded}}) {
    for (const Run* recorded : runs) {
      if (!is_done()) search_.follow(*recorded);
    }
  }
  for (const Run& fixed :
       list_default_runs()) {  // These may reach the site only during their setup.
    if (!is_done()) search_.follow(fixed);
  }
  const bool skips = site_.mutation == Mutation::skip;
  if (skips && !similar.empty() && !is_done()) try_each_kill(similar[0]->test_case);
  for (u32 round = 1; !is_done() && search_.schedules() < max_schedules; ++round) {
    const Run* recorded = similar.empty()     ? nullptr
                          : random_.one_in(3) ? pick_from(similar)
                                              : similar[0];
    if (recorded != nullptr && round % (round < 1000 ? 2 : 16) == 0) {
      try_shifted(*recorded);
    } else if (skips && round % 500 == 1 && round > 1) {
      try_each_kill(pick_from(pick_from(coverage_.candidates).second).test_case);
    } else {
      try_sample(recorded);
    }
  }
  return is_detected();
}

}  // namespace weir::model_checker
