#pragma once

// The kernel services that the protocol uses. The model checker links its own definitions.

#include <chrono>

#include "weir/detail/atomic.hpp"

namespace weir::os {

/// CLOCK_MONOTONIC time, so that setting the wall clock affects no timeout.
using Time = std::chrono::nanoseconds;
inline constexpr Time kNever = Time::max();
[[nodiscard]] Time now() noexcept;
/// `now()` as of the last scheduler tick, up to 10 ms ago. It is several times faster.
[[nodiscard]] Time coarse_now() noexcept;

inline constexpr std::uint32_t kFutexBitsetAny = ~std::uint32_t{0};

/// Blocks if `word` equals `expected`, until `deadline` or a wake whose bitset intersects `bitset`.
/// May return spuriously. Returns true if a signal interrupted the wait.
bool futex_wait(const Atomic<std::uint32_t>& word, std::uint32_t expected, Time deadline,
                std::uint32_t bitset = kFutexBitsetAny) noexcept;
/// Wakes every thread, in any process, that waits on `word` with an intersecting bitset.
void futex_wake(const Atomic<std::uint32_t>& word, std::uint32_t bitset = kFutexBitsetAny) noexcept;

/// Queries the kernel about one queue file. Each query costs a system call.
class LivenessProbe {
 public:
  LivenessProbe() = default;
  LivenessProbe(const LivenessProbe&) = delete;
  LivenessProbe& operator=(const LivenessProbe&) = delete;
  virtual ~LivenessProbe() = default;

  /// Returns false only if no thread of the peer with this `generation` can run again.
  [[nodiscard]] virtual bool is_alive(std::uint32_t generation) const = 0;
  [[nodiscard]] virtual bool is_unlinked() const = 0;
};

}  // namespace weir::os
