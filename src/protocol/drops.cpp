#include "protocol/drops.hpp"

#include <vector>

#include "protocol/ring_claimer.hpp"
#include "protocol/subscriptions.hpp"

namespace weir::protocol {
namespace {

/// Moves a group's head to `end`, unless it is there already or `is_allowed()` is false after a
/// load of the head. Returns how many items it passed.
template <class Predicate = std::true_type>
u64 advance_head(const Segment& queue, u32 group, Position end, Predicate is_allowed = {}) {
  Atomic<GroupHead>& word = queue.group(group).head;
  for (GroupHead head = word.load(); head.position() < end && is_allowed();) {
    confirm_claim(queue, group, head);
    if (word.compare_exchange(head, GroupHead::make(end, GroupHead::kNoClaimer))) {
      return end - head.position();
    }
  }
  return 0;
}

u64 advance_broadcast_position(const Segment& queue, Position end) {
  Atomic<MinConsumerPosition>& word = queue.control().min_consumer_position;
  for (MinConsumerPosition current = word.load(); current.position() < end;) {
    if (word.compare_exchange(current, MinConsumerPosition::make(end, current.join_count()))) {
      return end - current.position();
    }
  }
  return 0;
}

/// The position of the first of the newest `keep_latest` items.
Position find_latest_start(const Segment& queue, u32 group) {
  Position end = find_tail(queue, load_min_position(queue));
  if (end > queue.config().first_sequence && Slot{queue, end - 1}.is_close_marker()) --end;
  return end - std::min(end, load_keep_latest(queue.group(group)));
}

bool has_keep_latest(const Segment& queue) {
  if (queue.mode() != Mode::broadcast) return false;
  for (u32 group = 0, count = queue.group_high_water(); group < count; ++group) {
    if (load_keep_latest(queue.group(group)) != 0) return true;
  }
  return false;
}

}  // namespace

void drop_before(const Segment& queue, Position end) {
  count_drops(queue.control().dropped_count, queue.mode() == Mode::broadcast
                                                 ? advance_broadcast_position(queue, end)
                                                 : advance_head(queue, 0, end));
}

void skip_to_latest(const Segment& queue, u32 group) {
  count_drops(queue.group(group).dropped_count,
              advance_head(queue, group, find_latest_start(queue, group)));
}

bool drop_if_stale(const Segment& queue, u32 group, PendingEntry& entry) {
  // An orphan is another subscription's dead letter.
  if (entry.state.load(kRelaxed).has(EntryState::kOrphaned) ||
      entry.position.load_unsynchronized().position() >= find_latest_start(queue, group)) {
    return false;
  }
  entry.state.store({});
  notify_not_full(queue);
  return count_drops(queue.group(group).dropped_count, 1);
}

bool skip_lagging_subscriptions(const Segment& queue, Position tail, Position end) {
  if (!has_keep_latest(queue)) return false;
  const u32 group_count = queue.group_high_water();
  for (u32 index = 0; index < group_count; ++index) {
    const Group& group = queue.group(index);
    if (group.subscription_state.load().is_live() && load_keep_latest(group) == 0 &&
        get_next_position(queue, group.head.load()) < end) {
      end = 0;
    }
  }
  bool moved = false;
  for (u32 index = 0; index < group_count; ++index) {
    Group& group = queue.group(index);
    const SubscriptionState subscription = group.subscription_state.load();
    if (!subscription.is_live()) continue;
    if (const u64 keep_latest = load_keep_latest(group)) {
      const Position head = std::max(tail - std::min(tail, keep_latest), std::min(end, tail));
      // A later subscription in this group may be lossless, and must have no gap after its first
      // claim.
      const auto is_same_subscription = [&] {
        return group.subscription_state.load() == subscription;
      };
      moved |=
          count_drops(group.dropped_count, advance_head(queue, index, head, is_same_subscription));
    }
  }
  return moved;
}

bool is_droppable(const Segment& queue, u32 index, EntryState state) {
  if (!state.is_waiting() && !state.is(EntryState::kDead)) return false;
  if (queue.drops_oldest()) return true;
  if (queue.mode() != Mode::broadcast || state.has(EntryState::kOrphaned)) return false;
  const u32 group = load_position(queue.entry(index)).group();
  return group < queue.group_count() && load_keep_latest(queue.group(group)) != 0;
}

bool drop_pending_entries(const Segment& queue) {
  if (!queue.drops_oldest() && !has_keep_latest(queue)) return false;
  struct Candidate {
    EntryPosition position;
    EntryState state;
    u32 index;
  };
  std::vector<Candidate> candidates;
  for_each_entry(queue, [&](u32 index, EntryState state) {
    if (is_droppable(queue, index, state)) {
      candidates.push_back({load_position(queue.entry(index)), state, index});
    }
  });
  if (candidates.empty()) return false;
  const std::size_t count = std::max<std::size_t>(candidates.size() / 8, 1);
  std::ranges::nth_element(
      candidates, candidates.begin() + static_cast<std::ptrdiff_t>(count - 1), {},
      [](const Candidate& candidate) { return candidate.position.position(); });
  // The state names the last holder, so an entry that has since been reused is in the same group.
  for (const auto& [position, state, index] : std::span{candidates}.first(count)) {
    if (!queue.entry(index).state.compare_and_set(state, {})) continue;
    if (queue.mode() == Mode::shared) {
      count_drops(queue.control().dropped_count, 1);
    } else if (!state.has(EntryState::kOrphaned) && position.group() < queue.group_count()) {
      count_drops(queue.group(position.group()).dropped_count, 1);
    }
  }
  notify_not_full(queue);
  return true;
}

}  // namespace weir::protocol
