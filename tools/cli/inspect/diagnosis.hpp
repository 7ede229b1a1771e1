#pragma once

#include <string>
#include <vector>

#include "inspect/process_table.hpp"
#include "weir/info.hpp"

namespace weir::cli {

struct Diagnosis {
  std::string cause;     ///< An identifier for scripts, such as "no_consumer".
  std::string text;      ///< Such as "full: 3 producers parked for 12 s; no consumer is attached".
  bool stalled = false;  ///< Items waited in both snapshots, and none was dequeued.
  /// A consumer with no ack timeout has held an item for over a second, and none was dequeued.
  bool has_stuck_holder = false;
  std::vector<ConsumerInfo> consumers;  ///< The consumers that block the queue.
};

/// Determines what a queue is blocked on, from two snapshots.
[[nodiscard]] Diagnosis diagnose(const QueueInfo& before, const QueueInfo& after,
                                 const ProcessTable& processes);

}  // namespace weir::cli
