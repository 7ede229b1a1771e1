#include "stress/attempt_history.hpp"

#include <algorithm>
#include <format>
#include <ranges>
#include <span>
#include <string>
#include <vector>

namespace weir::stress {
namespace {

/// Keeps the compiler from reordering the stores around it, which a kill would expose.
void order_stores() {
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

std::string describe_attempt(const Attempt& attempt) {
  constexpr std::array kSettlements{"none", "ack", "nack", "release"};
  constexpr std::array kStatuses{"unwritten", "unsettled", "settled", "late"};
  return std::format(
      "\nsequence {} group {} key {} attempt {} incarnation {}: pop {}..{}, deadline {}..{}, "
      "settlement {} {}..{} ({}), retry_delay {}",
      attempt.sequence, attempt.group, attempt.key, attempt.number, attempt.incarnation,
      attempt.pop_begin, attempt.pop_end, attempt.min_deadline, attempt.max_deadline,
      kSettlements.at(std::to_underlying(attempt.settlement)), attempt.settlement_begin,
      attempt.settlement_end, kStatuses.at(std::to_underlying(attempt.status)),
      attempt.retry_delay);
}

/// For an operation on `attempt` that ran from `begin` to `end`.
void check_deadline(const Attempt& attempt, std::string_view operation, bool is_in_time, Time begin,
                    Time end) {
  if (is_in_time ? begin < attempt.max_deadline : end >= attempt.min_deadline) return;
  throw Violation(std::format("{} at {}..{} returned {}, which its deadline contradicts{}",
                              operation, begin, end, is_in_time, describe_attempt(attempt)));
}

}  // namespace

bool Attempt::extend_timeout(Message& message, Time timeout) {
  const Attempt before = *this;
  const Time begin = get_time();
  min_deadline = std::min(min_deadline, begin + timeout);
  const bool is_in_time = message.extend_timeout(timeout);
  const Time end = get_time();
  check_deadline(before, "extend_timeout", is_in_time, begin, end);
  if (is_in_time) {
    min_deadline = begin + timeout;
    max_deadline = end + timeout;
  }
  return is_in_time;
}

void Attempt::begin_settlement(Settlement kind, Time delay) {
  settlement_begin = get_time();
  retry_delay = delay;
  order_stores();
  settlement = kind;
  order_stores();
}

void Attempt::end_settlement(bool is_in_time) {
  settlement_end = get_time();
  order_stores();
  status = is_in_time ? Status::settled : Status::late;
  if (settlement == Settlement::ack) {
    check_deadline(*this, "ack", is_in_time, settlement_begin, settlement_end);
  }
}

Attempt& AttemptHistory::add(const Attempt& attempt) {
  Attempt& record = attempts_.at(count_++);
  record = attempt;
  order_stores();
  record.status = Attempt::Status::unsettled;
  return record;
}

void AttemptHistory::mark_killed(IncarnationId incarnation) {
  if (kill_times_.at(incarnation) == Time{0}) kill_times_.at(incarnation) = get_time();
}

void AttemptHistory::mark_drained(std::size_t group) {
  Time unset{0};
  drain_times_.at(group).compare_exchange_strong(unset, get_time());
}

/// Audits one group.
class AttemptHistory::Auditor {
 public:
  Auditor(const AttemptHistory& history, const RoundConfig& config, const QueueInfo& info,
          std::size_t group, EventCounts& events)
      : history_(history), config_(config), group_(group), events_(events), items_(info.pushed) {
    for (const Attempt& attempt : std::span{history.attempts_}.first(history.count_)) {
      if (attempt.status == Attempt::Status::unwritten || attempt.group != group) continue;
      const std::uint64_t index = attempt.sequence - *config.options.first_sequence;
      if (index >= items_.size()) fail("a delivered sequence was never admitted", {&attempt});
      items_[index].push_back(&attempt);
    }
  }

  /// `dropped_count` is the group's counter. Kills may have left it up to `max_uncounted` too low.
  void run(std::uint64_t dropped_count, std::uint64_t max_uncounted) {
    std::uint64_t min_acked_count = 0;
    std::uint64_t max_acked_count = 0;
    for (auto&& [index, attempts] : std::views::enumerate(items_)) {
      std::ranges::sort(attempts, {}, &Attempt::pop_end);
      check_redeliveries(attempts);
      const Attempt* const ack = find_final_ack(attempts);
      if (ack != nullptr) {
        ++max_acked_count;
        min_acked_count += ack->status == Attempt::Status::settled ? 1U : 0U;
        if (config_.topology == Topology::partition) check_key_order(attempts, *ack);
      } else if (config_.is_lossless(group_)) {
        fail(std::format("item {} of the round was removed without an ack", index), attempts);
      } else if (!attempts.empty() && attempts.back()->settlement == Settlement::nack) {
        events_.add(Event::dropped_retry);
      }
    }
    if (min_acked_count + dropped_count > items_.size() ||
        max_acked_count + dropped_count + max_uncounted < items_.size()) {
      fail(std::format("{} items were admitted, but {} to {} were acked and {} dropped",
                       items_.size(), min_acked_count, max_acked_count, dropped_count),
           {});
    }
  }

 private:
  using Attempts = std::vector<const Attempt*>;

  struct AckedItem {
    const Attempts* attempts;
    Time ack_begin;
    Time max_ack_begin;  // Over this item and the earlier ones of its key.
  };

  [[noreturn]] void fail(const std::string& description, const Attempts& attempts) const {
    std::string text = std::format("group {}: {}", group_, description);
    for (const Attempt* attempt : attempts) text += describe_attempt(*attempt);
    throw Violation(text);
  }

