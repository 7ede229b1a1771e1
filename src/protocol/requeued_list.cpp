#include "protocol/requeued_list.hpp"

#include <algorithm>
#include <functional>

namespace weir::protocol {
namespace {

u64 encode_log_slot(u64 number, u32 index) {
  return (number + 1) << 32 | index;
}

template <class Candidate>
void push_candidate(std::vector<Candidate>& heap, const Candidate& candidate) {
  heap.push_back(candidate);
  std::ranges::push_heap(heap, std::greater{}, &Candidate::priority);
}

template <class Candidate>
Candidate pop_candidate(std::vector<Candidate>& heap) {
  std::ranges::pop_heap(heap, std::greater{}, &Candidate::priority);
  const Candidate candidate = heap.back();
  heap.pop_back();
  return candidate;
}

}  // namespace

RequeuedList::RequeuedList(const Segment& queue, u32 group)
    : queue_(queue), group_(queue.group(group)), group_index_(group) {
  // The pages stay untouched until they are needed, and a pop does not allocate.
  const std::size_t capacity = std::min<std::size_t>(queue.entry_count(), 1 << 18);
  due_.reserve(capacity);
  delayed_.reserve(capacity);
}

void RequeuedList::publish(const Segment& queue, u32 group, u32 index) {
  // Pairs with the load in `refresh`, which then reads the entry's state.
  const u64 number = queue.group(group).requeue_count.fetch_add(1);
  queue.requeue_log(group, number).store(encode_log_slot(number, index), kRelease);
}

/// Reads publication number `listed_count_`. False if only a scan can bring the list up to date.
bool RequeuedList::read_log(u64 count, u32& index) const {
  // A scan also discards the candidates that other peers have claimed.
  if (count - listed_count_ > queue_.config().requeue_log_slots ||
      due_.size() + delayed_.size() > 2 * std::size_t{queue_.entry_count()}) {
    return false;
  }
  // The publisher stores the slot just after it increments the count.
  for (u32 spin_count = os::kSpinEnabled ? 64 : 0;; --spin_count) {
    const u64 logged = queue_.requeue_log(group_index_, listed_count_).load(kAcquire);
    index = static_cast<u32>(logged);
    if (logged == encode_log_slot(listed_count_, index)) return index < queue_.entry_count();
    if (spin_count == 0) return false;
    os::cpu_relax();
  }
}

void RequeuedList::add(u32 index, EntryState state) {
  if (state.is(EntryState::kRequeued)) add_due({0, state, {}, index});
  if (!state.is(EntryState::kDelayed)) return;
  const RetryTime retry_time = load_retry_time(queue_, index);
  const os::Time due_time = retry_time.get(os::now());
  push_candidate(delayed_, {static_cast<u64>(due_time.count()), state, retry_time, index});
  next_due_time_ = std::min(next_due_time_, due_time);
}

void RequeuedList::add_due(Candidate candidate) {
  candidate.priority = queue_.entry(candidate.index).position.load().position();
  push_candidate(due_, candidate);
}

void RequeuedList::promote_until(os::Time now) {
  while (next_due_time_ <= now) {
    add_due(pop_candidate(delayed_));
    next_due_time_ = delayed_.empty() ? os::kNever : os::Time{delayed_.front().priority};
  }
}

PendingEntry* RequeuedList::claim(PeerId self) {
  promote_due_entries();
  while (!due_.empty()) {
    const Candidate candidate = pop_candidate(due_);
    // The state names the last holder, and thereby the group. So another item that has since
    // reached the same state in this entry is equally eligible, if it has the same retry time.
    PendingEntry& entry = queue_.entry(candidate.index);
    const auto is_retry_time_current = [&] {
      return !candidate.state.is(EntryState::kDelayed) ||
             queue_.retry_time(candidate.index).load() == candidate.retry_time;
    };
    const EntryState claimed = candidate.state.assigned_to(self);
    if (entry.state.load() != candidate.state || !is_retry_time_current() ||
        !entry.state.compare_and_set(candidate.state, claimed)) {
      continue;
    }
    // The entry may have been reused just before the swap. Crash before the revert: an early retry.
    if (!is_retry_time_current()) {
      // Relaxed: it continues the release sequence of the claim, and the notification publishes it.
      entry.state.compare_and_set(claimed, candidate.state, kRelaxed);
      notify_requeued(queue_);
      continue;
    }
    return &entry;
  }
  return nullptr;
}

}  // namespace weir::protocol
