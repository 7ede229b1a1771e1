#pragma once

// What the resize and migration rounds share.

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "stress/event_counts.hpp"
#include "stress/round_config.hpp"

namespace weir::stress {

inline constexpr const char* kRebuiltQueueName = "rebuilt";

/// A call that resizes or migrates the queue.
using Rebuild = std::function<void()>;

class RebuildKiller {
 public:
  RebuildKiller(RandomGenerator& random, EventCounts& events) : random_(random), events_(events) {}

  /// Runs `rebuild` in a child with no kill. Its duration bounds the later kill times.
  void run_to_completion(const Rebuild& rebuild);
  /// Runs each of `rebuilds` in a concurrent child, which is killed at a random point unless it
  /// returns first. Returns how many were killed.
  std::size_t run_with_kills(std::span<const Rebuild> rebuilds);

 private:
  RandomGenerator& random_;
  EventCounts& events_;
  std::chrono::nanoseconds duration_{0};
};

/// The number of files in the queue directory other than the queue's. Throws `Violation` if
/// `Queue::list` shows any of them.
std::size_t count_stray_files();
/// Throws `Violation` if there is a stray file after `operation`.
void require_no_stray_file(std::string_view operation);

/// Runs `body` in a child, so that the supervisor starts no thread. Throws `Violation` if it fails.
void run_checked_child(std::string_view description, const std::function<void()>& body);

/// Pops an item, after a `dispatcher` step if there is a dispatcher.
Result<Message> try_pop_routed(Consumer& in, std::optional<Dispatcher>& dispatcher);

}  // namespace weir::stress
