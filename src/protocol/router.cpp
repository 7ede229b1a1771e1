// The dispatcher's input: consumers, demand and items.

#include "protocol/router.hpp"

#include <algorithm>

#include "protocol/cache_prefetcher.hpp"
#include "protocol/inbox_reader.hpp"
#include "protocol/leases.hpp"

namespace weir::protocol {

Router::Router(const Segment& queue, PeerId self, WaitPolicy wait_policy,
               policy::KeyOrder key_order)
    : queue_(queue),
      self_(self),
      key_order_(KeyOrderWord::make(key_order.partition_count, key_order.function_id)),
      consumers_(queue.peer_count()),
      requeued_(queue, 0),
      claimer_(queue, self, 0),
      waiter_(queue, self.slot(), std::move(wait_policy)) {}

bool Router::try_activate() {
  if (active_) return true;
  recover(queue_, RecoveryScope::exiting);
  // Recovery clears `dispatcher` last, so the predecessor's entries have all been requeued.
  Atomic<PeerId>& dispatcher = queue_.control().dispatcher;
  active_ = !dispatcher.load() && dispatcher.compare_and_set({}, self_);
  if (active_) round_ = queue_.control().round.load(kRelaxed) + 1;
  return active_;
}

bool Router::is_known_consumer(PeerId id) const {
  return id && id.slot() < consumers_.size() && consumers_[id.slot()].id == id;
}

void Router::add_consumer(u32 slot, PeerId id) {
  // The release stores pair with the loads in `InboxReader`, which reads `owner` first.
  Inbox& inbox = queue_.inbox(slot);
  inbox.refused.store(0, kRelease);
  const bool is_new = inbox.owner.load(kRelaxed) != id;
  // A successor keeps the count, because no dispatcher may have seen the latest expiry (X6).
  if (is_new || rolled_back_) {
    inbox.handled_timeout_count.store(load_timeout_count(queue_, slot), kRelaxed);
  }
  if (is_new) {
    inbox.staged.store(0, kRelaxed);
    inbox.filled.store(0, kRelease);
    inbox.first_position.store(Inbox::kNoPosition, kRelaxed);
    inbox.eviction_count.store(0, kRelease);
    inbox.owner.store(id, kRelease);
  } else if (inbox.staged_round.load(kRelaxed) < round_) {
    inbox.filled.store(inbox.staged.load(kRelaxed));
    wake_peer(queue_, slot);
  } else {
    inbox.staged.store(inbox.filled.load(kRelaxed), kRelaxed);
  }
  const u64 sent_count = inbox.filled.load(kRelaxed);
  const Position first_position = inbox.first_position.load(kRelaxed);

  const PeerSlot& peer = queue_.peer(slot);
  policy::Subscriber subscriber{.id = slot,
                                .pid = static_cast<int>(peer.pid.load()),
                                .name = peer.name.load(),
                                .type = peer.type.load(),
                                .served = sent_count != 0};
  if (const u64 partition = peer.partition.load(); partition != PeerSlot::kNoPartition) {
    subscriber.partition = partition;
  }
  if (first_position != Inbox::kNoPosition) subscriber.served_since = first_position;
  const os::Time ack_timeout{peer.ack_timeout.load()};
  const u64 timeout_count = inbox.handled_timeout_count.load(kRelaxed);
  // After an eviction, it must not displace the consumer that took its work over. A successor
  // cannot tell which of two served consumers was active, and either choice keeps the order (K1).
  subscriber.served &= inbox.eviction_count.load(kRelaxed) == 0 || !rolled_back_;
  // If it has detached, the description may be that of the slot's next peer.
  if (queue_.peer_table(slot).status.load().id() != id) return;
  events_.joined.push_back(std::move(subscriber));
  consumers_[slot] = {.id = id,
                      .credit_limit = sent_count,
                      .sent_count = sent_count,
                      .first_position = first_position,
                      .ack_timeout = ack_timeout,
                      .timeout_count = timeout_count};
  if (ack_timeout != os::Time{0}) next_stall_check_ = {};
}

void Router::remove_consumer(u32 slot) {
  requeue_entries_of(queue_, consumers_[slot].id, RequeueScope::undelivered);
  requeued_.invalidate();
  events_.left.push_back(slot);
  consumers_[slot] = {};
}

/// The consumer that has `status`, unless it is another kind of peer, is draining or is evicted.
PeerId Router::load_consumer_id(u32 slot, PeerStatus status) const {
  if (!status.is(Role::consumer)) return {};
  return consumers_[slot].id == status.id() || !is_evicted(queue_, status.id()) ? status.id()
                                                                                : PeerId{};
}

void Router::scan_consumers() {
  for (u32 slot = 0, count = queue_.peer_high_water(); slot < count; ++slot) {
    ConsumerState& consumer = consumers_[slot];
    const PeerStatus status = queue_.peer_table(slot).status.load();
    const PeerId id = load_consumer_id(slot, status);
    if (consumer.id != id) {
      if (consumer.id) remove_consumer(slot);
      if (id) add_consumer(slot, id);
    }
    if (!id) continue;
    const u64 credit_limit = queue_.peer(slot).credit_limit.load();
    // Reload `status`, because the slot's next peer restarts the count.
    if (credit_limit > consumer.credit_limit && queue_.peer_table(slot).status.load() == status) {
      events_.requests.push_back({slot, credit_limit - consumer.credit_limit});
      consumer.credit_limit = credit_limit;
    }
  }
  std::ranges::sort(events_.joined, {}, [this](const policy::Subscriber& subscriber) {
    return consumers_[subscriber.id].id.generation();
  });
}

void Router::add_item(const PendingEntry& entry, bool requeued) {
  const Units record = entry.record_ref.load_unsynchronized().record;
  const RecordHeader header = queue_.header(record);
  const std::byte* payload = queue_.payload(record);
  const auto* text = reinterpret_cast<const char*>(payload);
  // Field by field: copying a temporary would cause a store-forwarding stall.
  policy::Item& item = events_.items.emplace_back();
  item.sequence = entry.position.load_unsynchronized().position();
  item.bytes = {payload, header.size};
  item.handle = queue_.index_of(entry);
  item.returned = requeued;
  if (header.labels != 0) {
    item.key = {text + header.key_offset(), header.key_size()};
    item.type = {text + header.type_offset(), header.type_size()};
  }
}

void Router::claim_requeued() {
  requeued_.refresh(
      [this](u32, EntryState state) {
        return !state.has(EntryState::kSameConsumer) || !is_known_consumer(state.holder());
      },
      [] {});
  while (const PendingEntry* entry = requeued_.claim(self_)) {
    add_item(*entry, entry->routing.load(kRelaxed) != 0);
    const EntryState state = entry->state.load(kRelaxed);
    events_.items.back().attempts = static_cast<std::uint16_t>(std::min(state.attempts(), 0xffffU));
    events_.items.back().copy = state.has(EntryState::kCopy);
  }
  std::ranges::stable_partition(events_.items, &policy::Item::returned);
}

void Router::claim_items() {
  constexpr u32 kClaimSize = 1024;
  constexpr u32 kItemsPerPeer = 8;
  constexpr u32 kEfficientCount = 128;
  constexpr int kPauseCount = 64;
  // Directly behind a busy producer, the two would contend for the same cache lines.
  for (int i = 0; os::kSpinEnabled && should_pause_ && i < kPauseCount; ++i) os::cpu_relax();
  // A round has a cost per peer, so a round is larger when there are more peers.
  const u32 target_count = kItemsPerPeer * queue_.peer_high_water();
  u32 count = 0;
  for (u32 last = kClaimSize; last == kClaimSize && count <= target_count; count += last) {
    last = claimer_.claim(kClaimSize, claimed_);
  }
  should_pause_ = count > 4 && count < kEfficientCount;
  unrouted_count_ += count;
}

[[gnu::flatten]] const DispatchEvents& Router::poll() {
  events_.left.clear();
  events_.joined.clear();
  events_.requests.clear();
  events_.items.clear();
  recover(queue_, RecoveryScope::exiting);
  if (!rolled_back_) {
    scan_consumers();
    roll_back();
    rolled_back_ = true;
    adopt_key_order();
    if (key_order_.partition_count() != 0) notify_requeued(queue_);  // K2.
    // A second scan could report a consumer as having left before it joined.
    if (!events_.empty()) return events_;
  }
  // Items before consumers: a subscriber that joined before a push must receive that item.
  claim_items();
  // Consumers before requeued items: one that nacks and then asks must get that item first.
  if (next_stall_check_ != os::kNever) evict_stuck_consumers();
  scan_consumers();
  if (!events_.left.empty() && key_order_.partition_count() != 0) notify_requeued(queue_);  // K2.
  requeued_.promote_due_entries();
  if (requeued_.may_have_entries()) claim_requeued();

  constexpr std::size_t kPrefetchDistance = 16;
  while (!claimed_.empty()) {
    if (claimed_.size() > kPrefetchDistance) {
      const Units record = claimed_[kPrefetchDistance]->record_ref.load_unsynchronized().record;
      CachePrefetcher::prefetch(queue_.records().header_address(record));
    }
    add_item(*claimed_.pop_front(), false);
  }
  return events_;
}

void Router::refuse(u32 slot, std::string_view reason) {
  Inbox& inbox = queue_.inbox(slot);
  inbox.refusal.store(reason);
  inbox.refused.store(1);
  wake_peer(queue_, slot);
}

CopyCapacity Router::get_copy_capacity() const {
  CopyCapacity capacity{.free_count = queue_.entry_count()};
  for_each_entry(queue_, [&](u32, EntryState state) {
    --capacity.free_count;
    capacity.can_grow |= !state.is_prefetched_by(self_) && !state.is(EntryState::kDead);
  });
  return capacity;
}

bool Router::have_consumers_changed() const {
  for (u32 slot = 0, count = queue_.peer_high_water(); slot < count; ++slot) {
    const PeerStatus status = queue_.peer_table(slot).status.load();
    const PeerId id = load_consumer_id(slot, status);
    if (id != consumers_[slot].id ||
        (id && queue_.peer(slot).credit_limit.load() > consumers_[slot].credit_limit) ||
        (consumers_[slot].ack_timeout != os::Time{0} &&
         load_timeout_count(queue_, slot) != consumers_[slot].timeout_count)) {
      return true;
    }
  }
  return false;
}

bool Router::is_drained() const {
  bool unfinished = false;
  for_each_item(queue_, [&](u32, EntryState state) { unfinished |= !state.is(EntryState::kDead); });
  return !unfinished;
}

/// Whether only a new consumer can make progress, given that there are no events.
bool Router::needs_new_consumer() const {
  bool stalled = std::ranges::none_of(consumers_, [](const ConsumerState& consumer) {
    return consumer.id && consumer.sent_count == consumer.credit_limit;
  });
  for_each_item(queue_, [&](u32, EntryState state) {
    stalled &= state.is(EntryState::kDead) || state.is_prefetched_by(self_);
  });
  return stalled && !is_drained();
}

AttemptResult Router::check_for_work(WaitCondition& condition) {
  if (Slot{queue_, load_min_position(queue_)}.is_close_marker()) {
    if (is_drained()) return Outcome::closed;
    condition.reasons |= kWaitNotFull;
  }
  if (active_) {
    condition.reasons |= kWaitNotEmpty;
    if (Slot{queue_, claimer_.position()}.has_item()) {
      if (!claimer_.is_out_of_entries() || claimer_.entries().allocate() != nullptr) {
        return Outcome::ok;
      }
      condition.reasons |= kWaitNotFull;
    }
    condition.retry_time =
        std::min({expire_leases(queue_), requeued_.next_due_time(), next_stall_check_});
    if (condition.retry_time != os::kNever && condition.retry_time <= os::now()) return Outcome::ok;
    if (!rolled_back_ || requeued_.may_have_entries() || have_consumers_changed())
      return Outcome::ok;
  } else if (!queue_.control().dispatcher.load()) {
    return Outcome::ok;
  }
  throw_if_unlinked(queue_);
  if (active_ && is_unlinked(queue_) && needs_new_consumer()) {
    queue_.throw_error(ErrorCode::removed,
                       "it was removed with items left that none of its consumers takes");
  }
  return std::nullopt;
}

Outcome Router::wait(Deadline& deadline, std::size_t copy_count) {
  const auto attempt = [&](WaitCondition& condition) -> AttemptResult {
    if (copy_count != 0) {
      condition.reasons |= kWaitNotFull;
      const CopyCapacity capacity = get_copy_capacity();
      if (capacity.free_count >= copy_count || !capacity.can_grow) return Outcome::ok;
    }
    return check_for_work(condition);
  };
  WaitCondition ignored;
  const auto poll_once = [&] { return attempt(ignored); };
  if (const AttemptResult result = poll_once()) return *result;
  if (const AttemptResult result = waiter_.spin(deadline, 4, poll_once)) return *result;
  return waiter_.sleep(deadline, attempt);
}

}  // namespace weir::protocol
