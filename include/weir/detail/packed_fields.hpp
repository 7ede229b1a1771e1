#pragma once

// The packed 64-bit words of the file format. One atomic write changes each.

#include <cstdint>

#include "weir/detail/atomic.hpp"

namespace weir::format {

using u32 = std::uint32_t;
using u64 = std::uint64_t;

/// An item's sequence number in the order of admission. It only grows, and fits in 52 bits.
using Position = u64;
/// An offset or a length in the arena, in units of 16 bytes.
using Units = u32;

template <unsigned Shift, unsigned Width>
struct Field {
  static constexpr u64 kMax = (u64{1} << Width) - 1;
  static constexpr u64 get(u64 bits) { return (bits >> Shift) & kMax; }
  template <class T>
  static constexpr u64 put(T value) {
    return (static_cast<u64>(value) & kMax) << Shift;
  }
  template <class T>
  static constexpr u64 set(u64 bits, T value) {
    return (bits & ~put(kMax)) | put(value);
  }
};

/// One attachment to the queue. The generation distinguishes the users of a slot. Zero is no peer.
struct PeerId {
  using Slot = Field<0, 12>;
  using Generation = Field<12, 27>;
  static constexpr unsigned kWidth = 39;

  static PeerId make(u32 slot, u32 generation) {
    return {Slot::put(slot) | Generation::put(generation)};
  }
  [[nodiscard]] u32 slot() const { return static_cast<u32>(Slot::get(bits)); }
  [[nodiscard]] u32 generation() const { return static_cast<u32>(Generation::get(bits)); }
  explicit operator bool() const { return bits != 0; }
  bool operator==(const PeerId&) const = default;

  u64 bits = 0;
};
using PeerField = Field<0, PeerId::kWidth>;

enum class Role : std::uint8_t { producer, consumer, dispatcher };

/// The occupant of a peer slot.
struct PeerStatus {
  enum State : std::uint8_t {
    kFree,
    kAttaching,  // The slot's other fields are not written yet.
    kAttached,
    kDraining,  // A consumer that fetches no more, but has unsettled messages.
  };
  using RoleField = Field<40, 2>;
  using StateField = Field<42, 2>;

  static PeerStatus make(PeerId id, Role role, State state) {
    return {id.bits | RoleField::put(role) | StateField::put(state)};
  }
  [[nodiscard]] PeerId id() const { return {PeerField::get(bits)}; }
  [[nodiscard]] Role role() const { return static_cast<Role>(RoleField::get(bits)); }
  [[nodiscard]] State state() const { return static_cast<State>(StateField::get(bits)); }
  [[nodiscard]] bool is(Role expected) const { return state() == kAttached && role() == expected; }
  bool operator==(const PeerStatus&) const = default;

  u64 bits = 0;
};

/// A position with a 12-bit tag. Each use of it is a type of its own, which names the tag.
template <class Derived, class Tag = u32>
struct TaggedPosition {  // NOLINT(bugprone-crtp-constructor-accessibility): it is an aggregate.
  using TagField = Field<0, 12>;
  using PositionField = Field<12, 52>;

  static Derived make(Position position, Tag tag) {
    return {{position << 12 | TagField::put(tag)}};
  }
  [[nodiscard]] Position position() const { return PositionField::get(bits); }
  bool operator==(const TaggedPosition&) const = default;

  u64 bits = 0;

 protected:
  [[nodiscard]] Tag tag() const { return static_cast<Tag>(TagField::get(bits)); }
};

/// A group's next position to claim, and the peer slot whose claim moved it there.
struct GroupHead : TaggedPosition<GroupHead> {
  static constexpr u32 kNoClaimer = TagField::kMax;
  [[nodiscard]] u32 claimer_slot() const { return tag(); }
};

/// A pending item's position, and the group that claimed it.
struct EntryPosition : TaggedPosition<EntryPosition> {
  [[nodiscard]] u32 group() const { return tag(); }
  [[nodiscard]] EntryPosition next() const { return {{bits + PositionField::put(1)}}; }
};

/// The lowest position that counts against the capacity, and a wrapping count of new subscriptions.
struct MinConsumerPosition : TaggedPosition<MinConsumerPosition> {
  [[nodiscard]] u32 join_count() const { return tag(); }
};

enum class ExclusiveState : std::uint8_t { closed, open, closing };

/// The exclusive ring's boundary and state. See src/protocol/exclusive_ring.hpp.
struct ExclusiveBoundary : TaggedPosition<ExclusiveBoundary, ExclusiveState> {
  [[nodiscard]] ExclusiveState state() const { return tag(); }
};

/// The low bits of a ring slot: a record's offset, and flags.
struct Descriptor {
  static constexpr u64 kHasId = 1;
  static constexpr u64 kParked = 2;  // Its producer waits to be notified of the admission.
  static constexpr u64 kClose = 4;

  static Descriptor make(Units record, u64 flags) { return {u64{record} << 3 | flags}; }
  [[nodiscard]] Units record() const { return static_cast<Units>(bits >> 3); }
  [[nodiscard]] bool has(u64 flag) const { return (bits & flag) != 0; }
  bool operator==(const Descriptor&) const = default;

