#include "inspect/diagnosis.hpp"

#include <algorithm>
#include <format>
#include <optional>
#include <tuple>

#include "common/text.hpp"
#include "common/units.hpp"
#include "inspect/failure_text.hpp"
#include "inspect/queue_sampler.hpp"

namespace weir::cli {
namespace {

/// `held_for` has a resolution of 250 ms, so shorter times are not reported.
constexpr std::chrono::seconds kMinReportedTime{1};

struct Finding {
  std::string cause;
  std::string clause;
  std::vector<ConsumerInfo> consumers{};
};

/// Each `check_` function tests for one category of cause.
class QueueDiagnoser {
 public:
  QueueDiagnoser(const QueueInfo& info, const ProcessTable& processes)
      : info_(info), processes_(processes) {}

  [[nodiscard]] std::string format_symptom() const {
    if (!info_.parked.empty()) {
      return std::format("{}: {} parked for {}", is_out_of_memory() ? "out of memory" : "full",
                         format_count(info_.parked.size(), "producer"),
                         base::format_duration(info_.parked.front().waited));
    }
    const std::string state = get_queue_state(info_);
    if (info_.depth == 0) return info_.closed ? "closed and empty" : "empty";
    return std::format("{}{} waiting", state == "open" ? "" : state + ": ",
                       format_count(info_.depth, "item"));
  }

  [[nodiscard]] Finding find_cause(bool progressing) const {
    if (auto finding = check_memory()) return *finding;
    if (info_.depth == 0 && info_.parked.empty()) return diagnose_empty_queue();
    if (auto finding = check_dispatcher()) return *finding;
    if (auto finding = check_failures(progressing)) return *finding;
    if (auto finding = check_subscriptions()) return *finding;
    if (info_.consumers.empty()) return {"no_consumer", "no consumer is attached"};
    if (auto finding = progressing ? std::nullopt : check_routes()) return *finding;
    return diagnose_consumers(get_eligible_consumers());
  }

  /// Clauses for the retries and the oldest blocked key, which apply whatever the cause is.
  [[nodiscard]] std::vector<std::string> format_failure_notes() const {
    std::vector<std::string> notes;
    if (info_.retrying > 0) notes.push_back(format_retries(info_));
    if (info_.keys.empty()) return notes;
    notes.push_back(format_blocked_key(info_.keys.front()));
    if (info_.keys.front().dead) {
      notes.back() += std::format(
          ", so its later items become dead letters until `weir dead {} "
          "--requeue` or --purge",
          escape_text(info_.name));
    }
    if (info_.blocked_keys > 1) {
      notes.push_back(format_count(info_.blocked_keys) + " keys are blocked in all");
    }
    return notes;
  }

 private:
  /// Tests whether retries, and not the consumers' speed, keep the items waiting.
  [[nodiscard]] std::optional<Finding> check_failures(bool progressing) const {
    if (info_.consumers.empty()) return std::nullopt;
    const bool has_due_item = info_.depth > info_.retrying + info_.blocked;
    // Between successes, a failure starts a short streak.
    const bool is_failing =
        info_.failing_for && (!progressing || *info_.failing_for >= kMinReportedTime);
    if (is_failing && (!has_due_item || has_attempting_consumer()) &&
        !is_subscription_abandoned()) {
      const bool is_one_key = info_.blocked > 0 && info_.retrying == 1 && info_.blocked_keys == 1;
      return Finding{is_one_key ? "blocked_key" : "failing", format_failing_group()};
    }
    if (has_due_item || info_.depth == 0) return std::nullopt;
    return Finding{info_.blocked > 0 ? "blocked_key" : "retrying", ""};
  }

  /// False if every consumer is stopped or stuck, in which case the failure streak is stale.
  [[nodiscard]] bool has_attempting_consumer() const {
    const auto max_time =
        std::max<std::chrono::milliseconds>(kMinReportedTime, *info_.failing_for / 2);
    return std::ranges::any_of(info_.consumers, [&](const ConsumerInfo& consumer) {
      return !processes_.is_stopped(consumer) && !is_late(consumer) && consumer.held_for < max_time;
    });
  }

