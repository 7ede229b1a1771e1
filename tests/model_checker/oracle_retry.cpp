// Delayed retries, the failure streak and the order of each key.

#include <algorithm>

#include "oracle.hpp"
#include "protocol/failure_streak.hpp"
#include "protocol/requeued_list.hpp"

namespace weir::model_checker {

using format::EntryState;

void Oracle::begin_nack(u32 attempt, std::optional<os::Time> delay) {
  if (attempt >= plan_.max_attempts) return;
  os::Time scheduled = plan_.backoff;
  for (u32 count = 1; count < attempt; ++count)
    scheduled = std::min(6 * scheduled, plan_.get_max_backoff());
  self().nack_delay = {delay.value_or(scheduled * 85 / 100), delay.value_or(scheduled)};
  self().call_time = machine_.now();
}

void Oracle::track_retry(u32 entry, EntryState before, EntryState after) {
  TimeWindow& window = retry_windows_[entry];
  if (after.is(EntryState::kBlocked)) items_[get_entry_item(entry)].was_blocked = true;
  if (before.is(EntryState::kDelivered) && after.is_waiting()) {
    // The file has retry times in whole milliseconds.
    const TimeWindow delay = self().nack_delay;
    window = {self().call_time + delay.earliest,
              std::chrono::ceil<std::chrono::milliseconds>(machine_.now() + delay.latest)};
  } else if (after.is_free() || (before.is_held() && after.is(EntryState::kRequeued))) {
    window = {};
  } else if (before.is(EntryState::kPrefetched) &&
             (after.is(EntryState::kDelivered) || after.is(EntryState::kLeased))) {
    require(machine_.now() >= window.earliest, "a retry is delivered before its delay ends",
            get_entry_item(entry));
  }
}

bool Oracle::has_delayed_entries() const {
  for (u32 entry = 0; entry < queue_.entry_count(); ++entry) {
    if (retry_windows_[entry].latest != os::Time{0} &&
        queue_.entry(entry).state.load().is(EntryState::kDelayed))
      return true;
  }
  return false;
}

void Oracle::check_retry_timers() {
  if (machine_.has_fiber(Machine::State::paused)) return;
  for (u32 entry = 0; entry < queue_.entry_count(); ++entry) {
    if (retry_windows_[entry].latest == os::Time{0}) continue;
    const EntryState state = queue_.entry(entry).state.load();
    if (!state.is(EntryState::kDelayed)) continue;
    const std::optional<FiberId> holder = find_fiber(state.holder());
    const bool is_assigned = state.has(EntryState::kSameConsumer) && holder &&
                             !peers_[*holder].detached &&
                             peers_[*holder].evicted_at <= peers_[*holder].rejoined_at;
    const std::optional<FiberId> dispatcher = find_fiber(queue_.control().dispatcher.load());
    for (FiberId fiber = 0; fiber < machine_.fiber_count(); ++fiber) {
      const bool can_take =
          plan_.mode != Mode::dispatched
              ? is_blocked_in_pop(fiber) &&
                    protocol::is_in_group(queue_, entry, state, get_group(peers_[fiber]))
          : is_assigned ? fiber == holder && is_blocked_in_pop(fiber)
                        : fiber == dispatcher && machine_.state(fiber) == Machine::State::asleep;
      require(!can_take || machine_.get_deadline(fiber) <= retry_windows_[entry].latest,
              "a waiter sleeps past the end of a retry's delay");
    }
  }
}

bool Oracle::has_excess_failure_charge() const {
  const bool broadcast = plan_.mode == Mode::broadcast;
  for (u32 group = 0; group < (broadcast ? queue_.group_high_water() : 1); ++group) {
    const u64 charge = protocol::get_failure_charge(queue_, group);
    u64 failed_count = 0;
    for (u32 entry = 0; charge != 0 && entry < queue_.entry_count(); ++entry) {
      const EntryState state = queue_.entry(entry).state.load();
      if (state.is_free() || (broadcast && queue_.entry(entry).position.load().group() != group))
        continue;
      // A follower counts for one retry cycle (K4).
      const bool failed = state.is(EntryState::kDead)
                              ? state.attempts() == 0 && queue_.retry_time(entry).load().get(
                                                             machine_.now()) > machine_.now()
                              : state.attempts() != 0 || state.is(EntryState::kBlocked);
      failed_count += failed ? 1U : 0U;
    }
    if (charge > failed_count) return true;
  }
  return false;
}

bool Oracle::awaits_failure_recount() const {
  // Otherwise the streak never exceeds the failed items once every crash has been recovered.
  const bool is_approximate =
      plan_.is_partitioned() || (plan_.copies_items() && (detach_count_ != 0 || removing_));
  return is_approximate && has_excess_failure_charge();
}

/// K1, for the item that the current fiber is about to deliver.
void Oracle::check_key_order(ItemId id) {
  if (!plan_.is_partitioned() || items_[id].key.empty()) return;
  for (const ItemId earlier_id : admitted_) {
    if (earlier_id == id) return;
    const Item& earlier = items_[earlier_id];
    if (earlier.key != items_[id].key) continue;
    bool is_finished = true;
    for (u32 entry = 0; entry < queue_.entry_count(); ++entry) {
      is_finished &= queue_.entry(entry).state.load().is_free() ||
                     queue_.entry(entry).position.load().position() != earlier.position;
    }
    require(is_finished || earlier.delivery_state[0].holder == machine_.current() ||
                holds_expired_lease(earlier_id),
            "an item overtakes an unfinished one of its key", id);
  }
}

bool Oracle::has_earlier_dead_letter(ItemId id, bool is_still_dead) {
  return std::ranges::any_of(items_, [&](const Item& other) {
    return other.key == items_[id].key && other.position < items_[id].position &&
           (is_still_dead ? other.is_dead : other.was_dead_letter);
  });
}

bool Oracle::is_behind_dead_letter(ItemId id) {
  const Item* first = &items_[id];
  for (u32 entry = 0; entry < queue_.entry_count(); ++entry) {
    if (queue_.entry(entry).state.load().is_free()) continue;
    const Item& other = items_[get_entry_item(entry)];
    if (other.key == first->key && other.position < first->position) first = &other;
  }
  return first->is_dead;
}

/// A blocked item follows a dead letter, and a requeue of all dead letters leaves no follower (K5).
void Oracle::check_followers() {
  if (!plan_.is_partitioned() || !made_dead_letters_) return;
  for (u32 entry = 0; entry < queue_.entry_count(); ++entry) {
    const EntryState state = queue_.entry(entry).state.load();
    if (const std::optional<FiberId> holder = find_fiber(state.holder());
        state.is(EntryState::kBlocked) && holder && is_blocked_in_pop(*holder)) {
      require(!is_behind_dead_letter(get_entry_item(entry)),
              "an item stays blocked behind a dead letter", get_entry_item(entry));
    }
    if (splits_keys_ || kill_count_ != 0) continue;
    if (!state.is(EntryState::kDead) || state.attempts() >= plan_.max_attempts) continue;
    require(has_earlier_dead_letter(get_entry_item(entry), true),
            "an item stays dead after the dead letter that it followed is requeued",
            get_entry_item(entry));
  }
}

/// X7.
void Oracle::check_key_order_change(format::KeyOrderWord previous) {
  has_repartitioned_ |= previous.is_set();
  for (const Item& item : items_) {
    const bool is_unsettled = item.delivery_state[0].deliveries != 0 && item.acked_by.none();
    require(!previous.is_set() || !is_unsettled || item.was_dead_letter,
            "the partition count changes while a routed item is unsettled");
  }
}

void Oracle::on_dispatcher_rejection(u32 partition_count) {
  const Machine::DirectAccess direct{machine_};
  ++progress_;
  require(
      queue_.control().key_order.load().partition_count() != partition_count && !admitted_.empty(),
      "a dispatcher is rejected although it cannot reorder a key");
}

}  // namespace weir::model_checker
