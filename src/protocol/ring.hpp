#pragma once

// The shared ring of descriptors, which defines the order of items.
//
// R1  A slot holds a lap and a descriptor. The lap never wraps, so there is no ABA problem however
//     long a peer is suspended.
// R2  One compare-and-swap fills a slot, and is the push's linearization point. There is no
//     reserved but unwritten slot for a reader to wait on.
// R3  Positions are filled in order: all below the tail are filled, and none from the tail on.
// R4  A position is filled only below `load_min_position() + capacity`, except by the close marker,
//     which is last. The ring is longer than that, so no unclaimed item is overwritten.

#include "protocol/common.hpp"

namespace weir::protocol {

[[nodiscard]] inline bool is_exclusive_ring_closed(const Segment& queue) {
  return queue.control().exclusive_state.load().state() == ExclusiveState::closed;
}

/// Returns the effective value at `position`: `exclusive_word`, loaded from the exclusive ring, if
/// it is valid under E1, and otherwise the shared ring's word.
[[gnu::noinline]] u64 resolve_slot(const Segment& queue, Position position, u64 exclusive_word);

/// The addresses of both rings, for a loop to keep in registers.
struct RingView {
  // NOLINTNEXTLINE(google-explicit-constructor): `Slot` accepts a segment or a cached view.
  [[gnu::always_inline]] RingView(const Segment& segment)
      : queue(segment),
        shared_slots(&segment.ring(0)),
        exclusive_slots(&segment.exclusive_ring(0)),
        state(segment.control().exclusive_state),
        mask(segment.ring_mask()) {}

  const Segment& queue;
  Atomic<u64>* shared_slots;
  const Atomic<u64>* exclusive_slots;
  const Atomic<ExclusiveBoundary>& state;
  u64 mask;
};

/// A snapshot of one position, from the shared ring or the exclusive ring.
class Slot {
 public:
  [[gnu::always_inline]] Slot(const RingView& view, Position position)
      : shared_slot_(view.shared_slots[position & view.mask]),
        lap_(get_lap(view.mask, position)),
        descriptor_mask_(get_descriptor_mask(view.mask)),
        value_(shared_slot_.load()) {
    if (!empty()) return;
    const u64 exclusive_word = view.exclusive_slots[position & view.mask].load();
    if (exclusive_word < lap_) return;
    const ExclusiveBoundary boundary = view.state.load();
    const bool open = boundary.state() == ExclusiveState::open && position >= boundary.position();
    value_ = open ? exclusive_word : resolve_slot(view.queue, position, exclusive_word);
    if (open) open_exclusive_state_ = boundary;
  }

  [[nodiscard]] bool empty() const { return value_ < lap_; }
  /// Whether it holds this position's descriptor, and not an earlier or a later lap's.
  [[nodiscard]] bool is_current_lap() const { return (value_ & ~descriptor_mask_) == lap_; }
  [[nodiscard]] Descriptor descriptor() const { return {value_ & descriptor_mask_}; }
  [[nodiscard]] bool is_close_marker() const { return is_current_lap() && has_close_flag(); }
  [[nodiscard]] bool has_item() const { return is_current_lap() && !has_close_flag(); }

  /// `Control::exclusive_state` if the descriptor came from the open exclusive ring, else closed.
  [[nodiscard]] ExclusiveBoundary open_exclusive_state() const { return open_exclusive_state_; }

  /// Returns whether this call filled the slot, which is non-empty afterwards in either case. The
  /// compare-and-swap publishes the record to the constructor's load of the shared ring.
  /// Crash before it: nothing is pushed. Crash after it: the next push completes the item (L1).
  [[gnu::always_inline]] bool try_fill(Descriptor descriptor) {
    const u64 filled = lap_ | (descriptor.bits & descriptor_mask_);
    if (!empty() || !shared_slot_.compare_exchange(value_, filled)) return false;
    value_ = filled;
    return true;
  }

 private:
  [[nodiscard]] bool has_close_flag() const { return descriptor().has(Descriptor::kClose); }

  Atomic<u64>& shared_slot_;
  u64 lap_;
  u64 descriptor_mask_;
  u64 value_;
  ExclusiveBoundary open_exclusive_state_;
};

/// Returns the first empty position. All before `from` must be filled. Completes no descriptor.
[[nodiscard]] Position find_tail(const Segment& queue, Position from);

/// Items below this position do not count against `capacity`. It may lag in a broadcast queue.
[[nodiscard]] inline Position load_min_position(const Segment& queue) {
  return queue.mode() == Mode::shared ? queue.group(0).head.load().position()
                                      : queue.control().min_consumer_position.load().position();
}

[[nodiscard]] bool is_closed(const Segment& queue);

}  // namespace weir::protocol
