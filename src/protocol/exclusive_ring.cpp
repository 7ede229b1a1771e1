#include "protocol/exclusive_ring.hpp"

namespace weir::protocol {

bool close_exclusive_ring(const Segment& queue) {
  using enum ExclusiveState;
  Atomic<ExclusiveBoundary>& state = queue.control().exclusive_state;
  ExclusiveBoundary boundary = state.load();
  if (boundary.state() == closed) return false;
  for (; boundary.state() != closed; boundary = state.load()) {
    const Position from = boundary.position();
    if (boundary.state() != closing) {
      state.compare_and_set(boundary, ExclusiveBoundary::make(from, closing));
    } else {
      state.compare_and_set(boundary, ExclusiveBoundary::make(find_tail(queue, from), closed));
    }
  }
  return true;
}

void ExclusiveRing::advance_state() {
  Control& control = queue_.control();
  if (state_ == kUnowned) {
    if (!control.exclusive_owner.load() && control.exclusive_owner.compare_and_set({}, self_)) {
      state_ = kOwned;
    } else {
      uncontended_streak_ = 0;
    }
  } else if (state_ == kOwned) {
    fast_path_.open_boundary = ExclusiveBoundary::make(fast_path_.tail, ExclusiveState::open);
    control.exclusive_state.store(fast_path_.open_boundary);
    state_ = kOpened;
  } else {
    state_ = kActive;
  }
}

bool ExclusiveRing::handle_revocation() {
  if (release() >= fast_path_.tail) return true;
  --fast_path_.tail;
  return false;
}

/// Closes the ring and gives up ownership. Returns the final boundary.
Position ExclusiveRing::release() {
  using enum ExclusiveState;
  const Position tail = fast_path_.tail;
  fast_path_.exclusive_limit = 0;
  Control& control = queue_.control();
  ExclusiveBoundary boundary = control.exclusive_state.load();
  while (boundary.state() != closed) {
    const auto desired = ExclusiveBoundary::make(std::max(tail, boundary.position()), closed);
    if (control.exclusive_state.compare_exchange(boundary, desired)) boundary = desired;
  }
  // Pairs with the next owner's compare-and-swap in `advance_state`, which must find it closed.
  // Crash before this store: recovery closes the ring and clears the owner.
  control.exclusive_owner.store({}, kRelease);
  state_ = kUnowned;
  uncontended_streak_ = 0;
  return boundary.position();
}

}  // namespace weir::protocol
