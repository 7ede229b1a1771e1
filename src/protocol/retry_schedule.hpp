#pragma once

// The delay before a nacked item is delivered again.

#include "protocol/common.hpp"

namespace weir::protocol {

/// The delay after failed attempt number `attempt`, from 1. It is `backoff`, times 6 for each
/// earlier attempt, at most `max_backoff`, less up to 15% of jitter that `position` seeds.
[[nodiscard]] os::Time compute_retry_delay(const Config& config, u32 attempt, Position position);

/// The sum of all delays of one item, without jitter, up to `limits::kDelay`.
[[nodiscard]] os::Time compute_retry_cycle(const Config& config);

}  // namespace weir::protocol
