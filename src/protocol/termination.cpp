#include "protocol/termination.hpp"

namespace weir::protocol {
namespace {

/// For a closed queue that has no first delivery left. A consumer that holds messages does not wait
/// for other consumers' acks, because two such consumers would deadlock.
bool is_drained(const Fetcher& fetcher, Batching batching) {
  const Segment& queue = fetcher.queue();
  const PeerId dispatcher = queue.control().dispatcher.load();
  bool holds_messages = batching == Batching::yes;
  bool expects_item = false;
  bool held_by_others = false;
  for_each_item(queue, [&](u32 index, EntryState stored) {
    const EntryState state = resolve_lease(queue, stored);
    if (state.is(EntryState::kDead) || !is_in_group(queue, index, state, fetcher.group())) return;
    const bool own = state.holder() == fetcher.self();
    if (state.is(EntryState::kDelivered)) {
      (own ? holds_messages : held_by_others) = true;
    } else if (state.is_waiting()) {
      const bool assigned = fetcher.inbox() && state.has(EntryState::kSameConsumer);
      (assigned && !own ? held_by_others : expects_item) = true;
    } else if (!own) {
      (state.holder() == dispatcher ? expects_item : held_by_others) = true;
    } else if (batching == Batching::no || state.is(EntryState::kBlocked)) {
      expects_item = true;
    }
  });
  return !expects_item && (holds_messages || !held_by_others);
}

/// Whether any requeued item can reach a consumer only through a dispatcher.
bool has_items_to_route(const Segment& queue) {
  bool found = false;
  for_each_item(queue, [&](u32, EntryState state) {
    found |=
        state.is_waiting() &&
        (!state.has(EntryState::kSameConsumer) || state.holder().slot() >= queue.peer_count() ||
         queue.peer_table(state.holder().slot()).status.load().id() != state.holder());
  });
  return found;
}

[[noreturn]] void throw_no_dispatcher(const Segment& queue) {
  queue.throw_error(ErrorCode::removed,
                    "it was removed with items left, and no dispatcher to route them");
}

}  // namespace

AttemptResult check_termination(const Fetcher& fetcher, Batching batching,
                                WaitCondition& condition) {
  const Segment& queue = fetcher.queue();
  const bool dispatched = fetcher.inbox().has_value();
  if (dispatched) {
    fetcher.inbox()->throw_if_refused();
    if (fetcher.gate().awaits_acks()) condition.reasons |= kWaitNotFull;
  } else {
    // With no demand, the only event is that others claim the last items of a closed queue.
    condition.reasons |= fetcher.has_demand() ? kWaitNotEmpty : kWaitNotFull;
  }

  // Evaluated before the position is loaded, because a dispatcher also detaches after the drain.
  const bool abandoned =
      dispatched && is_unlinked(queue) && count_peers(queue, Role::dispatcher) == 0;
  const Position next = dispatched ? load_min_position(queue) : fetcher.claimer().position();
  if (Slot{queue, next}.is_close_marker()) {
    condition.reasons |= kWaitNotFull;
    if (is_drained(fetcher, batching)) return Outcome::closed;
    if (abandoned && has_items_to_route(queue)) throw_no_dispatcher(queue);
    return std::nullopt;
  }
  if (fetcher.claimer().is_out_of_entries()) {
    condition.reasons |= kWaitNotFull;
    if (are_entries_exhausted(queue, fetcher.self())) {
      queue.throw_error(ErrorCode::limit_exceeded,
                        "dead letters and this consumer's messages have reached max_held ({}); ack "
                        "or purge some, or use a queue with a larger max_held",
                        queue.config().max_held);
    }
  }
  throw_if_unlinked(queue);
  if (abandoned) throw_no_dispatcher(queue);
  return std::nullopt;
}

}  // namespace weir::protocol
