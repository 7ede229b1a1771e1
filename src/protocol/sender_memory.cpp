// Reservation of arena memory for pushes and loans.

#include "protocol/drops.hpp"
#include "protocol/sender.hpp"
#include "protocol/subscriptions.hpp"

namespace weir::protocol {
namespace {

/// A loan's labels are unknown until its commit, so this reserves the maximum.
RecordHeader make_loan_header(std::size_t size) {
  return {static_cast<u32>(size), RecordHeader::kMaxLabelSizes};
}

Extent get_extent(LoanRecord loan) {
  return {loan.record, loan.record + make_loan_header(loan.size).units()};
}

/// The longest that a running producer goes without reporting progress: a wait, then a copy.
os::Time get_stall_timeout(u32 size) {
  return kRecheckInterval + std::chrono::milliseconds{100} + std::chrono::nanoseconds{4} * size;
}

}  // namespace

Outcome Sender::reserve_for_push(RecordHeader header, const Labels& labels, Deadline& deadline) {
  // Avoid a large copy if a `try_push` would then fail for lack of a ring slot.
  if (deadline.is_immediate() && header.size >= kLargeItem && !queue_.drops_oldest()) {
    if (const AttemptResult rejection = check_rejection(labels)) return *rejection;
    const AttemptResult slot_result = waiter_.spin(
        deadline, 1, [&] { return has_free_slot() ? AttemptResult{Outcome::ok} : std::nullopt; });
    if (slot_result != Outcome::ok) {
      throw_if_entries_exhausted();
      return slot_result.value_or(Outcome::full);
    }
  }
  return reserve(header, labels, deadline);
}

/// After `ok` the producer may still be in the wait queue: it keeps its ticket while it copies.
Outcome Sender::reserve(RecordHeader header, const Labels& labels, Deadline& deadline) {
  const auto attempt = [&]() -> AttemptResult {
    if (const AttemptResult rejection = check_rejection(labels)) return rejection;
    if (find_earlier_memory_waiter() || is_scan_throttled()) return std::nullopt;
    return try_reserve(header) ? AttemptResult{Outcome::ok} : std::nullopt;
  };
  next_scan_time_ = {};
  if (const AttemptResult result = attempt()) return *result;
  if (queue_.drops_oldest()) return drop_oldest_for_memory(header);
  if (deadline.is_immediate()) {
    recover(queue_, RecoveryScope::exiting);
    next_scan_time_ = {};
    WaitCondition condition;
    return try_reserve_in_order(header, condition)
        .value_or(deadline.check_expiry().value_or(Outcome::full));
  }
  if (const AttemptResult result = waiter_.spin(deadline, 16, attempt)) return *result;
  try {
    const Outcome outcome = wait_for_memory(header, labels, deadline);
    if (outcome != Outcome::ok) leave_wait_queue();
    return outcome;
  } catch (const Error&) {
    leave_wait_queue();
    throw;
  }
}

Outcome Sender::wait_for_memory(RecordHeader header, const Labels& labels, Deadline& deadline) {
  return waiter_.sleep(deadline, [&](WaitCondition& condition) -> AttemptResult {
    // Reports progress (B3). Pairs with the load in `skip_if_stalled`.
    peer_.stall_deadline.store(0, kRelease);
    if (!ticket_ || queue_.wait_entry(self_.slot()).load().state() == WaitEntry::kSkipped) {
      join_wait_queue(WaitEntry::kWaitingForMemory, header);
    }
    if (const AttemptResult rejection = check_rejection(labels)) return rejection;
    return try_reserve_in_order(header, condition);
  });
}

AttemptResult Sender::try_reserve_in_order(RecordHeader header, WaitCondition& condition) {
  while (const std::optional<u32> waiter = find_earlier_memory_waiter()) {
    if (!skip_if_stalled(*waiter)) return std::nullopt;
  }
  // Never throttle the recheck of W1, or the producer would rescan on a timer and never block.
  if ((condition.armed_reasons & kWaitNotFull) == 0 && is_scan_throttled()) {
    condition.retry_time = next_scan_time_;
    return std::nullopt;
  }
  if (try_reserve(header)) return Outcome::ok;
  throw_if_unsatisfiable(header);
  condition.reasons |= kWaitNotFull;
  return std::nullopt;
}

bool Sender::try_reserve(RecordHeader header) {
  if (allocator_.fits(header)) return true;
  const os::Time start = allocator_.was_last_scan_long() ? os::now() : os::Time{};
  bool found = allocator_.refill(header);
  while (!found && reclaim_from_lagging_subscriptions()) found = allocator_.refill(header);
  // With a long backlog in a full arena, every ack would otherwise trigger another long scan.
  if (!found && start != os::Time{}) next_scan_time_ = start + 5 * (os::now() - start);
  return found;
}

/// Applies O2. Returns whether it dropped anything.
bool Sender::reclaim_from_lagging_subscriptions() {
  if (queue_.mode() != Mode::broadcast) return false;
  return (!queue_.drops_oldest() && drop_pending_entries(queue_)) ||
         skip_lagging_subscriptions(queue_, fast_path_.tail, advance_min_position(queue_) + 1);
}

bool Sender::is_scan_throttled() const {
  return next_scan_time_ != os::Time{} && os::now() < next_scan_time_;
}

std::optional<u32> Sender::find_earlier_memory_waiter() {
  if (!has_parked_producers(queue_)) return std::nullopt;
  const std::optional<u32> first = admit_waiters(queue_, self_).memory_waiter;
  return first == self_.slot() ? std::nullopt : first;
}

/// Applies B3 to the waiter in `slot`. Returns whether its entry changed, which calls for a rescan.
bool Sender::skip_if_stalled(u32 slot) {
  const WaitEntry entry = queue_.wait_entry(slot).load();
  if (entry.state() != WaitEntry::kWaitingForMemory) return true;
  PeerSlot& waiter = queue_.peer(slot);
  const os::Time now = os::now();
  const os::Time timeout = get_stall_timeout(waiter.size.load());
  os::Time stall_time{static_cast<os::Time::rep>(waiter.stall_deadline.load())};
  if (stall_time == os::Time{}) {
    stall_time = now + timeout;
    // Pairs with the load above in other waiters, so that all use one deadline.
    waiter.stall_deadline.store(static_cast<u64>(stall_time.count()), kRelease);
  }
  // A time too far in the future was stored from another time namespace.
  if (now < stall_time && stall_time <= now + 2 * timeout) return false;
  const WaitEntry skipped = WaitEntry::make(WaitEntry::kSkipped, entry.number());
  queue_.wait_entry(slot).compare_and_set(entry, skipped);
  wake_next_producer();
  return true;
}

Outcome Sender::drop_oldest_for_memory(RecordHeader header) {
  recover(queue_, RecoveryScope::exiting);
  while (!try_reserve(header)) {
    if (const AttemptResult rejection = check_rejection({})) return *rejection;
    const Position min_position = advance_min_position(queue_);
    const bool fits = allocator_.would_fit(header.required_units(), LiveExtentMap::kUndroppable);
    // Pending items are older than those in the ring.
    if (fits && drop_pending_entries(queue_)) continue;
    if (!fits || min_position >= fast_path_.tail) {
      if (try_reserve(header)) break;
      throw_if_unsatisfiable(header);
      return Outcome::full;
    }
    // Drop one item per scan, or more if the backlog is long enough to make scans expensive.
    drop_before(queue_, min_position + 1 + (fast_path_.tail - min_position) / 256);
  }
  return Outcome::ok;
}

void Sender::throw_if_unsatisfiable(RecordHeader header) {
  if (allocator_.would_fit(header.required_units(), LiveExtentMap::kPermanent)) return;
  queue_.throw_error(ErrorCode::no_space,
                     "dead letters leave no room for an item of {} bytes in memory ({}); call "
                     "Queue::requeue_dead_letters or Queue::purge_dead_letters",
                     header.size, queue_.config().memory);
}

Result<LoanRecord> Sender::loan(std::size_t size, Deadline& deadline) {
  check_size(size);
  const RecordHeader header = make_loan_header(size);
  if (!allocator_.fits(header) || !can_push_directly()) {
    const Outcome reserved = reserve(header, {}, deadline);
    if (reserved != Outcome::ok) return reserved;
    leave_wait_queue();
  }
  const Units record = allocator_.get_aligned_offset(header);
  const LoanRecord loan{record, header.size, allocator_.begin_loan()};
  allocator_.advance(get_extent(loan).end);
  return Result<LoanRecord>{std::in_place, loan};
}

Outcome Sender::commit(const LoanRecord& loan, std::size_t size, const Labels& labels,
                       Deadline& deadline) {
  const RecordHeader header{static_cast<u32>(size), labels.pack_sizes()};
  const Outcome outcome = finalize_and_admit(loan.record, header, labels, deadline);
  if (outcome == Outcome::ok) {
    prefetch_after(loan.record + header.units(), header.size);
    allocator_.end_loan(loan.buffer, get_extent(loan), loan.record + header.units());
  } else if (ends_loan(outcome)) {
    drop_loan(loan);
  }
  return outcome;
}

void Sender::drop_loan(LoanRecord loan) {
  allocator_.end_loan(loan.buffer, get_extent(loan), loan.record);
}

}  // namespace weir::protocol
