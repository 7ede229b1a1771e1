#pragma once

#include "protocol/common.hpp"
#include "weir/info.hpp"

namespace weir::protocol {

/// Fills in every member except `path`. It writes to the queue only as any
/// reader of the ring does: to move the boundary of a closing exclusive ring (E1).
[[nodiscard]] QueueInfo inspect(const Segment& queue, const InfoOptions& options);

}  // namespace weir::protocol
