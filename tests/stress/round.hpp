#pragma once

#include <cstdint>

#include "stress/event_counts.hpp"
#include "stress/scenario.hpp"

namespace weir::stress {

/// Creates a queue, kills some peers, then drains and audits it. Throws on a violation.
void run_round(Scenario scenario, std::uint64_t seed, EventCounts& totals);

}  // namespace weir::stress
