#include "os/host.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <ctime>

namespace weir::os {

Time now() noexcept {
  return std::chrono::steady_clock::now().time_since_epoch();
}

Time coarse_now() noexcept {
  timespec time{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds{time.tv_sec} + Time{time.tv_nsec};
}

bool futex_wait(const Atomic<std::uint32_t>& word, std::uint32_t expected, Time deadline,
                std::uint32_t bitset) noexcept {
  // FUTEX_WAIT_BITSET takes an absolute CLOCK_MONOTONIC time, so a retry cannot extend the timeout.
  const auto seconds = std::chrono::floor<std::chrono::seconds>(deadline);
  const timespec timeout{.tv_sec = seconds.count(), .tv_nsec = (deadline - seconds).count()};
  return ::syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, expected,
                   deadline == kNever ? nullptr : &timeout, nullptr, bitset) != 0 &&
         errno == EINTR;
}

void futex_wake(const Atomic<std::uint32_t>& word, std::uint32_t bitset) noexcept {
  ::syscall(SYS_futex, &word, FUTEX_WAKE_BITSET, INT_MAX, nullptr, nullptr, bitset);
}

}  // namespace weir::os
