#include "scheduler/fair_queue.hpp"

#include <algorithm>
#include <ranges>

namespace weir::jobs {
namespace {

/// The round-robin quantum under high demand, which occurs only for jobs that take microseconds.
constexpr std::size_t kMaxQuantum = 64;

Micros find_unblock_time(const std::string& limiter, const BlockedLimiters& blocked) {
  const auto found = blocked.find(limiter);
  return found == blocked.end() ? 0 : found->second;
}

}  // namespace

void FairQueue::RoundRobinQueue::add(Entry& entry) {
  Tenant& tenant = tenants_[entry.key->tenant];
  if (tenant.entries.empty()) rotation_[tenant.sequence = entry.sequence] = &tenant;
  tenant.entries.insert(&entry);
  entry.list = this;
}

void FairQueue::RoundRobinQueue::remove(Entry& entry) {
  const auto tenant = tenants_.find(entry.key->tenant);
  tenant->second.entries.erase(&entry);
  entry.list = nullptr;
  entry.sequence = tenant->second.sequence;
  if (!tenant->second.entries.empty()) return;
  rotation_.erase(tenant->second.sequence);
  tenants_.erase(tenant);
}

FairQueue::Entry& FairQueue::RoundRobinQueue::pop(Sequence new_sequence) {
  Entry& entry = front();
  const bool has_others = rotation_.begin()->second->entries.size() > 1;
  remove(entry);
  if (has_others) {
    auto node = rotation_.extract(rotation_.begin());
    node.key() = node.mapped()->sequence = new_sequence;
    rotation_.insert(std::move(node));
  }
  return entry;
}

void FairQueue::add_job(const std::string& name, Position position) {
  Entry& entry = entries_[name];
  if (!entry.key) {
    entry = {std::make_shared<const QueueKey>(QueueKey::decode(name)), name, position};
  } else if (entry.head <= position) {
    return;
  } else if (entry.list != nullptr) {
    entry.list->remove(entry);
  } else {
    delayed_.erase(&entry);
  }
  entry.head = position;
  delay(entry, position.due);
}

std::vector<FairQueue::Pick> FairQueue::pick(std::size_t max_count, std::size_t max_limited_count,
                                             Micros now, const BlockedLimiters& blocked) {
  last_pick_time_ = now;
  while (!delayed_.empty() && (*delayed_.begin())->wake_time <= now) {
    enqueue(*delayed_.extract(delayed_.begin()).value(), now, blocked);
  }
  unpark_entries(now, blocked);

  std::vector<Pick> picks;
  std::set<std::string_view> served;
  while (max_count > 0 && ready_.tenant_count() > 0) {
    Entry& entry = ready_.front();
    // A tenant's second queue must wait until its higher-priority one is known to be empty.
    if (served.contains(entry.key->tenant)) break;
    if (park_if_blocked(entry, now, blocked)) continue;
    const bool is_limited = !entry.key->limit.empty();
    if (is_limited && max_limited_count == 0) break;

    const std::size_t remaining_tenants =
        std::max(ready_.tenant_count(), picks.size() + 1) - picks.size();
    const std::size_t share = std::max((max_count + remaining_tenants - 1) / remaining_tenants,
                                       std::min(kMaxQuantum, max_count / 8));
    picks.push_back(
        {&ready_.pop(++last_sequence_), is_limited ? std::min(share, max_limited_count) : share});
    if (is_limited) break;
    served.insert(entry.key->tenant);
    max_count -= share;
  }
  return picks;
}

void FairQueue::restore(Entry& entry, Position head, bool has_started, Micros not_before,
                        Micros now, const BlockedLimiters& blocked) {
  entry.head = head;
  if (has_started) entry.sequence = 0;
  if (const Micros wake_time = std::max(head.due, not_before); wake_time > now) {
    delay(entry, wake_time);
  } else {
    enqueue(entry, now, blocked);
  }
}

Micros FairQueue::get_next_wake_time() const {
  const auto unblock = unblock_times_.lower_bound({last_pick_time_ + 1, {}});
  return std::min(delayed_.empty() ? kNever : (*delayed_.begin())->wake_time,
                  unblock == unblock_times_.end() ? kNever : unblock->first);
}

void FairQueue::recheck_limiters() {
  unblock_times_.clear();
  for (const auto& limiter : std::views::keys(parked_)) unblock_times_.emplace(0, limiter);
}

void FairQueue::delay(Entry& entry, Micros until) {
  entry.wake_time = until;
  delayed_.insert(&entry);
}

void FairQueue::enqueue(Entry& entry, Micros now, const BlockedLimiters& blocked) {
  if (entry.sequence == 0) entry.sequence = ++last_sequence_;
  if (!park_if_blocked(entry, now, blocked)) ready_.add(entry);
}

bool FairQueue::park_if_blocked(Entry& entry, Micros now, const BlockedLimiters& blocked) {
  if (blocked.empty()) return false;
  for (const std::string& limiter : entry.key->get_limiter_names()) {
    const Micros unblock_time = find_unblock_time(limiter, blocked);
    if (unblock_time <= now) continue;
    if (entry.list != nullptr) entry.list->remove(entry);
    if (!parked_.contains(limiter)) unblock_times_.emplace(unblock_time, limiter);
    parked_[limiter].add(entry);
    return true;
  }
  return false;
}

void FairQueue::unpark_entries(Micros now, const BlockedLimiters& blocked) {
  for (auto next = unblock_times_.begin(); next != unblock_times_.end() && next->first <= now;) {
    const std::string limiter = next->second;
    const Micros unblock_time = find_unblock_time(limiter, blocked);
    RoundRobinQueue& queue = parked_.at(limiter);
    // One entry at a time: its job may block the limiter again, with thousands of entries parked.
    for (bool is_ready = false; unblock_time <= now && !is_ready && queue.tenant_count() > 0;) {
      Entry& entry = queue.pop(++last_sequence_);
      is_ready = !park_if_blocked(entry, now, blocked);
      if (is_ready) ready_.add(entry);
    }
    if (queue.tenant_count() == 0) {
      parked_.erase(limiter);
      next = unblock_times_.erase(next);
    } else if (unblock_time > now) {
      unblock_times_.emplace(unblock_time, limiter);
      next = unblock_times_.erase(next);
    } else {
      ++next;
    }
  }
}

}  // namespace weir::jobs
