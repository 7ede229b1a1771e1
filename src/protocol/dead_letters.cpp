#include "protocol/dead_letters.hpp"

#include <algorithm>
#include <string>
#include <unordered_map>

#include "protocol/failure_streak.hpp"
#include "protocol/peer_table.hpp"
#include "protocol/pending_entries.hpp"
#include "protocol/record_reader.hpp"

namespace weir::protocol {
namespace {

template <class Transition>
std::size_t update_dead_letters(const Segment& queue, std::span<const DeadLetter> letters,
                                Transition get_next_state) {
  std::size_t count = 0;
  for (const auto& [position, index] : letters) {
    PendingEntry& entry = queue.entry(index);
    for (EntryState state = entry.state.load();
         state.is(EntryState::kDead) && load_position(entry).position() == position;) {
      if (entry.state.compare_exchange(state, get_next_state(state))) {
        ++count;
        break;
      }
    }
  }
  recount_failures(queue);
  return count;
}

void check_key_order(const Segment& queue, std::span<const DeadLetter> selected) {
  std::unordered_map<std::string, Position> first_unselected;
  for (const auto& [position, index] : find_dead_letters(queue, {})) {
    const std::optional<ItemInfo> item = copy_pending_item(queue, index, position, 0);
    if (!item || item->key.empty()) continue;
    if (!std::ranges::binary_search(selected, position, {}, &DeadLetter::position)) {
      first_unselected.try_emplace(item->key, position);
    } else if (const auto found = first_unselected.find(item->key);
               found != first_unselected.end()) {
      queue.throw_error(ErrorCode::invalid_argument,
                        "requeuing dead letter {} would overtake dead letter {} of the same key "
                        "{:?}; requeue both, or purge the earlier one",
                        position, found->second, item->key);
    }
  }
}

}  // namespace

std::vector<DeadLetter> find_dead_letters(const Segment& queue, Selection selection) {
  recover(queue, RecoveryScope::all);  // A dead consumer may hold another one.
  std::vector<Position> positions;
  if (selection) positions.assign_range(*selection);
  std::ranges::sort(positions);
  std::vector<DeadLetter> letters;
  for_each_entry(queue, [&](u32 index, EntryState state) {
    if (!state.is(EntryState::kDead)) return;
    const Position position = load_position(queue.entry(index)).position();
    if (!selection || std::ranges::binary_search(positions, position)) {
      letters.push_back({position, index});
    }
  });
  std::ranges::sort(letters, {}, &DeadLetter::position);
  return letters;
}

std::size_t requeue_dead_letters(const Segment& queue, Selection selection) {
  const bool key_ordered = is_key_ordered(queue);
  if (key_ordered && selection) check_key_order(queue, find_dead_letters(queue, selection));
  // Before the scan (K5). Crash after this store: `run_maintenance` notifies the groups.
  queue.control().requeue_token.store(allocate_generation(queue));
  // Under key order, only the dispatcher knows which consumer has the key now.
  const u64 cleared_flags =
      EntryState::kCopy | EntryState::kCrashed | (key_ordered ? EntryState::kSameConsumer : 0);
  const std::size_t count =
      update_dead_letters(queue, find_dead_letters(queue, selection), [=](EntryState dead) {
        return dead.with_state(EntryState::kRequeued).with_attempts(0).without(cleared_flags);
      });
  notify_requeued(queue);
  queue.control().requeue_token.store(0);
  if (key_ordered) notify_not_full(queue);  // A `KeyGate` may be waiting for the token to clear.
  return count;
}

std::size_t purge_dead_letters(const Segment& queue, std::span<const DeadLetter> letters) {
  const std::size_t count =
      update_dead_letters(queue, letters, [](EntryState) { return EntryState{}; });
  notify_not_full(queue);
  return count;
}

}  // namespace weir::protocol