  [[nodiscard]] static bool is_late(const ConsumerInfo& consumer) {
    return consumer.late > 0 || consumer.evicted;
  }

  /// The subscription with the most lag, among those that can park a producer.
  [[nodiscard]] const SubscriptionInfo* find_slowest_subscription() const {
    const auto slowest = std::ranges::max_element(info_.subscriptions, {}, [](const auto& entry) {
      return std::tuple{entry.keep_latest == 0, entry.lag, entry.consumers == 0};
    });
    return slowest == info_.subscriptions.end() || slowest->keep_latest > 0 ? nullptr : &*slowest;
  }

  [[nodiscard]] bool is_subscription_abandoned() const {
    const SubscriptionInfo* slowest = find_slowest_subscription();
    return slowest != nullptr && slowest->consumers == 0;
  }

  [[nodiscard]] std::string format_failing_group() const {
    std::string text = format_failure_streak(*info_.failing_for);
    const auto failing =
        std::ranges::max_element(info_.subscriptions, {}, &SubscriptionInfo::failing_for);
    if (failing == info_.subscriptions.end()) return text;
    return text + (failing->name.empty() ? " in an unnamed subscription"
                                         : " in subscription " + quote_text(failing->name));
  }

  [[nodiscard]] bool is_out_of_memory() const {
    return !info_.parked.empty() && info_.parked.front().needs_memory;
  }

  [[nodiscard]] std::string format_memory_share(std::size_t bytes) const {
    return std::format("{} of its {}", base::format_size(bytes), base::format_size(info_.memory));
  }

  /// Tests whether held items, loans or dead letters occupy most of the memory. A push blocked only
  /// by dead letters throws and does not park, so they are checked even with no parked producer.
  [[nodiscard]] std::optional<Finding> check_memory() const {
    std::size_t held = 0;
    std::size_t reserved = 0;
    for (const ConsumerInfo& consumer : info_.consumers) held += consumer.held_bytes;
    for (const ProducerInfo& producer : info_.producers) reserved += producer.reserved_bytes;
    const std::size_t max_bytes = std::max({held, reserved, info_.dead_bytes});
    const bool memory_bound =
        is_out_of_memory() && (info_.depth == 0 || max_bytes >= info_.memory / 2);

    if ((memory_bound && max_bytes > 0 && max_bytes == info_.dead_bytes) ||
        (info_.depth == 0 && info_.dead_bytes >= info_.memory / 2)) {
      return Finding{"dead_letters",
                     std::format("dead letters take {}", format_memory_share(info_.dead_bytes))};
    }
    if (!memory_bound || max_bytes == 0) return std::nullopt;
    if (max_bytes == held) {
      const auto& holder =
          *std::ranges::max_element(info_.consumers, {}, &ConsumerInfo::held_bytes);
      return Finding{"held_memory",
                     std::format("unacked items take {}; {}", format_memory_share(held),
                                 format_consumer(holder)),
                     {holder}};
    }
    const auto& producer =
        *std::ranges::max_element(info_.producers, {}, &ProducerInfo::reserved_bytes);
    return Finding{"loaned_memory",
                   std::format("producer {} {}has reserved {}", format_peer(producer),
                               processes_.is_stopped(producer) ? "is stopped and " : "",
                               format_memory_share(producer.reserved_bytes))};
  }

