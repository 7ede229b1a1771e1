#include <unistd.h>

#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <print>

#include "bench/measure.hpp"
#include "common/command.hpp"
#include "common/json.hpp"
#include "common/signal_watcher.hpp"

namespace weir::cli {
namespace {

using Latencies = std::vector<std::chrono::nanoseconds>;

constexpr auto kPercentiles = std::to_array<std::pair<const char*, double>>(
    {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p99.9", 0.999}, {"max", 1}});

std::chrono::nanoseconds get_percentile(const Latencies& sorted, double quantile) {
  const double rank = std::ceil(quantile * static_cast<double>(sorted.size()));
  return sorted.at(static_cast<std::size_t>(rank) - 1);
}

/// Maps each bucket's exclusive upper bound, a power of two in nanoseconds, to its sample count.
std::map<std::int64_t, std::size_t> build_histogram(const Latencies& latencies) {
  std::map<std::int64_t, std::size_t> buckets;
  for (const auto latency : latencies) {
    ++buckets[std::int64_t{1} << std::bit_width(static_cast<std::uint64_t>(latency.count()))];
  }
  return buckets;
}

std::string format_latencies(const Latencies& latencies) {
  constexpr std::size_t kBarWidth = 40;
  std::string text;
  for (const auto& [name, quantile] : kPercentiles) {
    text +=
        std::format("  {} {}", name, base::format_duration(get_percentile(latencies, quantile)));
  }
  text += "\n";
  for (const auto& [upper_bound, count] : build_histogram(latencies)) {
    text += std::format(
        "  < {:>7} {:>10} {}\n", base::format_duration(std::chrono::nanoseconds{upper_bound}),
        format_count(count), std::string(count * kBarWidth / latencies.size(), '#'));
  }
  return text;
}

Json latencies_to_json(const Latencies& latencies) {
  Json json{{"count", latencies.size()}};
  for (const auto& [name, quantile] : kPercentiles) {
    json[std::format("{}_ns", name)] = get_percentile(latencies, quantile).count();
  }
  for (const auto& [upper_bound, count] : build_histogram(latencies)) {
    json["histogram"].push_back({{"below_ns", upper_bound}, {"count", count}});
  }
  return json;
}

struct BenchCommand {
  static constexpr std::size_t kBatchSize = 256;

  BenchOptions options;
  bool json = false;

  Json results;
  int step = 0;

  void declare_options(Command command) {
    command.add_size("--size", options.size, "Item size (default 64)");
    command.add_duration("--duration", options.duration,
                         "For each of four measurements (default 1s)");
    command.add_json_flag(json);
    command.set_examples({"weir bench", "weir bench --size 64K --duration 5s --json"});
  }

  ExitCode run() {
    SignalWatcher signals;
    options.stop = signals.stop_token();
    results["size"] = options.size;
    if (!json)
      write_stdout(
          std::format("Items of {} between two processes\n", base::format_size(options.size)));

    for (const bool batched : {false, true}) {
      const char* title = batched ? "Throughput, in batches" : "Throughput, one item per call";
      const double rate = run_measurement(
          title, signals, [&] { return measure_throughput(options, batched ? kBatchSize : 1); });
      results["items_per_second"][batched ? "batched" : "single"] = rate;
      const auto bytes = static_cast<std::uint64_t>(rate * static_cast<double>(options.size));
      print_result(title,
                   std::format("  {}, {}/s\n", base::format_rate(rate), base::format_size(bytes)));
    }
    for (const bool busy_poll : {false, true}) {
      const char* title = busy_poll ? "Round trip, busy polling" : "Round trip, default waiting";
      const Latencies latencies =
          run_measurement(title, signals, [&] { return measure_round_trips(options, busy_poll); });
      results["round_trip"][busy_poll ? "busy_poll" : "default"] = latencies_to_json(latencies);
      print_result(title, format_latencies(latencies));
    }
    if (json) print_json(results);
    return ExitCode::success;
  }

  /// Calls `measure`, showing a progress line if stderr is a terminal.
  template <class Measure>
  std::invoke_result_t<Measure> run_measurement(const char* title, SignalWatcher& signals,
                                                Measure measure) {
    const bool show_progress = ::isatty(STDERR_FILENO) != 0;
    const std::string line = std::format("[{}/4] {}...", ++step, title);
    if (show_progress) std::print(stderr, "{}", line);
    auto result = measure();
    if (show_progress) std::print(stderr, "\r{:{}}\r", "", line.size());
    signals.reraise_signal();
    return result;
  }

  void print_result(const char* title, const std::string& text) const {
    if (!json) write_stdout(std::format("\n{}\n{}", apply_style(Style::heading, title), text));
  }
};

const CommandRegistrar<BenchCommand> bench_command{
    "bench", "Measure throughput and latency on this machine"};

}  // namespace
}  // namespace weir::cli
