#include "protocol/wait_queue.hpp"

#include "protocol/drops.hpp"
#include "protocol/exclusive_ring.hpp"
#include "protocol/failure_streak.hpp"
#include "protocol/ids.hpp"
#include "protocol/subscriptions.hpp"

namespace weir::protocol {
namespace {

void complete_descriptor(const Segment& queue, Position position, Descriptor descriptor) {
  // Index the id first: once the producer observes kAdmitted, the record may be reclaimed.
  if (descriptor.has(Descriptor::kHasId)) index_id(queue, position, descriptor.record());
  if (!descriptor.has(Descriptor::kParked)) return;
  const WaitEntry admitting = WaitEntry::make(WaitEntry::kAdmitting, position);
  for (u32 slot = 0, slot_count = queue.peer_high_water(); slot < slot_count; ++slot) {
    Atomic<WaitEntry>& entry = queue.wait_entry(slot);
    if (entry.load() == admitting && queue.peer(slot).descriptor.load() == descriptor.bits &&
        entry.compare_and_set(admitting, WaitEntry::make(WaitEntry::kAdmitted, position))) {
      wake_peer(queue, slot);
    }
  }
}

/// Moves an entry from kAdmitting to kAdmitted, or to kWaiting if another item took its position.
void resolve_admission(const Segment& queue, u32 slot, WaitEntry admitting) {
  // These may belong to the producer's next push. In that case the position is filled and the entry
  // has changed, so every compare-and-swap below fails.
  const Descriptor descriptor{queue.peer(slot).descriptor.load()};
  const u64 ticket = queue.peer(slot).ticket.load();

  Slot target{queue, admitting.number()};
  const bool filled = target.try_fill(descriptor);
  if (target.is_current_lap() && target.descriptor() == descriptor) {
    complete_descriptor(queue, admitting.number(), descriptor);
  }
  if (filled) notify_not_empty(queue);
  // By L1, an entry still in kAdmitting after its slot is completed or reused lost that position.
  queue.wait_entry(slot).compare_and_set(admitting, WaitEntry::make(WaitEntry::kWaiting, ticket));
}

/// Moves the oldest entry out of kWaiting. Returns false if the queue is full or closed.
bool try_admit(const Segment& queue, u32 slot, WaitEntry waiting, PeerId self) {
  const Descriptor descriptor{queue.peer(slot).descriptor.load()};
  const PeerId owner = queue.peer_table(slot).status.load().id();
  const Tail tail = acquire_tail(queue);
  if (tail.closed) return false;

  WaitEntry next = WaitEntry::make(WaitEntry::kAdmitting, tail.position);
  if (descriptor.has(Descriptor::kHasId) &&
      is_duplicate_id(queue, read_id_hash(queue, descriptor.record()))) {
    next = WaitEntry::make(WaitEntry::kDuplicate, waiting.number());
  } else if (tail.position >= get_admission_limit(queue, tail.position)) {
    return false;
  } else if (owner != self && !queue.liveness_probe().is_alive(owner.generation())) {
    next = {};
  }
  if (queue.wait_entry(slot).compare_and_set(waiting, next)) {
    if (next.state() == WaitEntry::kAdmitting) resolve_admission(queue, slot, next);
    if (next.state() == WaitEntry::kDuplicate) wake_peer(queue, slot);
  }
  return true;
}

/// The entry with the lowest ticket or position among those considered.
struct OldestWaiter {
  void consider(u32 candidate_slot, WaitEntry candidate_entry) {
    if (slot && entry.number() <= candidate_entry.number()) return;
    slot = candidate_slot;
    entry = candidate_entry;
  }

