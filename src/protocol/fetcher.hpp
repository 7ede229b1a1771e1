#pragma once

// Obtains a consumer's next entries, within its demand: requeued ones first, and then new ones from
// the ring or, in a dispatched queue, from the inbox. It never waits.

#include <optional>

#include "protocol/demand.hpp"
#include "protocol/inbox_reader.hpp"
#include "protocol/key_gate.hpp"
#include "protocol/leases.hpp"
#include "protocol/requeued_list.hpp"
#include "protocol/ring_claimer.hpp"
#include "protocol/wait_queue.hpp"

namespace weir::protocol {

/// `options.ack_timeout`, or 0 if there is none.
[[nodiscard]] inline os::Time get_ack_timeout(const ConsumerOptions& options) {
  return options.ack_timeout.forever() ? os::Time{0} : options.ack_timeout.duration();
}

class Fetcher {
 public:
  Fetcher(const Segment& queue, PeerId self, const ConsumerOptions& options);

  /// Whether `next_run` is non-empty, after fetching what the demand allows.
  [[gnu::always_inline]] bool fetch() { return inbox_ ? fetch_routed() : fetch_next(); }
  /// Claims from the ring only. False if that yields nothing.
  [[gnu::always_inline]] bool claim_from_ring() {
    const u64 unfetched = demand_.requested_count() - fetched_count();
    const u64 limit = prefetches_ ? unfetched : prepare_exact_claim(unfetched);
    u32 count = limit == 1 ? claimer_.claim_one(prefetched_) : claimer_.claim(limit, prefetched_);
    if (count == 0 && claimer_.is_out_of_entries()) [[unlikely]]
      count = claim_after_drop();
    caught_up_ = count < limit;
    if (count == 0) return false;
    slot_.fetched_count.store(fetched_count(), kRelaxed);
    notify_slots_free(queue_, self_);
    return true;
  }
  /// For a consumer with an `ack_timeout`, after `fetch`: makes `next_run` a lease on its first
  /// entry. False if the dispatcher has taken that entry back.
  bool try_lease_next();
  /// Expires overdue leases and ends due delays. Returns when the next of either is due.
  os::Time run_timers();
  /// Whether `fetch` would succeed. It claims nothing from the ring.
  bool has_available();

  /// The entries to deliver next: one that was requeued, or adjacent prefetched ones.
  [[nodiscard]] std::span<PendingEntry* const> next_run() const {
    return reclaimed_ != nullptr ? std::span{&reclaimed_, 1} : prefetched_.front_run();
  }
  /// Removes the first `count` entries of `next_run`, and deducts them from the demand.
  [[gnu::always_inline]] void consume(std::size_t count) {
    if (!gate_.empty()) gate_.finish_admitted();
    if (reclaimed_ != nullptr) return consume_reclaimed();
    prefetched_.drop_front(count);
  }

  /// Adds `count` to a manual consumer's demand.
  void ask(std::size_t count);
  /// Raises an automatic consumer's outstanding demand to `count`, if it is lower.
  void request_at_least(u64 count);
  /// How many items the current call can deliver. It bounds the claims of a consumer that does not
  /// prefetch.
  void set_batch_size(u64 size) { batch_size_ = size; }
  /// Withdraws what a batch requested beyond `max_demand`, unless a dispatcher may have seen it.
  void end_batch();

  [[nodiscard]] const Demand& demand() const { return demand_; }
  [[nodiscard]] u64 fetched_count() const { return prefetched_.push_count(); }
  /// Requested and not yet consumed.
  [[nodiscard]] u64 outstanding_count() const {
    return demand_.requested_count() - prefetched_.pop_count();
  }
  [[nodiscard]] bool has_demand() const { return !demand_.is_manual() || outstanding_count() != 0; }
  [[nodiscard]] bool has_unfetched_demand() const {
    return demand_.requested_count() > fetched_count();
  }
  /// Whether the last claim emptied the ring, and all that it got has been consumed.
  [[nodiscard]] bool is_caught_up() const { return caught_up_ && prefetched_.empty(); }
  [[nodiscard]] bool has_reclaimed() const { return reclaimed_ != nullptr; }
  /// Whether only the first entry of `next_run` may be delivered before the next `fetch`.
  [[nodiscard]] bool must_deliver_singly() const { return requeued_.size() != 0 || !gate_.empty(); }
  /// 0 if there is none.
  [[nodiscard]] os::Time ack_timeout() const { return ack_timeout_; }
  [[nodiscard]] const KeyGate& gate() const { return gate_; }

  [[nodiscard]] const Segment& queue() const { return queue_; }
  [[nodiscard]] PeerId self() const { return self_; }
  [[nodiscard]] u32 group() const { return group_; }
  [[nodiscard]] const EntryQueue& prefetched() const { return prefetched_; }
  [[nodiscard]] const RequeuedList& requeued() const { return requeued_; }
  [[nodiscard]] const RingClaimer& claimer() const { return claimer_; }
  /// Present only in a dispatched queue.
  [[nodiscard]] const std::optional<InboxReader>& inbox() const { return inbox_; }

 private:
  [[gnu::always_inline]] bool fetch_next() {
    if (!has_demand()) return leased_;
    if (prefetched_.empty() || outstanding_count() <= demand_.min()) return refill();
    claim_requeued();
    return true;
  }
  /// `fetch_next` for a dispatched queue, which also applies evictions and the order of keys.
  [[gnu::noinline]] bool fetch_routed();
  [[gnu::noinline]] void rejoin_after_eviction();
  /// Removes entries from the front of `prefetched_`, without using up demand.
  void discard_prefetched(std::size_t count);
  /// Does the same for the first entry of `next_run`, which this consumer no longer holds.
  void discard_next();
  [[gnu::noinline]] u64 prepare_exact_claim(u64 unfetched);
  [[gnu::noinline]] u32 claim_after_drop();
  bool refill();
  bool claim_requeued() {
    return reclaimed_ != nullptr || (requeued_.may_have_entries() && claim_listed());
  }
  [[gnu::noinline]] bool claim_listed();
  [[gnu::noinline]] void consume_reclaimed();
  void refresh_requeued();
  void request(u64 total) {
    demand_.set_requested_count(total);
    if (inbox_) grant_credit();
  }
  [[gnu::noinline]] void grant_credit();
  [[nodiscard]] u64 committed_count() const {
    return std::max(fetched_count(), inbox_ ? inbox_->credit_limit() : 0);
  }

  const Segment& queue_;
  PeerSlot& slot_;
  PeerId self_;
  u32 group_;
  u32 refills_until_liveness_check_ = 0;
  bool caught_up_ = false;
  bool keeps_latest_;
  bool leased_ = false;  // `reclaimed_` is a lease, whose entry has been consumed.
  os::Time ack_timeout_;
  bool prefetches_;  // Whether it claims from the ring more than the current call can deliver.
  u64 batch_size_ = 1;
  Demand demand_;
  PendingEntry* reclaimed_ = nullptr;  // It precedes `prefetched_`: requeued, unblocked or leased.
  EntryQueue prefetched_;
  RequeuedList requeued_;
  RingClaimer claimer_;
  std::optional<InboxReader> inbox_;
  KeyGate gate_;
  LeaseAllocator leases_;
};

}  // namespace weir::protocol
