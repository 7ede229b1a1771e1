#pragma once

// The time and outcome of every delivery to an audited consumer, in shared memory.
//
// A consumer may be stopped between a queue operation and its record, so the order of the records
// means nothing. Instead each operation is bounded by a clock reading on either side, and a
// violation is reported only if no times within those bounds satisfy the guarantee.

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "stress/delivery_log.hpp"

namespace weir::stress {

/// A duration, or a reading of the monotonic clock.
using Time = std::chrono::nanoseconds;

inline Time get_time() {
  return std::chrono::steady_clock::now().time_since_epoch();
}

enum class Settlement : std::uint8_t { none, ack, nack, release };

/// One delivery. Only its consumer writes it. It has no initializers, so that an array of them
/// touches no page until it is used.
struct Attempt {
  enum class Status : std::uint8_t {
    unwritten,
    unsettled,  ///< The consumer was killed before its settlement returned.
    settled,
    late,  ///< `ack` returned false.
  };

  /// Calls `message.extend_timeout(timeout)`, and throws `Violation` if the result is impossible.
  bool extend_timeout(Message& message, Time timeout);
  /// `delay` is the minimum time until the retry.
  void begin_settlement(Settlement kind, Time delay = {});
  /// Throws `Violation` if an ack's result, `is_in_time`, is impossible.
  void end_settlement(bool is_in_time = true);

  std::uint64_t sequence;
  Time pop_begin, pop_end;
  Time min_deadline, max_deadline;  ///< Bounds on the expiry. `Time::max()` with no `ack_timeout`.
  Time settlement_begin, settlement_end;
  Time retry_delay;
  IncarnationId incarnation;
  std::uint32_t number;  ///< `Message::attempt()`.
  std::uint8_t group;
  std::uint8_t key;  ///< 0 unless the topology is `partition`.
  Settlement settlement;
  Status status;
};

class AttemptHistory {
 public:
  /// Reserves a record, and publishes `attempt` in it.
  Attempt& add(const Attempt& attempt);
  /// Whether the producers must stop, so that the backlog's attempts still fit.
  [[nodiscard]] bool is_full() const { return count_ > kMaxAttempts / 8; }

  /// Called before a kill.
  void mark_killed(IncarnationId incarnation);
  /// A consumer of `group` that held no message has received `Outcome::closed`.
  void mark_drained(std::size_t group);

  /// For a drained queue, with no live consumer. Throws `Violation` if an item was lost, was
  /// redelivered early or without cause, was acked twice, or overtook an item of its key.
  void audit(const RoundConfig& config, const QueueInfo& info, EventCounts& events) const;

 private:
  static constexpr std::size_t kMaxAttempts = 1 << 22;
  class Auditor;

  std::atomic<std::size_t> count_{0};
  std::array<std::atomic<Time>, kGroupCount> drain_times_{};    // 0 until `mark_drained`.
  std::array<Time, DeliveryLog::kMaxIncarnations> kill_times_;  // 0 until `mark_killed`.
  std::array<Attempt, kMaxAttempts> attempts_;
};

}  // namespace weir::stress
