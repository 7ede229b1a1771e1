#include "protocol/peer_table.hpp"

#include "protocol/exclusive_ring.hpp"
#include "protocol/failure_streak.hpp"
#include "protocol/leases.hpp"
#include "protocol/ring_claimer.hpp"
#include "protocol/subscriptions.hpp"
#include "protocol/wait_queue.hpp"

namespace weir::protocol {
namespace {

PeerId acquire_slot(const Segment& queue, u32 generation, Role role) {
  for (u32 slot = 0; slot < queue.peer_count(); ++slot) {
    Atomic<PeerStatus>& status = queue.peer_table(slot).status;
    if (status.load() != PeerStatus{}) continue;
    raise_high_water(queue.control().peer_high_water, slot + 1);
    const PeerId id = PeerId::make(slot, generation);
    if (status.compare_and_set({}, PeerStatus::make(id, role, PeerStatus::kAttaching))) return id;
  }
  queue.throw_error(ErrorCode::limit_exceeded,
                    "all {} peer slots are in use; destroy a producer or consumer, or use a queue "
                    "with a larger max_peers",
                    queue.peer_count());
}

/// Each release store pairs with the load of a peer that still examines the slot's previous
/// occupant: if it reads a new value, its next load of `status` shows that the occupant changed.
void initialize_slot(const Segment& queue, u32 slot, const Identity& identity) {
  queue.peer_table(slot).liveness_futex.store(0, kRelease);
  PeerSlot& peer = queue.peer(slot);
  peer.claim.store({}, kRelease);
  for (Atomic<u64>* count : {&peer.requested_count, &peer.fetched_count, &peer.delivered_count,
                             &peer.credit_limit, &peer.acknowledged_eviction_count}) {
    count->store(0, kRelease);
  }
  // The wake count's initial value is arbitrary. This one lets a test make it wrap.
  peer.futex.store(static_cast<u32>(queue.config().first_sequence) & ~(kWakeIncrement - 1),
                   kRelease);
  peer.pid.store(identity.pid, kRelease);
  peer.partition.store(identity.partition.value_or(PeerSlot::kNoPartition), kRelease);
  peer.ack_timeout.store(static_cast<u64>(identity.ack_timeout.count()), kRelease);
  peer.process.store(identity.process);
  peer.name.store(identity.name);
  peer.type.store(identity.type);
}

u32 join_group(const Segment& queue, PeerId id, const Identity& identity) {
  if (identity.role != Role::consumer || queue.mode() == Mode::shared) return 0;
  if (queue.mode() == Mode::broadcast)
    return subscribe(queue, id, identity.name, identity.keep_latest);
  raise_high_water(queue.control().group_high_water, id.slot() + 2);
  return id.slot() + 1;
}

void release_memory(const Segment& queue, PeerId producer) {
  remove_waiter(queue, producer);
  if (queue.control().exclusive_owner.load() == producer) {
    close_exclusive_ring(queue);  // This decides whether its last descriptor there is an item.
    queue.control().exclusive_owner.compare_and_set(producer, {});
  }
  complete_tail(queue);  // Its last item's id is read from its buffer.
  for (u32 index = 0, count = queue.buffer_high_water(); index < count; ++index) {
    Atomic<PeerId>& owner = queue.buffer(index).owner;
    if (owner.load() == producer) owner.compare_and_set(producer, {});
  }
}

/// Returns whether it requeued an entry or vacated the dispatcher's role.
bool release_entries(const Segment& queue, PeerId holder, RequeueScope scope) {
  undo_failed_claim(queue, holder);
  if (scope == RequeueScope::all) release_leases_of(queue, holder);
  const bool requeued = requeue_entries_of(queue, holder, scope);
  for (u32 index = 0, count = queue.block_high_water(); index < count; ++index) {
    Atomic<PeerId>& owner = queue.block(index).owner;
    if (owner.load() == holder) owner.compare_and_set(holder, {});
  }
  if (queue.mode() == Mode::broadcast) unsubscribe(queue, holder);
  return queue.control().dispatcher.compare_and_set(holder, {}) || requeued;
}

enum class ExitReason : bool { detached, crashed };

void remove_peer(const Segment& queue, PeerStatus status, ExitReason reason) {
  // A crash can interrupt any wake-up or admission, also one made on another peer's behalf.
  bool must_notify = reason == ExitReason::crashed;
  if (status.role() == Role::producer) {
    release_memory(queue, status.id());
    if (reason == ExitReason::crashed) close_if_producers_finished(queue);
  } else {
    must_notify |= release_entries(queue, status.id(), RequeueScope::all);
    // The dispatcher may not have seen it rejoin, and then would not look for its retries.
    const PeerSlot& peer = queue.peer(status.id().slot());
    must_notify = must_notify || peer.acknowledged_eviction_count.load(kRelaxed) != 0;
  }
  recount_failures(queue);
  notify_slots_free(queue, {});
  if (must_notify) notify_requeued(queue);
  queue.peer_table(status.id().slot()).status.compare_and_set(status, {});
  if (queue.mode() == Mode::dispatched) notify_not_empty(queue);
}

/// For a removed queue. Threads that have it open may still be about to attach.
bool has_grace_period_ended(const Segment& queue) {
  constexpr os::Time kGracePeriod = std::chrono::seconds{1};
  const os::Time now = os::now();
  os::Time start = os::kNever;
  return !queue.removal_time().compare_exchange_strong(start, now) && now - start >= kGracePeriod;
}

}  // namespace

u32 allocate_generation(const Segment& queue) {
  const u64 count = queue.control().generation_count.fetch_add(1, kRelaxed);
  return static_cast<u32>(count % PeerId::Generation::kMax) + 1;
}

PeerId attach(const Segment& queue, u32 generation, const Identity& identity) {
  recover(queue, RecoveryScope::unmonitored);
  const PeerId id = acquire_slot(queue, generation, identity.role);
  try {
    initialize_slot(queue, id.slot(), identity);
    queue.peer(id.slot()).group.store(join_group(queue, id, identity), kRelease);
  } catch (const Error&) {
    detach(queue, id);
    throw;
  }
  queue.peer_table(id.slot()).status.store(
      PeerStatus::make(id, identity.role, PeerStatus::kAttached));
  if (identity.role == Role::consumer) {
    // Producers may be waiting for subscribers, and the dispatcher has to add this consumer.
    notify_slots_free(queue, id);
    if (queue.mode() == Mode::dispatched) notify_not_empty(queue);
  }
  return id;
}

void begin_draining(const Segment& queue, PeerId self) {
  release_entries(queue, self, RequeueScope::undelivered);
  queue.peer_table(self.slot())
      .status.store(PeerStatus::make(self, Role::consumer, PeerStatus::kDraining));
  notify_slots_free(queue, self);
  notify_requeued(queue);
}

void detach(const Segment& queue, PeerId self) {
  remove_peer(queue, queue.peer_table(self.slot()).status.load(kRelaxed), ExitReason::detached);
}

bool remove_subscription(const Segment& queue, std::string_view name) {
  if (queue.mode() != Mode::broadcast) {
    queue.throw_error(ErrorCode::invalid_argument,
                      "its mode is {}, and only a broadcast queue has subscriptions",
                      to_string(queue.mode()));
  }
  const std::optional<u32> group = find_subscription(queue, name);
  if (!group) return false;
  recover(queue, RecoveryScope::all);
  for (u32 slot = 0, count = queue.peer_high_water(); slot < count; ++slot) {
    const PeerStatus status = queue.peer_table(slot).status.load();
    if (status.is(Role::consumer) && queue.peer(slot).group.load() == group) {
      queue.throw_error(ErrorCode::busy,
                        "process {} is attached to subscription {:?}; stop it first",
                        queue.peer(slot).pid.load(kRelaxed), name);
    }
  }
  end_subscription(queue, *group);
  notify_slots_free(queue, {});
  return true;
}

bool recover(const Segment& queue, RecoveryScope scope) {
  bool exit_pending = false;
  for (u32 slot = 0, count = queue.peer_high_water(); slot < count; ++slot) {
    const PeerTableEntry& entry = queue.peer_table(slot);
    const u32 liveness = entry.liveness_futex.load();
    const bool exiting = (liveness & PeerTableEntry::kOwnerDied) != 0;
    if (!exiting && scope == RecoveryScope::exiting) continue;
    const PeerStatus status = entry.status.load();
    const bool monitored = !exiting && liveness != 0 && status.state() != PeerStatus::kAttaching;
    if (status == PeerStatus{} || (monitored && scope != RecoveryScope::all)) continue;
    if (status.id().slot() != slot || !status.id()) queue.throw_corrupted("a peer id is not valid");
    if (queue.liveness_probe().is_alive(status.id().generation())) {
      exit_pending |= exiting;
    } else {
      remove_peer(queue, status, ExitReason::crashed);
    }
  }
  return exit_pending;
}

bool run_maintenance(const Segment& queue) {
  queue.update_coarse_clock();
  if (!is_unlinked(queue) && queue.liveness_probe().is_unlinked() &&
      (!is_closed(queue) || has_grace_period_ended(queue))) {
    queue.control().push_flags.fetch_or(Control::kUnlinked);
    wake_all(queue);
  }
  if (const u64 token = queue.control().requeue_token.load()) {
    const bool abandoned = !queue.liveness_probe().is_alive(kMaintenanceGeneration);
    notify_requeued(queue);
    if (abandoned) queue.control().requeue_token.compare_and_set(token, 0);
  }
  // The caller of `remove_subscription` has no slot, so its crash triggers no recovery.
  if (queue.mode() == Mode::broadcast) clear_vacant_subscriptions(queue);
  recount_failures(queue);
  return recover(queue, RecoveryScope::unmonitored);
}

u32 count_peers(const Segment& queue, Role role) {
  u32 count = 0;
  for (u32 slot = 0, slot_count = queue.peer_high_water(); slot < slot_count; ++slot) {
    count += queue.peer_table(slot).status.load().is(role) ? 1U : 0U;
  }
  return count;
}

bool is_unlinked(const Segment& queue) {
  return (queue.control().push_flags.load() & Control::kUnlinked) != 0;
}

void throw_if_unlinked(const Segment& queue) {
  if (is_unlinked(queue) && !is_closed(queue)) {
    queue.throw_error(ErrorCode::removed,
                      "its file was deleted while in use, so any queue with this name is another "
                      "one; open it again (systemd's RemoveIPC deletes a user's files in /dev/shm "
                      "at logout)");
  }
}

}  // namespace weir::protocol
