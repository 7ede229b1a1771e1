#pragma once

// The inline part of pop and ack. src/protocol/receiver.hpp has the rest, and the invariants.

#include "weir/detail/record.hpp"

namespace weir::format {
class Segment;
}

namespace weir::protocol {

/// An item as the application receives it.
struct Delivery {
  const std::byte* data = nullptr;
  format::PendingEntry* entry = nullptr;
  std::uint64_t sequence = 0;
  format::RecordHeader header;
  std::uint32_t attempt = 0;
};

/// A run of prefetched entries that can be delivered with no other work in between.
class DeliveryCursor {
 public:
  using PendingEntry = format::PendingEntry;

  /// Also false once an entry is requeued to the group, because that entry has priority.
  [[nodiscard, gnu::always_inline]] bool has_next() const noexcept {
    return next_ != end_ && requeue_count_->load(os::kRelaxed) == listed_requeue_count_;
  }
  [[gnu::always_inline]] Delivery deliver_next() {
    const Delivery item = deliver(**next_);
    ++next_;
    add_delivered_count(1);
    return item;
  }

  [[nodiscard, gnu::always_inline]] Delivery deliver(PendingEntry& entry) const {
    const format::Units record = entry.record_ref.load_unsynchronized().record;
    format::RecordHeader header;
    if (!records_.try_read_header(record, header)) throw_bad_header(*queue_);
    const std::byte* data = records_.payload(record);
    os::prefetch_non_temporal(data + prefetch_distance_);
    os::prefetch_non_temporal(data + prefetch_distance_ + 64);
    const format::EntryState delivered = entry.state.load(os::kRelaxed).as_delivered();
    // Increments the attempt count. A crash counts against `max_attempts` only after this store.
    // Pairs with the load in `for_each_entry`, whose caller then reads the entry's other fields.
    entry.state.store(delivered, os::kRelease);
    os::compiler_barrier();  // The store precedes any crash in the caller.
    return {data, &entry, entry.position.load_unsynchronized().position(), header,
            delivered.attempts()};
  }
  [[gnu::always_inline]] void add_delivered_count(std::uint64_t count) const noexcept {
    delivered_count_->store(delivered_count_->load(os::kRelaxed) + count, os::kRelaxed);
  }

  /// For any thread. Crash before the store: the item is redelivered. Crash after it: it is gone.
  /// Pairs with the loads in `PendingEntryAllocator::is_free` and `for_each_entry`, so the payload
  /// reads happen before the entry or the record is reused.
  [[gnu::always_inline]] static void ack(PendingEntry& entry) noexcept {
    entry.state.store({}, os::kRelease);
  }
  /// For any thread, after one or more acks. It has no fence; see W5 in src/protocol/wake.hpp.
  [[gnu::always_inline]] void finish_acks() const noexcept {
    os::compiler_barrier();
    const std::uint64_t streak = failure_streak_->load(os::kRelaxed).bits;
    if ((not_full_waiters_->load(os::kRelaxed) | streak) != 0) notify_acks(streak != 0);
  }

  /// For a forked child, which must deliver nothing.
  void invalidate() noexcept { end_ = next_; }

 private:
  friend class Receiver;

  [[noreturn, gnu::cold]] static void throw_bad_header(const format::Segment& queue);
  [[gnu::cold]] void notify_acks(bool ends_streak) const noexcept;

  PendingEntry* const* next_ = nullptr;
  PendingEntry* const* end_ = nullptr;
  const os::Atomic<std::uint64_t>* requeue_count_ = nullptr;
  std::uint64_t listed_requeue_count_ = 0;
  format::Records records_;
  std::ptrdiff_t prefetch_distance_ = 0;  // See src/protocol/cache_prefetcher.hpp.
  os::Atomic<std::uint64_t>* delivered_count_ = nullptr;
  const os::Atomic<std::uint64_t>* not_full_waiters_ = nullptr;
  os::Atomic<format::FailureStreak>* failure_streak_ = nullptr;
  const format::Segment* queue_ = nullptr;
};

}  // namespace weir::protocol
