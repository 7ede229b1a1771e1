// A doubly linked list of buckets sorted by `demand`, each a list sorted by `waiting_since`.
//
// I1  Every bucket is non-empty, and has a strictly greater `demand` than its `lower` bucket.
// I2  Changing a node's demand by n traverses at most n buckets: amortized O(1) per item.

#include "dispatch/table.hpp"
#include "weir/policy_parts.hpp"

namespace weir::policy {

Ranking::Seat Ranking::add(ConsumerId consumer) {
  const Seat handle = detail::allocate_index(nodes_, free_nodes_);
  nodes_[handle] = {.consumer = consumer};
  return handle;
}

void Ranking::remove(Seat handle) {
  if (const std::uint32_t bucket = nodes_[handle].bucket; bucket != kNone) {
    demand_ -= buckets_[bucket].demand;
    unlink_node(handle);
  }
  free_nodes_.push_back(handle);
}

void Ranking::ask(Seat handle, std::size_t count) {
  if (count == 0) return;
  demand_ += count;
  std::uint32_t lower = nodes_[handle].bucket;
  const bool was_idle = lower == kNone;
  if (was_idle) nodes_[handle].waiting_since = ++logical_clock_;

  const std::size_t demand = count + (was_idle ? 0 : buckets_[lower].demand);
  std::uint32_t bucket = was_idle ? bottom_ : buckets_[lower].higher;
  while (bucket != kNone && buckets_[bucket].demand < demand) {
    lower = bucket;
    bucket = buckets_[bucket].higher;
  }
  if (bucket == kNone || buckets_[bucket].demand != demand)
    bucket = insert_bucket(demand, bucket, lower);
  if (!was_idle) unlink_node(handle);
  link_node(handle, bucket);
}

void Ranking::take(std::size_t count) {
  Bucket& top = buckets_[top_];
  const Seat handle = top.head;
  const std::size_t demand = top.demand - count;
  demand_ -= count;
  nodes_[handle].waiting_since = ++logical_clock_;
  if (demand == 0) return unlink_node(handle);

  std::uint32_t higher = top_;
  std::uint32_t bucket = top.lower;
  if (handle == top.tail && (bucket == kNone || buckets_[bucket].demand < demand)) {
    top.demand = demand;  // It remains the only node of the top bucket.
    return;
  }
  while (bucket != kNone && buckets_[bucket].demand > demand) {
    higher = bucket;
    bucket = buckets_[bucket].lower;
  }
  if (bucket == kNone || buckets_[bucket].demand != demand)
    bucket = insert_bucket(demand, higher, bucket);
  unlink_node(handle);
  link_node(handle, bucket);
}

std::uint32_t Ranking::insert_bucket(std::size_t demand, std::uint32_t higher,
                                     std::uint32_t lower) {
  const std::uint32_t bucket = detail::allocate_index(buckets_, free_buckets_);
  buckets_[bucket] = {.demand = demand, .higher = higher, .lower = lower};
  (higher == kNone ? top_ : buckets_[higher].lower) = bucket;
  (lower == kNone ? bottom_ : buckets_[lower].higher) = bucket;
  return bucket;
}

inline void Ranking::link_node(Seat handle, std::uint32_t bucket) noexcept {
  Node& node = nodes_[handle];
  Seat next = kNone;
  Seat previous = buckets_[bucket].tail;
  while (previous != kNone && nodes_[previous].waiting_since > node.waiting_since) {
    next = previous;
    previous = nodes_[previous].previous;
  }
  node.bucket = bucket;
  node.previous = previous;
  node.next = next;
  (previous == kNone ? buckets_[bucket].head : nodes_[previous].next) = handle;
  (next == kNone ? buckets_[bucket].tail : nodes_[next].previous) = handle;
}

inline void Ranking::unlink_node(Seat handle) {
  Node& node = nodes_[handle];
  Bucket& bucket = buckets_[node.bucket];
  (node.previous == kNone ? bucket.head : nodes_[node.previous].next) = node.next;
  (node.next == kNone ? bucket.tail : nodes_[node.next].previous) = node.previous;
  if (bucket.head == kNone) {
    (bucket.higher == kNone ? top_ : buckets_[bucket.higher].lower) = bucket.lower;
    (bucket.lower == kNone ? bottom_ : buckets_[bucket.lower].higher) = bucket.higher;
    free_buckets_.push_back(node.bucket);
  }
  node.bucket = kNone;
}

}  // namespace weir::policy
