#pragma once

// Arms a consumer's futex for another thread to sleep on, which is how `Consumer::fd` works.

#include <optional>

#include "protocol/termination.hpp"

namespace weir::protocol {

class ReadinessWatcher {
 public:
  explicit ReadinessWatcher(Fetcher& fetcher) : fetcher_(fetcher) {}

  /// Returns nothing if a pop has something to report already. Otherwise arms the futex, and
  /// returns the value of `get_activity` that means no change.
  std::optional<u64> arm();
  /// After `arm`: when the first delayed item is due, or `os::kNever`. No wake-up marks that.
  [[nodiscard]] os::Time get_due_time() const {
    return fetcher_.has_demand() ? fetcher_.requeued().next_due_time() : os::kNever;
  }
  /// For a pop that is about to sleep on the futex itself.
  void disarm() {
    if (std::exchange(armed_, false)) disarm_waiter(fetcher_.queue(), fetcher_.self().slot());
  }
  /// Whether `arm` has been called since the last `disarm`.
  [[nodiscard]] bool is_armed() const { return armed_; }

  /// For any thread. It changes when a pop may have something to report, so a periodic comparison
  /// recovers a missed wake-up.
  [[nodiscard]] u64 get_activity() const;

 private:
  Fetcher& fetcher_;
  bool armed_ = false;
};

}  // namespace weir::protocol
