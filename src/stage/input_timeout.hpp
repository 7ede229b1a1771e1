#pragma once

#include <algorithm>
#include <chrono>
#include <variant>

#include "weir/message.hpp"

namespace weir::detail {

/// Extends the `ack_timeout` of one thread's current input while its handler emits.
class InputTimeout {
 public:
  explicit InputTimeout(Timeout ack_timeout) noexcept : ack_timeout_(ack_timeout) {}

  /// The other functions require this.
  [[nodiscard]] bool is_enabled() const noexcept { return !ack_timeout_.forever(); }
  /// Whether an extension of the current input has failed.
  [[nodiscard]] bool is_expired() const noexcept { return expired_; }

  /// `input` must outlive every extension before the next call.
  void set_input(std::variant<Message*, Batch*> input) {
    input_ = input;
    expired_ = false;
    restart_time_ = Clock::now();
  }

  // These return false if the input has expired.

  bool restart_timeout() {
    restart_time_ = Clock::now();
    return extend_timeout(ack_timeout_);
  }
  /// Rate-limited, because a batch would otherwise cost an extension per item for each emit.
  bool restart_timeout_if_due() {
    return Clock::now() - restart_time_ < ack_timeout_.duration() / 4 ? !expired_
                                                                      : restart_timeout();
  }
  /// Outlasts the 200 ms between a parked producer's interrupt checks. It is finite, so that the
  /// input of a suspended process still expires.
  bool extend_while_parked() {
    constexpr std::chrono::nanoseconds kMinTimeout = std::chrono::seconds{2};
    return extend_timeout(std::max(ack_timeout_.duration(), kMinTimeout));
  }

 private:
  using Clock = std::chrono::steady_clock;

  // The handler may have settled or moved the input.
  bool extend_timeout(Timeout timeout) {
    if (Batch* const* batch = std::get_if<Batch*>(&input_)) {
      expired_ = expired_ || !(*batch)->extend_timeout(timeout);
    } else if (Message* message = std::get<Message*>(input_); !message->settled()) {
      expired_ = expired_ || !message->extend_timeout(timeout);
    }
    return !expired_;
  }

  Timeout ack_timeout_;
  std::variant<Message*, Batch*> input_;
  Clock::time_point restart_time_;
  bool expired_ = false;
};

}  // namespace weir::detail
