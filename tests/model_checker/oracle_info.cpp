// Checks of `inspect` on a quiescent queue, and of the initial state of a peer slot.

#include <algorithm>

#include <set>
#include "oracle.hpp"

#include "protocol/fetcher.hpp"
#include "protocol/inspect.hpp"

namespace weir::model_checker {

u32 Oracle::begin_attach() {
  self().attach_time = machine_.now();
  self().attach_tick = queue_.update_coarse_clock();
  return static_cast<u32>(machine_.current()) + 1;
}

void Oracle::end_attach(u32 slot) {
  const Machine::DirectAccess direct{machine_};
  self().slot = slot;
  require(queue_.peer_table(slot).liveness_futex.load() == 0,
          "a reused peer slot has a stale liveness futex");
  require((queue_.peer(slot).futex.load() & protocol::kAllReasons) == 0,
          "a reused peer slot has stale wait reasons");
}

const Oracle::Peer& Oracle::find_peer(const PeerInfo& info) {
  const auto fiber = static_cast<FiberId>(info.pid - 1);
  require(fiber < kMaxFibers && peers_[fiber].slot && !peers_[fiber].dead,
          "info reports the pid of no live peer");
  return peers_[fiber % kMaxFibers];
}

std::chrono::milliseconds Oracle::get_age(const Peer& peer) const {
  return format::Segment::Tick{queue_.coarse_clock() - peer.attach_tick};
}

void Oracle::check_consumer_info(const ConsumerInfo& consumer) {
  const Peer& peer = find_peer(consumer);
  if (peer.options == nullptr) return require(false, "info lists a non-consumer as a consumer");
  require(consumer.delivered == peer.received, "info reports a wrong `delivered`");
  require(consumer.held_for <= get_age(peer), "info reports a `held_for` above the consumer's age");
  const os::Time ack_timeout = protocol::get_ack_timeout(*peer.options);
  require(consumer.ack_timeout.value_or(std::chrono::milliseconds{0}) == ack_timeout,
          "info reports a wrong `ack_timeout`");
  const auto late_count = std::ranges::count_if(leases_, [&](const Lease& lease) {
    return &peers_[lease.holder] == &peer && lease.expired_at != 0 && !lease.settled;
  });
  require(std::cmp_equal(consumer.late, late_count), "info reports a wrong `late`");
  if (peer.detached) return;
  require(consumer.evicted == (peer.evicted_at > peer.rejoined_at),
          "info reports a wrong `evicted`");
  if (consumer.evicted) return;
  const u64 max_count = peer.options->manual ? peer.asked - peer.received
                                             : std::max(peer.options->max_demand, peer.max_batch);
  require(consumer.demand <= max_count, "info overstates a consumer's demand");
  const u64 min_count = peer.options->manual ? peer.asked : peer.options->max_demand;
  require(peer.received != 0 || consumer.demand + consumer.held >= min_count,
          "info understates a consumer's demand");
}

void Oracle::check_item_info(const ItemInfo& info, ItemId id) {
  const Item& item = items_[id];
  require(info.size == item.size && info.bytes == std::string(1, static_cast<char>(id + 1)) &&
              info.id == item.id && info.key == item.key,
          "info reports wrong contents for an item", id);
}

void Oracle::check_failure_info(const QueueInfo& info) {
  using format::EntryState;
  std::size_t retrying_count = 0;
  std::size_t blocked_count = 0;
  TimeWindow next_retry{os::kNever, os::kNever};
  std::set<std::string_view> blocked_keys;
  for (u32 entry = 0; entry < queue_.entry_count(); ++entry) {
    const EntryState state = queue_.entry(entry).state.load();
    if (state.is(EntryState::kDelayed)) {
      ++retrying_count;
      next_retry = {std::min(next_retry.earliest, retry_windows_[entry].earliest),
                    std::min(next_retry.latest, retry_windows_[entry].latest)};
    } else if (state.is(EntryState::kBlocked)) {
      ++blocked_count;
    } else if (!state.is(EntryState::kDead)) {
      continue;
    }
    const std::string_view key = items_[get_entry_item(entry)].key;
    if (plan_.is_partitioned() && !key.empty()) blocked_keys.insert(key);
  }
  require(info.retrying == retrying_count && info.blocked == blocked_count &&
              info.blocked_keys == blocked_keys.size(),
          "info reports a wrong `retrying`, `blocked` or `blocked_keys`");
  require(info.next_retry_in.has_value() == (retrying_count != 0),
          "info reports `next_retry_in` with no retry, or omits it");
  if (info.next_retry_in) {
    const os::Time retry_time = machine_.now() + *info.next_retry_in;
    require(retry_time >= next_retry.earliest &&
                retry_time <= std::max(next_retry.latest, machine_.now()) + kShortDelay,
            "info reports a wrong `next_retry_in`");
  }
  require(info.failure_charge <= plan_.capacity && (info.failure_charge == 0 || info.failing_for),
          "info reports a wrong `failure_charge`");
  require(info.failing_for.value_or(std::chrono::milliseconds{0}) <= machine_.now() - kStartTime,
          "info reports a `failing_for` above the queue's age");
  require(info.expired_acks <= expiry_count_ && info.expired_acks + kill_count_ >= expiry_count_,
          "info reports a wrong `expired_acks`");
  require(info.finished_producers == finished_count_, "info reports a wrong `finished_producers`");
}

void Oracle::check_subscription_info(const QueueInfo& info) {
  for (const SubscriptionInfo& subscription : info.subscriptions) {
    require(std::ranges::any_of(plan_.processes,
                                [&](const ProcessSpec& spec) {
                                  return spec.is_consumer() &&
                                         spec.options.name == subscription.name &&
                                         spec.options.keep_latest == subscription.keep_latest;
                                }),
            "info reports a wrong `keep_latest`");
    // A suspended producer can add a viewer's drops to the next subscription in its group.
    const bool may_inherit = detach_count_ != 0 && plan_.has_keep_latest();
    require(subscription.dropped == 0 || plan_.drop_oldest || subscription.keep_latest != 0 ||
                may_inherit,
            "info reports drops for a lossless subscription");
  }
}

void Oracle::check_info() {
  const QueueInfo info = [this] {
    const Machine::DirectAccess direct{machine_, Machine::Purpose::inspection};
    return protocol::inspect(queue_, {.items = 2, .bytes = 1});
  }();
  const Machine::DirectAccess direct{machine_};
  for (const ItemInfo& item : info.items) check_item_info(item, get_item_at(item.sequence));
  for (const ItemInfo& item : info.dead) check_item_info(item, get_item_at(item.sequence));
  require(info.pushed == admitted_.size() && info.closed == closed_,
          "info reports a wrong `pushed` or `closed`");
  check_failure_info(info);
  check_subscription_info(info);
  for (const ConsumerInfo& consumer : info.consumers) check_consumer_info(consumer);
  for (const ProducerInfo& producer : info.producers) {
    require(find_peer(producer).has_allocated || producer.reserved_bytes == 0,
            "info reports `reserved_bytes` for a producer that never allocated");
  }
  for (const ParkedInfo& parked : info.parked) {
    const Peer& peer = find_peer(parked);
    require(parked.item.size == (peer.pushing ? items_[*peer.pushing].size : kLoanSize),
            "info reports a wrong size for a parked push");
    require(parked.waited <= get_age(peer), "info reports a `waited` above the producer's age");
  }
}

}  // namespace weir::model_checker
