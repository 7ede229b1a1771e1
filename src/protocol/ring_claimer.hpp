#pragma once

// Claims items from the ring into pending entries.
//
// T1  A claimer fills its entries first. One compare-and-swap on the group's head then claims them
//     all, and records the claimer's slot in the head.
// T2  Whoever replaces that slot first confirms its claim. So a dead peer's claim succeeded if the
//     head names it or it is confirmed; otherwise its entries are not items.
// T3  A claimer whose swap fails frees the entries that the head has passed, and retries for the
//     rest. If none is left, it clears its claim before it holds anything else.

#include <cstddef>

#include "protocol/pending_entries.hpp"
#include "protocol/ring.hpp"

namespace weir::protocol {

/// Confirms the claim that wrote `head`.
[[gnu::noinline]] void confirm_claim(const Segment& queue, u32 group, GroupHead head);

/// Frees the entries of a claim by `dead_peer` that did not succeed.
void undo_failed_claim(const Segment& queue, PeerId dead_peer);

/// The position of the next item for a group that has this head.
[[nodiscard]] inline Position get_next_position(const Segment& queue, GroupHead head) {
  if (queue.mode() != Mode::broadcast) return head.position();
  return std::max(head.position(), queue.control().min_consumer_position.load().position());
}

/// The lowest position that some group has not claimed.
[[nodiscard]] Position find_oldest_position(const Segment& queue);

class RingClaimer {
 public:
  RingClaimer(const Segment& queue, PeerId self, u32 group)
      : queue_(queue),
        self_(self),
        group_(group),
        head_(queue.group(group).head),
        claim_(queue.peer(self.slot()).claim),
        entries_(queue, self) {}

  /// Appends up to `max_count` entries to `out`, and returns how many.
  [[gnu::noinline]] u32 claim(u64 max_count, EntryQueue& out);
  /// `claim`, specialised for a `max_count` of 1.
  u32 claim_one(EntryQueue& out);

  /// Whether the last claim found an item but no free entry.
  [[nodiscard]] bool is_out_of_entries() const { return out_of_entries_; }
  [[nodiscard]] Position position() const { return get_next_position(queue_, head_.load()); }
  [[nodiscard]] PendingEntryAllocator& entries() { return entries_; }

 private:
  [[gnu::always_inline]] inline u32 claim_up_to(u32 max_count, EntryQueue& out);
  /// The last `count` entries of `out` start at `start`, but the head has moved. Claims those that
  /// it has not passed, frees the others, and returns how many it claimed.
  [[gnu::noinline]] u32 claim_remainder(Position start, u32 count, EntryQueue& out);
  [[gnu::noinline]] void free_entries(std::size_t index, std::size_t count, const EntryQueue& out);
  [[gnu::always_inline]] inline u32 fill_run(Position start, const Atomic<u64>* slots,
                                             u32 max_count, EntryQueue& out);
  [[gnu::always_inline]] inline u32 fill_entries(Position start, Slot first, u32 max_count,
                                                 EntryQueue& out);
  [[gnu::always_inline]] inline bool try_move_head(GroupHead head, Position start, u32 count);

  const Segment& queue_;
  PeerId self_;
  u32 group_;
  bool out_of_entries_ = false;
  Atomic<GroupHead>& head_;
  Atomic<Claim>& claim_;
  PendingEntryAllocator entries_;
};

}  // namespace weir::protocol
