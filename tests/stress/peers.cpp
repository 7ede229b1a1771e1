#include "stress/peers.hpp"

#include <algorithm>
#include <chrono>
#include <memory>
#include <set>
#include <thread>
#include <vector>

namespace weir::stress {
namespace {

std::shared_ptr<policy::Policy> make_policy(Topology topology) {
  if (topology == Topology::broadcast) return std::make_shared<policy::Broadcast>();
  if (topology == Topology::scoped) return std::make_shared<policy::Scoped>();
  if (topology != Topology::partition) return std::make_shared<policy::Demand>();
  return std::make_shared<policy::Partition>(
      kGroupCount, [](std::string_view key) { return std::stoul(std::string(key)) % kGroupCount; });
}

/// Injects signals just before a routing round commits, an interval that random kills rarely hit.
class FaultInjectingPolicy final : public policy::Policy {
 public:
  explicit FaultInjectingPolicy(Peer& peer)
      : peer_(&peer), inner_(make_policy(peer.config.topology)) {}

  void subscribe(const policy::Subscriber& consumer) override { inner_->subscribe(consumer); }
  void ask(policy::ConsumerId consumer, std::size_t count) override {
    consumer_ids_.insert(consumer);
    inner_->ask(consumer, count);
  }
  void cancel(policy::ConsumerId consumer) override { inner_->cancel(consumer); }
  [[nodiscard]] policy::KeyOrder key_order() const override { return inner_->key_order(); }
  void dispatch(std::span<const policy::Item> arrived, policy::Outbox& out) override {
    const auto get_total_demand = [&] {
      return std::ranges::fold_left(consumer_ids_, 0UZ,
                                    [&](auto sum, auto id) { return sum + out.demand(id); });
    };
    const std::size_t demand_before = get_total_demand();
    inner_->dispatch(arrived, out);
    if (get_total_demand() != demand_before) peer_->inject_if_armed();
  }

 private:
  Peer* peer_;
  std::shared_ptr<policy::Policy> inner_;
  std::set<policy::ConsumerId> consumer_ids_;
};

void count_sampled_events(const QueueInfo& info, EventCounts& events) {
  if (info.blocked != 0) events.add(Event::blocked_key);
  if (std::ranges::contains(info.dead, 0UZ, &ItemInfo::attempts)) events.add(Event::dead_follower);
  if (std::ranges::any_of(info.consumers, &ConsumerInfo::evicted)) events.add(Event::eviction);
}

/// Requeues all dead letters or, in some rounds, a random subset of those that `info` lists.
std::size_t requeue_randomly(Peer& peer, const QueueInfo& info) {
  if (!peer.config.has_backoff() || peer.random.is_one_in(2)) {
    return peer.queue.requeue_dead_letters();
  }
  std::vector<std::uint64_t> sequences;
  for (const ItemInfo& item : info.dead) {
    if (!peer.random.is_one_in(3)) sequences.push_back(item.sequence);
  }
  try {
    return peer.queue.requeue_dead_letters(sequences);
  } catch (const Error& error) {
    // The subset would reorder a key.
    if (error.code() == ErrorCode::invalid_argument &&
        peer.config.topology == Topology::partition) {
      return 0;
    }
    throw;
  }
}

}  // namespace

void run_dispatcher(Peer& peer) {
  Dispatcher dispatcher{peer.queue, FaultInjectingPolicy(peer)};
  const bool injects_before_step = peer.random.is_one_in(3);
  do {
    if (injects_before_step) peer.inject_if_armed();
    dispatcher.step();
  } while (dispatcher.wait() == Outcome::ok && !peer.random.is_one_in(2000));
}

void run_inspector(Peer& peer) {
  while (!peer.queue.closed()) {
    if (!peer.config.dead_letters || peer.random.is_one_in(4)) peer.inject_if_armed();
    const QueueInfo info = peer.queue.info({.items = 4, .bytes = SIZE_MAX});
    for (const auto* items : {&info.items, &info.dead}) {
      for (const ItemInfo& item : *items) Item::parse(std::as_bytes(std::span{item.bytes}));
    }
    count_sampled_events(info, peer.events);
    if (peer.config.dead_letters) {
      peer.inject_if_armed();
      peer.events.add(Event::requeued_dead_letter, requeue_randomly(peer, info));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace weir::stress
