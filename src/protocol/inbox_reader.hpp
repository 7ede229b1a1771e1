#pragma once

// A consumer's end of its inbox in a dispatched queue. router.hpp has the other end.
//
// I1  `Inbox::filled` <= `PeerSlot::credit_limit` <= the number read + `Config::inbox_slots`.

#include "protocol/pending_entries.hpp"

namespace weir::protocol {

/// Whether the dispatcher has evicted `consumer`, and it has not acknowledged that yet (X6).
[[nodiscard]] inline bool is_evicted(const Segment& queue, PeerId consumer) {
  const Inbox& inbox = queue.inbox(consumer.slot());
  return inbox.owner.load() == consumer &&
         inbox.eviction_count.load() !=
             queue.peer(consumer.slot()).acknowledged_eviction_count.load();
}

/// How many times a peer has begun to expire a lease of the consumer in `slot`.
[[nodiscard]] inline u64 load_timeout_count(const Segment& queue, u32 slot) {
  return queue.peer(slot).timeout_count.load();
}

class InboxReader {
 public:
  InboxReader(const Segment& queue, PeerId self) : queue_(queue), self_(self) {}

  [[nodiscard]] u64 credit_limit() const { return credit_limit_; }
  /// Lets the dispatcher send `limit` items in total. A limit never falls.
  void raise_credit_limit(u64 limit);

  /// Appends the new entries to `entries`, whose `push_count` is the number read so far. False if
  /// no dispatcher has added this consumer yet.
  bool read(EntryQueue& entries) const;

  /// For an evicted consumer that has forgotten its entries: requeues them, and rejoins.
  void acknowledge_eviction() const;

  void throw_if_refused() const;

 private:
  const Segment& queue_;
  PeerId self_;
  u64 credit_limit_ = 0;
};

}  // namespace weir::protocol
