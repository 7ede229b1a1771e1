#pragma once

// The producer's side of the protocol: reserve memory, write the record, admit its descriptor.
//
// B1  A push that finds a producer waiting for memory queues behind it before writing anything, so
//     small items cannot starve a large one.
// B2  A written record never waits behind a producer that waits for memory, which could deadlock:
//     that producer may need this record's memory.
// B3  No helper can allocate for a producer. If the oldest memory waiter makes no progress for
//     longer than it can block, it is skipped until it runs again. It keeps its ticket.

#include <span>

#include "protocol/allocator.hpp"
#include "protocol/exclusive_ring.hpp"
#include "protocol/wait_queue.hpp"
#include "protocol/waiter.hpp"

namespace weir::protocol {

/// The arena memory behind a `Loan`.
struct LoanRecord {
  Units record = 0;
  u32 size = 0;
  u32 buffer = 0;
};

class Sender {
 public:
  Sender(const Segment& queue, PeerId self, WaitPolicy wait_policy);

  /// Throws if `size` exceeds `max_message`.
  void check_size(std::size_t size) const {
    if (size > queue_.config().max_message) throw_too_large(size);
  }

  /// The caller may push items without labels through this directly.
  [[nodiscard]] ProducerFastPath& fast_path() { return fast_path_; }
  /// Handles a revocation or a waiting consumer after a fast push. Returns false if it was void.
  [[gnu::noinline]] bool finish_fast_push();

  [[gnu::always_inline]] Outcome push(std::span<const std::byte> bytes, const Labels& labels,
                                      Deadline& deadline) {
    const auto finish = [this] { return finish_fast_push(); };
    if (labels.pack_sizes() == 0 && fast_path_.try_push(bytes, finish)) return Outcome::ok;
    return push_slow_path(bytes, labels, deadline);
  }
  /// Pushes an item that the fast path declined.
  [[gnu::always_inline]] Outcome push_slow_path(std::span<const std::byte> bytes,
                                                const Labels& labels, Deadline& deadline) {
    check_size(bytes.size());
    const RecordHeader header{static_cast<u32>(bytes.size()), labels.pack_sizes()};
    if (!allocator_.fits(header) || !can_push_directly()) [[unlikely]] {
      const Outcome reserved = reserve_for_push(header, labels, deadline);
      if (reserved != Outcome::ok) return reserved;
    }
    const Units record = allocator_.get_aligned_offset(header);
    const Units end = record + header.units();
    prefetch_after(end, header.size);
    if (bytes.size() > kCopyChunkSize) [[unlikely]] {
      copy_in_chunks(queue_.payload(record), bytes);
    } else {
      copy_payload(queue_.payload(record), bytes);
    }
    const Outcome outcome = finalize_and_admit(record, header, labels, deadline);
    if (outcome == Outcome::ok) allocator_.advance(end);
    allocator_.release_if_single_use();
    return outcome;
  }

  /// Pushes a prefix of `items`, without labels, through the fast path. Returns its length.
  template <class Item>
  [[gnu::noinline]] std::size_t push_run(std::span<const Item> items) {
    ProducerFastPath local = fast_path_;  // This copy stays in registers.
    bool deferred = false;
    const auto defer_finish = [&deferred] {
      deferred = true;
      return false;
    };
    const Item* next = items.data();
    const Item* const end = next + items.size();
    while (next != end && local.try_push(std::as_bytes(std::span{*next}), defer_finish)) ++next;
    fast_path_.tail = local.tail;
    fast_path_.buffer = local.buffer;
    if (deferred && finish_fast_push()) ++next;
    return static_cast<std::size_t>(next - items.data());
  }

  Result<LoanRecord> loan(std::size_t size, Deadline& deadline);
  /// Pushes the first `size` bytes of `loan`. The loan stays open unless `ends_loan(outcome)`.
  Outcome commit(const LoanRecord& loan, std::size_t size, const Labels& labels,
                 Deadline& deadline);
  void drop_loan(LoanRecord loan);
  static bool ends_loan(Outcome outcome) {
    return outcome == Outcome::ok || outcome == Outcome::duplicate || outcome == Outcome::closed;
  }

  Result<std::size_t> wait_for_room(Deadline& deadline);
  Outcome wait_for_subscribers(std::size_t count, Deadline& deadline);

 private:
  /// On AMD processors, glibc copies blocks larger than the L2 cache with stores that first fetch
  /// each cache line from the consumer's core, which can double the time.
  static constexpr std::size_t kCopyChunkSize = 256 << 10;
  [[gnu::noinline]] static void copy_in_chunks(std::byte* payload,
                                               std::span<const std::byte> bytes);

