#include "inspect/failure_text.hpp"

#include <algorithm>
#include <format>

#include "common/text.hpp"
#include "common/units.hpp"

namespace weir::cli {

std::string format_failure_streak(std::chrono::milliseconds failing_for) {
  return "every attempt has failed for " + base::format_duration(failing_for);
}

std::string format_retries(const QueueInfo& info) {
  const auto delay = info.next_retry_in.value_or(std::chrono::milliseconds{});
  return std::format("{} {} a retry, the next {}", format_count(info.retrying, "item"),
                     info.retrying == 1 ? "awaits" : "await",
                     delay.count() > 0 ? "in " + base::format_duration(delay) : "due now");
}

std::string format_blocked_key(const BlockedKeyInfo& key) {
  std::string text = std::format("key {} is blocked by {} {}", quote_text(key.key),
                                 key.dead ? "dead letter" : "the retry of item", key.sequence);
  if (key.items > 1)
    text += std::format(", with {} behind it", format_count(key.items - 1, "item"));
  return text;
}

std::vector<std::string> format_lateness(const ConsumerInfo& consumer) {
  std::vector<std::string> predicates;
  if (consumer.late > 0) {
    predicates.push_back(std::format("is late with {}", format_count(consumer.late, "message")));
  }
  if (consumer.evicted) predicates.emplace_back("is evicted");
  return predicates;
}

std::size_t count_late_messages(const QueueInfo& info) {
  std::size_t count = 0;
  for (const ConsumerInfo& consumer : info.consumers) count += consumer.late;
  return count;
}

std::size_t count_evicted_consumers(const QueueInfo& info) {
  return static_cast<std::size_t>(std::ranges::count(info.consumers, true, &ConsumerInfo::evicted));
}

}  // namespace weir::cli
