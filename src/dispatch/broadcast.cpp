#include <algorithm>

#include "dispatch/table.hpp"
#include "weir/policy.hpp"

namespace weir::policy {

void Broadcast::subscribe(const Subscriber& consumer) {
  detail::get_or_grow(subscribers_, consumer.id) = consumer;
  find_or_add_group(consumer.type).push_back(consumer.id);
  for (const Item& item : unmatched_) backlog_.push(item);
  unmatched_.clear();
}

// `Outbox` tracks the demand, and every `dispatch` retries the front of the backlog.
void Broadcast::ask(ConsumerId /*consumer*/, std::size_t /*count*/) {}

void Broadcast::cancel(ConsumerId consumer) {
  const std::string& type = subscribers_[consumer].type;
  std::vector<ConsumerId>& group = find_or_add_group(type);
  std::erase(group, consumer);
  if (!group.empty() || type.empty()) return;
  free_groups_.push_back(group_index_.find(type));
  group_index_.erase(type);
}

std::vector<ConsumerId>& Broadcast::find_or_add_group(std::string_view type) {
  if (type.empty()) return untyped_group_;
  return typed_groups_[detail::find_or_allocate_index(group_index_, type, typed_groups_,
                                                      free_groups_)];
}

void Broadcast::dispatch(std::span<const Item> arrived, Outbox& out) {
  for (; !arrived.empty() && arrived.front().returned; arrived = arrived.subspan(1)) {
    const Item& item = arrived.front();
    if (item.copy && was_sent_to_any_recipient(item)) {
      out.discard(item);
    } else {
      backlog_.push(item);
    }
  }

  if (!untyped_group_.empty() || has_typed_group()) {
    route_backlog(out);
    while (backlog_.empty() && !arrived.empty() && try_route(arrived.front(), out)) {
      arrived = arrived.subspan(1);
    }
  }
  for (const Item& item : arrived) backlog_.push(item);
}

void Broadcast::route_backlog(Outbox& out) {
  while (!backlog_.empty() && try_route(backlog_.front(), out)) {
    const std::uint64_t sequence = backlog_.front().sequence;
    backlog_.pop();
    // Subscribers that detached in the same round each returned a copy. Discard the duplicates.
    for (; !backlog_.empty() && backlog_.front().sequence == sequence; backlog_.pop()) {
      out.discard(backlog_.front());
    }
  }
}

// Returns false if a recipient has no demand, or if `reserve_copies` fails.
inline bool Broadcast::try_route(const Item& item, Outbox& out) {
  const std::span<const ConsumerId> recipients = find_recipients(item);
  const auto lacks_demand = [&](ConsumerId consumer) { return out.demand(consumer) == 0; };
  if (std::ranges::any_of(recipients, lacks_demand)) return false;
  if (recipients.size() > 1 && !out.reserve_copies(recipients.size() - 1)) return false;
  for (const ConsumerId consumer : recipients) {
    out.send(item, consumer, Retry::same_consumer);
    std::optional<std::uint64_t>& served_since = subscribers_[consumer].served_since;
    if (!served_since && !item.returned) served_since = item.sequence;
  }

  if (recipients.empty() && item.returned) {
    unmatched_.push_back(item);  // It matched a subscriber before, which may reattach.
  } else if (recipients.empty()) {
    out.discard(item);
  }
  return true;
}

inline std::span<const ConsumerId> Broadcast::find_recipients(const Item& item) {
  if (!has_typed_group() && !filter_) return untyped_group_;

  recipients_ = untyped_group_;
  if (const auto group = group_index_.find(item.type); group != detail::LabelIndex::kNotFound) {
    recipients_.append_range(typed_groups_[group]);
  }
  if (filter_) {
    std::erase_if(recipients_, [&](ConsumerId id) { return !filter_(subscribers_[id], item); });
  }
  return recipients_;
}

// New items are sent in order, so a subscriber was sent every match from `served_since` onwards.
bool Broadcast::was_sent_to_any_recipient(const Item& item) {
  return std::ranges::any_of(find_recipients(item), [&](ConsumerId consumer) {
    const std::optional<std::uint64_t>& served_since = subscribers_[consumer].served_since;
    return served_since && *served_since <= item.sequence;
  });
}

}  // namespace weir::policy
