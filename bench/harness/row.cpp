#include "harness/row.hpp"

#include <benchmark/benchmark.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <print>
#include <string_view>
#include <utility>

namespace bench {
namespace {

double seconds_per_row = 0.2;
bool any_row_failed = false;

void run_row(benchmark::State& state, const std::function<Measurements()>& run) {
  for ([[maybe_unused]] auto iteration : state) {
    try {
      const double floor_before = measure_floor();
      Measurements measurements = run();
      // Keep the floors that the row measured itself, which are closer to its timed interval.
      if (measurements.emplace("floor_before", floor_before).second) {
        measurements["floor_after"] = measure_floor();
      }
      state.SetIterationTime(measurements.at("ns") / 1e9);
      for (const auto& [name, value] : measurements) state.counters[name] = value;
    } catch (const std::exception& error) {
      any_row_failed = true;
      state.SkipWithError(error.what());
      break;
    }
  }
}

void print_help() {
  std::println("--seconds=S: the measurement time of each row (default {})", seconds_per_row);
  benchmark::PrintDefaultHelp();
}

bool parse_seconds(std::string_view argument) {
  constexpr std::string_view kFlag = "--seconds=";
  if (!argument.starts_with(kFlag)) return false;
  char* end = nullptr;
  seconds_per_row = std::strtod(argument.data() + kFlag.size(), &end);
  return *end == '\0' && seconds_per_row >= 0.001 && seconds_per_row <= 60;
}

// Each peer holds a file descriptor, and some rows attach more than 1,000 peers.
void raise_descriptor_limit() {
  rlimit limit{};
  check_call(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  limit.rlim_cur = limit.rlim_max;
  check_call(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

}  // namespace

void add_row(const std::string& name, std::function<Measurements()> run) {
  benchmark::RegisterBenchmark(
      name.c_str(), [run = std::move(run)](benchmark::State& state) { run_row(state, run); })
      ->Iterations(1)
      ->UseManualTime();
}

Nanos get_row_duration() {
  return std::chrono::duration_cast<Nanos>(std::chrono::duration<double>{seconds_per_row});
}

Measurements compute_percentiles(std::span<float> samples) {
  require(!samples.empty(), "no sample was taken");
  const auto count = static_cast<double>(samples.size());
  const auto get_quantile = [&](double fraction) {
    const auto nth = samples.begin() + static_cast<std::ptrdiff_t>(fraction * count);
    std::ranges::nth_element(samples, nth);
    return static_cast<double>(*nth);
  };
  return {{"ns", get_quantile(0.5)},
          {"p99", get_quantile(0.99)},
          {"p999", get_quantile(0.999)},
          {"samples", count}};
}

double measure_floor() {
  constexpr int kTripsPerSample = 50;
  constexpr int kSamples = 41;
  constexpr int kTrips = kTripsPerSample * kSamples;
  alignas(kFalseSharingRange) std::atomic<int> ping{0};
  alignas(kFalseSharingRange) std::atomic<int> pong{0};

  pin_thread(Core::second);
  std::thread echo{[&] {
    for (int trip = 1; trip <= kTrips; ++trip) {
      while (ping.load(std::memory_order_acquire) != trip) cpu_relax();
      pong.store(trip, std::memory_order_release);
    }
  }};
  pin_thread(Core::first);
  std::vector<float> samples;
  for (int trip = 0; trip < kTrips;) {
    const auto start = Clock::now();
    for (int n = 0; n < kTripsPerSample; ++n) {
      ping.store(++trip, std::memory_order_release);
      while (pong.load(std::memory_order_acquire) != trip) cpu_relax();
    }
    samples.push_back(static_cast<float>(nanos_between(start, Clock::now()) / kTripsPerSample));
  }
  echo.join();
  pin_thread(Core::either);
  return compute_percentiles(samples).at("ns");
}

}  // namespace bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv, bench::print_help);
  for (const char* argument : std::span{argv + 1, argv + argc}) {
    if (!bench::parse_seconds(argument)) {
      std::println(
          stderr,
          "weir_bench: expected --seconds=0.001 to 60, or a --benchmark_ option, but got {}",
          argument);
      return 2;
    }
  }
  bench::raise_descriptor_limit();
  bench::add_headline_rows();
  bench::add_recovery_rows();
  bench::add_dispatch_rows();
  bench::add_command_rows();
  bench::add_parameter_sweep_rows();
  bench::add_single_process_rows();
  bench::add_stage_rows();
  const std::size_t row_count = benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return row_count == 0 || bench::any_row_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