  u64 bits = 0;
};

/// The high bits of the ring slot that holds `position`. Zero precedes every lap.
[[nodiscard]] inline u64 get_lap(u64 ring_mask, Position position) {
  return ((position | ring_mask) + 1) << 12;
}

/// The bits of a ring slot that hold its descriptor.
[[nodiscard]] inline u64 get_descriptor_mask(u64 ring_mask) {
  return get_lap(ring_mask, 0) - 1;
}

/// A peer's latest attempt to move a group's head. Zero is none.
struct Claim {
  using Confirmed = Field<0, 1>;
  using Count = Field<1, 11>;
  using Key = Field<12, 52>;
  static constexpr u32 kMaxCount = Count::kMax;

  /// The key includes `group`, so that claims on different heads are never equal.
  static Claim make(u32 group, Position start, u32 count) {
    return {Key::put(start ^ (u64{group} << 40)) | Count::put(count)};
  }
  [[nodiscard]] Position start(u32 group) const { return Key::get(bits) ^ (u64{group} << 40); }
  [[nodiscard]] Position end(u32 group) const { return start(group) + Count::get(bits); }
  [[nodiscard]] bool is_unconfirmed() const { return bits != 0 && Confirmed::get(bits) == 0; }
  [[nodiscard]] Claim as_confirmed() const { return {bits | Confirmed::put(1)}; }

  u64 bits = 0;
};

/// The state of an item that has left the ring.
struct EntryState {
  enum State : std::uint8_t {
    kFree,
    kPrefetched,  // Held by a consumer that has not delivered it, or by the dispatcher.
    kDelivered,   // The application has it, and the attempt is counted.
    kRequeued,    // Waiting to be claimed again. It still names its last holder.
    kDead,
    kDelayed,  // Like kRequeued, but not before its `RetryTime`.
    kBlocked,  // Like kPrefetched, but behind an earlier item of its key.
    kLeased,   // Like kDelivered, but it names a `Lease` instead of the holder.
  };
  using LeaseIndex = Field<0, 14>;
  using LeaseUseCount = Field<14, 25>;
  using StateField = Field<39, 3>;
  using Attempts = Field<44, 19>;
  static constexpr u64 kCrashed = u64{1} << 63;  // A consumer died while it was delivered.

  // Two flags of a dispatched queue.
  static constexpr u64 kSameConsumer = u64{1} << 42;  // A nack requeues it to its holder.
  static constexpr u64 kCopy = u64{1} << 43;          // Other consumers were sent the item too.
  // The same two bits in a broadcast queue.
  static constexpr u64 kOrphaned = kSameConsumer;  // It was dead when its subscription ended.
  static constexpr u64 kUnsubscribed = kCopy;      // It was delivered when its subscription ended.

  static EntryState prefetched_by(PeerId holder) {
    return {holder.bits | StateField::put(kPrefetched)};
  }
  [[nodiscard]] PeerId holder() const { return {PeerField::get(bits)}; }
  [[nodiscard]] State state() const { return static_cast<State>(StateField::get(bits)); }
  [[nodiscard]] u32 attempts() const { return static_cast<u32>(Attempts::get(bits)); }
  [[nodiscard]] bool has(u64 flag) const { return (bits & flag) != 0; }
  [[nodiscard]] bool is(State expected) const { return state() == expected; }
  [[nodiscard]] bool is_free() const { return bits == 0; }
  [[nodiscard]] bool is_held() const { return is(kPrefetched) || is(kDelivered) || is(kBlocked); }
  [[nodiscard]] bool is_waiting() const { return is(kRequeued) || is(kDelayed); }
  /// In a dispatched queue: whether it is waiting, and only `id` may claim it while attached.
  [[nodiscard]] bool is_waiting_for(PeerId id) const {
    return is_waiting() && has(kSameConsumer) && holder() == id;
  }
  [[nodiscard]] bool is_delivered_to(PeerId id) const { return is(kDelivered) && holder() == id; }
  [[nodiscard]] bool is_blocked_by(PeerId id) const { return is(kBlocked) && holder() == id; }
  [[nodiscard]] u32 lease_index() const { return static_cast<u32>(LeaseIndex::get(bits)); }
  [[nodiscard]] bool is_prefetched_by(PeerId id) const { return is(kPrefetched) && holder() == id; }

