// What `drop_oldest` and `keep_latest` may drop, what they must drop, and their counts.

#include <algorithm>

#include "oracle.hpp"
#include "protocol/drops.hpp"
#include "protocol/ring_claimer.hpp"

namespace weir::model_checker {

using format::EntryState;

bool Oracle::may_drop(u32 entry, EntryState state) const {
  if (plan_.drop_oldest) return true;
  if (plan_.mode != Mode::broadcast || state.has(EntryState::kOrphaned)) return false;
  const FiberId holder = entry_holders_[entry];
  return peers_[holder].options != nullptr && peers_[holder].options->keep_latest != 0;
}

/// The lowest position that a producer cannot skip.
Position Oracle::find_lossless_position() const {
  if (plan_.mode != Mode::broadcast) return find_min_position();
  std::optional<Position> lowest;
  for (u32 index = 0; index < queue_.group_high_water(); ++index) {
    const format::Group& group = queue_.group(index);
    if (!group.subscription_state.load().is_live()) continue;
    const Position next = group.keep_latest.load() != 0
                              ? tail()
                              : protocol::get_next_position(queue_, group.head.load());
    lowest = std::min(lowest.value_or(next), next);
  }
  return lowest.value_or(find_min_position());
}

bool Oracle::is_never_full() const {
  if (plan_.drop_oldest) return true;
  bool has_live_subscription = false;
  for (u32 index = 0; index < queue_.group_high_water(); ++index) {
    if (!queue_.group(index).subscription_state.load().is_live()) continue;
    if (queue_.group(index).keep_latest.load() == 0) return false;
    has_live_subscription = true;
  }
  return has_live_subscription;
}

/// O2, while a producer waits for memory.
void Oracle::check_nothing_is_droppable() {
  if (plan_.mode != Mode::broadcast) return;
  require(std::min(find_lossless_position(), tail()) <= find_min_position(),
          "a push waits for the memory of a `keep_latest` subscription's backlog");
  for (u32 entry = 0; entry < queue_.entry_count(); ++entry) {
    require(!protocol::is_droppable(queue_, entry, queue_.entry(entry).state.load()),
            "a push waits for the memory of a droppable entry");
  }
}

/// After the drain, each subscription has acked or counted every item since its start.
void Oracle::check_drop_counts() {
  if (plan_.mode != Mode::broadcast || detach_count_ != 0 || removing_ || purging_) return;
  for (const Peer& peer : peers_) {
    if (!peer.subscription_start || peer.options == nullptr || peer.detached) continue;
    u64 missing_count = 0;
    u64 optional_count = 0;  // Other subscriptions took these while it attached.
    for (Position position = *peer.subscription_start; position < tail(); ++position) {
      if (items_[get_item_at(position)].acked_by[peer.recipient]) continue;
      ++missing_count;
      optional_count += !plan_.drop_oldest && position < peer.min_position_at_attach ? 1U : 0U;
    }
    const format::Group& group = queue_.group(get_group(peer));
    const format::GroupHead head = group.head.load();
    u64 dropped_count = group.dropped_count.load();
    if (plan_.drop_oldest)
      dropped_count += protocol::get_next_position(queue_, head) - head.position();
    require(dropped_count <= missing_count &&
                (dropped_count + optional_count >= missing_count || kill_count_ != 0),
            "a subscription's `dropped` differs from the items that it missed");
  }
}

}  // namespace weir::model_checker
