#pragma once

// The phrases that `info`, `top` and `why` share for retries, blocked keys and ack timeouts.

#include <string>
#include <vector>

#include "weir/info.hpp"

namespace weir::cli {

/// "every attempt has failed for 12 s".
[[nodiscard]] std::string format_failure_streak(std::chrono::milliseconds failing_for);
/// "3 items await a retry, the next in 1.2 s". `info.retrying` must be positive.
[[nodiscard]] std::string format_retries(const QueueInfo& info);
/// `key "a" is blocked by dead letter 7`.
[[nodiscard]] std::string format_blocked_key(const BlockedKeyInfo& key);
/// Predicates such as "is evicted". Empty unless the consumer has exceeded its ack timeout.
[[nodiscard]] std::vector<std::string> format_lateness(const ConsumerInfo& consumer);

/// The unsettled messages, over all consumers, whose ack timeout has passed.
[[nodiscard]] std::size_t count_late_messages(const QueueInfo& info);
[[nodiscard]] std::size_t count_evicted_consumers(const QueueInfo& info);

}  // namespace weir::cli