  [[nodiscard]] EntryState with_state(State state) const { return {StateField::set(bits, state)}; }
  /// For a prefetched entry: delivered, with one more attempt.
  [[nodiscard]] EntryState as_delivered() const {
    return {bits + StateField::put(kDelivered - kPrefetched) + Attempts::put(1)};
  }
  [[nodiscard]] EntryState assigned_to(PeerId id) const {
    return EntryState{PeerField::set(bits, id.bits)}.with_state(kPrefetched);
  }
  [[nodiscard]] EntryState delivered_to(PeerId id) const {
    return assigned_to(id).with_state(kDelivered);
  }
  [[nodiscard]] EntryState leased_as(u32 index, u32 use_count) const {
    return assigned_to({LeaseIndex::put(index) | LeaseUseCount::put(use_count)})
        .with_state(kLeased);
  }
  [[nodiscard]] EntryState with_attempts(u32 count) const { return {Attempts::set(bits, count)}; }
  /// With the attempt count and the crash flag of `other`.
  [[nodiscard]] EntryState with_history_of(EntryState other) const {
    return with_attempts(other.attempts()).with(other.bits & kCrashed);
  }
  [[nodiscard]] EntryState with(u64 flags) const { return {bits | flags}; }
  [[nodiscard]] EntryState without(u64 flags) const { return {bits & ~flags}; }
  bool operator==(const EntryState&) const = default;

  u64 bits = 0;
};

/// A group's failed items since its last ack, and the `Segment::coarse_clock` time of the first. It
/// is zero if there are none. See src/protocol/failure_streak.hpp.
struct FailureStreak {
  static FailureStreak make(u32 count, u32 start_time) {
    return {count == 0 ? 0 : u64{start_time} << 32 | count};
  }
  [[nodiscard]] u32 count() const { return static_cast<u32>(bits); }
  [[nodiscard]] u32 start_time() const { return static_cast<u32>(bits >> 32); }

  u64 bits = 0;
};

/// A producer's entry in the wait queue.
struct WaitEntry {
  enum State : std::uint8_t {
    kIdle,
    kWaitingForMemory,  // `number` is its ticket. It waits for memory, or is copying into it.
    kSkipped,           // It waits for memory, but has stalled, so that others pass it.
    kWaiting,           // `number` is its ticket. Its record is written, and waits for a slot.
    kAdmitting,         // `number` is the only position at which its descriptor may be stored.
    kAdmitted,
    kDuplicate,
  };

  static WaitEntry make(State state, u64 number) { return {number << 3 | state}; }
  [[nodiscard]] State state() const { return static_cast<State>(bits & 7); }
  [[nodiscard]] u64 number() const { return bits >> 3; }
  bool operator==(const WaitEntry&) const = default;

  u64 bits = 0;
};

/// A broadcast subscription. It names the peer that created it, so no value recurs.
struct SubscriptionState {
  enum State : std::uint8_t {
    kFree,
    kJoining,   // Being initialised in a free group.
    kAdopting,  // Being initialised in a vacant group.
    kUnnamed,
    kNamed,
    kVacant,  // Ended, but kept for the next subscriber unless another subscription is live.
    kEnding,  // Ended, and its entries are being cleared.
  };
  using StateField = Field<40, 3>;

  static SubscriptionState make(State state, PeerId peer) {
    return {peer.bits | StateField::put(state)};
  }
  [[nodiscard]] PeerId peer() const { return {PeerField::get(bits)}; }
  [[nodiscard]] State state() const { return static_cast<State>(StateField::get(bits)); }
  [[nodiscard]] SubscriptionState with_state(State state) const { return make(state, peer()); }
  [[nodiscard]] bool is_live() const { return state() == kUnnamed || state() == kNamed; }
  bool operator==(const SubscriptionState&) const = default;

  u64 bits = 0;
};

/// A half-open range of the arena.
struct Extent {
  [[nodiscard]] Units size() const { return end - begin; }
  [[nodiscard]] bool empty() const { return end <= begin; }

  Units begin = 0;
  Units end = 0;
};

/// A pending item's record, and when its holder claimed it, on `Segment::coarse_clock`.
struct RecordRef {
  Units record = 0;
  u32 claim_time = 0;
};

/// The words that every push, claim or ack reads. They are written only when a peer parks or
/// sleeps, or the exclusive ring changes its owner.
struct FastPathFlags {
  // The bits of `push_flags`.
  static constexpr u64 kHasParkedProducers = 1;  // It may be set when there is none.
  static constexpr u64 kUnlinked = 2;            // The file was deleted.
  static constexpr u64 kParkIncrement = 4;       // Added by each producer that parks.

  [[nodiscard, gnu::always_inline]] bool is_push_allowed() const {
    return (push_flags.load() & (kHasParkedProducers | kUnlinked)) == 0;
  }

  os::Atomic<u64> push_flags;
  // In each set, bit n means that a peer whose slot is n modulo 64 may be waiting.
  os::Atomic<u64> not_empty_waiters;
  os::Atomic<u64> not_full_waiters;
  os::Atomic<ExclusiveBoundary> exclusive_state;
  os::Atomic<PeerId> exclusive_owner;
};

/// An item that has left the ring and is not acked. Its claimer initialises it.
struct PendingEntry {
  os::Atomic<EntryState> state;
  os::Atomic<EntryPosition> position;
  os::Atomic<RecordRef> record_ref;
  os::Atomic<u64> routing;  // Written by the dispatcher; see src/protocol/router.hpp.
};
static_assert(sizeof(PendingEntry) == 32);

}  // namespace weir::format
