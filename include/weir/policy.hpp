#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weir/detail/label_index.hpp"
#include "weir/outcome.hpp"
#include "weir/policy_interface.hpp"
#include "weir/policy_parts.hpp"

namespace weir::limits {
inline constexpr std::size_t kPartitions = std::size_t{1} << 20;
}

namespace weir::policy {

/// Sends the oldest items to the consumer with the most demand, up to all of that demand.
class Demand final : public Policy {
 public:
  void subscribe(const Subscriber& consumer) override;
  void ask(ConsumerId consumer, std::size_t count) override;
  void cancel(ConsumerId consumer) override;
  void dispatch(std::span<const Item> arrived, Outbox& out) override;

 private:
  Backlog backlog_;
  Ranking ranking_;
  std::vector<Ranking::Seat> handles_;  // Indexed by consumer.
};

/// Sends an item to every matching subscriber, once all of them have demand. A subscriber with a
/// `type` matches only items of that type. Items wait while there is no subscriber; otherwise a new
/// item that matches none is discarded.
class Broadcast final : public Policy {
 public:
  /// Whether the item matches the subscriber. It must be deterministic: calls may be repeated.
  using Filter = std::function<bool(const Subscriber&, const Item&)>;

  Broadcast() = default;
  explicit Broadcast(Filter filter) : filter_(std::move(filter)) {}

  void subscribe(const Subscriber& consumer) override;
  void ask(ConsumerId consumer, std::size_t count) override;
  void cancel(ConsumerId consumer) override;
  void dispatch(std::span<const Item> arrived, Outbox& out) override;

 private:
  std::vector<ConsumerId>& find_or_add_group(std::string_view type);
  [[nodiscard]] bool has_typed_group() const { return typed_groups_.size() > free_groups_.size(); }
  std::span<const ConsumerId> find_recipients(const Item& item);
  bool was_sent_to_any_recipient(const Item& item);
  bool try_route(const Item& item, Outbox& out);
  void route_backlog(Outbox& out);

  Filter filter_;
  Backlog backlog_;
  std::vector<Item> unmatched_;          // Returned items that match no current subscriber.
  std::vector<Subscriber> subscribers_;  // Indexed by consumer.
  std::vector<ConsumerId> untyped_group_;
  std::vector<std::vector<ConsumerId>> typed_groups_;  // One per type, plus `free_groups_`.
  std::vector<std::uint32_t> free_groups_;
  detail::LabelIndex group_index_;
  std::vector<ConsumerId> recipients_;  // The buffer of `find_recipients`.
};

/// Maps each item's key to a partition, and sends a partition's items in order to its one active
/// consumer. Further consumers of the partition are standbys.
class Partition final : public Policy {
 public:
  /// Returns the partition of `key`, which must be less than `partition_count`.
  using Function = std::function<std::size_t(std::string_view key)>;

  /// `function` defaults to `compute_index(key, partition_count)`.
  explicit Partition(std::size_t partition_count, Function function = {});

  /// The 64-bit XXH3 hash of `key`, modulo `partition_count`. Stable across machines and versions.
  [[nodiscard]] static std::size_t compute_index(std::string_view key, std::size_t partition_count);

  void subscribe(const Subscriber& consumer) override;
  void ask(ConsumerId consumer, std::size_t count) override;
  void cancel(ConsumerId consumer) override;
  void dispatch(std::span<const Item> arrived, Outbox& out) override;
  [[nodiscard]] KeyOrder key_order() const override;

 private:
  struct PartitionState {
    bool dirty = false;
    Backlog backlog;
    std::vector<ConsumerId> standbys;
  };

  [[nodiscard]] std::size_t select_partition(const Item& item) const;
  void mark_dirty(std::size_t partition);

  Function function_;
  std::vector<PartitionState> states_;
  // Indexed by partition. Outside `states_` for cache locality: most items read nothing else.
  std::vector<ConsumerId> active_consumers_;
  std::vector<std::size_t> consumer_partitions_;  // Indexed by consumer.
  std::vector<std::size_t> dirty_partitions_;     // Those that this round may have unblocked.
};

/// Sends an item to the consumer of its `type` that has the most demand. Items wait for a consumer
/// of their type. The empty type is not special.
class Scoped final : public Policy {
 public:
  /// The state of one type after every routable item has been routed.
  struct Load {
    std::size_t consumers = 0;
    std::size_t demand = 0;   ///< The outstanding demand of all its consumers.
    std::size_t waiting = 0;  ///< Items in its backlog.
  };
  /// Called on the dispatcher's thread, at the end of a round, for each type that had an event in
  /// the round. A type with no consumer and no item left is reported once, with zeros.
  using Observer = std::function<void(std::string_view type, const Load& load)>;

  Scoped() = default;
  explicit Scoped(Observer observer) : observer_(std::move(observer)) {}

  /// Call it only on the dispatcher's thread.
  [[nodiscard]] Load load(std::string_view type) const;

  void subscribe(const Subscriber& consumer) override;
  void ask(ConsumerId consumer, std::size_t count) override;
  void cancel(ConsumerId consumer) override;
  void dispatch(std::span<const Item> arrived, Outbox& out) override;

 private:
  struct TypeState {
    std::string type;
    bool dirty = false;
    Backlog backlog;
    Ranking ranking;

    [[nodiscard]] Load load() const { return {ranking.size(), ranking.demand(), backlog.size()}; }
  };
  // Consecutive sends to `ranking.first()`, which `finish_batch` applies to the ranking at once.
  // Outside `TypeState` for cache locality: most items touch nothing else.
  struct SendBatch {
    ConsumerId consumer = 0;
    std::uint32_t capacity = 0;
    std::uint32_t size = 0;
  };
  struct ConsumerEntry {
    std::uint32_t type_index = 0;
    Ranking::Seat handle = 0;
  };

  std::uint32_t find_or_add_type(std::string_view type);
  TypeState& mark_dirty(std::uint32_t type_index);
  bool try_start_batch(std::uint32_t type_index, const Item& item);
  void finish_batch(std::uint32_t type_index);
  void finish_round(std::uint32_t type_index, Outbox& out);

  Observer observer_;
  std::vector<TypeState> states_;
  std::vector<SendBatch> batches_;  // Parallel to `states_`. Each is empty between rounds.
  std::vector<std::uint32_t> free_states_;
  detail::LabelIndex state_index_;
  std::vector<ConsumerEntry> consumers_;    // Indexed by consumer.
  std::vector<std::uint32_t> dirty_types_;  // Those that had an event in this round.
};

}  // namespace weir::policy
