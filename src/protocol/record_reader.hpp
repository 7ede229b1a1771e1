#pragma once

// Copies items that the caller does not hold, and whose memory may be reused during the copy.

#include <optional>

#include "protocol/common.hpp"
#include "weir/info.hpp"

namespace weir::protocol {

/// The labels and the first `max_bytes` of the record, or nothing if its header is not valid. The
/// caller then checks that the item still exists.
[[nodiscard]] std::optional<ItemInfo> copy_record(const Segment& queue, Units record,
                                                  std::size_t max_bytes);

/// The item at `position` in the entry at `index`, or nothing if it has left that entry.
[[nodiscard]] std::optional<ItemInfo> copy_pending_item(const Segment& queue, u32 index,
                                                        Position position, std::size_t max_bytes);

}  // namespace weir::protocol
