#pragma once

#include <stop_token>

#include "protocol/common.hpp"

namespace weir::protocol {

/// The timeout and stop token of one call. The timeout starts at the first `get_expiry_time`, so a
/// call that does not wait never reads the clock.
class Deadline {
 public:
  Deadline() = default;
  Deadline(Timeout timeout, const std::stop_token& stop)
      : timeout_(timeout), stop_(stop.stop_possible() ? &stop : nullptr) {}
  /// For a `try_` call, which returns `on_expiry` instead of waiting.
  Deadline(Outcome on_expiry, const std::stop_token& stop) : Deadline(os::Time{0}, stop) {
    on_expiry_ = on_expiry;
  }
  explicit Deadline(Outcome on_expiry) : timeout_(os::Time{0}), on_expiry_(on_expiry) {}

  /// Returns a deadline with a new `timeout` and the same stop token.
  [[nodiscard]] Deadline with_timeout(Timeout timeout) const {
    Deadline next;
    next.timeout_ = timeout;
    next.stop_ = stop_;
    return next;
  }

  [[nodiscard]] bool is_immediate() const { return timeout_.duration() == os::Time{0}; }
  [[nodiscard]] bool is_infinite() const { return timeout_.forever() && stop_ == nullptr; }
  [[nodiscard]] bool is_cancelled() const { return stop_ != nullptr && stop_->stop_requested(); }
  [[nodiscard]] const std::stop_token* stop_token() const { return stop_; }

  os::Time get_expiry_time() {
    if (timeout_.forever()) return os::kNever;
    if (expiry_time_ == os::kNever) expiry_time_ = os::now() + timeout_.duration();
    return expiry_time_;
  }

  /// Returns the call's outcome if it is cancelled or has timed out.
  std::optional<Outcome> check_expiry() {
    if (is_cancelled()) return Outcome::cancelled;
    if (is_immediate()) return on_expiry_;
    if (timeout_.forever() || get_expiry_time() > os::now()) return std::nullopt;
    return on_expiry_;
  }

 private:
  Timeout timeout_;
  const std::stop_token* stop_ = nullptr;
  os::Time expiry_time_ = os::kNever;
  Outcome on_expiry_ = Outcome::timed_out;
};

/// The outcome that ends a wait, or nullopt to keep waiting.
using AttemptResult = std::optional<Outcome>;

}  // namespace weir::protocol
