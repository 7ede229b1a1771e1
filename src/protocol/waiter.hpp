#pragma once

// Waits for a condition on the queue: spins, then blocks on the futex. W1 in wake.hpp prevents lost
// wakeups. The periodic recheck covers W5, and a waker that is suspended before its futex_wake.

#include <utility>

#include "protocol/idle_strategy.hpp"
#include "protocol/peer_table.hpp"
#include "protocol/wake.hpp"

namespace weir::protocol {

inline constexpr os::Time kRecheckInterval = std::chrono::milliseconds{200};

/// What a failed attempt is waiting for.
struct WaitCondition {
  WaitReasons reasons = kWaitDirect;
  os::Time retry_time = os::kNever;  // Retry at this time even without a wakeup.
  WaitReasons armed_reasons = 0;     // Input: if nonzero, this attempt is the recheck of W1.
};

struct WaitPolicy {
  bool busy_poll = false;
  InterruptCheck interrupt_check{};
};

class Waiter {
 public:
  Waiter(const Segment& queue, u32 slot, WaitPolicy policy)
      : queue_(queue),
        slot_(slot),
        busy_poll_(policy.busy_poll),
        interrupt_check_(std::move(policy.interrupt_check)),
        idle_strategy_(policy.busy_poll) {}

  /// Calls `attempt` every `interval` pauses while that is likely to be faster than blocking. If
  /// `deadline` is immediate, recovers exiting peers and calls it once.
  template <class Attempt>
  [[gnu::always_inline]] AttemptResult spin(Deadline& deadline, u32 interval, Attempt attempt) {
    if (deadline.is_immediate()) {
      recover(queue_, RecoveryScope::exiting);
      const AttemptResult result = attempt();
      return result ? result : deadline.check_expiry();
    }
    return os::kSpinEnabled ? idle_strategy_.spin(deadline, interval, attempt) : std::nullopt;
  }

  /// Calls `attempt(condition)`, blocking between calls, until it returns an outcome, `deadline`
  /// expires or the interrupt check returns true.
  template <class Attempt>
  Outcome sleep(Deadline& deadline, Attempt attempt) {
    WaitScope scope{*this, deadline};
    for (;;) {
      WaitCondition condition{.armed_reasons = scope.armed_reasons()};
      if (const AttemptResult result = attempt(condition)) return *result;
      if (const AttemptResult expiry = deadline.check_expiry()) return *expiry;
      if (busy_poll_) {
        const auto retry = [&] { return attempt(condition); };
        const AttemptResult result = IdleStrategy::poll(1, IdleStrategy::kShortSpin, retry);
        if (result) return *result;
      } else if (condition.reasons != scope.armed_reasons()) {
        scope.prepare_wait(condition.reasons);
      } else {
        scope.commit_wait(condition.retry_time);
      }
      scope.run_maintenance_if_due();
      if (!scope.take_interrupt()) continue;
      if (interrupt_check_ && interrupt_check_()) return Outcome::cancelled;
    }
  }

  /// Whether this peer has received kPropagate (W3) since the last call.
  bool take_propagation_request() { return std::exchange(must_propagate_, false); }

 private:
  /// The state of one `sleep` call, with the protocol of folly's EventCount.
  class WaitScope {
   public:
    WaitScope(Waiter& waiter, Deadline& deadline);
    WaitScope(const WaitScope&) = delete;
    WaitScope& operator=(const WaitScope&) = delete;
    ~WaitScope() { cancel_wait(); }

    /// Arms the peer. The caller must recheck its condition before `commit_wait` (W1).
    void prepare_wait(WaitReasons reasons);
    void commit_wait(os::Time retry_time);
    void run_maintenance_if_due();
    /// Whether a signal or a periodic recheck has occurred since the last call.
    bool take_interrupt() { return std::exchange(interrupted_, false); }
    [[nodiscard]] WaitReasons armed_reasons() const { return armed_reasons_; }

   private:
    struct Interrupter {
      void operator()() const;
      const Waiter* waiter;
    };
    void cancel_wait();

    Waiter& waiter_;
    Deadline& deadline_;
    std::optional<std::stop_callback<Interrupter>> stop_callback_;
    os::Time recheck_time_;
    os::Time store_delay_end_ = os::kNever;
    WaitReasons armed_reasons_ = 0;
    u32 expected_futex_ = 0;
    bool interrupted_ = false;
  };

  const Segment& queue_;
  u32 slot_;
  bool busy_poll_;
  bool must_propagate_ = false;
  InterruptCheck interrupt_check_;
  IdleStrategy idle_strategy_;
};

}  // namespace weir::protocol
