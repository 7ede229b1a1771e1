// The delivery guarantees.

#include <algorithm>

#include "oracle.hpp"
#include "protocol/leases.hpp"
#include "protocol/subscriptions.hpp"

namespace weir::model_checker {

using format::EntryState;

void Oracle::on_consumer_attach(const ConsumerOptions& options) {
  const Machine::DirectAccess direct{machine_};
  Peer& peer = self();
  peer.attached_at = machine_.memory().now();
  peer.min_position_at_attach = protocol::load_min_position(queue_);
  if (plan_.copies_items()) peer.recipient = machine_.current();
  if (plan_.mode == Mode::broadcast && !options.name.empty()) {
    peer.recipient = names_.try_emplace(options.name, peer.recipient).first->second;
  }
  if (plan_.copies_items() && !first_expected_[peer.recipient]) {
    // A new subscriber starts at the oldest item that any subscription has yet to take.
    const bool undisturbed =
        plan_.mode == Mode::broadcast && detach_count_ == 0 && kill_count_ == 0;
    first_expected_[peer.recipient] = tail() - (undisturbed && !removing_ ? count_waiting() : 0);
  }
  peer.options = &options;
}

void Oracle::on_consumer_detach(bool early) {
  if (early) record_detach(machine_.current());
  self().detached = true;
}

void Oracle::record_detach(FiberId fiber) {
  Peer& peer = peers_[fiber];
  if (std::exchange(peer.detached, true)) return;
  ++detach_count_;
  const bool named = plan_.mode == Mode::broadcast && !peer.options->name.empty();
  if (plan_.copies_items() && !named) first_expected_[peer.recipient].reset();
}

void Oracle::begin_removal(std::string_view name) {
  removing_ = true;
  if (const auto found = names_.find(name); found != names_.end())
    first_expected_[found->second].reset();
}

void Oracle::on_subscription_write(u32 group, format::SubscriptionState before,
                                   format::SubscriptionState after) {
  if (after.is_live()) self().subscription_start = queue_.group(group).head.load().position();
  if (before.state() != format::SubscriptionState::kJoining || !after.is_live()) return;
  require(queue_.group(group).head.load().position() <= protocol::load_min_position(queue_),
          "a new subscription starts after the oldest waiting item");
}

void Oracle::begin_purge(std::span<const protocol::DeadLetter> letters) {
  purging_ = splits_keys_ = true;
  for (const protocol::DeadLetter& letter : letters)
    self().purged_positions.push_back(letter.position);
}

std::optional<FiberId> Oracle::find_fiber(format::PeerId id) const {
  if (!id || id.slot() >= queue_.peer_count() ||
      queue_.peer_table(id.slot()).status.load().id() != id)
    return std::nullopt;
  const FiberId fiber = queue_.peer(id.slot()).pid.load() - FiberId{1};
  return fiber < kMaxFibers && !peers_[fiber].dead ? std::optional{fiber} : std::nullopt;
}

void Oracle::on_entry_write(u32 entry, EntryState before, EntryState after) {
  if (after.is(EntryState::kPrefetched)) entry_holders_[entry] = machine_.current();
  track_retry(entry, before, after);
  if (before.is(EntryState::kLeased) || after.is(EntryState::kLeased))
    track_lease(entry, before, after);
  if (before.is(EntryState::kDead) != after.is(EntryState::kDead))
    on_dead_letter_write(entry, before, after);
  if (before.is_waiting() && after.is_free() && may_drop(entry, before))
    items_[get_entry_item(entry)].dropped = true;
}

void Oracle::on_dead_letter_write(u32 entry, EntryState before, EntryState after) {
  const bool was_dead = before.is(EntryState::kDead);
  const ItemId id = get_entry_item(entry);
  Item& item = items_[id];
  item.is_dead = !was_dead;
  if (!was_dead) {
    u32 deliveries = undelivered_attempts_;
    for (const DeliveryState& delivery_state : item.delivery_state)
      deliveries += delivery_state.deliveries;
    require(before.is(EntryState::kBlocked) ? has_earlier_dead_letter(id, false)
                                            : deliveries >= plan_.max_attempts,
            "an item is a dead letter before max_attempts", id);
    require(!before.is(EntryState::kBlocked) || after.attempts() == before.attempts(),
            "following a dead letter counts an attempt", id);
    item.was_dead_letter = made_dead_letters_ = true;
  } else if (after.is_free()) {
    const bool purged = std::ranges::contains(self().purged_positions,
                                              queue_.entry(entry).position.load().position());
    require(purged || may_drop(entry, before), "a dead letter is freed without a purge", id);
    (purged ? item.purged : item.dropped) = true;
  }
}

bool Oracle::has_dead_letters() const {
  for (u32 entry = 0; entry < queue_.entry_count(); ++entry) {
    if (queue_.entry(entry).state.load().is(EntryState::kDead)) return true;
  }
  return false;
}

void Oracle::begin_pop() {
  machine_.memory().serialize(machine_.current());
  self().popping_since = machine_.memory().now();
  self().tail_at_pop = tail();
  self().call_time = machine_.now();
}

void Oracle::end_pop(Outcome outcome, bool holding) {
  ++progress_;
  machine_.log("pop reports {}", to_string(outcome));
  if (outcome != Outcome::ok) self().popping_since = 0;
  if (outcome != Outcome::closed) return;
  require(closed_, "a pop from an open queue reports closed");
  if (!holding) check_finished(self().recipient, "a pop reports closed with an item unsettled");
}

ItemId Oracle::end_delivery(const protocol::Delivery& delivery, std::size_t batch_size) {
  const Machine::DirectAccess direct{machine_};
  self().delivering = false;
  const ItemId id = read_item(delivery.sequence, {delivery.data, delivery.header.size});
  machine_.log("receives item {}", id);
  const auto labels = format::Labels::from_record(delivery.data, delivery.header);
  require(labels.id == items_[id].id && labels.key == items_[id].key, "a label is torn", id);
  require(delivery.attempt == 1 || batch_size == 1, "a retried item is in a batch", id);
  if (self().options->ack_timeout.forever()) {
    record_delivery(id, delivery.sequence, delivery.attempt);
  } else {
    const Lease& lease = get_lease(machine_.current(), *delivery.entry);
    require(lease.item == id && lease.attempt == delivery.attempt,
            "a message differs from its lease", id);
  }
  check_demand(batch_size);
  self().popping_since = 0;
  return id;
}

void Oracle::record_delivery(ItemId id, Position position, u32 attempt) {
  check_delivery_state(id, attempt);
  check_order(id, position);
  check_key_order(id);

  DeliveryState& delivery_state = items_[id].delivery_state[self().recipient];
  delivery_state = {machine_.current(), std::nullopt, delivery_state.deliveries + 1, attempt};
}

void Oracle::check_delivery_state(ItemId id, u32 attempt) {
  const Item& item = items_[id];
  const DeliveryState& delivery_state = item.delivery_state[self().recipient];
  require(attempt <= plan_.max_attempts, "an item's attempt exceeds max_attempts", id);
  // Any consumer may inherit the items of an ended subscription, with their attempt counts.
  const bool inherited =
      plan_.copies_items() && (item.was_dead_letter || detach_count_ != 0 || kill_count_ != 0);
  if (removing_) return;
  if (inherited && (item.was_dead_letter || delivery_state.deliveries == 0)) return;
  // A later subscriber may receive the copy of each subscriber that has detached.
  if (inherited && plan_.mode == Mode::dispatched && item.admitted_at < self().attached_at) return;

  const bool orphaned = delivery_state.holder && peers_[*delivery_state.holder].dead;
  require(!delivery_state.holder || delivery_state.settlement || orphaned,
          "two consumers hold one item", id);
  require(delivery_state.settlement != Settlement::ack || orphaned,
          "an acked item is delivered again", id);
  require(!item.purged, "a purged item is delivered", id);
  if (item.was_dead_letter) return;
  const bool released = delivery_state.settlement == Settlement::release;
  require(attempt > delivery_state.attempt - (released ? 1 : 0), "an attempt is not counted", id);
  require(
      attempt <= delivery_state.attempt + (released && !orphaned ? 0 : 1) + undelivered_attempts_,
      "an attempt is counted without a delivery", id);
}

void Oracle::check_order(ItemId id, Position position) {
  Peer& peer = self();
  const Item& item = items_[id];
  if (item.delivery_state[peer.recipient].deliveries != 0 || item.was_dead_letter) return;
  // Items that a detached consumer had prefetched are delivered late, except within a partition.
  // So are those of an evicted consumer, those that waited for an earlier item of their key, and
  // those of a key that has changed its partition.
  const bool is_requeued = plan_.lease_count != kAmpleLeaseCount;  // By a pop that finds no lease.
  require(peer.latest < position || detach_count_ + eviction_count_ != 0 || item.was_blocked ||
              has_repartitioned_ || is_requeued,
          "first deliveries are out of order", id);
  const u64 keep_latest = peer.options->keep_latest;
  require(keep_latest == 0 || peer.max_batch != 0 || detach_count_ != 0 ||
              position + keep_latest >= peer.tail_at_pop,
          "a `keep_latest` subscription receives an item that is not among the latest", id);
  peer.latest = position;

  const bool alone =
      detach_count_ == 0 && std::ranges::none_of(peers_, [&](const Peer& other) {
        return &other != &peer && other.options != nullptr && other.recipient == peer.recipient;
      });
  for (const ItemId other_id : admitted_) {
    const Item& other = items_[other_id];
    const DeliveryState& delivery_state = other.delivery_state[peer.recipient];
    if (other.was_dead_letter || other.dropped) continue;
    // Items with no key keep their order too, except through an eviction.
    if (plan_.is_partitioned() && other.key == item.key &&
        (!item.key.empty() || eviction_count_ == 0) && other.admitted_at < item.admitted_at) {
      require(delivery_state.deliveries != 0, "a key's items are out of order", id);
    }
    if (alone && plan_.mode != Mode::dispatched && keep_latest == 0 &&
        delivery_state.returned_at != 0) {
      require(delivery_state.returned_at > peer.popping_since || peer.popping_since == 0,
              "a new item is delivered before a requeued one", id);
    }
  }
}

void Oracle::check_demand(std::size_t batch_size) {
  Peer& peer = self();
  ++peer.received;
  if (peer.options->manual) {
    require(peer.received <= peer.asked, "a manual consumer receives more than its demand");
  }
  if (plan_.mode == Mode::dispatched || batch_size != 1) return;
  const format::PeerId id = queue_.peer_table(*peer.slot).status.load().id();
  u64 prefetched = 0;
  for (u32 entry = 0; entry < queue_.entry_count(); ++entry) {
    prefetched += queue_.entry(entry).state.load() == EntryState::prefetched_by(id) ? 1U : 0U;
  }
  require(prefetched <= std::max(peer.options->max_demand, peer.max_batch) + peer.asked,
          "a consumer prefetches more than its demand");
}

void Oracle::begin_settling(const protocol::Delivery& delivery, Settlement settlement,
                            std::optional<os::Time> delay) {
  const ItemId id = get_item_at(delivery.sequence);
  if (settlement == Settlement::nack) begin_nack(delivery.attempt, delay);
  machine_.log("{} item {}", settlement == Settlement::ack ? "acks" : "requeues", id);
  items_[id].delivery_state[self().recipient].settlement = settlement;
  if (settlement == Settlement::ack) items_[id].acked_by.set(self().recipient);
}

void Oracle::end_settling(const protocol::Delivery& delivery, Settlement settlement) {
  DeliveryState& delivery_state =
      items_[get_item_at(delivery.sequence)].delivery_state[self().recipient];
  const bool is_delayed = std::exchange(self().nack_delay, {}).latest != os::Time{0};
  if (delivery_state.holder != machine_.current() || !delivery_state.settlement) return;
  delivery_state.holder.reset();
  if (settlement != Settlement::ack && !is_delayed)
    delivery_state.returned_at = machine_.memory().now();
}

void Oracle::check_finished(RecipientId recipient, const char* message) {
  if (plan_.drop_oldest ||
      (plan_.mode == Mode::broadcast && peers_[recipient].options->keep_latest != 0))
    return;
  const Position from =
      plan_.copies_items() ? first_expected_[recipient].value_or(tail()) : plan_.first_sequence;
  for (Position position = from; position < tail(); ++position) {
    const Item& item = items_[get_item_at(position)];
    require(item.acked_by[recipient] || item.was_dead_letter, message, get_item_at(position));
  }
}

void Oracle::check_no_item_is_lost() {
  check_idle_buffers();
  for (RecipientId recipient = 0; recipient < kMaxFibers; ++recipient) {
    if (first_expected_[recipient]) check_finished(recipient, "a subscriber misses an item");
  }
  for (const Peer& peer : peers_) {
    require(!peer.pushing || peer.dead, "a push waits although the queue has drained",
            peer.pushing);
  }
  check_drop_counts();
  // An item is discarded with its subscription if that ends while a later one is live.
  const auto recipient_count = std::ranges::count_if(plan_.processes, &ProcessSpec::is_consumer);
  if (plan_.mode == Mode::broadcast && recipient_count > 1 && detach_count_ + kill_count_ != 0)
    return;
  // Each lossless subscription that is still live has been checked above.
  const bool may_skip_all = plan_.has_keep_latest();
  u64 missing = 0;
  for (const ItemId id : admitted_) {
    // A consumer can be killed during its ack, and the requeued item then be dropped.
    const bool is_dropped = items_[id].dropped && plan_.mode == Mode::shared;
    if (!is_dropped && (items_[id].acked_by.any() || items_[id].purged)) continue;
    require(plan_.drop_oldest || may_skip_all, "an item is lost", id);
    ++missing;
  }
  u64 dropped = queue_.control().dropped_count.load();
  for (u32 group = 0; plan_.mode == Mode::broadcast && group < queue_.group_count(); ++group)
    dropped += queue_.group(group).dropped_count.load();
  if (plan_.mode == Mode::shared)
    require(dropped <= missing, "`dropped` exceeds the items dropped");
  // A subscription's count ends with it.
  const bool has_lost_count = plan_.mode == Mode::broadcast &&
                              (detach_count_ != 0 || removing_ || closed_) &&
                              (may_skip_all || std::ranges::any_of(items_, &Item::dropped));
  require(dropped >= missing || kill_count_ != 0 || has_lost_count,
          "an item is dropped and not counted");
}

bool Oracle::is_blocked_in_pop(FiberId fiber) const {
  return machine_.state(fiber) == Machine::State::asleep && peers_[fiber].popping_since != 0;
}

/// Requires that no fiber is paused, so that every recovery and requeue has completed.
void Oracle::check_quiescent_entries() {
  const format::PeerId dispatcher = queue_.control().dispatcher.load();
  for (u32 entry = 0; entry < queue_.entry_count(); ++entry) {
    const EntryState state = protocol::resolve_lease(queue_, queue_.entry(entry).state.load());
    if (state.is_free() || (plan_.mode == Mode::dispatched && !dispatcher)) continue;
    const format::PeerStatus holder = queue_.peer_table(state.holder().slot()).status.load();
    if (state.is_held()) {
      const bool takes =
          state.holder() == dispatcher || std::ranges::any_of(peers_, [&](const Peer& peer) {
            return peer.options != nullptr && !peer.detached && peer.slot == holder.id().slot();
          });
      require(holder.id() == state.holder() && (state.is(EntryState::kDelivered) || takes),
              "a detached consumer still owns an entry");
    }
    for (FiberId fiber = 0; fiber < machine_.fiber_count(); ++fiber) {
      if (!is_blocked_in_pop(fiber)) continue;
      const u32 group = queue_.peer(*peers_[fiber].slot).group.load();
      const bool available =
          plan_.mode == Mode::dispatched
              ? plan_.routing == Routing::demand &&
                    (state.is(EntryState::kRequeued) || state.holder() == dispatcher)
              : state.is(EntryState::kRequeued) &&
                    protocol::is_in_group(queue_, entry, state, group);
      require(!available, "a pop waits although an item was requeued or could be routed");
    }
  }
}

void Oracle::check_no_peer_is_blocked() {
  const Machine::DirectAccess direct{machine_};
  check_no_producer_is_blocked();
  if (!machine_.has_fiber(Machine::State::paused)) {
    check_quiescent_entries();
    check_followers();
    check_lease_count();
    check_evictions();
    require(closed_ || plan_.expected_producers == 0 || finished_count_ < plan_.expected_producers,
            "the queue stays open after `expected_producers` have finished");
  }
  if (plan_.mode == Mode::dispatched || plan_.few_entries) return;
  for (FiberId fiber = 0; fiber < machine_.fiber_count(); ++fiber) {
    if (!is_blocked_in_pop(fiber)) continue;
    const format::GroupHead head =
        queue_.group(queue_.peer(*peers_[fiber].slot).group.load()).head.load();
    require(protocol::get_next_position(queue_, head) == tail(),
            "a pop waits although the ring is not empty");
  }
}

}  // namespace weir::model_checker
