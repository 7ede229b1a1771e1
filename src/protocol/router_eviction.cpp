// Moves the work of a stuck consumer to others (X6), and refuses a change of key order (X7).

#include "protocol/failure_streak.hpp"
#include "protocol/inbox_reader.hpp"
#include "protocol/leases.hpp"
#include "protocol/router.hpp"

namespace weir::protocol {
namespace {

/// What a consumer has been sent and has not finished.
struct EntrySummary {
  bool has_message = false;      // Delivered, so that its own deadline applies.
  bool has_deliverable = false;  // A pop would return it.
  bool has_pinned = false;       // No other consumer can take it over.
};

EntrySummary summarize_entries(const Segment& queue, PeerId consumer, os::Time now) {
  EntrySummary summary;
  bool has_blocked = false;
  bool has_retry = false;
  for_each_entry(queue, [&](u32 index, EntryState stored) {
    const EntryState state = resolve_lease(queue, stored);
    if (state.holder() != consumer || state.is(EntryState::kDead)) return;
    summary.has_pinned |= is_pinned_to_consumer(queue, state);
    summary.has_message |= stored.is(EntryState::kLeased);
    has_blocked |= state.is(EntryState::kBlocked);
    has_retry |= state.is_waiting_for(consumer);
    summary.has_deliverable |=
        state.is(EntryState::kPrefetched) ||
        (state.is_waiting_for(consumer) &&
         (state.is(EntryState::kRequeued) || load_retry_time(queue, index).get(now) <= now));
  });
  // Blocked entries wait for its own retry, or for another consumer's ack, which it must be armed
  // for.
  summary.has_deliverable |=
      has_blocked && !has_retry && (queue.peer(consumer.slot()).futex.load() & kAllReasons) == 0;
  return summary;
}

std::string describe_key_order(KeyOrderWord order) {
  if (order.partition_count() == 0) return "a policy with no key order";
  return std::format("{} partitions{}", order.partition_count(),
                     order.function_id() != 0 ? " with a custom function" : "");
}

}  // namespace

void Router::evict_stuck_consumers() {
  // Each check scans the entries.
  constexpr os::Time kMinCheckInterval = std::chrono::milliseconds{50};
  const os::Time now = os::now();
  next_stall_check_ = os::kNever;
  for (u32 slot = 0, count = queue_.peer_high_water(); slot < count; ++slot) {
    ConsumerState& consumer = consumers_[slot];
    if (consumer.ack_timeout == os::Time{0}) continue;
    const PeerSlot& peer = queue_.peer(slot);
    const u64 timeout_count = load_timeout_count(queue_, slot);
    bool stuck = std::exchange(consumer.timeout_count, timeout_count) != timeout_count;
    if (stuck || now >= consumer.stall_check_time) {
      // A stale value can only cause an eviction, which is safe at any time.
      const u64 delivered_count = peer.delivered_count.load(kRelaxed);
      const EntrySummary summary = summarize_entries(queue_, consumer.id, now);
      const bool idle = summary.has_deliverable && !summary.has_message;
      stuck |= idle && consumer.idle_delivered_count == delivered_count;
      consumer.idle_delivered_count = idle ? std::optional{delivered_count} : std::nullopt;
      consumer.stall_check_time = now + std::max(consumer.ack_timeout, kMinCheckInterval);
      if (stuck && !summary.has_pinned) {
        // Crash after this addition: the consumer requeues its own entries when it rejoins.
        queue_.inbox(slot).eviction_count.fetch_add(1);
        queue_.inbox(slot).handled_timeout_count.store(timeout_count, kRelaxed);
        remove_consumer(slot);
        wake_peer(queue_, slot);
        continue;
      }
    }
    next_stall_check_ = std::min(next_stall_check_, consumer.stall_check_time);
  }
}

void Router::adopt_key_order() {
  Atomic<KeyOrderWord>& word = queue_.control().key_order;
  const KeyOrderWord previous = word.load(kRelaxed);
  if (previous == key_order_) return;
  if (previous.is_set()) {
    std::size_t count = 0;
    for_each_entry(queue_, [&](u32 index, EntryState state) {
      const bool routed = queue_.entry(index).routing.load(kRelaxed) != 0;
      count += routed && !state.is(EntryState::kDead) ? 1U : 0U;
    });
    if (count != 0) {
      queue_.throw_error(ErrorCode::busy,
                         "{} unsettled items were routed by {}, so routing by {} could reorder a "
                         "key; run the previous policy until they are settled",
                         count, describe_key_order(previous), describe_key_order(key_order_));
    }
  }
  // Pairs with the load in `is_key_ordered`, of a consumer that the following rescan notifies.
  word.store(key_order_, kRelease);
}

}  // namespace weir::protocol
