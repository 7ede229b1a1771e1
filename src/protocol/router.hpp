#pragma once

// The dispatcher's side of the protocol. It claims items into entries as a consumer does. It routes
// one by naming a new holder in its entry, and listing the entry in that consumer's inbox.
//
// X1  Routing happens in rounds. A round first stamps each entry that it changes, and consumers see
//     none of them until one store to `round` commits it.
// X2  A successor rolls back the entries that are stamped with an uncommitted round, and publishes
//     the inboxes that the last committed round staged.
// X3  An entry with no stamp has never been routed and counts against the capacity, so
//     `min_consumer_position` is the head minus the number of such entries.
// X4  A consumer's recovery can miss an entry that is being routed to it, so the dispatcher
//     requeues a departed consumer's entries again.
// X5  Only the active dispatcher writes `round`, the inboxes and the stamps, and taking the role
//     acquires all writes of its predecessors. So its loads of them are relaxed.
// X6  A consumer with an `ack_timeout` is evicted when a lease of its expires, or it leaves a
//     deliverable item for that long. The dispatcher then treats it as departed, and sends it
//     nothing until it has forgotten its inbox and acknowledged. It is not evicted while it has a
//     pinned item: a `Broadcast` subscriber would miss every item that is routed meanwhile.
// X7  `key_order` changes only while no routed item is unsettled.

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "protocol/dispatch_events.hpp"
#include "protocol/requeued_list.hpp"
#include "protocol/ring_claimer.hpp"
#include "protocol/waiter.hpp"

namespace weir::protocol {

class Router {
 public:
  Router(const Segment& queue, PeerId self, WaitPolicy wait_policy,
         policy::KeyOrder key_order = {});

  /// Becomes the active dispatcher if there is none. Returns whether it is active.
  bool try_activate();
  [[nodiscard]] bool is_active() const { return active_; }

  /// Waits until `try_activate` or `poll` has new work, or returns `closed` once the queue is
  /// closed and drained. A nonzero `copy_count` also ends the wait when that many entries are free,
  /// or when no more can become free.
  Outcome wait(Deadline& deadline, std::size_t copy_count = 0);

  // The rest is for the active dispatcher.

  /// Valid until the next poll. It claims a bounded number of items, so repeat it until it is
  /// empty.
  const DispatchEvents& poll();
  /// Applies all of `decisions` or none. Throws if one exceeds a consumer's demand, or names an
  /// item that the dispatcher does not hold; the dispatcher must then detach.
  void commit(std::span<const policy::Decision> decisions);
  /// Makes the pop of the consumer in `slot` throw `reason`.
  void refuse(u32 slot, std::string_view reason);
  /// Only this peer fills entries, so the free count can only grow until its next poll.
  [[nodiscard]] CopyCapacity get_copy_capacity() const;

 private:
  struct ConsumerState {
    PeerId id;
    u64 credit_limit = 0;
    u64 sent_count = 0;
    u64 last_round = 0;  // The last round that sent it an item.
    Position first_position = Inbox::kNoPosition;
    os::Time ack_timeout{};  // If it is 0, the rest is unused.
    u64 timeout_count = 0;
    os::Time stall_check_time{};
    std::optional<u64> idle_delivered_count{};  // Set if the last check found an item left waiting.
  };

  // In router.cpp.
  void scan_consumers();
  void add_consumer(u32 slot, PeerId id);
  void remove_consumer(u32 slot);
  [[nodiscard]] PeerId load_consumer_id(u32 slot, PeerStatus status) const;
  void claim_items();
  void claim_requeued();
  void add_item(const PendingEntry& entry, bool requeued);
  [[nodiscard]] bool is_known_consumer(PeerId id) const;
  [[nodiscard]] bool have_consumers_changed() const;
  [[nodiscard]] bool is_drained() const;
  [[nodiscard]] bool needs_new_consumer() const;
  AttemptResult check_for_work(WaitCondition& condition);

  // In router_eviction.cpp.
  [[gnu::noinline]] void evict_stuck_consumers();
  [[gnu::noinline]] void adopt_key_order();

  // In router_round.cpp.
  void roll_back();
  void stage(const policy::Decision& decision);
  u32 copy_entry(u32 source_index, EntryState routed);
  void append_to_inbox(u32 slot, u32 index, Position first_position);
  void publish_min_position();

  const Segment& queue_;
  PeerId self_;
  KeyOrderWord key_order_;
  os::Time next_stall_check_ = os::kNever;  // `os::kNever` if no consumer has an `ack_timeout`.
  bool active_ = false;
  bool rolled_back_ = false;
  bool should_pause_ = false;  // The last claim was small enough to be contending with a producer.
  u64 round_ = 0;              // The round that is being staged.
  u64 unrouted_count_ = 0;
  std::vector<ConsumerState> consumers_;  // Indexed by slot.
  std::vector<u32> staged_slots_;
  std::vector<u32> discarded_indexes_;
  DispatchEvents events_;
  EntryQueue claimed_;
  RequeuedList requeued_;
  RingClaimer claimer_;
  Waiter waiter_;
};

}  // namespace weir::protocol
