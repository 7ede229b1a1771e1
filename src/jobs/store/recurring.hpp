#pragma once

#include <functional>
#include <string_view>

#include "store/database.hpp"

namespace weir::jobs {

/// Enqueues one job for each due schedule, up to a batch limit. The same commit advances each next
/// firing past `now`, so an instant fires once however many processors there are, and missed
/// instants are coalesced.
void fire_due_schedules(Database& database, Micros now,
                        const std::function<void(std::string_view)>& log);

/// When the next recurring job is due, or `kNever`.
[[nodiscard]] Micros get_next_schedule_time(Database& database);

}  // namespace weir::jobs
