#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "stress/event_counts.hpp"

namespace weir::stress {

enum class Scenario : std::uint8_t {
  // One `Topology` each, with immediate retries.
  shared,
  drop_oldest,
  named,
  unnamed,
  demand,
  broadcast,
  partition,
  scoped,
  // One feature each, on the topologies that support it.
  retry,         ///< Back-off and outages.
  ack_timeout,   ///< Slow, stuck and stopped holders.
  key_order,     ///< `Partition` with retries, dead letters and evictions.
  keep_latest,   ///< Two `keep_latest` subscriptions and a lossless one.
  drop_retries,  ///< `Overflow::drop_oldest` with retries and dead letters.
  expected_producers,
  // Kills of a process that rebuilds the queue file.
  resize,
  migration,
};

inline constexpr auto kScenarioNames = std::to_array<std::string_view>(
    {"shared", "drop_oldest", "named", "unnamed", "demand", "broadcast", "partition", "scoped",
     "retry", "ack_timeout", "key_order", "keep_latest", "drop_retries", "expected_producers",
     "resize", "migration"});

/// The events without which a run of `scenario` has not tested its subject.
inline std::vector<Event> get_required_events(Scenario scenario) {
  using enum Event;
  switch (scenario) {
    case Scenario::shared:
    case Scenario::named:
      return {takeover};
    case Scenario::drop_oldest:
      return {takeover, drop};
    case Scenario::unnamed:
      return {busy_kill};
    case Scenario::broadcast:
      return {dispatcher_kill};
    case Scenario::demand:
    case Scenario::partition:
    case Scenario::scoped:
      return {takeover, dispatcher_kill};
    case Scenario::retry:
      return {takeover, delayed_retry, outage_park};
    case Scenario::ack_timeout:
      return {late_ack, timeout_extension, stuck_holder_takeover};
    case Scenario::key_order:
      return {delayed_retry,        blocked_key, dead_follower,
              requeued_dead_letter, eviction,    dispatcher_kill};
    case Scenario::keep_latest:
      return {drop, dropped_retry, stopped_viewer_overflow};
    case Scenario::drop_retries:
      return {drop, dropped_retry, delayed_retry};
    case Scenario::expected_producers:
      return {finish_kill, automatic_close};
    case Scenario::resize:
    case Scenario::migration:
      return {old_file, new_file, staging_file};
  }
  std::unreachable();
}

}  // namespace weir::stress
