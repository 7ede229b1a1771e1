#pragma once

// Counts of what a run exercised. Each scenario requires some of them to be nonzero.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

namespace weir::stress {

enum class Event : std::uint8_t {
  kill,
  busy_kill,  ///< A `kill` that the target sent itself during a queue operation.
  stop,
  item,
  takeover,               ///< A delivery of an item whose holder had been killed.
  duplicate_push,         ///< A retry of a push that had been admitted.
  delayed_retry,          ///< A delivery that followed a nack with a nonzero delay.
  outage_park,            ///< An outage whose failure streak parked the producers.
  late_ack,               ///< An ack that returned false.
  timeout_extension,      ///< An `extend_timeout` that returned true.
  stuck_holder_takeover,  ///< An ack of an item that a live consumer still held.
  eviction,               ///< A snapshot with an evicted consumer.
  blocked_key,            ///< A snapshot with an item behind a retry of its key.
  dead_follower,          ///< A snapshot with an item that followed a dead letter of its key.
  requeued_dead_letter,
  dispatcher_kill,
  drop,
  dropped_retry,            ///< A drop of an item that had been nacked.
  stopped_viewer_overflow,  ///< Over `capacity` pushes past a stopped `keep_latest` consumer.
  finish_kill,              ///< A `kill` inside `Producer::finish`.
  automatic_close,          ///< A close by `expected_producers`.
  old_file,                 ///< A killed rebuild that left the old queue.
  new_file,                 ///< A killed rebuild that left the new queue.
  staging_file,             ///< A killed rebuild that left its staging file.
};

inline constexpr auto kEventNames = std::to_array<std::string_view>({"kills",
                                                                     "busy_kills",
                                                                     "stops",
                                                                     "items",
                                                                     "takeovers",
                                                                     "duplicate_pushes",
                                                                     "delayed_retries",
                                                                     "outage_parks",
                                                                     "late_acks",
                                                                     "timeout_extensions",
                                                                     "stuck_holder_takeovers",
                                                                     "evictions",
                                                                     "blocked_keys",
                                                                     "dead_followers",
                                                                     "requeued_dead_letters",
                                                                     "dispatcher_kills",
                                                                     "drops",
                                                                     "dropped_retries",
                                                                     "stopped_viewer_overflows",
                                                                     "finish_kills",
                                                                     "automatic_closes",
                                                                     "old_files",
                                                                     "new_files",
                                                                     "staging_files"});
static_assert(kEventNames.size() == std::to_underlying(Event::staging_file) + 1);

/// It may be placed in shared memory.
class EventCounts {
 public:
  void add(Event event, std::uint64_t count = 1) { counts_.at(std::to_underlying(event)) += count; }
  void add_all(const EventCounts& other) {
    for (std::size_t index = 0; index < counts_.size(); ++index) {
      counts_.at(index) += other.counts_.at(index);
    }
  }
  [[nodiscard]] std::uint64_t get(Event event) const {
    return counts_.at(std::to_underlying(event));
  }

 private:
  std::array<std::atomic<std::uint64_t>, kEventNames.size()> counts_{};
};

}  // namespace weir::stress
