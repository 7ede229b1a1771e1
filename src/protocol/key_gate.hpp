#pragma once

// Keeps the order of each key in a dispatched queue whose policy promises it. The dispatcher sends
// a key's items to one consumer, in order. That consumer's gate holds an item back while an earlier
// one of its key is unfinished elsewhere.
//
// K1  An item is delivered only if each earlier routed item of its key is gone, or is delivered to
//     the same consumer. Otherwise it is kBlocked or, behind a dead letter, kDead.
// K2  The gate knows every such earlier item. A consumer's own nacks are published to its group,
//     and the dispatcher makes all consumers rescan before it moves any key to another one.
// K3  The gate is only a cache. Recovery requeues a blocked entry like a prefetched one.
// K4  Once two failed keys have held items back or failed with no ack between, blocked items join
//     the failure streak. So do followers of a dead letter, for one retry cycle. So a long outage
//     costs about one capacity of dead letters per cycle, even if an ack interrupts it, and one
//     failing key never parks the others' producers.
// K5  After making an item follow, the gate rechecks the dead letter and `requeue_token`, and
//     reverts if either has changed. So a concurrent requeue never leaves a follower behind.

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/hash.hpp"
#include "protocol/pending_entries.hpp"

namespace weir::protocol {

class KeyGate {
 public:
  KeyGate(const Segment& queue, PeerId self) : queue_(queue), self_(self) {}

  /// Whether every item can be delivered without consulting `admit`.
  [[nodiscard]] bool empty() const { return keys_.empty(); }
  /// Whether it waits for another peer's ack, of which only kWaitNotFull waiters are told.
  [[nodiscard]] bool awaits_acks() const { return !polled_.empty(); }

  void clear();
  /// After an eviction, the dispatcher may have given this consumer's retries to another.
  void poll_own_retries() { polls_own_retries_ = true; }
  /// Records the entry at `index`, if it is routed and has a key.
  void track(u32 index, EntryState state);

  /// Whether the prefetched `entry` may be delivered now. If not, the gate has taken it.
  bool admit(PendingEntry& entry);
  /// The entry that was last admitted has been consumed.
  void finish_admitted();
  /// A blocked entry that is now first of its key, as prefetched, or null. `idle` also rechecks the
  /// keys that wait for other peers.
  PendingEntry* claim_unblocked(bool idle);

 private:
  struct Key {
    std::map<Position, u32> indexes;         // Of the entries that may be unfinished.
    std::size_t blocked_count = 0;           // How many of them this consumer may have blocked.
    bool dirty = false;                      // Whether it is in `dirty_`.
    bool polled = false;                     // Whether it is in `polled_`.
    u64 streak_id = 0;                       // Of the last failure streak that it was in.
    std::optional<Position> retry_position;  // Of the last retry that blocked an item.
  };
  /// The first unfinished entry of a key.
  struct Head {
    Position position;
    u32 index;
    EntryState state;
  };
  struct KeyHash {
    using is_transparent = void;
    std::size_t operator()(std::string_view key) const { return base::compute_hash64(key); }
  };

  std::optional<Head> find_head(Key& key) const;
  void mark_dirty(Key& key);
  PendingEntry* resolve(Key& key);
  bool try_follow(u32 index, EntryState blocked, const Head& head);
  u64 identify_streak(FailureStreak streak);
  bool join_streak(Key& key, const Head& head);
  void recheck_polled();
  void sweep();

  const Segment& queue_;
  PeerId self_;
  std::unordered_map<std::string, Key, KeyHash, std::equal_to<>> keys_;
  std::vector<Key*> dirty_;   // Their head may have changed.
  std::vector<Key*> polled_;  // Their head can change with no notification.
  bool polls_own_retries_ = false;
  u32 streak_end_count_ = 0;
  Key* admitted_key_ = nullptr;
  Position admitted_position_ = 0;
  std::size_t admissions_since_sweep_ = 0;
};

}  // namespace weir::protocol
