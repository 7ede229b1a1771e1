// Admission of a written record to the ring.

#include "protocol/sender.hpp"

#include "protocol/drops.hpp"
#include "protocol/ids.hpp"
#include "protocol/subscriptions.hpp"

namespace weir::protocol {

Sender::Sender(const Segment& queue, PeerId self, WaitPolicy wait_policy)
    : queue_(queue),
      fast_path_{
          .tail = load_min_position(queue),
          .buffer = {},
          .small_item_limit = std::min<std::size_t>(kLargeItem, queue.config().max_message + 1),
          .arena = queue.payload(0),
          .exclusive_slots = &queue.exclusive_ring(0),
          .ring_mask = queue.ring_mask(),
          .flags = &queue.control(),
          .open_boundary = {}},
      exclusive_ring_(queue, self, fast_path_),
      allocator_(queue, self, fast_path_.buffer),
      self_(self),
      peer_(queue.peer(self.slot())),
      // Polling the head slows the consumer that writes it, and a long backlog hides the delay.
      spin_interval_(static_cast<u32>(std::clamp<u64>(queue.config().capacity / 6, 1, 256))),
      waiter_(queue, self.slot(), std::move(wait_policy)) {}

void Sender::copy_in_chunks(std::byte* payload, std::span<const std::byte> bytes) {
  for (std::size_t offset = 0; offset < bytes.size(); offset += kCopyChunkSize) {
    const std::size_t size = std::min(kCopyChunkSize, bytes.size() - offset);
    std::memcpy(payload + offset, bytes.data() + offset, size);
  }
}

void Sender::throw_too_large(std::size_t size) const {
  queue_.throw_error(ErrorCode::message_too_large,
                     "an item of {} bytes is larger than max_message ({}); split it, or create the "
                     "queue with a larger max_message",
                     size, queue_.config().max_message);
}

bool Sender::finish_fast_push() {
  // A void descriptor's record stays unused until its memory is reallocated.
  if (!exclusive_ring_.is_still_open() && !exclusive_ring_.handle_revocation()) return false;
  if (queue_.control().not_empty_waiters.load() != 0) wake_consumer();
  return true;
}

bool Sender::try_fill_shared(Descriptor descriptor) {
  os::prefetch_for_write(&queue_.ring(fast_path_.tail + ProducerFastPath::kSlotPrefetchCount));
  if (!Slot{queue_, fast_path_.tail}.try_fill(descriptor)) {
    exclusive_ring_.reset_streak();
    return false;
  }
  if (descriptor.has(Descriptor::kHasId)) {
    index_id(queue_, fast_path_.tail++, descriptor.record());
  } else {
    ++fast_path_.tail;
    exclusive_ring_.record_shared_fill();
  }
  return true;
}

void Sender::wake_consumer() {
  // The exclusive ring saves nothing when each push makes a system call.
  exclusive_ring_.release_if_owned();
  exclusive_ring_.reset_streak();
  notify_not_empty(queue_);
}

/// Refreshes the tail. Returns `closed` or `duplicate` if the push can never be admitted.
AttemptResult Sender::check_rejection(const Labels& labels) {
  if (labels.id.empty() && exclusive_ring_.is_still_open()) {
    throw_if_unlinked(queue_);
    return std::nullopt;
  }
  exclusive_ring_.release_if_owned();
  const Tail tail = acquire_tail(queue_, fast_path_.tail);
  if (fast_path_.tail != tail.position) exclusive_ring_.reset_streak();
  fast_path_.tail = tail.position;
  if (tail.closed) {
    admission_limit_ = 0;
    return Outcome::closed;
  }
  throw_if_unlinked(queue_);
  if (!labels.id.empty() && is_duplicate_id(queue_, labels.hash)) return Outcome::duplicate;
  return std::nullopt;
}

bool Sender::has_free_slot() {
  if (fast_path_.tail < admission_limit_) return true;
  if (fast_path_.tail >= limits::kSequence) {
    queue_.throw_error(ErrorCode::limit_exceeded,
                       "sequence number limit {} reached; drain and recreate the queue",
                       limits::kSequence);
  }
  admission_limit_ = get_admission_limit(queue_, fast_path_.tail);
  return fast_path_.tail < admission_limit_;
}

AttemptResult Sender::try_admit(Descriptor descriptor, const Labels& labels) {
  for (;;) {
    const bool must_wait = has_parked_producers(queue_) && admit_waiters(queue_, self_).waiting;
    if (const AttemptResult rejection = check_rejection(labels)) return rejection;
    if (must_wait) return std::nullopt;
    if (has_free_slot()) {
      if (try_fill(descriptor)) return Outcome::ok;
    } else if (queue_.drops_oldest()) {
      drop_before(queue_, fast_path_.tail - queue_.config().capacity + 1);
    } else {
      return std::nullopt;
    }
  }
}

Outcome Sender::admit(Descriptor descriptor, RecordHeader header, const Labels& labels,
                      Deadline& deadline) {
  const auto attempt = [&] { return try_admit(descriptor, labels); };
  AttemptResult result;
  try {
    result = attempt();
    // A producer that waited for memory parks at once: its entry blocks the next memory waiter.
    if (!result && !ticket_) result = waiter_.spin(deadline, spin_interval_, attempt);
    if (!result) result = wait_for_slot(descriptor, header, deadline);
    if (deadline.is_immediate() && result == deadline.check_expiry()) throw_if_entries_exhausted();
  } catch (const Error&) {
    if (leave_wait_queue().state() == WaitEntry::kAdmitted) return Outcome::ok;
    allocator_.release_if_single_use();
    throw;
  }
  const WaitEntry::State state = leave_wait_queue().state();
  if (state == WaitEntry::kAdmitted) return Outcome::ok;
  return state == WaitEntry::kDuplicate ? Outcome::duplicate : *result;
}

/// The result applies only if the entry is still in kWaiting when the caller removes it.
Outcome Sender::wait_for_slot(Descriptor descriptor, RecordHeader header, Deadline& deadline) {
  // Pairs with the loads of `descriptor` in wait_queue.cpp: a delayed helper that reads this value
  // also observes that the previous push's entry has changed.
  peer_.descriptor.store(descriptor.bits | Descriptor::kParked, kRelease);
  const bool waited_for_memory = ticket_.has_value();
  join_wait_queue(WaitEntry::kWaiting, header);
  if (waited_for_memory) wake_next_producer();
  return waiter_.sleep(deadline, [&](WaitCondition&) -> AttemptResult {
    admit_waiters(queue_, self_);
    const WaitEntry::State state = queue_.wait_entry(self_.slot()).load().state();
    if (state == WaitEntry::kAdmitted || state == WaitEntry::kDuplicate) return Outcome::ok;
    if (state != WaitEntry::kWaiting && state != WaitEntry::kAdmitting) {
      queue_.throw_corrupted("the wait entry of peer slot {} has state {} during a push",
                             self_.slot(), int{state});
    }
    throw_if_entries_exhausted();
    return check_rejection({});
  });
}

void Sender::throw_if_entries_exhausted() const {
  if (!are_entries_exhausted(queue_, {})) return;
  queue_.throw_error(ErrorCode::limit_exceeded,
                     "dead letters have reached max_held ({}), so no consumer can pop an item; "
                     "call Queue::requeue_dead_letters or Queue::purge_dead_letters",
                     queue_.config().max_held);
}

void Sender::join_wait_queue(WaitEntry::State state, RecordHeader header) {
  exclusive_ring_.release_if_owned();
  if (!ticket_) {
    ticket_ = queue_.control().ticket_count.fetch_add(1);
    // These pair with the loads in `resolve_admission` and `skip_if_stalled`, as `descriptor` does.
    peer_.ticket.store(*ticket_, kRelease);
    peer_.size.store(header.size, kRelease);
    peer_.parked_since.store(queue_.update_coarse_clock(), kRelaxed);
  }
  park(queue_, self_.slot(), WaitEntry::make(state, *ticket_));
}

WaitEntry Sender::leave_wait_queue() {
  if (!ticket_) return {};
  ticket_.reset();
  const WaitEntry entry = remove_waiter(queue_, self_);
  if (entry.state() != WaitEntry::kAdmitted) wake_next_producer();
  return entry;
}

void Sender::wake_next_producer() {
  const WaitQueueState parked = admit_waiters(queue_, self_);
  if (parked.memory_waiter) wake_peer(queue_, *parked.memory_waiter);
}

Result<std::size_t> Sender::wait_for_room(Deadline& deadline) {
  std::size_t free_slot_count = 0;
  const auto attempt = [&]() -> AttemptResult {
    const bool must_wait = has_parked_producers(queue_) && admit_waiters(queue_, self_).waiting;
    if (const AttemptResult rejection = check_rejection({})) return rejection;
    admission_limit_ = 0;
    if (!must_wait && has_free_slot()) free_slot_count = admission_limit_ - fast_path_.tail;
    if (queue_.drops_oldest()) free_slot_count = std::max<std::size_t>(free_slot_count, 1);
    return free_slot_count != 0 ? AttemptResult{Outcome::ok} : std::nullopt;
  };
  AttemptResult result = attempt();
  if (!result) result = waiter_.spin(deadline, spin_interval_, attempt);
  if (!result) {
    result = waiter_.sleep(deadline, [&](WaitCondition& condition) {
      condition.reasons |= kWaitNotFull;
      return attempt();
    });
  }
  if (*result != Outcome::ok) return *result;
  return Result<std::size_t>{std::in_place, std::min(free_slot_count, queue_.config().capacity)};
}

Outcome Sender::wait_for_subscribers(std::size_t count, Deadline& deadline) {
  return waiter_.sleep(deadline, [&](WaitCondition& condition) -> AttemptResult {
    condition.reasons |= kWaitNotFull;
    recover(queue_, RecoveryScope::exiting);
    std::size_t subscriber_count = 0;
    if (queue_.mode() == Mode::broadcast) {
      for (u32 group = 0, group_count = queue_.group_high_water(); group < group_count; ++group) {
        subscriber_count += queue_.group(group).subscription_state.load().is_live() ? 1U : 0U;
      }
    } else {
      subscriber_count = count_peers(queue_, Role::consumer);
    }
    if (subscriber_count < count) return check_rejection({});
    // A subscription that was counted may not have run its own fence yet (S2).
    if (queue_.mode() == Mode::broadcast) fence_new_subscriptions(queue_);
    return Outcome::ok;
  });
}

}  // namespace weir::protocol