  std::optional<u32> slot;
  WaitEntry entry;
};

}  // namespace

Tail complete_tail(const Segment& queue, Position from) {
  const Position tail = find_tail(queue, from != 0 ? from : load_min_position(queue));
  if (tail <= queue.config().first_sequence) return {tail, false};
  const Slot last{queue, tail - 1};
  if (last.has_item()) complete_descriptor(queue, tail - 1, last.descriptor());
  return {tail, last.is_close_marker()};
}

Tail acquire_tail(const Segment& queue, Position from) {
  Tail tail = complete_tail(queue, from);
  while (close_exclusive_ring(queue)) tail = complete_tail(queue, tail.position);
  return tail;
}

[[gnu::noinline]] Position get_admission_limit(const Segment& queue, Position tail) {
  const u64 capacity = queue.config().capacity;
  Position limit = advance_min_position(queue) + capacity;
  if (tail >= limit && skip_lagging_subscriptions(queue, tail, tail - capacity + 1)) {
    limit = advance_min_position(queue) + capacity;
  }
  if (tail > limit + 1) {
    queue.throw_corrupted("tail {} is beyond the capacity limit {}", tail, limit);
  }
  return std::min(apply_failure_charges(queue, limit), limits::kSequence);
}

WaitQueueState admit_waiters(const Segment& queue, PeerId self) {
  Atomic<u64>& push_flags = queue.control().push_flags;
  for (;;) {
    const u64 flags = push_flags.load();
    if ((flags & Control::kHasParkedProducers) == 0) return {};

    OldestWaiter admitting, waiting, memory_waiter;
    for (u32 slot = 0, slot_count = queue.peer_high_water(); slot < slot_count; ++slot) {
      const WaitEntry entry = queue.wait_entry(slot).load();
      if (entry.state() == WaitEntry::kAdmitting) admitting.consider(slot, entry);
      if (entry.state() == WaitEntry::kWaiting) waiting.consider(slot, entry);
      if (entry.state() == WaitEntry::kWaitingForMemory) memory_waiter.consider(slot, entry);
    }
    if (admitting.slot) {
      resolve_admission(queue, *admitting.slot, admitting.entry);
    } else if (push_flags.load() != flags) {
      continue;  // A producer parked during the scan, possibly with a lower ticket.
    } else if (waiting.slot) {
      if (!try_admit(queue, *waiting.slot, waiting.entry, self)) return {true, memory_waiter.slot};
    } else if (memory_waiter.slot ||
               push_flags.compare_and_set(flags, flags & ~Control::kHasParkedProducers)) {
      return {false, memory_waiter.slot};
    }
  }
}

void park(const Segment& queue, u32 slot, WaitEntry entry) {
  queue.wait_entry(slot).store(entry);
  // The increment fails the compare-and-swap in an `admit_waiters` whose scan missed this entry,
  // which would otherwise clear kHasParkedProducers (L2).
  Atomic<u64>& push_flags = queue.control().push_flags;
  for (u64 flags = push_flags.load(); !push_flags.compare_exchange(
           flags, (flags + Control::kParkIncrement) | Control::kHasParkedProducers);) {
  }
}

WaitEntry remove_waiter(const Segment& queue, PeerId owner) {
  const u32 slot = owner.slot();
  for (;;) {
    const WaitEntry entry = queue.wait_entry(slot).load();
    // Load the status after the entry: a delayed recovery must not remove the next peer's entry.
    if (entry == WaitEntry{} || queue.peer_table(slot).status.load().id() != owner) return {};
    if (entry.state() == WaitEntry::kAdmitting) {
      resolve_admission(queue, slot, entry);
    } else if (queue.wait_entry(slot).compare_and_set(entry, {})) {
      return entry;
    }
  }
}

void close(const Segment& queue) {
  bool filled = false;
  for (Tail tail = acquire_tail(queue); !tail.closed; tail = acquire_tail(queue, tail.position)) {
    if (filled) queue.throw_corrupted("the ring has a filled slot after its close marker");
    filled = Slot{queue, tail.position}.try_fill({Descriptor::kClose});
  }
  wake_all(queue);
}

bool close_if_producers_finished(const Segment& queue) {
  const u64 expected = queue.config().expected_producers;
  if (expected == 0 || queue.control().finished_producer_count.load() < expected) return false;
  close(queue);
  return true;
}

bool finish_producer(const Segment& queue) {
  // Crash after this addition: recovery closes the queue.
  if (queue.config().expected_producers != 0) queue.control().finished_producer_count.fetch_add(1);
  return close_if_producers_finished(queue);
}

}  // namespace weir::protocol
