#pragma once

#include <chrono>
#include <cstddef>
#include <stop_token>
#include <vector>

namespace weir::cli {

/// Each measurement runs between this process and a child, over temporary queues.
struct BenchOptions {
  std::size_t size = 64;
  std::chrono::nanoseconds duration = std::chrono::seconds{1};
  std::stop_token stop{};
};

/// Returns acked items per second, with `batch_size` items per push and pop.
[[nodiscard]] double measure_throughput(const BenchOptions& options, std::size_t batch_size);

/// Returns the round-trip latencies in ascending order.
[[nodiscard]] std::vector<std::chrono::nanoseconds> measure_round_trips(const BenchOptions& options,
                                                                        bool busy_poll);

}  // namespace weir::cli
