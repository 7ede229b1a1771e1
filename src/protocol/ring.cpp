#include "protocol/ring.hpp"

namespace weir::protocol {

u64 resolve_slot(const Segment& queue, Position position, u64 exclusive_word) {
  using enum ExclusiveState;
  Atomic<ExclusiveBoundary>& state = queue.control().exclusive_state;
  ExclusiveBoundary boundary = state.load();
  while (boundary.state() == closing && position >= boundary.position() &&
         !state.compare_exchange(boundary, ExclusiveBoundary::make(position + 1, closing))) {
  }
  // Load the shared ring after the boundary: if `exclusive_word` is void and below the boundary,
  // the shared slot was filled before that boundary was stored (E4), so this load observes it.
  const u64 shared_word = queue.ring(position).load();
  const bool is_valid = position < boundary.position() || boundary.state() != closed;
  if (is_valid && shared_word < get_lap(queue.ring_mask(), position)) return exclusive_word;
  return shared_word;
}

Position find_tail(const Segment& queue, Position from) {
  const auto is_empty = [&queue](Position position) { return Slot{queue, position}.empty(); };
  if (from > queue.config().first_sequence && is_empty(from - 1)) {
    queue.throw_corrupted("the head is past the tail, at position {}", from);
  }
  // Exponential search, then binary search, so that the cost is logarithmic in the backlog.
  Position low = from;
  Position high = from;
  for (u64 step = 1; !is_empty(high); step *= 2) {
    low = high + 1;
    high += step;
    if (high > 2 * limits::kSequence - queue.config().ring_slots) {
      queue.throw_corrupted("the ring has no empty slot after position {}", from);
    }
  }
  while (low < high) {
    const Position middle = low + (high - low) / 2;
    if (is_empty(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

bool is_closed(const Segment& queue) {
  const Position tail = find_tail(queue, load_min_position(queue));
  return tail > queue.config().first_sequence && Slot{queue, tail - 1}.is_close_marker();
}

}  // namespace weir::protocol
