#pragma once

#include "weir/info.hpp"

// `for_each_field(info, visit)` calls `visit(name, value)` for each member of one of the structs in
// info.hpp, for serializers.
namespace weir {

template <class Visitor>
void for_each_field(const ItemInfo& item, const Visitor& visit) {
  visit("sequence", item.sequence);
  visit("attempts", item.attempts);
  visit("size", item.size);
  visit("bytes", item.bytes);
  visit("id", item.id);
  visit("key", item.key);
  visit("type", item.type);
  visit("retry_in", item.retry_in);
  visit("blocked", item.blocked);
}

template <class Visitor>
void for_each_field(const BlockedKeyInfo& key, const Visitor& visit) {
  visit("key", key.key);
  visit("sequence", key.sequence);
  visit("dead", key.dead);
  visit("items", key.items);
}

template <class Visitor>
void for_each_field(const PeerInfo& peer, const Visitor& visit) {
  visit("pid", peer.pid);
  visit("process", peer.process);
  visit("asleep", peer.asleep);
}

template <class Visitor>
void for_each_field(const ProducerInfo& peer, const Visitor& visit) {
  for_each_field(static_cast<const PeerInfo&>(peer), visit);
  visit("reserved_bytes", peer.reserved_bytes);
}

template <class Visitor>
void for_each_field(const ParkedInfo& peer, const Visitor& visit) {
  for_each_field(static_cast<const PeerInfo&>(peer), visit);
  visit("needs_memory", peer.needs_memory);
  visit("waited", peer.waited);
  visit("item", peer.item);
}

template <class Visitor>
void for_each_field(const ConsumerInfo& peer, const Visitor& visit) {
  for_each_field(static_cast<const PeerInfo&>(peer), visit);
  visit("name", peer.name);
  visit("type", peer.type);
  visit("partition", peer.partition);
  visit("demand", peer.demand);
  visit("held", peer.held);
  visit("held_bytes", peer.held_bytes);
  visit("delivered", peer.delivered);
  visit("lag", peer.lag);
  visit("oldest_held", peer.oldest_held);
  visit("held_for", peer.held_for);
  visit("ack_timeout", peer.ack_timeout);
  visit("late", peer.late);
  visit("evicted", peer.evicted);
}

template <class Visitor>
void for_each_field(const DispatcherInfo& peer, const Visitor& visit) {
  for_each_field(static_cast<const PeerInfo&>(peer), visit);
  visit("active", peer.active);
}

template <class Visitor>
void for_each_field(const SubscriptionInfo& subscription, const Visitor& visit) {
  visit("name", subscription.name);
  visit("lag", subscription.lag);
  visit("consumers", subscription.consumers);
  visit("keep_latest", subscription.keep_latest);
  visit("dropped", subscription.dropped);
  visit("retrying", subscription.retrying);
  visit("failing_for", subscription.failing_for);
}

template <class Visitor>
void for_each_field(const QueueInfo& queue, const Visitor& visit) {
  visit("name", queue.name);
  visit("path", queue.path);
  visit("capacity", queue.capacity);
  visit("memory", queue.memory);
  visit("max_message", queue.max_message);
  visit("mode", queue.mode);
  visit("overflow", queue.overflow);
  visit("max_attempts", queue.max_attempts);
  visit("dedup_window", queue.dedup_window);
  visit("max_peers", queue.max_peers);
  visit("max_held", queue.max_held);
  visit("closed", queue.closed);
  visit("removed", queue.removed);
  visit("depth", queue.depth);
  visit("returned", queue.returned);
  visit("held", queue.held);
  visit("dead_letters", queue.dead_letters);
  visit("dead_bytes", queue.dead_bytes);
  visit("used_bytes", queue.used_bytes);
  visit("pushed", queue.pushed);
  visit("dropped", queue.dropped);
  visit("items", queue.items);
  visit("dead", queue.dead);
  visit("parked", queue.parked);
  visit("producers", queue.producers);
  visit("consumers", queue.consumers);
  visit("dispatchers", queue.dispatchers);
  visit("subscriptions", queue.subscriptions);
  visit("instance_id", queue.instance_id);
  visit("temporary", queue.temporary);
  visit("backoff", queue.backoff);
  visit("max_backoff", queue.max_backoff);
  visit("expected_producers", queue.expected_producers);
  visit("finished_producers", queue.finished_producers);
  visit("retrying", queue.retrying);
  visit("next_retry_in", queue.next_retry_in);
  visit("failing_for", queue.failing_for);
  visit("failure_charge", queue.failure_charge);
  visit("expired_acks", queue.expired_acks);
  visit("blocked", queue.blocked);
  visit("blocked_keys", queue.blocked_keys);
  visit("keys", queue.keys);
}

}  // namespace weir