  [[noreturn, gnu::cold]] void throw_too_large(std::size_t size) const;

  /// Whether a push may try `fast_path_.tail` without consulting the wait queue (L2, E3).
  [[nodiscard, gnu::always_inline]] bool can_push_directly() const {
    return fast_path_.tail < admission_limit_ && queue_.control().is_push_allowed() &&
           exclusive_ring_.allows_shared_fill();
  }

  [[gnu::always_inline]] void prefetch_after(Units end, u32 size) const {
    // Above this size, memcpy writes whole cache lines without fetching them.
    constexpr u32 kMaxPrefetchSize = 2048;
    const std::byte* address = queue_.payload(end) + ProducerFastPath::kRecordPrefetchBytes;
    os::prefetch_for_write(address);
    os::prefetch_for_write(address + 64);
    if (size > 64 && size <= kMaxPrefetchSize) {
      for (u32 i = 128; i < size + 128; i += 64) os::prefetch_for_write(address + i);
    }
  }

  [[gnu::always_inline]] Outcome finalize_and_admit(Units record, RecordHeader header,
                                                    const Labels& labels, Deadline& deadline) {
    write_header(queue_.payload(record), record, header);
    if (header.labels != 0) labels.write(queue_.payload(record), header);
    const bool has_id = header.id_size() != 0 && queue_.config().dedup_window != 0;
    const Descriptor descriptor = Descriptor::make(record, has_id ? Descriptor::kHasId : 0);
    if (!has_id && !ticket_ && can_push_directly() && try_fill(descriptor)) [[likely]]
      return Outcome::ok;
    return admit(descriptor, header, labels, deadline);
  }

  [[gnu::always_inline]] bool try_fill(Descriptor descriptor) {
    if (exclusive_ring_.is_active()) {
      fast_path_.exclusive_limit = admission_limit_;
      if (!fast_path_.push_exclusive(descriptor) && !exclusive_ring_.handle_revocation())
        return false;
    } else if (!try_fill_shared(descriptor)) {
      return false;
    }
    // The fill and this load pair with `arm_waiter` and the consumer's recheck of the slot (W1).
    if (queue_.control().not_empty_waiters.load() != 0) [[unlikely]]
      wake_consumer();
    return true;
  }
  bool try_fill_shared(Descriptor descriptor);
  [[gnu::noinline]] void wake_consumer();

  // Admission, in sender.cpp.
  AttemptResult check_rejection(const Labels& labels);
  bool has_free_slot();
  AttemptResult try_admit(Descriptor descriptor, const Labels& labels);
  [[gnu::noinline]] Outcome admit(Descriptor descriptor, RecordHeader header, const Labels& labels,
                                  Deadline& deadline);
  Outcome wait_for_slot(Descriptor descriptor, RecordHeader header, Deadline& deadline);
  void join_wait_queue(WaitEntry::State state, RecordHeader header);
  WaitEntry leave_wait_queue();
  void wake_next_producer();
  void throw_if_entries_exhausted() const;

  // Memory, in sender_memory.cpp.
  [[gnu::noinline]] Outcome reserve_for_push(RecordHeader header, const Labels& labels,
                                             Deadline& deadline);
  Outcome reserve(RecordHeader header, const Labels& labels, Deadline& deadline);
  Outcome wait_for_memory(RecordHeader header, const Labels& labels, Deadline& deadline);
  AttemptResult try_reserve_in_order(RecordHeader header, WaitCondition& condition);
  bool try_reserve(RecordHeader header);
  bool reclaim_from_lagging_subscriptions();
  [[nodiscard]] bool is_scan_throttled() const;
  [[nodiscard]] std::optional<u32> find_earlier_memory_waiter();
  bool skip_if_stalled(u32 slot);
  Outcome drop_oldest_for_memory(RecordHeader header);
  void throw_if_unsatisfiable(RecordHeader header);

  const Segment& queue_;
  ProducerFastPath fast_path_;
  Position admission_limit_ = 0;  // Cached `get_admission_limit`.
  std::optional<u64> ticket_;     // Set while in the wait queue.
  ExclusiveRing exclusive_ring_;
  Allocator allocator_;
  PeerId self_;
  PeerSlot& peer_;
  u32 spin_interval_;
  os::Time next_scan_time_{};
  Waiter waiter_;
};

}  // namespace weir::protocol