  [[nodiscard]] Finding diagnose_empty_queue() const {
    std::vector<ConsumerInfo> holders = info_.consumers;
    std::erase_if(holders, [](const ConsumerInfo& consumer) { return consumer.held == 0; });
    if (!holders.empty()) return diagnose_consumers(holders);
    if (info_.failure_charge > 0 && info_.failing_for) return {"failing", format_failing_group()};
    if (info_.blocked_keys > 0) return {"blocked_key", ""};
    if (info_.closed) return {"drained", "nothing is left to do"};
    if (info_.producers.empty()) {
      std::string clause = "no producer is attached";
      if (info_.expected_producers > 0) {
        clause += std::format(", and {} of the {} expected finished", info_.finished_producers,
                              info_.expected_producers);
      }
      return {"no_producer", clause};
    }
    for (const ProducerInfo& producer : info_.producers) {
      if (processes_.is_stopped(producer)) {
        return {"stopped_producer", std::format("producer {} is stopped", format_peer(producer))};
      }
    }
    return {"idle",
            std::format("waiting for {}", format_count(info_.producers.size(), "producer"))};
  }

  [[nodiscard]] std::optional<Finding> check_dispatcher() const {
    if (info_.mode != Mode::dispatched) return std::nullopt;
    if (info_.dispatchers.empty()) {
      return Finding{"no_dispatcher",
                     std::format("no dispatcher is running (start `weir dispatch {} --policy ...`)",
                                 escape_text(info_.name))};
    }
    const auto& active = *std::ranges::max_element(info_.dispatchers, {}, &DispatcherInfo::active);
    if (!processes_.is_stopped(active)) return std::nullopt;
    return Finding{"stopped_dispatcher",
                   std::format("dispatcher {} is stopped", format_peer(active))};
  }

  [[nodiscard]] std::optional<Finding> check_subscriptions() const {
    const SubscriptionInfo* found = find_slowest_subscription();
    if (found == nullptr) return std::nullopt;
    const SubscriptionInfo& slowest = *found;
    const std::string lag = format_count(slowest.lag, "item") + " behind";
    if (slowest.consumers == 0 || info_.consumers.empty()) {
      return Finding{"abandoned_subscription",
                     std::format("subscription {} is {} and has no consumer (resume it, or "
                                 "`weir rm {} --name {} --force`)",
                                 quote_text(slowest.name), lag, escape_text(info_.name),
                                 quote_text(slowest.name))};
    }
    const auto& laggard = *std::ranges::max_element(info_.consumers, {}, [&](const auto& consumer) {
      return std::pair{consumer.name == slowest.name, consumer.lag};
    });
    return Finding{"laggard",
                   std::format("the slowest subscriber is {}: {}", lag, format_consumer(laggard)),
                   {laggard}};
  }

  /// Tests whether the dispatcher has no recipient for the next item.
  [[nodiscard]] std::optional<Finding> check_routes() const {
    const ItemInfo* next = find_next_item();
    if (info_.mode != Mode::dispatched || next == nullptr) return std::nullopt;
    const auto eligible = get_eligible_consumers();
    const auto is_ready = [this](const ConsumerInfo& consumer) {
      return consumer.demand > 0 && consumer.held == 0 && !is_late(consumer) &&
             !processes_.is_stopped(consumer);
    };
    if (!std::ranges::all_of(eligible, is_ready)) return std::nullopt;
    return Finding{
        "no_route",
        info_.consumers.front().partition
            ? std::format("no consumer has the partition of key {}", quote_text(next->key))
            : std::format("no consumer takes items of type {}", quote_text(next->type))};
  }

  /// The first listed item that neither awaits a retry nor is blocked.
  [[nodiscard]] const ItemInfo* find_next_item() const {
    const auto next = std::ranges::find_if(
        info_.items, [](const ItemInfo& item) { return !item.retry_in && !item.blocked; });
    return next == info_.items.end() ? nullptr : &*next;
  }

  /// The consumers whose type filter matches the next item.
  [[nodiscard]] std::vector<ConsumerInfo> get_eligible_consumers() const {
    std::vector<ConsumerInfo> eligible = info_.consumers;
    const ItemInfo* next = find_next_item();
    if (next == nullptr) return eligible;
    std::erase_if(eligible, [next](const ConsumerInfo& consumer) {
      return !consumer.type.empty() && consumer.type != next->type;
    });
    return eligible;
  }

