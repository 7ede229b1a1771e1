#include <algorithm>
#include <utility>

#include "dispatch/table.hpp"
#include "weir/policy.hpp"

namespace weir::policy {

Scoped::Load Scoped::load(std::string_view type) const {
  const std::uint32_t type_index = state_index_.find(type);
  return type_index == detail::LabelIndex::kNotFound ? Load{} : states_[type_index].load();
}

void Scoped::subscribe(const Subscriber& consumer) {
  const std::uint32_t type_index = find_or_add_type(consumer.type);
  detail::get_or_grow(consumers_, consumer.id) = {type_index,
                                                  mark_dirty(type_index).ranking.add(consumer.id)};
}

void Scoped::ask(ConsumerId consumer, std::size_t count) {
  mark_dirty(consumers_[consumer].type_index).ranking.ask(consumers_[consumer].handle, count);
}

void Scoped::cancel(ConsumerId consumer) {
  mark_dirty(consumers_[consumer].type_index).ranking.remove(consumers_[consumer].handle);
}

[[gnu::flatten]] void Scoped::dispatch(std::span<const Item> arrived, Outbox& out) {
  for (const Item& item : arrived) {
    std::uint32_t type_index = state_index_.find(item.type);
    if (type_index == detail::LabelIndex::kNotFound) type_index = find_or_add_type(item.type);
    SendBatch& batch = batches_[type_index];
    if (batch.size < batch.capacity || try_start_batch(type_index, item)) {
      ++batch.size;
      out.send(item, batch.consumer);
    } else {
      states_[type_index].backlog.push(item);
    }
  }

  // Finishes every batch before any call of `observer_`, which may call `load` for another type.
  for (const std::uint32_t type_index : dirty_types_) finish_batch(type_index);
  for (const std::uint32_t type_index : dirty_types_) finish_round(type_index, out);
  dirty_types_.clear();
}

// Returns false if `item` must go to the backlog. Returned items arrive first, before any batch.
bool Scoped::try_start_batch(std::uint32_t type_index, const Item& item) {
  constexpr std::size_t kMaxBatchSize = ~std::uint32_t{0};
  finish_batch(type_index);
  const Ranking& ranking = mark_dirty(type_index).ranking;
  if (item.returned || !states_[type_index].backlog.empty() || ranking.demand() == 0) return false;
  batches_[type_index] = {ranking.first(), static_cast<std::uint32_t>(std::min(
                                               ranking.first_run_length(), kMaxBatchSize))};
  return true;
}

void Scoped::finish_batch(std::uint32_t type_index) {
  const std::uint32_t sent_count = std::exchange(batches_[type_index], {}).size;
  if (sent_count > 0) states_[type_index].ranking.take(sent_count);
}

// Routes the type's backlog, notifies `observer_`, and frees the state if it is unused.
void Scoped::finish_round(std::uint32_t type_index, Outbox& out) {
  auto& [type, dirty, backlog, ranking] = states_[type_index];
  dirty = false;
  while (!backlog.empty() && ranking.demand() > 0) {
    const ConsumerId consumer = ranking.first();
    std::size_t count = std::min(ranking.first_run_length(), backlog.size());
    ranking.take(count);
    for (; count > 0; --count, backlog.pop()) out.send(backlog.front(), consumer);
  }
  if (observer_) observer_(type, states_[type_index].load());
  if (backlog.empty() && ranking.size() == 0) {
    state_index_.erase(type);
    free_states_.push_back(type_index);
  }
}

[[gnu::noinline]] std::uint32_t Scoped::find_or_add_type(std::string_view type) {
  const std::uint32_t type_index =
      detail::find_or_allocate_index(state_index_, type, states_, free_states_);
  states_[type_index].type = type;
  batches_.resize(states_.size());
  return type_index;
}

Scoped::TypeState& Scoped::mark_dirty(std::uint32_t type_index) {
  if (!std::exchange(states_[type_index].dirty, true)) dirty_types_.push_back(type_index);
  return states_[type_index];
}

}  // namespace weir::policy
