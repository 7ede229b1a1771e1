#pragma once

// Spinning and yielding before a wait blocks. This affects only performance.

#include "protocol/deadline.hpp"

namespace weir::protocol {

/// Skips an operation for exponentially more calls after each consecutive failure.
class RetryBackoff {
 public:
  constexpr RetryBackoff(u32 factor, u32 max_length) : factor_(factor), max_length_(max_length) {}

  bool should_skip() {
    if (remaining_ == 0) return false;
    --remaining_;
    return true;
  }
  void record_success() { length_ = 0; }
  void record_failure() {
    remaining_ = length_ = std::min(factor_ * length_ + factor_ - 1, max_length_);
  }

 private:
  u32 factor_;
  u32 max_length_;
  u32 length_ = 0;
  u32 remaining_ = 0;
};

class IdleStrategy {
 public:
  /// With `busy_poll`, it never skips the long spin and never yields.
  explicit IdleStrategy(bool busy_poll) : busy_poll_(busy_poll) {}

  /// Calls `attempt` every `interval` pauses for 1 to 2 microseconds; then for kLongSpin, about the
  /// latency of a futex wake, if that has succeeded recently. Then it yields the CPU.
  template <class Attempt>
  [[gnu::always_inline]] AttemptResult spin(Deadline& deadline, u32 interval, Attempt& attempt) {
    const u32 pause_count = oversubscribed_ ? kOversubscribedSpin : kShortSpin;
    if (const AttemptResult result = poll(interval, pause_count, attempt)) return result;
    return keep_spinning(deadline, interval, attempt);
  }

  template <class Attempt>
  [[gnu::always_inline]] static AttemptResult poll(u32 interval, u32 max_pauses,
                                                   Attempt&& attempt) {
    for (u32 paused = 0; paused < max_pauses; paused += interval) {
      for (u32 i = 0; i < interval; ++i) os::cpu_relax();
      if (const AttemptResult result = attempt()) return result;
    }
    return std::nullopt;
  }

  static constexpr u32 kShortSpin = 64;  // In calls of `os::cpu_relax`.

 private:
  static constexpr u32 kOversubscribedSpin = 16;
  static constexpr u32 kMaxYields = 32;
  static constexpr os::Time kLongSpin = std::chrono::microseconds{60};

  template <class Attempt>
  [[gnu::noinline]] AttemptResult keep_spinning(Deadline& deadline, u32 interval,
                                                Attempt& attempt) {
    if (oversubscribed_) {
      const AttemptResult result = poll_with_yields(deadline, attempt);
      return result || oversubscribed_ ? result : spin_long(deadline, interval, attempt);
    }
    const AttemptResult result = spin_long(deadline, interval, attempt);
    return result ? result : poll_with_yields(deadline, attempt);
  }

  template <class Attempt>
  AttemptResult spin_long(Deadline& deadline, u32 interval, Attempt& attempt) {
    if (!busy_poll_ && long_spin_backoff_.should_skip()) return std::nullopt;
    for (const os::Time end = os::now() + kLongSpin; os::now() < end;) {
      if (const AttemptResult expiry = deadline.check_expiry()) return expiry;
      if (const AttemptResult result = poll(interval, kShortSpin, attempt)) {
        long_spin_backoff_.record_success();
        return result;
      }
    }
    long_spin_backoff_.record_failure();  // The other peer is slow, or needs this CPU.
    return std::nullopt;
  }

  /// With more runnable threads than CPUs, yielding to the other peer is faster than a futex wake.
  template <class Attempt>
  AttemptResult poll_with_yields(Deadline& deadline, Attempt& attempt) {
    for (u32 yield_count = 0; yield_count < kMaxYields; ++yield_count) {
      yield(deadline);
      if (const AttemptResult result = attempt()) return result;
      if (!oversubscribed_) return std::nullopt;
      if (const AttemptResult expiry = deadline.check_expiry()) return expiry;
    }
    return std::nullopt;
  }

  /// Sets `oversubscribed_` if another thread ran and returned the CPU promptly.
  void yield(Deadline& deadline);

  bool busy_poll_;
  bool oversubscribed_ = false;
  RetryBackoff long_spin_backoff_{2, 255};
  RetryBackoff yield_backoff_{8, 4095};
};

}  // namespace weir::protocol
