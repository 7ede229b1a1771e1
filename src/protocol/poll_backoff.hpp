#pragma once

#include <utility>

#include "protocol/common.hpp"

namespace weir::protocol {

/// Delays polling so that the consumer does not contend for cache lines that the producer is
/// writing, which can cut throughput to a tenth. A delay of a few microseconds prevents that, but
/// only adds latency to other traffic. So the rate is measured periodically with and without the
/// delay, which stays enabled only while it raises the rate.
class AdaptivePollBackoff {
 public:
  explicit AdaptivePollBackoff(u64 capacity)
      : pause_count_(os::kSpinEnabled && capacity >= 64 ? std::min<u64>(capacity / 8, 128) : 0) {}

  /// Call when the consumer has emptied the queue. `fetched_count` is its total so far.
  void back_off(u64 fetched_count) {
    const u64 run_length = fetched_count - fetched_count_;
    if (run_length == 0 || pause_count_ == 0) return;
    fetched_count_ = fetched_count;
    // Long runs indicate a busy producer, so they shorten the disabled phase.
    remaining_ -= phase_ == kDisabled ? std::min(remaining_, run_length * (run_length / 4 + 1)) : 1;
    if (remaining_ == 0) advance_phase();
    if (phase_ >= kTrial) pause();
  }

 private:
  /// A phase's length is counted in calls of `back_off`. kTrial and kEnabled pause.
  enum Phase : std::uint8_t { kDisabled, kBaseline, kTrial, kEnabled };
  static constexpr u32 kBaselineLength = 32;
  static constexpr u32 kTrialLength = 4;
  static constexpr u32 kEnabledLength = 256;
  static constexpr u32 kMaxDisabledLength = 32768;

  [[gnu::noinline]] void advance_phase() {
    constexpr double kMinSpeedup = 1.2;
    const os::Time now = os::now();
    const os::Time elapsed = now - std::exchange(phase_start_time_, now) + os::Time{1};
    const double rate =
        static_cast<double>(fetched_count_ - std::exchange(phase_start_count_, fetched_count_)) /
        static_cast<double>(elapsed.count());
    const auto start_phase = [this](Phase phase, u32 length) {
      phase_ = phase;
      remaining_ = length;
    };
    if (phase_ == kBaseline) {
      baseline_rate_ = rate;
      start_phase(kTrial, kTrialLength);
    } else if (phase_ != kTrial) {
      start_phase(kBaseline, kBaselineLength);
    } else if (rate > kMinSpeedup * baseline_rate_) {
      disabled_length_ = 0;
      start_phase(kEnabled, kEnabledLength);
    } else {
      disabled_length_ = std::min(4 * disabled_length_ + kBaselineLength, kMaxDisabledLength);
      start_phase(kDisabled, disabled_length_);
    }
  }

  [[gnu::noinline]] void pause() const {
    for (u64 i = 0; i < pause_count_; ++i) os::cpu_relax();
  }

  u64 pause_count_;
  u64 fetched_count_ = 0;
  u64 remaining_ = kBaselineLength;
  Phase phase_ = kDisabled;
  u32 disabled_length_ = 0;
  u64 phase_start_count_ = 0;
  os::Time phase_start_time_{};
  double baseline_rate_ = 0;
};

}  // namespace weir::protocol
