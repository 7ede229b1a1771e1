#include "protocol/settlement.hpp"

#include "protocol/failure_streak.hpp"
#include "protocol/inbox_reader.hpp"
#include "protocol/requeued_list.hpp"
#include "protocol/retry_schedule.hpp"

namespace weir::protocol {

void requeue_entry(const Segment& queue, PeerId self, u32 group, PendingEntry& entry,
                   CountAttempt count_attempt, std::optional<os::Time> delay) {
  const u32 index = queue.index_of(entry);
  EntryState state = entry.state.load();
  bool delayed =
      count_attempt == CountAttempt::yes && state.attempts() < queue.config().max_attempts;
  if (delayed && !delay) {
    const Position position = entry.position.load_unsynchronized().position();
    delay = compute_retry_delay(queue.config(), state.attempts(), position);
  }
  delayed = delayed && *delay > os::Time{0};
  if (delayed) {
    // Pairs with the loads in `RequeuedList`, which follow a load of the state.
    queue.retry_time(index).store(RetryTime::make(os::now(), *delay), kRelease);
    if (state.attempts() == 1) add_failure(queue, group);
  }
  // Crash after this exchange: recovery notifies the group (C3).
  EntryState next;
  do {
    next = get_requeued_state(queue, state, count_attempt);
    if (delayed && !next.is_free()) next = next.with_state(EntryState::kDelayed);
  } while (!entry.state.compare_exchange(state, next));
  notify_settlement(queue, self, group, index, next);
}

void notify_settlement(const Segment& queue, PeerId holder, u32 group, u32 index,
                       EntryState state) {
  if (group >= queue.group_count()) queue.throw_corrupted("a group index is out of range");
  if (state.is(EntryState::kDead)) remove_failure(queue, group);
  notify_not_full(queue);  // A closed queue may now be drained, or a key unblocked.

  const bool broadcast = queue.mode() == Mode::broadcast;
  const bool dispatched = queue.mode() == Mode::dispatched;
  const PeerStatus status = queue.peer_table(holder.slot()).status.load();
  if (status != PeerStatus::make(holder, Role::consumer, PeerStatus::kAttached) ||
      (broadcast && state.has(EntryState::kOrphaned)) ||
      (dispatched && is_evicted(queue, holder))) {
    return notify_requeued(queue);
  }
  if (dispatched) {
    const bool same_consumer = state.has(EntryState::kSameConsumer);
    if (same_consumer || is_key_ordered(queue)) notify_consumer(queue, holder, index);
    if (same_consumer) return;
  }
  RequeuedList::publish(queue, dispatched ? 0 : group, index);
  // Every waiter needs a timer for a delayed item, because any of them may be busy by then.
  notify_not_empty(queue,
                   broadcast || state.is(EntryState::kDelayed) ? WakeCount::all : WakeCount::one);
}

void notify_consumer(const Segment& queue, PeerId consumer, u32 index) {
  RequeuedList::publish(queue, consumer.slot() + 1, index);
  wake_peer(queue, consumer.slot());
}

bool has_unsettled_messages(const Segment& queue, PeerId holder) {
  bool found = false;
  for_each_entry(queue, [&](u32, EntryState state) { found |= state.is_delivered_to(holder); });
  for_each_lease(queue, [&](u32, EntryState state) { found |= state.is_delivered_to(holder); });
  return found;
}

}  // namespace weir::protocol
