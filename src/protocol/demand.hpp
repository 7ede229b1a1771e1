#pragma once

// A consumer's demand, as running totals of first deliveries.
//
// N1  No item is fetched from the ring or the inbox, or consumed, beyond `requested_count`. A
//     requeued item that the consumer claims lowers `requested_count` instead, even below the
//     number fetched.

#include <algorithm>

#include "protocol/common.hpp"

namespace weir::protocol {

class Demand {
 public:
  /// More than a queue can ever deliver, and far from overflow.
  static constexpr u64 kUnbounded = u64{1} << 60;

  Demand(PeerSlot& slot, const ConsumerOptions& options)
      : published_(slot.requested_count),
        manual_(options.manual),
        max_(manual_ ? 0 : std::min<u64>(options.max_demand, kUnbounded)),
        min_(std::min<u64>(options.min_demand.value_or(max_ / 2), max_)) {}

  [[nodiscard]] bool is_manual() const { return manual_; }
  /// `max_demand` and `min_demand`. Both are 0 for a manual consumer.
  [[nodiscard]] u64 max() const { return max_; }
  [[nodiscard]] u64 min() const { return min_; }

  [[nodiscard]] u64 requested_count() const { return requested_count_; }
  void set_requested_count(u64 count) { publish(requested_count_ = count); }
  /// Sets only the value that `inspect` reports.
  void publish(u64 count) const { published_.store(count, kRelaxed); }

 private:
  Atomic<u64>& published_;
  bool manual_;
  u64 max_;
  u64 min_;
  u64 requested_count_ = 0;
};

}  // namespace weir::protocol
