#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "weir/policy_interface.hpp"

// The data structures of the built-in policies, for use in custom ones.
namespace weir::policy {

/// A priority queue of unrouted items, by sequence. O(1) for items that are pushed in order.
class Backlog {
 public:
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
  [[nodiscard]] std::size_t size() const noexcept { return end_ - begin_ + heap_.size(); }

  /// The item with the lowest sequence. The backlog must not be empty.
  [[nodiscard]] const Item& front() const noexcept {
    return is_front_in_heap() ? heap_.front() : at(begin_);
  }

  void push(const Item& item) {
    if (begin_ != end_ && item.sequence < at(end_ - 1).sequence) return push_to_heap(item);
    if (end_ - begin_ == ring_.size()) grow_ring();
    ring_[end_++ & (ring_.size() - 1)] = item;
  }

  /// Removes `front()`.
  void pop() noexcept {
    if (is_front_in_heap()) return pop_from_heap();
    if (++begin_ == end_) reset_ring();
  }

 private:
  [[nodiscard]] const Item& at(std::size_t position) const noexcept {
    return ring_[position & (ring_.size() - 1)];
  }
  [[nodiscard]] bool is_front_in_heap() const noexcept {
    return !heap_.empty() && (begin_ == end_ || heap_.front().sequence < at(begin_).sequence);
  }
  void push_to_heap(const Item& item);
  void pop_from_heap() noexcept;
  void grow_ring();
  void reset_ring() noexcept;

  std::vector<Item> ring_;  // Items that were pushed in order. Its size is a power of two.
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::vector<Item> heap_;  // A min-heap of the items that were pushed out of order.
};

/// Consumers in descending order of demand. Of those with equal demand, the one that has waited
/// longest is first. The cost per item is independent of the number of consumers.
class Ranking {
 public:
  using Seat = std::uint32_t;  ///< A consumer's handle in this ranking.

  [[nodiscard]] Seat add(ConsumerId consumer);
  void remove(Seat handle);
  /// Adds `count` to the consumer's demand.
  void ask(Seat handle, std::size_t count);

  [[nodiscard]] std::size_t size() const noexcept { return nodes_.size() - free_nodes_.size(); }
  /// The sum over all consumers.
  [[nodiscard]] std::size_t demand() const noexcept { return demand_; }

  // The next four require `demand() > 0`.
  [[nodiscard]] ConsumerId first() const noexcept { return nodes_[buckets_[top_].head].consumer; }
  [[nodiscard]] std::size_t first_demand() const noexcept { return buckets_[top_].demand; }
  /// How many consecutive items `first()` can take before another consumer is first. At least 1.
  [[nodiscard]] std::size_t first_run_length() const noexcept {
    const Bucket& top = buckets_[top_];
    if (top.head != top.tail) return 1;
    return top.demand - (top.lower == kNone ? 0 : buckets_[top.lower].demand);
  }
  /// Subtracts `count`, between 1 and `first_demand()`, from the demand of `first()`.
  void take(std::size_t count);

 private:
  static constexpr std::uint32_t kNone = ~std::uint32_t{0};
  struct Node {
    ConsumerId consumer = 0;
    std::uint32_t bucket = kNone;  // `kNone` while its demand is 0.
    Seat previous = kNone;
    Seat next = kNone;
    std::uint64_t waiting_since = 0;
  };
  // The list of all nodes with the same demand.
  struct Bucket {
    std::size_t demand = 0;
    Seat head = kNone;
    Seat tail = kNone;
    std::uint32_t higher = kNone;
    std::uint32_t lower = kNone;
  };

  std::uint32_t insert_bucket(std::size_t demand, std::uint32_t higher, std::uint32_t lower);
  void link_node(Seat handle, std::uint32_t bucket) noexcept;
  void unlink_node(Seat handle);

  std::vector<Node> nodes_;
  std::vector<Bucket> buckets_;
  std::vector<Seat> free_nodes_;
  std::vector<std::uint32_t> free_buckets_;
  std::uint32_t top_ = kNone;
  std::uint32_t bottom_ = kNone;
  std::size_t demand_ = 0;
  std::uint64_t logical_clock_ = 0;
};

}  // namespace weir::policy
