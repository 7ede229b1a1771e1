#pragma once

// A pending entry tracks an item that has left the ring, so that a slow item never blocks the ring.
//
// C1  Only a block's owner makes a free entry of that block used, and it writes `state` last.
// C2  An item keeps its entry until it is acked or purged. Every other change is one write to
//     `state`, which names the holder, so recovery is idempotent and can itself crash.
// C3  After an entry is requeued, its group's `requeue_count` grows. If the writer crashes in
//     between, recovery increments it.

#include <span>

#include "protocol/common.hpp"
#include "protocol/fifo.hpp"
#include "protocol/wake.hpp"

namespace weir::protocol {

using EntryQueue = Fifo<PendingEntry*>;

/// Whether a scan may mark the blocks that it finds empty, so that later scans skip them.
enum class Access : bool { read_only, read_write };

// These two are for an entry that the caller does not hold. They pair with the stores in
// `EntryWriter::write`: after the value of a later item, a load of `state` shows that the entry was
// reused.
[[nodiscard]] inline EntryPosition load_position(const PendingEntry& entry) {
  return entry.position.load();
}
[[nodiscard]] inline Units load_record(const PendingEntry& entry) {
  return entry.record_ref.load().record;
}

/// Follows a load of the entry's state, and pairs with the store in `requeue_entry`.
[[nodiscard]] inline RetryTime load_retry_time(const Segment& queue, u32 index) {
  return queue.retry_time(index).load();
}

struct AllBlocks {
  bool operator()(u32 /*block_index*/, u64 /*version*/, bool /*owned*/) const { return true; }
};

/// Calls `visit(index, state)` for each entry in use, in one pass over the blocks that `include`
/// accepts. A block that is not owned gains no item until its version changes.
template <class Visitor, class BlockFilter = AllBlocks>
void for_each_entry(const Segment& queue, Visitor visit, Access access = Access::read_write,
                    BlockFilter include = {}) {
  const u32 block_size = queue.block_entries();
  for (u32 block_index = 0, count = queue.block_high_water(); block_index < count; ++block_index) {
    Block& block = queue.block(block_index);
    const u64 version = block.version.load();
    if (block.empty_version.load() == version) continue;
    bool stays_empty = !block.owner.load();
    if (!include(block_index, version, !stays_empty)) continue;
    for (u32 index = block_index * block_size, end = index + block_size; index < end; ++index) {
      const EntryState state = queue.entry(index).state.load();
      if (state.is_free()) continue;
      stays_empty = false;
      visit(index, state);
    }
    // Pairs with the load above in a later scan, which thereby acquires the acks that this one saw.
    if (stays_empty && access == Access::read_write) block.empty_version.store(version, kRelease);
  }
}

/// Calls `visit(index, state)` for each lease in use.
template <class Visitor>
void for_each_lease(const Segment& queue, Visitor visit) {
  for (u32 index = 0, count = queue.lease_high_water(); index < count; ++index) {
    const EntryState state = queue.lease(index).view.state.load();
    if (!state.is_free()) visit(index, state);
  }
}

/// Visits at least one entry of every item that is unfinished throughout the call, and may visit an
/// entry twice. One pass could miss an item that the dispatcher copies to a lower index. A new item
/// is copied once, so a second pass finds it; copying a requeued one increments `copy_count`.
template <class Visitor, class BlockFilter = AllBlocks>
void for_each_item(const Segment& queue, Visitor visit, Access access = Access::read_write,
                   BlockFilter include = {}) {
  for_each_entry(queue, visit, access, include);
  if (queue.mode() != Mode::dispatched) return;
  const Atomic<u64>& copy_count = queue.control().copy_count;
  for (u64 covered = 0, count = copy_count.load(); count != covered; count = copy_count.load()) {
    covered = count;
    for_each_entry(queue, visit, access, include);
  }
}

/// Restarts the time that `inspect` reports the entry as held. Only for a holder that cannot be
/// evicted.
inline void restart_claim_time(const Segment& queue, PendingEntry& entry) {
  entry.record_ref.store({entry.record_ref.load_unsynchronized().record, queue.coarse_clock()},
                         kRelease);
}

/// Whether the dispatcher's policy keeps the order of each key. See key_gate.hpp.
[[nodiscard]] inline bool is_key_ordered(const Segment& queue) {
  return queue.control().key_order.load().partition_count() != 0;
}

/// Whether a routed item is for its consumer in particular, so that no other can take it over (X6).
/// Under key order, kSameConsumer stands for the partition instead.
[[nodiscard]] inline bool is_pinned_to_consumer(const Segment& queue, EntryState state) {
  return state.has(EntryState::kCopy) ||
         (state.has(EntryState::kSameConsumer) && !is_key_ordered(queue));
}

/// Allocates free entries for one peer, from the one block that it owns at a time.
class PendingEntryAllocator {
 public:
  PendingEntryAllocator(const Segment& queue, PeerId owner) : queue_(queue), owner_(owner) {}

  /// Pairs with the release store in `DeliveryCursor::ack`, so the consumer's payload reads happen
  /// before the entry is reused.
  [[gnu::always_inline]] static bool is_free(const PendingEntry& entry) {
    return entry.state.load(kAcquire).is_free();
  }

  /// A free entry, which the caller fills before the next call. Null if all are in use.
  [[gnu::always_inline]] PendingEntry* allocate() {
    do {
      while (next_ != end_) {
        if (is_free(*next_++)) return next_ - 1;
      }
    } while (select_block());
    return nullptr;
  }

  /// The rest of the block. The caller may fill a free prefix of it, and then `skip` that.
  [[nodiscard]] std::span<PendingEntry> remaining() const { return {next_, end_}; }
  void skip(std::size_t count) { next_ += count; }

  /// Restarts at the block's first entry if that is free, so that a demand of 1 uses one entry.
  void rewind() {
    if (begin_ != end_ && begin_->state.load(kRelaxed).is_free()) next_ = begin_;
  }

 private:
  [[gnu::noinline]] bool select_block();
  bool try_acquire_block(u32 block_index, u32 min_free_count);
  [[nodiscard]] bool has_free_entries(u32 block_index, u32 count) const;

  const Segment& queue_;
  PeerId owner_;
  PendingEntry* begin_ = nullptr;
  PendingEntry* next_ = nullptr;
  PendingEntry* end_ = nullptr;
  u32 probe_limit_ = 0;  // Blocks below this index are probed before a new one is used.
  u32 probe_index_ = 0;
};

enum class CountAttempt : bool { no, yes };

/// The state of a held entry after its holder gives it up: requeued, dead or free.
[[nodiscard]] EntryState get_requeued_state(const Segment& queue, EntryState held,
                                            CountAttempt count_attempt);

enum class RequeueScope : bool { undelivered, all };
/// Requeues the entries of `holder`. If it returns true, the caller must call `notify_requeued`.
bool requeue_entries_of(const Segment& queue, PeerId holder, RequeueScope scope);

/// Makes every group rescan for requeued entries, and wakes every peer.
void notify_requeued(const Segment& queue);

/// Whether undroppable dead letters and the messages of `holder` alone reach `max_held`.
[[nodiscard]] bool are_entries_exhausted(const Segment& queue, PeerId holder);

}  // namespace weir::protocol
