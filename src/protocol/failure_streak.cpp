#include "protocol/failure_streak.hpp"

#include "protocol/ring_claimer.hpp"
#include "protocol/subscriptions.hpp"
#include "protocol/wait_queue.hpp"

namespace weir::protocol {
namespace {

u32 count_streaks(const Segment& queue) {
  return queue.mode() == Mode::broadcast ? queue.group_high_water() : 1;
}

/// An upper bound on the items of `group` that a streak can include.
u32 count_failed_items(const Segment& queue, u32 group) {
  const os::Time now = os::now();
  u32 count = 0;
  for_each_entry(queue, [&](u32 index, EntryState state) {
    if (queue.mode() == Mode::broadcast && load_position(queue.entry(index)).group() != group) {
      return;
    }
    // An item that followed a dead letter of its key counts for one retry cycle (K4).
    const bool failed = state.is(EntryState::kDead)
                            ? state.attempts() == 0 && load_retry_time(queue, index).get(now) > now
                            : state.is(EntryState::kBlocked) || state.attempts() != 0;
    count += failed ? 1U : 0U;
  });
  return count;
}

}  // namespace

FailureStreak add_failure(const Segment& queue, u32 group) {
  Atomic<FailureStreak>& word = get_failure_streak(queue, group);
  for (FailureStreak streak = word.load();;) {
    const u32 start = streak.count() != 0 ? streak.start_time() : queue.update_coarse_clock();
    const FailureStreak next = FailureStreak::make(streak.count() + 1, start);
    if (word.compare_exchange(streak, next)) return next;
  }
}

void remove_failure(const Segment& queue, u32 group) {
  Atomic<FailureStreak>& word = get_failure_streak(queue, group);
  for (FailureStreak streak = word.load(); streak.count() != 0;) {
    if (word.compare_exchange(streak,
                              FailureStreak::make(streak.count() - 1, streak.start_time()))) {
      return notify_slots_free(queue, {});
    }
  }
}

void end_failure_streak(const Segment& queue, Atomic<FailureStreak>& streak) {
  // Pairs with the load in `get_failure_charge` of a producer that has parked (W1).
  streak.store({});
  notify_slots_free(queue, {});
}

void recount_failures(const Segment& queue) {
  for (u32 group = 0, group_count = count_streaks(queue); group < group_count; ++group) {
    Atomic<FailureStreak>& word = queue.group(group).failure_streak;
    const FailureStreak streak = word.load();
    if (streak.count() < queue.config().failure_threshold) continue;
    const u32 count = count_failed_items(queue, group);
    if (count < streak.count() &&
        word.compare_and_set(streak, FailureStreak::make(count, streak.start_time()))) {
      notify_slots_free(queue, {});
    }
  }
}

u64 get_failure_charge(const Segment& queue, u32 group) {
  const u64 count = load_failure_streak(queue, group).count();
  if (count < queue.config().failure_threshold || queue.drops_oldest()) return 0;
  if (queue.mode() == Mode::broadcast &&
      (load_keep_latest(queue.group(group)) != 0 ||
       !queue.group(group).subscription_state.load().is_live())) {
    return 0;
  }
  return std::min(count, queue.config().capacity);
}

Position apply_failure_charges(const Segment& queue, Position limit) {
  if (queue.mode() != Mode::broadcast) return limit - get_failure_charge(queue, 0);
  for (u32 group = 0, group_count = count_streaks(queue); group < group_count; ++group) {
    if (const u64 charge = get_failure_charge(queue, group)) {
      const Position next = get_next_position(queue, queue.group(group).head.load());
      limit = std::min(limit, next + queue.config().capacity - charge);
    }
  }
  return limit;
}

}  // namespace weir::protocol