  /// The earliest time at which a death, an expiry, a nack or a release allows the next delivery.
  [[nodiscard]] Time get_min_redelivery_time(const Attempt& attempt) const {
    const bool is_settled = attempt.status == Attempt::Status::settled;
    Time time = attempt.min_deadline;
    if (const Time kill_time = history_.kill_times_.at(attempt.incarnation);
        attempt.status == Attempt::Status::unsettled && kill_time != Time{0}) {
      time = std::min(time, std::max(kill_time, attempt.pop_end));
    }
    if (attempt.settlement == Settlement::none) return time;
    if (attempt.settlement == Settlement::ack) return is_settled ? Time::max() : time;
    // A nack or a release does not report whether it was late, and then it has no effect.
    const Time retry_time = attempt.settlement_begin + attempt.retry_delay;
    return is_settled && attempt.settlement_end < attempt.min_deadline ? retry_time
                                                                       : std::min(time, retry_time);
  }

  /// Of any two deliveries of an item, one must be able to follow the other. Nothing can follow an
  /// ack that returned true, so there is at most one.
  void check_redeliveries(const Attempts& attempts) const {
    const Time drain_time = history_.drain_times_.at(group_);
    for (auto first = attempts.begin(); first != attempts.end(); ++first) {
      const Attempt& earlier = **first;
      if (earlier.number > *config_.options.max_attempts) fail("max_attempts exceeded", attempts);
      if (drain_time != Time{0} && earlier.pop_begin > drain_time) {
        fail(std::format("a delivery follows Outcome::closed at {}", drain_time), attempts);
      }
      const Time min_time = get_min_redelivery_time(earlier);
      for (auto second = first + 1; second != attempts.end(); ++second) {
        const Attempt& later = **second;
        const bool can_precede = get_min_redelivery_time(later) <= earlier.pop_end;
        if (later.pop_end >= min_time) {
          if (!can_precede) check_retry(earlier, later, attempts);
          break;
        }
        if (!can_precede) {
          fail("an item was redelivered before a death, an expiry or its retry time", attempts);
        }
      }
    }
  }

  void check_retry(const Attempt& earlier, const Attempt& later, const Attempts& attempts) const {
    if (earlier.retry_delay != Time{0}) events_.add(Event::delayed_retry);
    // A requeue of a dead letter resets the count.
    const std::uint32_t increment = earlier.settlement == Settlement::release ? 0 : 1;
    if (!config_.dead_letters && later.number < earlier.number + increment) {
      fail("a failed attempt was not counted", attempts);
    }
  }

  /// The ack that returned true, or else the first whose consumer was killed in it, or null.
  static const Attempt* find_final_ack(const Attempts& attempts) {
    const Attempt* result = nullptr;
    for (const Attempt* attempt : attempts) {
      if (attempt->settlement != Settlement::ack || attempt->status == Attempt::Status::late) {
        continue;
      }
      if (attempt->status == Attempt::Status::settled) return attempt;
      if (result == nullptr || attempt->settlement_begin < result->settlement_begin) {
        result = attempt;
      }
    }
    return result;
  }

  /// Every delivery must follow the ack of each earlier item of its key, or share a batch with it.
  void check_key_order(const Attempts& attempts, const Attempt& ack) {
    std::vector<AckedItem>& predecessors = acked_items_.at(ack.key);
    for (const Attempt* attempt : attempts) {
      const auto is_in_same_batch = [&](const Attempt* other) {
        return other->incarnation == attempt->incarnation && other->pop_begin == attempt->pop_begin;
      };
      for (const AckedItem& predecessor : predecessors | std::views::reverse) {
        if (predecessor.max_ack_begin <= attempt->pop_end) break;
        if (predecessor.ack_begin > attempt->pop_end &&
            std::ranges::none_of(*predecessor.attempts, is_in_same_batch)) {
          Attempts involved = *predecessor.attempts;
          involved.append_range(attempts);
          fail("an item overtook an earlier one of its key", involved);
        }
      }
    }
    const Time previous = predecessors.empty() ? Time{0} : predecessors.back().max_ack_begin;
    predecessors.push_back(
        {&attempts, ack.settlement_begin, std::max(previous, ack.settlement_begin)});
  }

  const AttemptHistory& history_;
  const RoundConfig& config_;
  std::size_t group_;
  EventCounts& events_;
  std::vector<Attempts> items_;  // Indexed by sequence minus `first_sequence`.
  std::array<std::vector<AckedItem>, kMaxKeyCount> acked_items_;
};

void AttemptHistory::audit(const RoundConfig& config, const QueueInfo& info,
                           EventCounts& events) const {
  for (std::size_t group = 0; group < config.audited_group_count(); ++group) {
    std::uint64_t dropped_count = info.dropped;
    for (const SubscriptionInfo& subscription : info.subscriptions) {
      if (subscription.name == std::to_string(group)) dropped_count += subscription.dropped;
    }
    // A kill between a drop and its count loses one step: for `keep_latest` a whole backlog.
    const std::uint64_t max_step =
        config.is_viewer(group) ? info.capacity : 1 + info.capacity / 256;
    if (config.is_lossless(group) && dropped_count != 0) {
      throw Violation(std::format("lossless group {} has {} drops", group, dropped_count));
    }
    Auditor{*this, config, info, group, events}.run(dropped_count,
                                                    events.get(Event::kill) * max_step);
    if (config.is_viewer(group)) events.add(Event::drop, dropped_count);
  }
}

}  // namespace weir::stress
