// A row is one timed run of one workload on one transport, named family/workload/transport.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "harness/process.hpp"

namespace bench {

/// The results of a row, by name. Times are in nanoseconds. Every row has `ns`: the time per item,
/// or the median of its samples.
using Measurements = std::map<std::string, double>;

/// Registers a row with Google Benchmark. A row that throws is reported, and fails the program.
void add_row(const std::string& name, std::function<Measurements()> run);

/// The duration of each row's measurement: `--seconds`.
Nanos get_row_duration();

/// `ns` (the median), `p99`, `p999` and `samples`.
Measurements compute_percentiles(std::span<float> samples);

/// The latency floor: the round-trip time of a ping-pong over two cache lines between the two
/// cores. It shows their current distance, which a hypervisor may change at any time.
double measure_floor();

void add_headline_rows();
void add_dispatch_rows();
void add_stage_rows();
void add_parameter_sweep_rows();
void add_single_process_rows();
void add_recovery_rows();
void add_command_rows();

}  // namespace bench
