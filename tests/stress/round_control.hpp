#pragma once

// The shared memory through which the supervisor of a round directs its peers.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "stress/delivery_log.hpp"

namespace weir::stress {

/// A consumer that keeps `item` unsettled until the supervisor ends its request.
struct StuckHolder {
  Item item;
  IncarnationId incarnation;
  std::uint32_t consumer;
};

class RoundControl {
 public:
  // For the supervisor.
  void request_stuck_holder() { stuck_state_ = kRequested; }
  void release_stuck_holder() { stuck_state_ = kNone; }
  [[nodiscard]] std::optional<StuckHolder> find_stuck_holder() const {
    const std::uint64_t state = stuck_state_;
    if (state == kNone || state == kRequested) return std::nullopt;
    return StuckHolder{.item = {static_cast<std::uint32_t>(state >> 24 & 0xff),
                                static_cast<std::uint32_t>(state & 0xffffff)},
                       .incarnation = static_cast<IncarnationId>(state >> 40),
                       .consumer = static_cast<std::uint32_t>(state >> 32 & 0xff)};
  }

  // For consumers. One word holds the whole `StuckHolder`, so a kill cannot leave a part of it.
  bool try_become_stuck(const StuckHolder& holder) {
    std::uint64_t expected = kRequested;
    return stuck_state_ == kRequested &&
           stuck_state_.compare_exchange_strong(expected, std::uint64_t{holder.incarnation} << 40 |
                                                              std::uint64_t{holder.consumer} << 32 |
                                                              holder.item.producer << 24 |
                                                              holder.item.index);
  }
  [[nodiscard]] bool is_stuck(IncarnationId incarnation) const {
    return stuck_state_ >> 40 == incarnation;
  }

  /// The producers whose number is below this stop pushing.
  std::atomic<std::size_t> ending_producer_count{0};
  /// By producer: it is inside `Producer::finish`.
  std::array<std::atomic<bool>, kProducerCount> is_in_finish{};

  /// The audited consumers nack every message.
  std::atomic<bool> is_outage{false};
  /// By consumer: it has read `is_outage`, and has not finished the settlement that it chose.
  std::array<std::atomic<bool>, kConsumerCount> is_settling{};
  std::atomic<std::uint64_t> nack_count{0};

  /// With `keep_latest`: 1 plus a sequence that has been admitted.
  std::atomic<std::uint64_t> min_tail{0};

 private:
  static constexpr std::uint64_t kNone = 0;
  static constexpr std::uint64_t kRequested = 1;
  static_assert(DeliveryLog::kMaxItems <= 1 << 24);

  std::atomic<std::uint64_t> stuck_state_{kNone};
};

}  // namespace weir::stress
