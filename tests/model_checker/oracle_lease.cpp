// Ack timeouts and evictions.

#include <algorithm>
#include <ranges>

#include "oracle.hpp"
#include "protocol/fetcher.hpp"

namespace weir::model_checker {

using format::EntryState;

void Oracle::track_lease(u32 entry, EntryState before, EntryState after) {
  const ItemId id = get_entry_item(entry);
  if (!before.is(EntryState::kLeased)) {
    // The delivery is recorded here, because the lease can expire before the pop returns.
    record_delivery(id, items_[id].position, after.attempts());
    leases_.push_back({id, machine_.current(), after.lease_index(), after.attempts()});
  }
  const u32 index = (before.is(EntryState::kLeased) ? before : after).lease_index();
  require(index < plan_.lease_count, "an entry names a lease that does not exist", id);
  const auto found = std::ranges::find_last(leases_, index, &Lease::index);
  require(!found.empty() && found.front().item == id && found.front().is_current,
          "two items have one lease", id);
  Lease& lease = found.front();
  const Peer& holder = peers_[lease.holder];

  if (after.is(EntryState::kLeased)) {
    // The end of a subscription only sets a flag.
    const bool is_unsubscription =
        plan_.mode == Mode::broadcast && after == before.with(EntryState::kUnsubscribed);
    if (is_unsubscription) return;
    require(lease.holder == machine_.current(), "a lease is extended by another peer", id);
    require(std::exchange(lease_tags_[index], after.holder()) != after.holder(),
            "a lease repeats its use count (Y2)", id);
    require(lease.deadline.latest == os::Time{0} || holder.call_time < lease.deadline.latest,
            "an overdue lease is extended", id);
    const os::Time timeout = protocol::get_ack_timeout(*holder.options);
    lease.deadline = {holder.call_time + timeout, machine_.now() + timeout};
    return;
  }
  lease.is_current = false;
  if (after.is(EntryState::kDelivered)) {
    require(holder.dead ||
                (lease.holder == machine_.current() && holder.call_time < lease.deadline.latest),
            "a lease is ended by another peer, or settled after its deadline", id);
    return;
  }
  machine_.log("expires item {}", id);
  ++progress_;
  require(machine_.now() >= lease.deadline.earliest, "a lease expires before its deadline", id);
  ++expiry_count_;
  if (std::exchange(self().is_expiring, false) && failed_expiry_count_ != 0) --failed_expiry_count_;
  lease.expired_at = machine_.memory().now();
  DeliveryState& delivery_state = items_[id].delivery_state[holder.recipient];
  if (delivery_state.holder != lease.holder) return;
  delivery_state.holder.reset();
  delivery_state.settlement = Settlement::nack;
}

Oracle::Lease& Oracle::get_lease(FiberId holder, const format::PendingEntry& view) {
  const auto found = std::ranges::find_last_if(leases_, [&](const Lease& lease) {
    return lease.holder == holder && lease.index == queue_.index_of_lease(view);
  });
  require(!found.empty() && !found.front().settled, "a message has no lease");
  return found.front();
}

void Oracle::end_lease_call(const format::PendingEntry& view, bool in_time, bool ends) {
  Lease& lease = get_lease(machine_.current(), view);
  // An extended lease can expire before the call returns.
  const bool is_extended =
      !ends &&
      lease.deadline.earliest == self().call_time + protocol::get_ack_timeout(*self().options);
  require(in_time ? is_extended || (ends && !lease.is_current && lease.expired_at == 0)
                  : lease.expired_at != 0,
          "a settlement's or an extension's result contradicts its lease", lease.item);
  lease.settled = ends;
}

/// Whether the current fiber has a message for `id` whose expiry it need not have observed.
bool Oracle::holds_expired_lease(ItemId id) {
  return std::ranges::any_of(leases_, [&](const Lease& lease) {
    return lease.item == id && lease.holder == machine_.current() && !lease.settled &&
           lease.expired_at > self().rejoined_at;
  });
}

bool Oracle::has_lease_due_by(os::Time time) const {
  return std::ranges::any_of(leases_, [&](const Lease& lease) {
    return lease.is_current && lease.deadline.earliest <= time;
  });
}

void Oracle::check_leases_expire() {
  const std::optional<FiberId> dispatcher = find_fiber(queue_.control().dispatcher.load());
  for (const Lease& lease : leases_) {
    if (!lease.is_current || lease.deadline.latest > machine_.now() + kShortTimeout) continue;
    for (FiberId fiber = 0; fiber < machine_.fiber_count(); ++fiber) {
      // The thread behind `Consumer::fd` leaves that to the liveness monitor.
      const bool is_waiting =
          fiber == dispatcher
              ? machine_.state(fiber) == Machine::State::asleep
              : is_blocked_in_pop(fiber) &&
                    (queue_.peer(*peers_[fiber].slot).futex.load() & protocol::kPassive) == 0;
      require(!is_waiting, "a waiter does not expire an overdue lease", lease.item);
    }
  }
}

void Oracle::check_lease_count() {
  std::ptrdiff_t used_count = 0;
  protocol::for_each_lease(queue_, [&](u32, EntryState) { ++used_count; });
  require(used_count == std::ranges::count_if(leases_,
                                              [this](const Lease& lease) {
                                                return !lease.settled && !peers_[lease.holder].dead;
                                              }),
          "the leases in use differ from the unsettled messages");
}

void Oracle::on_timeout_count_write(u32 slot) {
  self().is_expiring = true;
  ++failed_expiry_count_;  // Until its expiry succeeds.
  const format::PeerId id = queue_.peer_table(slot).status.load().id();
  if (const std::optional<FiberId> fiber = find_fiber(id)) ++peers_[*fiber].timeout_count;
}

void Oracle::on_eviction_write(u32 slot, bool is_rejoin) {
  const std::optional<FiberId> fiber = find_fiber(queue_.inbox(slot).owner.load());
  eviction_count_ += is_rejoin ? 0 : 1;
  if (!fiber) return;
  Peer& peer = peers_[*fiber];
  machine_.log("consumer {} {}", *fiber, is_rejoin ? "rejoins" : "is evicted");
  (is_rejoin ? peer.rejoined_at : peer.evicted_at) = machine_.memory().now();
  if (peer.options == nullptr) return require(false, "a consumer is evicted before its first pop");
  require(!plan_.copies_items(), "a subscriber of the Broadcast policy is evicted");
  if (is_rejoin) return;
  require(!peer.options->ack_timeout.forever(), "a consumer with no `ack_timeout` is evicted");
  constexpr os::Time kMinIdleTime = std::chrono::milliseconds{50};
  // A dispatcher that is killed during an eviction leaves it to be repeated.
  require(++peer.eviction_count <= peer.timeout_count + kill_count_ ||
              machine_.now() >= peer.attach_time + kMinIdleTime,
          "a consumer is evicted with no expiry, before it can have been idle");
}

/// X6. The dispatcher does not know of an expiry before it adds the consumer, which a successor or
/// a rejoin can cause. A copy prevents an eviction.
void Oracle::check_evictions() {
  const std::optional<FiberId> dispatcher = find_fiber(queue_.control().dispatcher.load());
  if (!dispatcher || machine_.state(*dispatcher) != Machine::State::asleep || plan_.copies_items())
    return;
  if (kill_count_ != 0 ||
      std::ranges::count_if(plan_.processes,
                            [](const ProcessSpec& spec) { return !!spec.dispatcher; }) != 1 ||
      *dispatcher >= plan_.processes.size())
    return;
  for (const Lease& lease : leases_) {
    const Peer& holder = peers_[lease.holder];
    require(lease.expired_at == 0 || holder.detached || holder.evicted_at != 0,
            "a consumer is not evicted after its lease has expired", lease.item);
  }
}

}  // namespace weir::model_checker
