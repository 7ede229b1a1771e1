// jobs_bench rate STORE JOBS TENANTS   prints: jobs/s, enqueues/s, the processor's peak MB
// jobs_bench latency STORE             prints: p50 and p99 in microseconds, commit to handler
// Jobs do nothing, in one linked worker process. Every commit is durable.

#include <algorithm>
#include <filesystem>
#include <format>
#include <fstream>
#include <print>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "weir/jobs.hpp"

namespace {

namespace jobs = weir::jobs;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::vector<jobs::Pool> make_pools() {
  const jobs::Pool shared{.type = "noop",
                          .command = {std::filesystem::read_symlink("/proc/self/exe"), "worker"},
                          .linked = true};
  jobs::Pool other = shared;  // No worker runs this tenant's jobs: see add-backlog.
  other.tenant = "other";
  other.count = 0;
  return {shared, other};
}

std::int64_t count_done_jobs(const jobs::Store& store) {
  const auto counts = store.counts();
  const auto done = std::ranges::find(counts, jobs::State::done, &jobs::Count::state);
  return done == counts.end() ? 0 : done->jobs;
}

double read_peak_megabytes() {
  std::ifstream status{"/proc/self/status"};
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  double kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024 / 1e6;
}

/// From before the processor starts until the last result is committed.
void measure_rate(const jobs::Store& store, std::int64_t count, std::int64_t tenant_count) {
  const std::int64_t expected_count = count_done_jobs(store) + count;
  auto start = Clock::now();
  std::vector<jobs::NewJob> batch;
  for (std::int64_t index = 0; index < count; ++index) {
    batch.push_back(
        {"noop", "", {.tenant = "live" + std::to_string(index * tenant_count / count)}});
    if (batch.size() < 10'000 && index + 1 < count) continue;
    store.enqueue(batch);
    batch.clear();
  }
  const double enqueue_seconds = seconds_since(start);

  start = Clock::now();
  jobs::Processor processor{store, make_pools()};
  const std::jthread thread{[&](const std::stop_token& stop) { processor.run(stop); }};
  while (count_done_jobs(store) < expected_count && seconds_since(start) < 120)
    std::this_thread::sleep_for(20ms);
  const double run_seconds = seconds_since(start);
  if (const std::int64_t done_count = count_done_jobs(store); done_count != expected_count) {
    throw std::runtime_error(
        std::format("{} jobs are done, expected {}", done_count, expected_count));
  }
  const auto total = static_cast<double>(count);
  std::println("{:.0f} {:.0f} {:.0f}", total / run_seconds, total / enqueue_seconds,
               read_peak_megabytes());
}

void measure_latency(const jobs::Store& store) {
  jobs::Processor processor{store, make_pools()};
  const std::jthread thread{[&](const std::stop_token& stop) { processor.run(stop); }};
  std::vector<double> micros;
  for (int round = 0; round < 200; ++round) {
    const jobs::JobId id = store.enqueue("noop", "clock").id;
    const Clock::time_point committed = Clock::now();
    std::this_thread::sleep_for(5ms);  // Keeps `wait` from delaying the job.
    const auto job = store.wait(id, {.timeout = 30s});
    const Clock::time_point handler_start{Clock::duration{std::stoll(job->result)}};
    micros.push_back(std::chrono::duration<double, std::micro>(handler_start - committed).count());
  }
  std::ranges::sort(micros);
  std::println("{:.0f} {:.0f}", micros[micros.size() / 2], micros[micros.size() * 99 / 100]);
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> arguments{argv + 1, argv + argc};
  if (arguments.size() == 1 && arguments[0] == "worker") {
    jobs::serve([](const jobs::Job& job) {
      if (job.payload.empty()) return jobs::ok();
      return jobs::ok(std::to_string(Clock::now().time_since_epoch().count()));
    });
  } else if (arguments.size() == 4 && arguments[0] == "rate") {
    measure_rate(jobs::Store::open(arguments[1]), std::stoll(arguments[2]),
                 std::stoll(arguments[3]));
  } else if (arguments.size() == 2 && arguments[0] == "latency") {
    measure_latency(jobs::Store::open(arguments[1]));
  } else {
    std::println(stderr, "usage: jobs_bench rate STORE JOBS TENANTS | latency STORE");
    return 2;
  }
}
