#include <map>

#include "jobs/job_support.hpp"
#include "jobs/subcommand.hpp"

namespace weir::cli {

void prepare_job_commands(char** /*argv*/) {}

// Emits every state of a known type, so that a series does not disappear when its count is zero.
void add_job_metrics(MetricSet& metrics, const std::string& location) {
  std::map<std::string, std::map<jobs::State, std::int64_t>> by_type;
  for (const jobs::Count& count : jobs::Store::open(location, {.create = false}).counts()) {
    by_type[count.type][count.state] = count.jobs;
  }
  for (auto& [type, by_state] : by_type) {
    for (const jobs::State state : kJobStates) {
      metrics.add_sample("weir_jobs", "Jobs in the store.",
                         {{"type", type}, {"state", std::string{to_string(state)}}},
                         by_state[state]);
    }
  }
}

}  // namespace weir::cli
