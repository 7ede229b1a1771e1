#pragma once

// The queue file, format 2, which docs/protocol.md draws. A change that an older build would
// misread needs a new kFormatVersion and a migration.
//
// Format 1 is a prefix of it: the same regions up to the arena, with zeros in the newer fields. The
// migration relies on that to read a format 1 file with this code.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

#include "weir/detail/record.hpp"

namespace weir::format {

using os::Atomic;

inline constexpr std::array<char, 8> kMagic{'\x89', 'w', 'e', 'i', 'r', '\r', '\n', '\x1a'};
inline constexpr u32 kFormatVersion = 2;

/// Two cache lines, because processors prefetch them in pairs.
inline constexpr std::size_t kFalseSharingRange = 128;

/// Written once, before the file is linked. `magic` and `version` keep their offsets in all
/// formats.
struct Config {
  std::array<char, 8> magic;
  u32 version;
  std::uint16_t mode;
  std::uint16_t overflow;
  u64 capacity;
  u64 memory;
  u64 max_message;
  u64 max_attempts;
  u64 dedup_window;
  u64 max_peers;
  u64 max_held;
  u64 first_sequence;
  // Derived at creation, and stored so that tuning them needs no new format.
  u64 arena_units;
  u64 buffer_units;
  u64 buffer_count;
  u64 ring_slots;
  u64 block_entries;
  u64 block_count;
  u64 inbox_slots;
  // Format 1 has its checksum here, and ends.
  u64 requeue_log_slots;
  u64 lease_count;
  u64 failure_threshold;
  // Further options. The durations are in nanoseconds.
  u64 backoff;
  u64 max_backoff;
  u64 expected_producers;
  std::array<u64, 2> instance_id;  // Random. A resize keeps it.
  // For later options and tables, which are absent while their word is zero. A build refuses a file
  // in which a word that it does not know is nonzero.
  std::array<u64, 6> reserved;
  u64 checksum;  // XXH3 of the preceding fields.
};
static_assert(sizeof(Config) == 256);

/// The end of a delay, on the monotonic clock. It includes the delay's length: a time further
/// ahead than that came from another boot's or another time namespace's clock, and is due now.
struct RetryTime {
  using Milliseconds = Field<0, 42>;
  using DelaySeconds = Field<42, 22>;

  static RetryTime make(std::chrono::nanoseconds now, std::chrono::nanoseconds delay) {
    return {Milliseconds::put(std::chrono::ceil<std::chrono::milliseconds>(now + delay).count()) |
            DelaySeconds::put(std::chrono::floor<std::chrono::seconds>(delay).count() + 2)};
  }
  [[nodiscard]] std::chrono::nanoseconds get(std::chrono::nanoseconds now) const {
    const std::chrono::nanoseconds time = std::chrono::milliseconds{Milliseconds::get(bits)};
    return time <= now + std::chrono::seconds{DelaySeconds::get(bits)} ? time : now;
  }
  bool operator==(const RetryTime&) const = default;

  u64 bits = 0;
};

/// The `policy::KeyOrder` of the last active dispatcher. It is zero before the first.
struct KeyOrderWord {
  static KeyOrderWord make(u32 partition_count, std::uint16_t function_id) {
    return {u64{1} << 63 | u64{function_id} << 32 | partition_count};
  }
  [[nodiscard]] bool is_set() const { return bits != 0; }
  [[nodiscard]] u32 partition_count() const { return static_cast<u32>(bits); }
  [[nodiscard]] std::uint16_t function_id() const { return static_cast<std::uint16_t>(bits >> 32); }
  bool operator==(const KeyOrderWord&) const = default;

  u64 bits = 0;
};

/// A string of up to 255 bytes. A concurrent reader can see a partial write.
class Label {
 public:
  void store(std::string_view text);
  [[nodiscard]] std::string load() const;

 private:
  std::array<Atomic<u64>, 32> words_;  // A length byte, then the text.
};

/// Queue-wide words. Any peer writes them, unless a writer is named.
struct Control : FastPathFlags {
  // How many elements of each table have ever been used.
  alignas(kFalseSharingRange) Atomic<u32> peer_high_water;
  Atomic<u32> group_high_water;
  Atomic<u32> buffer_high_water;
  Atomic<u32> block_high_water;
  Atomic<PeerId> dispatcher;       // The active one.
  Atomic<u64> copy_count;          // Dispatcher: see `for_each_item`.
  Atomic<KeyOrderWord> key_order;  // Dispatcher.
  Atomic<u32> lease_high_water;
  Atomic<u32> replaced;  // Set by a resize just before another file takes this one's name.

  // Broadcast: every subscription has claimed, or lost to a drop, all items below it. Dispatched:
  // `first_sequence` plus the number of items routed, written by the dispatcher.
  alignas(kFalseSharingRange) Atomic<MinConsumerPosition> min_consumer_position;
  Atomic<u64> round;  // Dispatcher: the last committed round.
  Atomic<u64> dropped_count;

  alignas(kFalseSharingRange) Atomic<u64> allocation_cursor;  // Producers: an epoch and an offset.
  Atomic<u64> ticket_count;
  Atomic<u64> generation_count;
  Atomic<u64> requeue_token;  // A unique nonzero value while dead letters are being requeued.
  Atomic<u64> expired_count;
  Atomic<u64> finished_producer_count;

  alignas(kFalseSharingRange) Atomic<u64> id_count;  // How many ids have been indexed.

