#pragma once

#include "format/segment.hpp"

namespace weir::detail {

/// Copies the items, attempts, retry times, dead letters, ids, subscriptions and counters of
/// `source` into the empty queue `target`, which has the same mode and `first_sequence`.
///
/// `source` must be a private mapping of a queue whose peers are all dead: this recovers them.
/// Throws if the content exceeds an option of `target`. Returns the position after the last item.
format::Position copy_queue(const format::Segment& source, const format::Segment& target);

}  // namespace weir::detail
