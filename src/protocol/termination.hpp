#pragma once

// Decides whether a consumer that has nothing to deliver should stop waiting.

#include "protocol/fetcher.hpp"
#include "protocol/waiter.hpp"

namespace weir::protocol {

/// Whether the consumer already has entries for a batch, and is waiting for more.
enum class Batching : bool { no, yes };

/// Returns `closed` if the queue is closed and drained, and throws if the wait can never end.
/// Otherwise adds to `condition` the events that could change the answer or provide an item.
AttemptResult check_termination(const Fetcher& fetcher, Batching batching,
                                WaitCondition& condition);

}  // namespace weir::protocol
