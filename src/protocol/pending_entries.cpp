#include "protocol/pending_entries.hpp"

#include "protocol/drops.hpp"
#include "protocol/leases.hpp"

namespace weir::protocol {

bool PendingEntryAllocator::has_free_entries(u32 block_index, u32 count) const {
  const u32 size = queue_.block_entries();
  for (const PendingEntry& entry : std::span{&queue_.entry(block_index * size), size}) {
    if (entry.state.load().is_free() && --count == 0) return true;
  }
  return false;
}

bool PendingEntryAllocator::try_acquire_block(u32 block_index, u32 min_free_count) {
  Block& block = queue_.block(block_index);
  if (block.owner.load() || !has_free_entries(block_index, min_free_count)) return false;
  raise_high_water(queue_.control().block_high_water, block_index + 1);
  if (!block.owner.compare_and_set({}, owner_)) return false;
  // Before any entry is filled, or a scan would skip the block. Pairs with the load of `version` in
  // `for_each_entry`, which must then see `owner` set.
  block.version.store(block.version.load(kRelaxed) + 1, kRelease);
  begin_ = next_ = &queue_.entry(block_index * queue_.block_entries());
  end_ = begin_ + queue_.block_entries();
  return true;
}

bool PendingEntryAllocator::select_block() {
  const u32 min_free_count = (queue_.block_entries() + 3) / 4;
  if (begin_ != end_) {
    const u32 block_index = queue_.index_of(*begin_) / queue_.block_entries();
    // Items mostly finish in order, so two samples usually rule a block out.
    if ((begin_->state.load().is_free() || begin_[(end_ - begin_) / 2].state.load().is_free()) &&
        has_free_entries(block_index, min_free_count)) {
      next_ = begin_;
      return true;
    }
    // Pairs with the loads of `owner` above and in `for_each_entry`, which then read the entries.
    queue_.block(block_index).owner.store({}, kRelease);
    begin_ = next_ = end_;
  }

  // A bounded number of probes, so that the cost does not grow with the number of entries in use.
  constexpr u32 kProbeCount = 4;
  const auto probe = [this](u32 probe_count, u32 free_count) {
    for (; probe_count != 0; --probe_count) {
      probe_index_ = probe_index_ + 1 < probe_limit_ ? probe_index_ + 1 : 0;
      if (try_acquire_block(probe_index_, free_count)) return true;
    }
    return false;
  };
  if (probe(std::min(probe_limit_, kProbeCount), min_free_count)) return true;
  while (probe_limit_ < queue_.block_count()) {
    if (try_acquire_block(probe_limit_++, min_free_count)) return true;
  }
  return probe(probe_limit_, 1);
}

EntryState get_requeued_state(const Segment& queue, EntryState held, CountAttempt count_attempt) {
  const EntryState requeued = held.with_state(EntryState::kRequeued);
  if (!held.is(EntryState::kDelivered)) return requeued;
  if (queue.mode() == Mode::broadcast && held.has(EntryState::kUnsubscribed)) return {};
  if (count_attempt == CountAttempt::no) return requeued.with_attempts(held.attempts() - 1);
  return held.attempts() < queue.config().max_attempts ? requeued
                                                       : held.with_state(EntryState::kDead);
}

bool requeue_entries_of(const Segment& queue, PeerId holder, RequeueScope scope) {
  bool found = false;
  for_each_entry(queue, [&](u32 index, EntryState state) {
    while (state.is_held() && state.holder() == holder &&
           (scope == RequeueScope::all || !state.is(EntryState::kDelivered))) {
      found = true;
      const EntryState crashed =
          state.with(state.is(EntryState::kDelivered) ? EntryState::kCrashed : 0);
      const EntryState requeued = get_requeued_state(queue, crashed, CountAttempt::yes);
      if (queue.entry(index).state.compare_exchange(state, requeued)) return;
    }
  });
  return found;
}

void notify_requeued(const Segment& queue) {
  for (u32 group = 0, count = queue.group_high_water(); group < count; ++group) {
    queue.group(group).requeue_count.fetch_add(1);
  }
  wake_all(queue);
}

bool are_entries_exhausted(const Segment& queue, PeerId holder) {
  if (queue.block_high_water() < queue.block_count()) return false;
  u64 count = 0;
  for_each_entry(queue, [&](u32 index, EntryState state) {
    const bool dead = state.is(EntryState::kDead) && !is_droppable(queue, index, state);
    count += dead || resolve_lease(queue, state).is_delivered_to(holder) ? 1U : 0U;
  });
  return count >= queue.config().max_held;
}

}  // namespace weir::protocol
