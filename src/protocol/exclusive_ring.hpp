#pragma once

// The exclusive ring: a single-producer ring beside the shared one, indexed by the same positions.
// An uncontended producer pushes to it with a store, without loading the slot first. Only the owner
// writes it, so a store that is delayed for any time cannot overwrite another producer's item.
//
// `Control::exclusive_state` holds a state and a boundary. Every position below the boundary is
// filled: by the shared ring's descriptor if there is one, and otherwise by the exclusive ring's.
//
// E1  At or above the boundary, a descriptor in the exclusive ring is valid if it is read while the
//     state is open, and void (not an item) once it is closed. While it is closing, a reader that
//     finds one advances the boundary past it.
// E2  The owner stores the descriptor, then loads the state. A revoker sets the state to closing,
//     then loads the slots. All four accesses are sequentially consistent, so the revoker finds
//     every descriptor whose push found the state open.
// E3  Another peer fills a position only if it found the state closed after finding that position.
//     The owner fills one shared slot after opening, so all such pending attempts fail.
// E4  The owner leaves at most one void descriptor, at or before the tail. The next owner fills one
//     shared slot before opening, so the void descriptor is below its boundary.

#include "protocol/ring.hpp"
#include "weir/detail/producer_fast_path.hpp"

namespace weir::protocol {

/// Revokes the exclusive ring without its owner's cooperation. Returns false if it was closed.
bool close_exclusive_ring(const Segment& queue);

/// One producer's state machine for acquiring and releasing the exclusive ring.
class ExclusiveRing {
 public:
  /// Consecutive pushes, with no contention and no wakeup, before a producer tries to acquire it.
  static constexpr u32 kAcquireThreshold = os::kSpinEnabled ? 128 : 1;

  ExclusiveRing(const Segment& queue, PeerId self, ProducerFastPath& fast_path)
      : queue_(queue), fast_path_(fast_path), self_(self) {}

  [[nodiscard]] bool is_active() const { return state_ == kActive; }
  /// If true, no other producer has pushed since this one last did.
  [[nodiscard]] bool is_still_open() const {
    return is_active() && queue_.control().exclusive_state.load() == fast_path_.open_boundary;
  }
  /// Whether this producer may fill the shared slot at a tail that it has already found (E3).
  [[nodiscard]] bool allows_shared_fill() const {
    return state_ != kUnowned || is_exclusive_ring_closed(queue_);
  }

  /// Call when `ProducerFastPath::push_exclusive` returns false. Returns false, and decrements the
  /// tail, if that descriptor is void.
  [[gnu::noinline]] bool handle_revocation();

  /// Call after filling the shared slot at `tail - 1`.
  void record_shared_fill() {
    if (++uncontended_streak_ >= kAcquireThreshold) advance_state();
  }
  void reset_streak() { uncontended_streak_ = 0; }

  void release_if_owned() {
    if (state_ != kUnowned) release();
  }

 private:
  /// `advance_state` takes one step per shared fill, which provides the fills of E4 and E3.
  enum State : std::uint8_t { kUnowned, kOwned, kOpened, kActive };

  [[gnu::noinline]] void advance_state();
  [[gnu::noinline]] Position release();

  const Segment& queue_;
  ProducerFastPath& fast_path_;
  State state_ = kUnowned;
  PeerId self_;
  u64 uncontended_streak_ = 0;
};

}  // namespace weir::protocol
