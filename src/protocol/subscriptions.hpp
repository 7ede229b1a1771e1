#pragma once

// Broadcast subscriptions. Each is a group with its own head, and `min_consumer_position` follows
// the lowest head.
//
// S1  A subscription's next item is at the greater of its head and `min_consumer_position`, which
//     passes a live head only to drop an item.
// S2  A new subscriber stores its head and then changes the `min_consumer_position` word, so a
//     value that was computed without that head can no longer be stored.
// S3  A subscription that ends becomes vacant, and is cleared only while another is live. So the
//     last one keeps its head and its requeued items for the next subscriber to adopt.

#include <optional>
#include <string_view>

#include "protocol/common.hpp"

namespace weir::protocol {

/// The `keep_latest` of the subscription in `group`, or of a later one. It pairs with the store in
/// `subscribe`.
[[nodiscard]] inline u64 load_keep_latest(const Group& group) {
  return group.keep_latest.load();
}

/// The value to which `min_position` could advance in a broadcast queue. It writes nothing.
[[nodiscard]] Position find_slowest_head(const Segment& queue, Position min_position);

/// Brings the lowest position that counts against the capacity up to date, in any mode.
Position advance_min_position(const Segment& queue);

[[nodiscard]] std::optional<u32> find_subscription(const Segment& queue, std::string_view name);

/// Returns the group that `peer` joins. If `name` is not empty, the caller holds its lock.
u32 subscribe(const Segment& queue, PeerId peer, std::string_view name, u64 keep_latest);

/// Enforces S2 for every subscription that is live now.
void fence_new_subscriptions(const Segment& queue);

/// Frees the vacant subscriptions, if another is live.
void clear_vacant_subscriptions(const Segment& queue);

/// Ends the unnamed subscription of `peer`, or undoes one that it had not finished creating.
void unsubscribe(const Segment& queue, PeerId peer);

/// Ends a named subscription. The caller holds the name's lock.
void end_subscription(const Segment& queue, u32 group);

}  // namespace weir::protocol
