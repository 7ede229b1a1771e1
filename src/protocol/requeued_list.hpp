#pragma once

#include <vector>

#include "protocol/pending_entries.hpp"

namespace weir::protocol {

/// One peer's private list of the requeued and delayed entries that it may claim. Those that are
/// due are claimed lowest position first.
class RequeuedList {
 public:
  RequeuedList(const Segment& queue, u32 group);

  /// False if there is nothing to claim, except for a delay that ended in the last clock tick.
  [[nodiscard]] bool may_have_entries() const {
    return is_stale() || !due_.empty() ||
           (next_due_time_ != os::kNever && next_due_time_ <= os::coarse_now());
  }
  /// Whether an entry has been requeued since the last `refresh`.
  [[nodiscard]] bool is_stale() const { return group_.requeue_count.load() != listed_count_; }
  /// The group's `requeue_count` at the last `refresh`.
  [[nodiscard]] u64 listed_count() const { return listed_count_; }
  /// How many listed entries are due.
  [[nodiscard]] std::size_t size() const { return due_.size(); }
  /// When the first delay ends, or `os::kNever`.
  [[nodiscard]] os::Time next_due_time() const { return next_due_time_; }
  /// Makes the next `refresh` scan every entry.
  void invalidate() { listed_count_ = kInvalid; }

  /// Calls `is_eligible(index, state)` for each entry that was published since the last call, and
  /// lists those that it accepts and that are waiting. If any publication was missed, it calls
  /// `on_rescan()` and does so for every entry.
  template <class Predicate, class Callback>
  void refresh(Predicate is_eligible, Callback on_rescan) {
    const auto examine = [&](u32 index, EntryState state) {
      if (!state.is_free() && is_eligible(index, state)) add(index, state);
    };
    const u64 count = group_.requeue_count.load();
    for (u32 index = 0; listed_count_ < count && read_log(count, index); ++listed_count_) {
      examine(index, queue_.entry(index).state.load());
    }
    if (listed_count_ != count) {
      listed_count_ = count;
      due_.clear();
      delayed_.clear();
      next_due_time_ = os::kNever;
      on_rescan();
      for_each_entry(queue_, examine);
    }
  }

  /// Makes the entries whose delay has ended claimable.
  void promote_due_entries() {
    if (next_due_time_ != os::kNever) promote_until(os::now());
  }

  /// Claims the first due entry that no other peer has claimed. Null if there is none.
  PendingEntry* claim(PeerId self);

  /// Tells `group` to examine the entry at `index`.
  static void publish(const Segment& queue, u32 group, u32 index);

 private:
  static constexpr u64 kInvalid = ~u64{0};
  struct Candidate {
    u64 priority;  // The lowest is first: the position if it is due, and otherwise the due time.
    EntryState state;
    RetryTime retry_time;
    u32 index;
  };

  bool read_log(u64 count, u32& index) const;
  void add(u32 index, EntryState state);
  void add_due(Candidate candidate);
  void promote_until(os::Time now);

  const Segment& queue_;
  const Group& group_;
  u32 group_index_;
  u64 listed_count_ = kInvalid;
  os::Time next_due_time_ = os::kNever;
  std::vector<Candidate> due_;  // Both are binary heaps.
  std::vector<Candidate> delayed_;
};

/// Whether a consumer of `group` may claim the entry when it is requeued, and so has to wait for it
/// while it is held.
[[nodiscard]] inline bool is_in_group(const Segment& queue, u32 index, EntryState state,
                                      u32 group) {
  if (queue.mode() != Mode::broadcast) return true;
  return !state.has(EntryState::kUnsubscribed) &&
         (state.has(EntryState::kOrphaned) || queue.entry(index).position.load().group() == group);
}

}  // namespace weir::protocol
