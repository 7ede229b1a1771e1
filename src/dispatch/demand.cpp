#include <algorithm>

#include "dispatch/table.hpp"
#include "weir/policy.hpp"

namespace weir::policy {

void Demand::subscribe(const Subscriber& consumer) {
  detail::get_or_grow(handles_, consumer.id) = ranking_.add(consumer.id);
}

void Demand::ask(ConsumerId consumer, std::size_t count) {
  ranking_.ask(handles_[consumer], count);
}

void Demand::cancel(ConsumerId consumer) {
  ranking_.remove(handles_[consumer]);
}

void Demand::dispatch(std::span<const Item> arrived, Outbox& out) {
  for (; !arrived.empty() && arrived.front().returned; arrived = arrived.subspan(1)) {
    backlog_.push(arrived.front());
  }

  while (ranking_.demand() > 0 && backlog_.size() + arrived.size() > 0) {
    const ConsumerId consumer = ranking_.first();
    std::size_t count = std::min(ranking_.first_demand(), backlog_.size() + arrived.size());
    ranking_.take(count);
    for (; count > 0 && !backlog_.empty(); --count, backlog_.pop()) {
      out.send(backlog_.front(), consumer);
    }
    for (const Item& item : arrived.first(count)) out.send(item, consumer);
    arrived = arrived.subspan(count);
  }

  for (const Item& item : arrived) backlog_.push(item);
}

}  // namespace weir::policy
