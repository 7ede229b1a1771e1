#include <format>
#include <string>
#include <utility>

#include "base/hash.hpp"
#include "dispatch/table.hpp"
#include "weir/policy.hpp"

namespace weir::policy {
namespace {

std::size_t check_partition_count(std::size_t partition_count) {
  if (partition_count != 0 && partition_count <= limits::kPartitions) return partition_count;
  throw Error{ErrorCode::invalid_argument,
              std::format("a Partition policy's partition_count is {}; the valid range is 1 to {}",
                          partition_count, limits::kPartitions)};
}

[[noreturn, gnu::noinline]] void throw_partition_out_of_range(const Item& item,
                                                              std::size_t partition,
                                                              std::size_t partition_count) {
  throw Error{
      ErrorCode::policy_failed,
      std::format("the partition function returned {} for item {}; the valid range is 0 to {}",
                  partition, item.sequence, partition_count - 1)};
}

}  // namespace

Partition::Partition(std::size_t partition_count, Function function)
    : function_(std::move(function)),
      states_(check_partition_count(partition_count)),
      active_consumers_(partition_count, kNoConsumer) {}

std::size_t Partition::compute_index(std::string_view key, std::size_t partition_count) {
  return base::compute_hash64(key) % check_partition_count(partition_count);
}

void Partition::subscribe(const Subscriber& consumer) {
  if (!consumer.partition || *consumer.partition >= states_.size()) {
    throw Refusal{std::format("its partition is {}; the valid range is 0 to {}",
                              consumer.partition ? std::to_string(*consumer.partition) : "not set",
                              states_.size() - 1)};
  }
  detail::get_or_grow(consumer_partitions_, consumer.id) = *consumer.partition;

  // The previous dispatcher's active consumer stays active, or two would process a key at once.
  PartitionState& state = states_[*consumer.partition];
  ConsumerId& active = active_consumers_[*consumer.partition];
  if (active == kNoConsumer) {
    active = consumer.id;
  } else if (consumer.served) {
    state.standbys.insert(state.standbys.begin(), std::exchange(active, consumer.id));
  } else {
    state.standbys.push_back(consumer.id);
  }
}

void Partition::ask(ConsumerId consumer, std::size_t /*count*/) {
  mark_dirty(consumer_partitions_[consumer]);
}

void Partition::cancel(ConsumerId consumer) {
  PartitionState& state = states_[consumer_partitions_[consumer]];
  ConsumerId& active = active_consumers_[consumer_partitions_[consumer]];
  if (active == consumer) {
    active = state.standbys.empty() ? kNoConsumer : state.standbys.front();
    mark_dirty(consumer_partitions_[consumer]);
    consumer = active;
  }
  std::erase(state.standbys, consumer);
}

[[gnu::flatten]] void Partition::dispatch(std::span<const Item> arrived, Outbox& out) {
  for (; !arrived.empty() && arrived.front().returned; arrived = arrived.subspan(1)) {
    const std::size_t partition = select_partition(arrived.front());
    states_[partition].backlog.push(arrived.front());
    mark_dirty(partition);
  }

  for (const std::size_t partition : dirty_partitions_) {
    PartitionState& state = states_[partition];
    const ConsumerId active = active_consumers_[partition];
    state.dirty = false;
    for (; !state.backlog.empty() && out.demand(active) > 0; state.backlog.pop()) {
      out.send(state.backlog.front(), active, Retry::same_consumer);
    }
  }
  dirty_partitions_.clear();

  // A partition with a remaining backlog has no demand, so a new item cannot be sent out of order.
  for (const Item& item : arrived) {
    const std::size_t partition = select_partition(item);
    if (const ConsumerId consumer = active_consumers_[partition]; out.demand(consumer) > 0) {
      out.send(item, consumer, Retry::same_consumer);
    } else {
      states_[partition].backlog.push(item);
    }
  }
}

KeyOrder Partition::key_order() const {
  return {static_cast<std::uint32_t>(states_.size()),
          static_cast<std::uint16_t>(function_ ? 1 : 0)};
}

inline std::size_t Partition::select_partition(const Item& item) const {
  const std::size_t count = active_consumers_.size();
  if (!function_) return base::compute_hash64(item.key) % count;
  const std::size_t partition = function_(item.key);
  if (partition >= count) throw_partition_out_of_range(item, partition, count);
  return partition;
}

void Partition::mark_dirty(std::size_t partition) {
  if (!std::exchange(states_[partition].dirty, true)) dirty_partitions_.push_back(partition);
}

}  // namespace weir::policy