  [[nodiscard]] Finding diagnose_consumers(std::vector<ConsumerInfo> consumers) const {
    constexpr std::size_t kMaxListed = 2;
    if (consumers.empty()) consumers = info_.consumers;
    std::ranges::sort(consumers, std::greater{}, [this](const ConsumerInfo& consumer) {
      return std::tuple{processes_.is_stopped(consumer), is_late(consumer), consumer.held_for,
                        consumer.held, consumer.demand == 0};
    });
    std::vector<std::string> clauses;
    for (std::size_t i = 0; i < std::min(kMaxListed, consumers.size()); ++i) {
      clauses.push_back(format_consumer(consumers[i]));
    }
    if (consumers.size() > kMaxListed) {
      clauses.push_back("and " + format_count(consumers.size() - kMaxListed, "more consumer"));
    }
    const ConsumerInfo& worst = consumers.front();
    const char* cause = processes_.is_stopped(worst)           ? "stopped_consumer"
                        : is_late(worst)                       ? "late_consumer"
                        : worst.held == 0 && worst.demand == 0 ? "no_demand"
                                                               : "slow_consumer";
    return {cause, join_strings(clauses, "; "), consumers};
  }

  [[nodiscard]] std::string format_consumer(const ConsumerInfo& consumer) const {
    std::vector<std::string> clauses;
    if (processes_.is_stopped(consumer)) clauses.emplace_back("is stopped");
    clauses.append_range(format_lateness(consumer));
    if (consumer.oldest_held) {
      const std::string item = "item " + format_count(*consumer.oldest_held);
      clauses.push_back(
          consumer.held_for < kMinReportedTime
              ? "holds " + item
              : std::format("has held {} for {}", item, base::format_duration(consumer.held_for)));
      if (consumer.held > 1) {
        clauses.back() += ", with " + format_count(consumer.held - 1) + " more";
      }
    } else if (consumer.demand == 0 && !is_late(consumer)) {
      clauses.emplace_back("has no demand");
    }
    if (clauses.empty()) {
      clauses.emplace_back(consumer.asleep ? "is waiting" : "is busy outside pop");
    }
    return std::format("consumer {} {}", format_peer(consumer), join_strings(clauses, " and "));
  }

  const QueueInfo& info_;
  const ProcessTable& processes_;
};

}  // namespace

Diagnosis diagnose(const QueueInfo& before, const QueueInfo& after, const ProcessTable& processes) {
  const bool progressing = count_dequeued(before, after) > 0;
  const auto has_backlog = [](const QueueInfo& info) {
    return info.depth > 0 || !info.parked.empty();
  };
  const QueueDiagnoser diagnoser{after, processes};

  Finding finding = diagnoser.find_cause(progressing);
  const bool is_failing = finding.cause == "failing";
  std::vector<std::string> clauses{(progressing && !is_failing ? "moving, but " : "") +
                                   diagnoser.format_symptom()};
  if (progressing && !is_failing && get_queue_state(after) != "full") {
    finding = {.cause = "flowing", .clause = ""};
    clauses = {std::format("flowing: {} waiting", format_count(after.depth, "item"))};
  }
  if (!finding.clause.empty()) clauses.push_back(finding.clause);
  clauses.append_range(diagnoser.format_failure_notes());
  std::string text = join_strings(clauses, "; ");
  const auto is_stuck = [](const ConsumerInfo& consumer) {
    return !consumer.ack_timeout && consumer.held_for >= kMinReportedTime;
  };
  if (after.dead_letters > 0) {
    text += std::format("; {} (see `weir dead {}`)",
                        format_count(after.dead_letters, "dead letter"), escape_text(after.name));
  }
  return {.cause = finding.cause,
          .text = text,
          .stalled = (!progressing || is_failing) && has_backlog(before) && has_backlog(after),
          .has_stuck_holder = !progressing && std::ranges::any_of(finding.consumers, is_stuck),
          .consumers = finding.consumers};
}

}  // namespace weir::cli
