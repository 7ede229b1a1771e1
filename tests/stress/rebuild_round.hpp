#pragma once

// Rounds that kill the process that rebuilds a queue file. After each kill the queue must be the
// old one or the new one, whole, and the next rebuild or removal must leave no other file. Both
// throw on a violation.

#include <cstdint>

#include "stress/event_counts.hpp"

namespace weir::stress {

void run_resize_round(std::uint64_t seed, EventCounts& totals);
void run_migration_round(std::uint64_t seed, EventCounts& totals);

}  // namespace weir::stress
