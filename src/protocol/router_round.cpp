// The dispatcher's output: committing a round, and rolling back an uncommitted one.

#include "protocol/router.hpp"
#include "protocol/wait_queue.hpp"

namespace weir::protocol {
namespace {

// The stamp in `PendingEntry::routing` is a round number above three flags.
constexpr u64 kFirstRouting = 1;  // The entry had no stamp before this round.
constexpr u64 kNewCopy = 2;       // The entry was free before this round.
constexpr u64 kDiscarded = 4;
constexpr unsigned kRoundShift = 3;
constexpr u64 kRoutedEarlier = kDiscarded;  // Round 0, but distinct from no stamp.

[[noreturn]] void throw_invalid_decision(const Segment& queue, const policy::Decision& decision) {
  queue.throw_error(ErrorCode::policy_failed,
                    "the policy routed item {}, which it was not given or had already routed or "
                    "discarded",
                    decision.sequence);
}

}  // namespace

void Router::roll_back() {
  unrouted_count_ = 0;
  for_each_entry(queue_, [this](u32 index, EntryState state) {
    PendingEntry& entry = queue_.entry(index);
    u64 routing = entry.routing.load(kRelaxed);
    if (routing >> kRoundShift >= round_) {
      const bool first = (routing & kFirstRouting) != 0;
      // `state` before `routing`, so that a crash in between leaves the stamp for the successor.
      const EntryState requeued = state.assigned_to({})
                                      .with_state(EntryState::kRequeued)
                                      .without(first ? EntryState::kCopy : 0);
      entry.state.store((routing & kNewCopy) != 0 ? EntryState{} : requeued, kRelease);
      if ((routing & kNewCopy) != 0) return;
      routing = first ? 0 : kRoutedEarlier;
      entry.routing.store(routing, kRelease);
    } else if ((state.is(EntryState::kPrefetched) || state.is(EntryState::kBlocked)) &&
               !is_known_consumer(state.holder())) {
      entry.state.compare_and_set(state, state.with_state(EntryState::kRequeued));
    }
    unrouted_count_ += routing == 0 ? 1U : 0U;
  });
  publish_min_position();
}

u32 Router::copy_entry(u32 source_index, EntryState routed) {
  PendingEntry* const copy = claimer_.entries().allocate();
  if (copy == nullptr) {
    queue_.throw_error(ErrorCode::limit_exceeded,
                       "consumers and dead letters hold max_held ({}) items; lower the demand, "
                       "purge dead letters, or raise max_held",
                       queue_.config().max_held);
  }
  PendingEntry& source = queue_.entry(source_index);
  // A compare-and-swap, because the new holder may have died and be under recovery.
  EntryState state = source.state.load();
  if (!state.has(EntryState::kCopy)) {
    while (!source.state.compare_exchange(state, state.with(EntryState::kCopy))) {
    }
  }
  // The orderings are those of `EntryWriter::write`.
  copy->routing.store(round_ << kRoundShift | kNewCopy, kRelaxed);
  copy->position.store(source.position.load(kRelaxed), kRelaxed);
  copy->record_ref.store(source.record_ref.load(kRelaxed), kRelease);
  copy->state.store(routed.with_history_of(state).with(EntryState::kCopy), kRelease);
  // Before the commit allows the source to be acked. See `for_each_item`.
  Atomic<u64>& copy_count = queue_.control().copy_count;
  if ((source.routing.load(kRelaxed) & kFirstRouting) == 0 || copy_count.load(kRelaxed) == 0) {
    copy_count.fetch_add(1);
  }
  return queue_.index_of(*copy);
}

inline void Router::append_to_inbox(u32 slot, u32 index, Position first_position) {
  ConsumerState& consumer = consumers_[slot];
  if (consumer.last_round != round_) {
    consumer.last_round = round_;
    staged_slots_.push_back(slot);
  }
  consumer.first_position = std::min(consumer.first_position, first_position);
  queue_.inbox_entry(slot, consumer.sent_count++).store(index, kRelaxed);
}

inline void Router::stage(const policy::Decision& decision) {
  if (decision.handle >= queue_.entry_count()) throw_invalid_decision(queue_, decision);
  PendingEntry& entry = queue_.entry(decision.handle);
  const EntryState state = entry.state.load();
  u64 routing = entry.routing.load(kRelaxed);
  const bool discard = decision.consumer == policy::kNoConsumer;
  const bool stamped = routing >> kRoundShift == round_;
  if (entry.position.load(kRelaxed).position() != decision.sequence || state.is_free() ||
      (stamped ? discard || (routing & kDiscarded) != 0 : !state.is_prefetched_by(self_))) {
    throw_invalid_decision(queue_, decision);
  }
  if (!stamped) {
    unrouted_count_ -= routing == 0 ? 1U : 0U;
    routing =
        round_ << kRoundShift | (routing == 0 ? kFirstRouting : 0) | (discard ? kDiscarded : 0);
    entry.routing.store(routing, kRelaxed);
  }
  if (discard) {
    discarded_indexes_.push_back(decision.handle);
    return;
  }

  if (decision.consumer >= consumers_.size() ||
      consumers_[decision.consumer].sent_count >= consumers_[decision.consumer].credit_limit) {
    queue_.throw_error(ErrorCode::policy_failed, "the policy exceeded the demand of consumer {}",
                       decision.consumer);
  }
  const EntryState routed =
      EntryState::prefetched_by(consumers_[decision.consumer].id)
          .with(decision.retry == policy::Retry::same_consumer ? EntryState::kSameConsumer : 0);
  u32 index = decision.handle;
  if (stamped) {
    index = copy_entry(decision.handle, routed);
  } else {
    // These pair with the loads in `for_each_entry`'s callers, such as the new holder's recovery.
    entry.record_ref.store({entry.record_ref.load(kRelaxed).record, queue_.coarse_clock()},
                           kRelease);
    entry.state.store(routed.with_history_of(state), kRelease);
  }
  append_to_inbox(decision.consumer, index,
                  (routing & kFirstRouting) != 0 ? decision.sequence : Inbox::kNoPosition);
}

void Router::commit(std::span<const policy::Decision> decisions) {
  if (decisions.empty()) return;
  staged_slots_.clear();
  discarded_indexes_.clear();
  try {
    for (const policy::Decision& decision : decisions) stage(decision);
  } catch (const Error&) {
    roll_back();
    throw;
  }
  for (const u32 slot : staged_slots_) {
    // `first_position` may be set early, because the items of a rolled-back round are routed again.
    queue_.inbox(slot).first_position.store(consumers_[slot].first_position, kRelaxed);
    queue_.inbox(slot).staged_round.store(round_, kRelaxed);
    // Release keeps the compiler from storing this before `staged_round`, which a crash would
    // expose.
    queue_.inbox(slot).staged.store(consumers_[slot].sent_count, kRelease);
  }
  // Crash before this store: the successor rolls the round back. Crash after it: it publishes it.
  queue_.control().round.store(round_++, kRelease);

  for (const u32 slot : staged_slots_) {
    // Pairs with the load in `InboxReader::read`, which then reads the inbox slots and the entries.
    queue_.inbox(slot).filled.store(consumers_[slot].sent_count, kRelease);
  }
  for (const u32 index : discarded_indexes_) queue_.entry(index).state.store({}, kRelease);
  publish_min_position();
  for (const u32 slot : staged_slots_) wake_peer(queue_, slot);
}

void Router::publish_min_position() {
  const Position position = claimer_.position() - unrouted_count_;
  const Position previous = load_min_position(queue_);
  // Pairs with `load_min_position` in producers, so ring slots are read before they are reused.
  queue_.control().min_consumer_position.store(MinConsumerPosition::make(position, 0), kRelease);
  os::fence();  // W1: that store and the inboxes' precede the loads of the waiter sets.
  notify_slots_free(queue_, self_);
  if (position != previous && Slot{queue_, position}.is_close_marker()) wake_all(queue_);
}

}  // namespace weir::protocol
