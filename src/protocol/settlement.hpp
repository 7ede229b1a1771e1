#pragma once

// What a consumer does with a delivered entry, other than the inline ack. For any of its threads.

#include <optional>

#include "protocol/pending_entries.hpp"

namespace weir::protocol {

/// A nack or a release, by the holder `self` of group `group`. A nack delays the retry by `delay`,
/// which defaults to the queue's schedule.
void requeue_entry(const Segment& queue, PeerId self, u32 group, PendingEntry& entry,
                   CountAttempt count_attempt, std::optional<os::Time> delay = {});

/// Tells whoever can claim it that the entry at `index` has left `holder` with `state`.
void notify_settlement(const Segment& queue, PeerId holder, u32 group, u32 index, EntryState state);

/// In a dispatched queue, makes `consumer` examine the entry at `index` before its next delivery.
void notify_consumer(const Segment& queue, PeerId consumer, u32 index);

/// Whether `holder` has a message that it has not settled. It scans every entry.
[[nodiscard]] bool has_unsettled_messages(const Segment& queue, PeerId holder);

}  // namespace weir::protocol
