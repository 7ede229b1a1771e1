#include "protocol/key_gate.hpp"

#include "protocol/failure_streak.hpp"
#include "protocol/leases.hpp"
#include "protocol/record_reader.hpp"
#include "protocol/retry_schedule.hpp"

namespace weir::protocol {

void KeyGate::clear() {
  keys_.clear();
  dirty_.clear();
  polled_.clear();
  admitted_key_ = nullptr;
}

void KeyGate::track(u32 index, EntryState state) {
  const Position position = load_position(queue_.entry(index)).position();
  // `state` publishes the stamp of a routed entry. A newer stamp only tracks an item early.
  if (queue_.entry(index).routing.load(kRelaxed) == 0) return;
  std::optional<ItemInfo> item = copy_pending_item(queue_, index, position, 0);
  if (!item || item->key.empty()) return;
  Key& key = keys_[std::move(item->key)];
  key.indexes[position] = index;
  key.blocked_count += state.is_blocked_by(self_) ? 1U : 0U;
  if (state.is(EntryState::kDelayed) && state.attempts() == 1 &&
      position == key.indexes.begin()->first) {
    // So that `join_streak` can tell that an ack has ended the streak of this failure.
    key.retry_position = position;
    key.streak_id = identify_streak(load_failure_streak(queue_, 0));
  }
  mark_dirty(key);
}

void KeyGate::mark_dirty(Key& key) {
  if (key.blocked_count != 0 && !std::exchange(key.dirty, true)) dirty_.push_back(&key);
}

std::optional<KeyGate::Head> KeyGate::find_head(Key& key) const {
  for (; !key.indexes.empty(); key.indexes.erase(key.indexes.begin())) {
    const auto [position, index] = *key.indexes.begin();
    const EntryState state = queue_.entry(index).state.load();
    if (!state.is_free() && load_position(queue_.entry(index)).position() == position &&
        !resolve_lease(queue_, state).is_delivered_to(self_)) {
      return Head{position, index, state};
    }
  }
  key.blocked_count = 0;
  return std::nullopt;
}

bool KeyGate::admit(PendingEntry& entry) {
  admitted_key_ = nullptr;
  if (++admissions_since_sweep_ > 2 * keys_.size()) sweep();
  const u32 index = queue_.index_of(entry);
  const Position position = load_position(entry).position();
  // After an eviction the entry may be another's, so its key is copied and validated.
  const std::optional<ItemInfo> item = copy_pending_item(queue_, index, position, 0);
  const auto found = item ? keys_.find(item->key) : keys_.end();
  if (found == keys_.end()) return true;
  Key& key = found->second;
  const std::optional<Head> head = find_head(key);
  if (!head || head->position >= position) {
    admitted_key_ = &key;
    admitted_position_ = position;
    return true;
  }

  const EntryState state = entry.state.load();
  if (!state.is_prefetched_by(self_)) return false;
  const bool follows = head->state.is(EntryState::kDead);
  const bool charged = join_streak(key, *head);
  const EntryState blocked = state.with_state(EntryState::kBlocked);
  // A compare-and-swap from this value, so that it cannot replace the time of a nack that follows
  // an eviction.
  Atomic<RetryTime>& retry_time = queue_.retry_time(index);
  const RetryTime previous_time = retry_time.load(kRelaxed);
  if (!entry.state.compare_and_set(state, blocked)) return false;
  key.indexes[position] = index;
  if (follows && charged) {
    // The swap in `try_follow` publishes it, and only the approximate streak depends on it (F2).
    retry_time.compare_and_set(
        previous_time, RetryTime::make(os::now(), compute_retry_cycle(queue_.config())), kRelaxed);
  }
  if (follows && try_follow(index, blocked, *head)) return false;
  ++key.blocked_count;
  mark_dirty(key);
  return false;
}

/// Two streaks can start in the same clock tick, so the id also counts the ends that it has seen.
u64 KeyGate::identify_streak(FailureStreak streak) {
  if (streak.count() == 0) ++streak_end_count_;
  return u64{streak_end_count_} << 32 | streak.start_time();
}

/// Applies K4 to an item that is being held back. Returns whether it joined the streak.
bool KeyGate::join_streak(Key& key, const Head& head) {
  const bool follows = head.state.is(EntryState::kDead);
  const bool retrying = head.state.is(EntryState::kDelayed);
  if (follows && compute_retry_cycle(queue_.config()) == os::Time{0}) return false;
  const FailureStreak streak = load_failure_streak(queue_, 0);
  // A dead letter is in no streak, and a retry is only in that of its first failure. Otherwise the
  // first item behind it represents it.
  const bool streak_changed = identify_streak(streak) != key.streak_id;
  const bool head_outside =
      streak.count() == 0 || (streak_changed && (follows || key.retry_position == head.position));
  const bool joins = ((follows || retrying) && head_outside) || streak.count() >= 2;
  if (joins || retrying) key.streak_id = identify_streak(joins ? add_failure(queue_, 0) : streak);
  if (retrying) key.retry_position = head.position;
  return joins;
}

void KeyGate::finish_admitted() {
  if (Key* const key = std::exchange(admitted_key_, nullptr)) {
    key->indexes.erase(admitted_position_);
    mark_dirty(*key);
  }
}

/// Makes a blocked entry a dead letter behind `head`. False if it is still blocked, or was evicted.
bool KeyGate::try_follow(u32 index, EntryState blocked, const Head& head) {
  const auto is_head_dead = [&] {
    const PendingEntry& entry = queue_.entry(head.index);
    return queue_.control().requeue_token.load() == 0 && entry.state.load().is(EntryState::kDead) &&
           load_position(entry).position() == head.position;
  };
  Atomic<EntryState>& state = queue_.entry(index).state;
  const EntryState dead = blocked.with_state(EntryState::kDead);
  if (!is_head_dead() || !state.compare_and_set(blocked, dead)) return false;
  // Crash before the revert: the item stays dead, and later ones follow it until the next requeue.
  if (!is_head_dead() && state.compare_and_set(dead, blocked)) return false;
  notify_not_full(queue_);  // A closed queue may now be drained.
  return true;
}

/// Acts on the head of a key that has left `dirty_`. Returns the entry that it unblocks, if any.
PendingEntry* KeyGate::resolve(Key& key) {
  key.dirty = false;
  const std::optional<Head> head = find_head(key);
  if (!head || key.blocked_count == 0) return nullptr;
  if (head->state.is_blocked_by(self_)) {
    PendingEntry& entry = queue_.entry(head->index);
    if (!entry.state.compare_and_set(head->state, head->state.assigned_to(self_))) return nullptr;
    --key.blocked_count;
    remove_failure(queue_, 0);
    return &entry;
  }
  // The `RequeuedList` provides this consumer's own retry, whose admission marks the key dirty.
  if (head->state.is_waiting_for(self_) && !polls_own_retries_) return nullptr;
  if (head->state.is(EntryState::kDead)) {
    key.blocked_count = 0;
    for (const auto& [position, index] : key.indexes) {
      const EntryState state = queue_.entry(index).state.load();
      if (!state.is_blocked_by(self_) ||
          load_position(queue_.entry(index)).position() != position) {
        continue;
      }
      if (try_follow(index, state, *head)) {
        remove_failure(queue_, 0);
      } else {
        ++key.blocked_count;
      }
    }
  }
  if (key.blocked_count != 0 && !std::exchange(key.polled, true)) polled_.push_back(&key);
  return nullptr;
}

void KeyGate::recheck_polled() {
  for (Key* const key : polled_) {
    key->polled = false;
    mark_dirty(*key);
  }
  polled_.clear();
}

PendingEntry* KeyGate::claim_unblocked(bool idle) {
  if (idle) recheck_polled();
  while (!dirty_.empty()) {
    Key& key = *dirty_.back();
    dirty_.pop_back();
    if (PendingEntry* const entry = resolve(key)) return entry;
  }
  return nullptr;
}

/// Erases the finished keys, and rechecks the polled ones, at an amortised constant cost.
void KeyGate::sweep() {
  admissions_since_sweep_ = 0;
  recheck_polled();
  std::erase_if(keys_,
                [this](auto& pair) { return !pair.second.dirty && !find_head(pair.second); });
}

}  // namespace weir::protocol