  // Always 0. The kernel wakes one waiter on it when a process exits.
  alignas(kFalseSharingRange) Atomic<u32> peer_exit_futex;
};
static_assert(sizeof(Control) == 6 * kFalseSharingRange);

/// The part of a peer slot that other peers scan.
struct PeerTableEntry {
  static constexpr u32 kOwnerDied = 0x40000000;  // FUTEX_OWNER_DIED.

  Atomic<PeerStatus> status;
  Atomic<u32> liveness_futex;  // The peer: its monitor's thread id, or 0. The kernel: kOwnerDied.
  u32 unused;
};
static_assert(sizeof(PeerTableEntry) == 16);

/// A peer's state, other than its `PeerTableEntry`. The peer writes it, unless a writer is named.
struct PeerSlot {
  static constexpr u64 kNoPartition = ~u64{0};

  alignas(kFalseSharingRange) Atomic<Claim> claim;  // Also confirmed by the next claimer.
  // Running totals, for `inspect`.
  Atomic<u64> requested_count;
  Atomic<u64> fetched_count;
  Atomic<u64> delivered_count;

  alignas(kFalseSharingRange) Atomic<u32> futex;  // Also written by wakers; see protocol/wake.hpp.
  Atomic<u64> credit_limit;                       // The bound on its `Inbox::filled`.
  Atomic<u64> timeout_count;  // Incremented by whoever is about to expire one of its leases.
  Atomic<u64> acknowledged_eviction_count;

  // The parked push.
  alignas(kFalseSharingRange) Atomic<u64> descriptor;
  Atomic<u64> ticket;
  Atomic<u64> stall_deadline;  // When it may be skipped. Later waiters set it, and it clears it.
  Atomic<u32> size;
  Atomic<u32> parked_since;

  // Constant while attached.
  Atomic<u32> pid;
  Atomic<u32> group;
  Atomic<u64> partition;
  Label process;
  Label name;
  Label type;
  Atomic<u64> ack_timeout;  // In nanoseconds, or 0.
};
static_assert(sizeof(PeerSlot) == 9 * kFalseSharingRange);

/// Consumers that compete for items. A shared queue has one group, and a broadcast queue one for
/// each subscription. In a dispatched queue, 0 is the dispatcher's and slot + 1 a consumer's.
struct Group {
  alignas(kFalseSharingRange) Atomic<GroupHead> head;
  Atomic<u64> dropped_count;  // Broadcast: the items that its head or entries have lost.
  alignas(kFalseSharingRange) Atomic<u64> requeue_count;  // Grows after an entry is requeued.
  Atomic<SubscriptionState> subscription_state;
  Label name;
  Atomic<u64> keep_latest;  // Written while the subscription is initialised.
  Atomic<FailureStreak> failure_streak;
  // `Config::requeue_log_slots` words follow. Word n, modulo their number, has n + 1 in its high
  // half, and in its low half the entry that raised `requeue_count` from n. A reader that finds
  // another value scans all entries.
};
static_assert(sizeof(Group) == 4 * kFalseSharingRange);

/// A delivery that has a deadline. Its holder writes it, and recovery frees it. See
/// protocol/leases.hpp.
struct Lease {
  PendingEntry
      view;  // The holder's `Message` points at this copy of the entry. Free if its state is.
  Atomic<u64> deadline;
  Atomic<u32> entry_index;
  Atomic<u32> use_count;
};
static_assert(sizeof(Lease) == 48 && EntryState::LeaseIndex::kMax + 1 == limits::kTimedMessages);

/// An extent in which one producer writes records. Its owner writes it; recovery clears `owner`.
struct AllocationBuffer {
  alignas(64) Atomic<PeerId> owner;
  Atomic<Extent> extent;
  Atomic<u32> loan_count;
};
static_assert(sizeof(AllocationBuffer) == 64);

/// The ownership of `Config::block_entries` consecutive pending entries.
struct Block {
  alignas(32) Atomic<PeerId> owner;
  Atomic<u64> version;        // Each new owner increments it before filling an entry.
  Atomic<u64> empty_version;  // Any peer: a version at which all entries were free, and stay so.
};
static_assert(sizeof(Block) == 32);

/// The header of a dispatched consumer's ring of entry indexes. The active dispatcher writes it.
struct Inbox {
  static constexpr u64 kNoPosition = ~u64{0};

  alignas(kFalseSharingRange) Atomic<PeerId> owner;
  Atomic<u64> filled;  // How many indexes have been published.
  Atomic<u64> staged;  // The value of `filled` once `staged_round` is committed.
  Atomic<u64> staged_round;
  Atomic<u64> first_position;  // Of the first item whose first routing was to this consumer.
  Atomic<u64> refused;         // Nonzero if the policy cannot serve this consumer.
  Label refusal;
  Atomic<u64> eviction_count;
  Atomic<u64> handled_timeout_count;  // `PeerSlot::timeout_count` at its last join or eviction.
};
static_assert(sizeof(Inbox) == 3 * kFalseSharingRange);

/// The nth id admitted. Any peer writes it; see protocol/ids.hpp.
struct IdEntry {
  Atomic<u64> low;  // Each half of the id's hash, plus n.
  Atomic<u64> high;
  Atomic<u64> link;           // n, and the distance to the previous id in its bucket.
  Atomic<u64> next_position;  // Its item's position plus 1.
};
static_assert(sizeof(IdEntry) == 32);

}  // namespace weir::format
