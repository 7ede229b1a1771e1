#pragma once

// Operations on dead letters. They need no peer slot. The caller holds the lock of
// `kMaintenanceGeneration`, which excludes other callers and lets peers detect its crash.

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "protocol/common.hpp"

namespace weir::protocol {

struct DeadLetter {
  Position position;
  u32 index;
};

/// The positions to act on. No value means all.
using Selection = std::optional<std::span<const Position>>;

/// The selected dead letters, in order of position.
[[nodiscard]] std::vector<DeadLetter> find_dead_letters(const Segment& queue, Selection selection);

/// Returns how many it requeued. Throws, and changes nothing, if a selected dead letter would
/// overtake an unselected one of its key.
std::size_t requeue_dead_letters(const Segment& queue, Selection selection = {});

/// Returns how many of `letters` were still dead.
std::size_t purge_dead_letters(const Segment& queue, std::span<const DeadLetter> letters);

}  // namespace weir::protocol
