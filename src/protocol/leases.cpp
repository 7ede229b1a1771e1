#include "protocol/leases.hpp"

#include "protocol/settlement.hpp"

namespace weir::protocol {
namespace {

/// A lease, and the entry that it was last taken for.
struct LeasedItem {
  LeasedItem(const Segment& queue, u32 lease_index)
      : index(lease_index),
        lease(queue.lease(index)),
        entry_index(std::min(lease.entry_index.load(), queue.entry_count() - 1)),
        entry(queue.entry(entry_index)),
        state(entry.state.load()) {}

  /// Whether `state` names this lease.
  [[nodiscard]] bool is_current() const {
    return state.is(EntryState::kLeased) && state.lease_index() == index;
  }
  [[nodiscard]] os::Time get_deadline() const { return os::Time{lease.deadline.load()}; }

  u32 index;
  Lease& lease;
  u32 entry_index;
  PendingEntry& entry;
  EntryState state;
};

/// Stores a new deadline, and returns the use count for the state that publishes it.
u32 set_deadline(Lease& lease, os::Time timeout) {
  // Pairs with the load in `get_deadline`, which follows the load of the state.
  lease.deadline.store(static_cast<u64>((os::now() + timeout).count()), kRelease);
  const u32 use_count = lease.use_count.load(kRelaxed) + 1;
  lease.use_count.store(use_count, kRelaxed);
  return use_count;
}

/// One attempt to expire a current lease. It reloads `item.state` if that has changed.
void try_expire(const Segment& queue, LeasedItem& item) {
  const PeerId holder = item.lease.view.state.load().holder();
  // If the state has changed, `holder` may belong to another delivery.
  if (const EntryState state = item.entry.state.load(); std::exchange(item.state, state) != state)
    return;
  if (holder.slot() >= queue.peer_count()) queue.throw_corrupted("a lease's holder is not valid");
  PeerSlot& peer = queue.peer(holder.slot());
  EntryState delivered = item.state.delivered_to(holder);
  if (queue.mode() == Mode::dispatched && !is_pinned_to_consumer(queue, delivered)) {
    // Before the item is requeued, so that the dispatcher evicts the holder (X6).
    peer.timeout_count.fetch_add(1);
    delivered = delivered.without(EntryState::kSameConsumer);
  }
  const EntryState requeued = get_requeued_state(queue, delivered, CountAttempt::yes);
  // Crash after this exchange: recovery notifies the groups, and `expired_count` is too low.
  if (!item.entry.state.compare_exchange(item.state, requeued)) return;
  item.state = requeued;
  queue.control().expired_count.fetch_add(1);
  notify_settlement(queue, holder, peer.group.load(), item.entry_index, requeued);
}

/// For the holder: replaces the state by `get_next()`, unless the lease is expired or overdue.
template <class Transition>
bool update_if_current(const Segment& queue, LeasedItem& item, Transition get_next) {
  while (item.is_current()) {
    if (os::now() >= item.get_deadline()) {
      try_expire(queue, item);
    } else if (item.entry.state.compare_exchange(item.state, get_next())) {
      return true;
    }
  }
  return false;
}

}  // namespace

u32 LeaseAllocator::acquire_lease(EntryState owner) {
  // A few probes among the leases that have been used keep the table short, and so quick to scan.
  constexpr u32 kProbeCount = 8;
  const u32 used_count = queue_.lease_high_water();
  const u32 probe_count = std::min(used_count, kProbeCount);
  for (u32 step = 0; step < probe_count + queue_.lease_count(); ++step) {
    const u32 index = step < probe_count ? (next_index_ + step) % used_count
                                         : (used_count + step - probe_count) % queue_.lease_count();
    Atomic<EntryState>& state = queue_.lease(index).view.state;
    if (!state.load().is_free()) continue;
    raise_high_water(queue_.control().lease_high_water, index + 1);
    if (state.compare_and_set({}, owner)) return next_index_ = index;
  }
  queue_.throw_error(ErrorCode::limit_exceeded,
                     "{} messages of consumers with an ack_timeout are unsettled, which is the "
                     "limit; settle some before popping more",
                     queue_.lease_count());
}

PendingEntry* LeaseAllocator::try_lease(PendingEntry& entry, os::Time timeout) {
  const EntryState state = entry.state.load();
  if (!state.is_prefetched_by(self_)) return nullptr;
  const u32 index = acquire_lease(state);
  Lease& lease = queue_.lease(index);
  lease.view.position.store(load_position(entry), kRelaxed);  // Only the holder reads it.
  // These pair with the loads of scans, as the stores in `EntryWriter::write` do.
  lease.view.record_ref.store({load_record(entry), queue_.coarse_clock()}, kRelease);
  lease.entry_index.store(queue_.index_of(entry), kRelease);
  // Crash before this swap: the item is only prefetched. Crash after it: the attempt counts.
  if (entry.state.compare_and_set(
          state, state.as_delivered().leased_as(index, set_deadline(lease, timeout)))) {
    return &lease.view;
  }
  lease.view.state.store({});
  notify_not_full(queue_);
  return nullptr;
}

PendingEntry* end_lease(const Segment& queue, PendingEntry& view) {
  const PeerId self = view.state.load(kRelaxed).holder();
  LeasedItem item{queue, queue.index_of_lease(view)};
  const bool in_time =
      update_if_current(queue, item, [&] { return item.state.delivered_to(self); });
  // Pairs with the load in `for_each_lease`, so the payload reads precede its reuse.
  view.state.store({});
  if (in_time) return &item.entry;
  notify_not_full(queue);
  // The peer that expired it may be stopped before its notification (K2).
  if (queue.mode() == Mode::dispatched) notify_consumer(queue, self, item.entry_index);
  return nullptr;
}

bool extend_lease(const Segment& queue, PendingEntry& view, os::Time timeout) {
  LeasedItem item{queue, queue.index_of_lease(view)};
  return update_if_current(queue, item, [&] {
    return item.state.leased_as(item.index, set_deadline(item.lease, timeout));
  });
}

os::Time expire_leases(const Segment& queue) {
  os::Time earliest = os::kNever;
  const u32 count = queue.lease_high_water();
  const os::Time now = count != 0 ? os::now() : os::Time{};
  for (u32 index = 0; index < count; ++index) {
    if (queue.lease(index).view.state.load().is_free()) continue;
    for (LeasedItem item{queue, index}; item.is_current(); try_expire(queue, item)) {
      if (const os::Time deadline = item.get_deadline(); now < deadline) {
        earliest = std::min(earliest, deadline);
        break;
      }
    }
  }
  return earliest;
}

void release_leases_of(const Segment& queue, PeerId dead_peer) {
  for (u32 index = 0, count = queue.lease_high_water(); index < count; ++index) {
    Atomic<EntryState>& word = queue.lease(index).view.state;
    const EntryState owner = word.load();
    if (owner.is_free() || owner.holder() != dead_peer) continue;
    // `word` is reloaded after the state: a delayed recovery must not end the next holder's lease.
    // That holder wrote `word` before the state, whose load acquires it.
    LeasedItem item{queue, index};
    while (item.is_current() && word.load(kRelaxed) == owner &&
           !item.entry.state.compare_exchange(item.state, item.state.delivered_to(dead_peer))) {
    }
    word.compare_and_set(owner, {});
  }
}

}  // namespace weir::protocol
