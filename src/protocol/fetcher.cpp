#include "protocol/fetcher.hpp"

#include "protocol/drops.hpp"
#include "protocol/peer_table.hpp"
#include "protocol/settlement.hpp"

namespace weir::protocol {

Fetcher::Fetcher(const Segment& queue, PeerId self, const ConsumerOptions& options)
    : queue_(queue),
      slot_(queue.peer(self.slot())),
      self_(self),
      group_([&] {
        const u32 group = slot_.group.load(kRelaxed);
        if (group >= queue.group_count()) queue.throw_corrupted("a group index is out of range");
        return group;
      }()),
      keeps_latest_(options.keep_latest != 0),
      ack_timeout_(get_ack_timeout(options)),
      prefetches_(!options.manual && !keeps_latest_ && ack_timeout_ == os::Time{0}),
      demand_(slot_, options),
      requeued_(queue, group_),
      claimer_(queue, self, group_),
      gate_(queue, self),
      leases_(queue, self) {
  if (queue.mode() == Mode::dispatched) inbox_.emplace(queue, self);
  prefetched_.reserve(std::clamp<u64>(demand_.max(), 64, 65536) + queue.config().inbox_slots);
  request(demand_.max());
}

void Fetcher::grant_credit() {
  // A manual consumer's own requeued items will use part of what it has requested.
  const u64 requested = demand_.requested_count();
  const u64 reserved = demand_.is_manual() ? std::min<u64>(requeued_.size(), requested) : 0;
  inbox_->raise_credit_limit(
      std::min(requested - reserved, fetched_count() + queue_.config().inbox_slots));
}

void Fetcher::ask(std::size_t count) {
  if (!demand_.is_manual()) {
    queue_.throw_error(ErrorCode::invalid_state,
                       "ask() needs a consumer with manual demand; set manual in its options");
  }
  refresh_requeued();
  request(demand_.requested_count() +
          std::min<u64>(count, Demand::kUnbounded - outstanding_count()));
}

void Fetcher::request_at_least(u64 count) {
  if (!demand_.is_manual() && outstanding_count() < count) request(prefetched_.pop_count() + count);
}

void Fetcher::end_batch() {
  batch_size_ = 1;
  // A retry that the batch left out has no lease, so it must not wait for this consumer.
  if (ack_timeout_ != os::Time{0} && reclaimed_ != nullptr && !leased_ && !inbox_) {
    requeue_entry(queue_, self_, group_, *std::exchange(reclaimed_, nullptr), CountAttempt::no);
  }
  if (demand_.is_manual()) return;
  // At most `max_demand` stays outstanding, but what is fetched or granted cannot be withdrawn.
  request(std::max(prefetched_.pop_count() + std::min(outstanding_count(), demand_.max()),
                   committed_count()));
}

void Fetcher::refresh_requeued() {
  requeued_.refresh(
      [this](u32 index, EntryState state) {
        if (!inbox_) return state.is_waiting() && is_in_group(queue_, index, state, group_);
        if (is_key_ordered(queue_)) gate_.track(index, state);
        return state.is_waiting_for(self_);
      },
      [this] { gate_.clear(); });
}

bool Fetcher::claim_listed() {
  refresh_requeued();
  do {
    reclaimed_ = requeued_.claim(self_);
  } while (reclaimed_ != nullptr && keeps_latest_ && drop_if_stale(queue_, group_, *reclaimed_));
  // After an eviction the entry may be another item's. A lease has its own claim time.
  if (reclaimed_ != nullptr && ack_timeout_ == os::Time{0}) restart_claim_time(queue_, *reclaimed_);
  return reclaimed_ != nullptr;
}

void Fetcher::consume_reclaimed() {
  // It was not fetched, so it lowers the request instead (N1). An automatic consumer skips that if
  // it has fetched, or granted credit for, all that it requested.
  if (!std::exchange(leased_, false) &&
      (demand_.is_manual() || demand_.requested_count() > committed_count())) {
    request(demand_.requested_count() - 1);
  }
  reclaimed_ = nullptr;
}

u64 Fetcher::prepare_exact_claim(u64 unfetched) {
  if (keeps_latest_) skip_to_latest(queue_, group_);
  // A claimed item has no deadline until it is leased, so such a consumer claims one at a time.
  return std::min(unfetched, ack_timeout_ != os::Time{0} ? 1 : batch_size_);
}

u32 Fetcher::claim_after_drop() {
  u32 count = 0;
  while (count == 0 && claimer_.is_out_of_entries() && drop_pending_entries(queue_)) {
    count = claimer_.claim(1, prefetched_);
  }
  return count;
}

void Fetcher::discard_prefetched(std::size_t count) {
  prefetched_.drop_front(count);
  request(demand_.requested_count() + count);
}

void Fetcher::discard_next() {
  if (std::exchange(reclaimed_, nullptr) == nullptr) discard_prefetched(1);
}

void Fetcher::rejoin_after_eviction() {
  gate_.poll_own_retries();
  inbox_->read(prefetched_);
  discard_prefetched(prefetched_.size());
  reclaimed_ = nullptr;
  inbox_->acknowledge_eviction();
}

bool Fetcher::fetch_routed() {
  while (!leased_) {
    if (ack_timeout_ != os::Time{0} && is_evicted(queue_, self_)) rejoin_after_eviction();
    const bool found = fetch_next();
    // After reading the inbox, so that the gate knows what precedes the new items (K2).
    if (requeued_.is_stale()) refresh_requeued();
    if (gate_.empty() || !has_demand()) return found;
    if (reclaimed_ == nullptr) reclaimed_ = gate_.claim_unblocked(!found);
    if (reclaimed_ == nullptr && !found) return false;
    if (gate_.admit(*next_run().front())) break;
    discard_next();
  }
  return true;
}

bool Fetcher::try_lease_next() {
  if (leased_) return true;
  PendingEntry& entry = *next_run().front();
  PendingEntry* view = nullptr;
  try {
    view = leases_.try_lease(entry, ack_timeout_);
  } catch (const Error&) {
    // The item has no deadline, so it must not wait for this consumer. A dispatcher would evict it.
    if (inbox_) throw;
    discard_next();
    requeue_entry(queue_, self_, group_, entry, CountAttempt::no);
    throw;
  }
  if (view == nullptr) {
    if (!inbox_) queue_.throw_corrupted("a prefetched entry has another holder");
    discard_next();
    return false;
  }
  consume(1);
  reclaimed_ = view;
  leased_ = true;
  return true;
}

os::Time Fetcher::run_timers() {
  const os::Time next_expiry = expire_leases(queue_);
  refresh_requeued();
  requeued_.promote_due_entries();
  return std::min(next_expiry, requeued_.next_due_time());
}

bool Fetcher::refill() {
  // A consumer that never waits still detects crashes, at an amortised constant cost.
  if (refills_until_liveness_check_-- == 0) {
    const u32 peer_count = queue_.peer_high_water();
    refills_until_liveness_check_ = peer_count / 8;
    if (is_any_peer_exiting(queue_, peer_count)) recover(queue_, RecoveryScope::exiting);
  }
  if (claim_requeued()) return true;
  if (!demand_.is_manual() && outstanding_count() <= demand_.min()) {
    request(prefetched_.pop_count() + demand_.max());
  }
  if (inbox_) {
    if (inbox_->read(prefetched_)) grant_credit();
  } else if (has_unfetched_demand() && (prefetched_.empty() || (prefetches_ && !caught_up_))) {
    claim_from_ring();
  }
  return !prefetched_.empty();
}

bool Fetcher::has_available() {
  if (!has_demand()) return false;
  refresh_requeued();
  requeued_.promote_due_entries();
  if (inbox_) return fetch_routed();
  if (reclaimed_ != nullptr || requeued_.may_have_entries() || !prefetched_.empty()) return true;
  return !claimer_.is_out_of_entries() && Slot{queue_, claimer_.position()}.has_item();
}

}  // namespace weir::protocol
