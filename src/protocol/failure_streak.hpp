#pragma once

// Back-pressure during an outage. A group's failure streak counts the items that have failed, or
// been blocked behind a failure, since its last ack and that are still unfinished.
//
// F1  From `Config::failure_threshold` items on, a streak counts against the capacity. Any ack ends
//     it, so failures among successes never slow a producer.
// F2  The count is approximate. An item is added before its state changes and removed after, and
//     `recount_failures` bounds the count by the entries, after every crash and periodically. So an
//     excess never parks a producer permanently.

#include "protocol/common.hpp"

namespace weir::protocol {

/// The streak of `group`. In a dispatched queue, all consumers share the dispatcher's.
[[nodiscard]] inline Atomic<FailureStreak>& get_failure_streak(const Segment& queue, u32 group) {
  return queue.group(queue.mode() == Mode::broadcast ? group : 0).failure_streak;
}

[[nodiscard]] inline FailureStreak load_failure_streak(const Segment& queue, u32 group) {
  return get_failure_streak(queue, group).load();
}

/// Returns the new streak.
FailureStreak add_failure(const Segment& queue, u32 group);
/// These three admit the parked producers for which they free capacity.
void remove_failure(const Segment& queue, u32 group);
void end_failure_streak(const Segment& queue, Atomic<FailureStreak>& streak);
void recount_failures(const Segment& queue);

/// How much of the capacity the streak of `group` occupies.
[[nodiscard]] u64 get_failure_charge(const Segment& queue, u32 group);

/// Lowers the admission limit `limit` by the failure streaks.
[[nodiscard]] Position apply_failure_charges(const Segment& queue, Position limit);

}  // namespace weir::protocol
