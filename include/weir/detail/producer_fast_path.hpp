#pragma once

// The push of a small item to the exclusive ring, in a header so that it inlines into the caller.
// The invariants are in src/protocol/exclusive_ring.hpp, and the slow path is in sender.hpp.

#include "weir/detail/record.hpp"

namespace weir::protocol {

/// A producer's private cursors into the arena and the rings.
struct ProducerFastPath {
  using Word = os::Atomic<std::uint64_t>;

  /// Pushes an item without labels, or returns false. If the exclusive ring was revoked or a
  /// consumer is waiting, returns `finish()`, which must lead to `Sender::finish_fast_push`.
  template <class Finish>
  [[gnu::always_inline]] bool try_push(std::span<const std::byte> bytes, Finish finish) {
    if (bytes.size() >= small_item_limit || tail >= exclusive_limit) return false;
    const format::RecordHeader header{static_cast<std::uint32_t>(bytes.size())};
    const format::Units record = buffer.begin;
    const format::Units end = record + header.units();
    if (end > buffer.end || !flags->is_push_allowed()) return false;

    std::byte* payload = arena + record * format::kUnit;
    os::prefetch_for_write(payload + kRecordPrefetchBytes);
    os::prefetch_for_write(payload + kRecordPrefetchBytes + 64);
    format::write_header(payload, record, header);
    format::copy_payload(payload, bytes);
    buffer.begin = end;
    const bool still_open = push_exclusive(format::Descriptor::make(record, 0));
    return (still_open && flags->not_empty_waiters.load() == 0) || finish();
  }

  /// Stores `descriptor` and increments `tail`. Returns false if the exclusive ring was revoked, in
  /// which case the descriptor may be void (E1).
  [[gnu::always_inline]] bool push_exclusive(format::Descriptor descriptor) noexcept {
    const format::Position position = tail++;
    Word& slot = exclusive_slots[position & ring_mask];
    os::prefetch_for_write(&slot + kSlotPrefetchCount);
    // This store pairs with the loads in `Slot` of a revoker (E2) and of a waiting consumer (W1).
    // Crash before this store: nothing is pushed. Crash after it: the final boundary decides.
    slot.store(format::get_lap(ring_mask, position) | descriptor.bits);
    return flags->exclusive_state.load() == open_boundary;
  }

  // The consumer's core caches these lines from the previous lap, and a push waits for its stores.
  static constexpr std::size_t kRecordPrefetchBytes = 2048;
  static constexpr std::size_t kSlotPrefetchCount = 64;

  format::Position tail = 0;  // Earlier positions are complete (L1). May lag the true tail.
  format::Position exclusive_limit = 0;  // End of the positions that the fast path may fill.
  format::Extent buffer;                 // The unused part of the current allocation buffer.
  std::size_t small_item_limit = 0;
  std::byte* arena = nullptr;
  Word* exclusive_slots = nullptr;
  std::uint64_t ring_mask = 0;
  const format::FastPathFlags* flags = nullptr;
  format::ExclusiveBoundary open_boundary;  // What this producer stored in `exclusive_state`.
};

}  // namespace weir::protocol
