#pragma once

// Loading libpq takes several times as long as a whole queue command, so the CLI is linked twice.
// `weir-jobs` has every command, and defines these functions in job_support_linked.cpp. `weir` has
// no job commands, and execs `weir-jobs` for them, in job_support_exec.cpp.

#include <string>

#include "inspect/metric_set.hpp"

namespace weir::cli {

inline constexpr const char* kJobsSummary = "Add and manage durable jobs";
inline constexpr const char* kRunSummary = "Run the job workers that a file lists";

/// Call it before parsing `argv`. If it returns, this executable can run that command line.
void prepare_job_commands(char** argv);

void add_job_metrics(MetricSet& metrics, const std::string& location);

}  // namespace weir::cli
