#include "protocol/subscriptions.hpp"

#include "protocol/pending_entries.hpp"
#include "protocol/ring.hpp"

namespace weir::protocol {
namespace {

bool has_live_subscription(const Segment& queue) {
  for (u32 group = 0, count = queue.group_high_water(); group < count; ++group) {
    if (queue.group(group).subscription_state.load().is_live()) return true;
  }
  return false;
}

/// Detaches the entry at `index` from `group`, if it belongs to that ending subscription.
void detach_entry(const Segment& queue, u32 index, u32 group, SubscriptionState ending) {
  PendingEntry& entry = queue.entry(index);
  for (EntryState state = entry.state.load();;) {
    if (state.is_free() || state.has(EntryState::kOrphaned) ||
        entry.position.load().group() != group) {
      return;
    }
    // Loaded after the entry: a later subscription in this group must keep its entries.
    if (queue.group(group).subscription_state.load() != ending) return;
    EntryState next;
    if (state.is(EntryState::kDead) && load_keep_latest(queue.group(group)) == 0)
      next = state.with(EntryState::kOrphaned);
    if (state.is(EntryState::kDelivered) || state.is(EntryState::kLeased))
      next = state.with(EntryState::kUnsubscribed);
    if (entry.state.compare_exchange(state, next)) return;
  }
}

/// Takes the vacant group with the lowest head, if there is one.
std::optional<u32> adopt_vacant_group(const Segment& queue, PeerId peer, u64 keep_latest) {
  for (;;) {
    std::optional<u32> oldest;
    SubscriptionState oldest_state;
    Position oldest_head = 0;
    for (u32 group = 0, count = queue.group_high_water(); group < count; ++group) {
      const SubscriptionState state = queue.group(group).subscription_state.load();
      if (state.state() != SubscriptionState::kVacant) continue;
      // A subscription that drops items must not inherit the dead letters of one that does not.
      if (keep_latest != 0 && load_keep_latest(queue.group(group)) == 0) continue;
      const Position head = queue.group(group).head.load().position();
      if (oldest && oldest_head <= head) continue;
      oldest = group;
      oldest_state = state;
      oldest_head = head;
    }
    if (!oldest || queue.group(*oldest).subscription_state.compare_and_set(
                       oldest_state, SubscriptionState::make(SubscriptionState::kAdopting, peer))) {
      return oldest;
    }
  }
}

u32 acquire_free_group(const Segment& queue, PeerId peer) {
  for (u32 index = 0; index < queue.group_count(); ++index) {
    Group& group = queue.group(index);
    if (group.subscription_state.load() != SubscriptionState{}) continue;
    raise_high_water(queue.control().group_high_water, index + 1);
    if (group.subscription_state.compare_and_set(
            {}, SubscriptionState::make(SubscriptionState::kJoining, peer))) {
      // Pairs with the load in `undo_failed_claim`, for a dead peer of the group's last use.
      group.head.store(GroupHead::make(advance_min_position(queue), GroupHead::kNoClaimer),
                       kRelease);
      group.failure_streak.store({}, kRelease);
      return index;
    }
  }
  queue.throw_error(ErrorCode::limit_exceeded,
                    "it already has {} subscriptions; remove a named one, or use a queue with a "
                    "larger max_peers",
                    queue.group_count());
}

}  // namespace

Position find_slowest_head(const Segment& queue, Position min_position) {
  constexpr Position kNone = ~Position{0};
  Position lowest_live = kNone;
  Position lowest_vacant = kNone;
  for (u32 group = 0, count = queue.group_high_water(); group < count; ++group) {
    const SubscriptionState state = queue.group(group).subscription_state.load();
    if (!state.is_live() && state.state() != SubscriptionState::kVacant &&
        state.state() != SubscriptionState::kAdopting) {
      continue;
    }
    Position& lowest = state.is_live() ? lowest_live : lowest_vacant;
    lowest = std::min(lowest, queue.group(group).head.load().position());
  }
  const Position slowest = lowest_live != kNone ? lowest_live : lowest_vacant;
  return slowest == kNone ? min_position : std::max(min_position, slowest);
}

Position advance_min_position(const Segment& queue) {
  if (queue.mode() != Mode::broadcast) return load_min_position(queue);
  Atomic<MinConsumerPosition>& word = queue.control().min_consumer_position;
  for (MinConsumerPosition current = word.load();;) {
    const Position slowest = find_slowest_head(queue, current.position());
    if (slowest == current.position() ||
        word.compare_exchange(current, MinConsumerPosition::make(slowest, current.join_count()))) {
      return slowest;
    }
  }
}

std::optional<u32> find_subscription(const Segment& queue, std::string_view name) {
  for (u32 index = 0, count = queue.group_high_water(); index < count; ++index) {
    const Group& group = queue.group(index);
    const SubscriptionState state = group.subscription_state.load();
    if (state.state() == SubscriptionState::kNamed && group.name.load() == name &&
        group.subscription_state.load(kRelaxed) == state) {
      return index;
    }
  }
  return std::nullopt;
}

void clear_vacant_subscriptions(const Segment& queue) {
  for (u32 group = 0, count = queue.group_high_water(); group < count; ++group) {
    Atomic<SubscriptionState>& word = queue.group(group).subscription_state;
    SubscriptionState state = word.load();
    if (state.state() == SubscriptionState::kVacant && has_live_subscription(queue)) {
      word.compare_and_set(state, state.with_state(SubscriptionState::kEnding));
      state = word.load();
    }
    if (state.state() != SubscriptionState::kEnding) continue;
    for_each_entry(queue, [&](u32 index, EntryState) { detach_entry(queue, index, group, state); });
    word.compare_and_set(state, {});
  }
}

void fence_new_subscriptions(const Segment& queue) {
  Atomic<MinConsumerPosition>& word = queue.control().min_consumer_position;
  for (MinConsumerPosition current = word.load(); !word.compare_exchange(
           current, MinConsumerPosition::make(current.position(), current.join_count() + 1));) {
  }
}

u32 subscribe(const Segment& queue, PeerId peer, std::string_view name, u64 keep_latest) {
  std::optional<u32> group = find_subscription(queue, name);
  if (!group) {
    clear_vacant_subscriptions(queue);
    group = adopt_vacant_group(queue, peer, keep_latest);
    if (!group) group = acquire_free_group(queue, peer);
    queue.group(*group).name.store(name);
    // Pairs with `load_keep_latest`, which must not apply the previous subscription's value.
    queue.group(*group).keep_latest.store(keep_latest, kRelease);
    queue.group(*group).dropped_count.store(0, kRelaxed);
    queue.group(*group).subscription_state.store(SubscriptionState::make(
        name.empty() ? SubscriptionState::kUnnamed : SubscriptionState::kNamed, peer));
  } else if (const u64 existing = load_keep_latest(queue.group(*group)); existing != keep_latest) {
    queue.throw_error(ErrorCode::already_exists,
                      "subscription {0:?} has keep_latest {1}, but this consumer's is {2}; set it "
                      "to {1}, or remove the subscription",
                      name, existing, keep_latest);
  }
  fence_new_subscriptions(queue);
  clear_vacant_subscriptions(queue);
  return *group;
}

void unsubscribe(const Segment& queue, PeerId peer) {
  for (u32 group = 0, count = queue.group_high_water(); group < count; ++group) {
    Atomic<SubscriptionState>& word = queue.group(group).subscription_state;
    const SubscriptionState state = word.load();
    if (state.peer() != peer) continue;
    if (state.state() == SubscriptionState::kJoining) word.compare_and_set(state, {});
    if (state.state() == SubscriptionState::kAdopting ||
        state.state() == SubscriptionState::kUnnamed) {
      word.compare_and_set(state, state.with_state(SubscriptionState::kVacant));
    }
  }
  clear_vacant_subscriptions(queue);
}

void end_subscription(const Segment& queue, u32 group) {
  Atomic<SubscriptionState>& word = queue.group(group).subscription_state;
  word.store(word.load(kRelaxed).with_state(SubscriptionState::kVacant));
  clear_vacant_subscriptions(queue);
}

}  // namespace weir::protocol
