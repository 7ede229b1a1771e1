#pragma once

// The deduplication index: the latest ids' 128-bit hashes in a circular log, chained per bucket
// from newest to oldest. Nothing is deleted: a lookup stops where the chain leaves `dedup_window`.
//
// D1  An id is indexed before the next position is filled, by its producer or by a helper (L1). So
//     one id is indexed at a time, and all helpers write the same values.
// D2  Each write is a compare-and-swap from a value that was loaded while the count was unchanged.
//     Every value includes the count, so none recurs and a delayed helper changes nothing.
// D3  A negative lookup is valid only for a push at a tail that was found before the lookup.

#include "protocol/common.hpp"

namespace weir::protocol {

[[nodiscard]] bool is_duplicate_id(const Segment& queue, IdHash hash);

/// Returns the id hash stored in `record`, or an arbitrary value if the record has been reclaimed.
[[nodiscard]] IdHash read_id_hash(const Segment& queue, Units record);

/// Indexes the id of the item admitted at `position`. Idempotent. With `known_hash`, it does not
/// read `record`.
void index_id(const Segment& queue, Position position, Units record,
              std::optional<IdHash> known_hash = {});

}  // namespace weir::protocol
