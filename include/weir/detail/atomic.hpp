#pragma once

// Every access to shared memory, except a payload copy, goes through this header. The model checker
// replaces it and the definitions of src/os/host.hpp.

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "weir/detail/toolchain.hpp"

namespace weir::os {

inline constexpr auto kRelaxed = std::memory_order_relaxed;
inline constexpr auto kAcquire = std::memory_order_acquire;
inline constexpr auto kRelease = std::memory_order_release;
inline constexpr auto kSeqCst = std::memory_order_seq_cst;

/// A 32- or 64-bit word in shared memory, initially zero. Accesses default to sequential
/// consistency.
template <class T>
class Atomic {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  static_assert(sizeof(T) == sizeof(Bits) && std::atomic<Bits>::is_always_lock_free);

 public:
  [[nodiscard, gnu::always_inline]] T load(std::memory_order order = kSeqCst) const noexcept {
    return std::bit_cast<T>(__atomic_load_n(&bits_, static_cast<int>(order)));
  }
  /// A plain load of a word with no concurrent writer. The compiler removes it if it is unused.
  [[nodiscard, gnu::always_inline]] T load_unsynchronized() const noexcept {
    return std::bit_cast<T>(bits_);
  }
  [[gnu::always_inline]] void store(T value, std::memory_order order = kSeqCst) noexcept {
    __atomic_store_n(&bits_, std::bit_cast<Bits>(value), static_cast<int>(order));
  }
  /// Strong compare-and-swap. On failure, `expected` receives the current value.
  bool compare_exchange(T& expected, T desired, std::memory_order order = kSeqCst) noexcept {
    auto bits = std::bit_cast<Bits>(expected);
    const bool exchanged =
        as_atomic().compare_exchange_strong(bits, std::bit_cast<Bits>(desired), order);
    expected = std::bit_cast<T>(bits);
    return exchanged;
  }
  /// `compare_exchange` that discards the current value.
  bool compare_and_set(T expected, T desired, std::memory_order order = kSeqCst) noexcept {
    return compare_exchange(expected, desired, order);
  }

  T fetch_add(T amount, std::memory_order order = kSeqCst) noexcept {
    return as_atomic().fetch_add(amount, order);
  }
  T fetch_or(T mask, std::memory_order order = kSeqCst) noexcept {
    return as_atomic().fetch_or(mask, order);
  }
  T fetch_and(T mask, std::memory_order order = kSeqCst) noexcept {
    return as_atomic().fetch_and(mask, order);
  }

 private:
  std::atomic_ref<Bits> as_atomic() noexcept { return std::atomic_ref{bits_}; }

  alignas(Bits) Bits bits_;
};

/// A full (StoreLoad) fence.
inline void fence() noexcept {
  // Not std::atomic_thread_fence on x86: Clang makes that an mfence, at four times the cost.
#if defined(__x86_64__)
  asm volatile("{lock orq $0, -8(%%rsp)|lock or qword ptr [rsp - 8], 0}" ::: "memory", "cc");
#else
  __sync_synchronize();
#endif
}

/// Prevents reordering by the compiler, but not by the processor.
[[gnu::always_inline]] inline void compiler_barrier() noexcept {
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

/// Loads an aligned word of a record that a producer may be overwriting. The caller must validate
/// the result after `read_barrier`, or tolerate any value.
[[gnu::no_sanitize_thread]] inline std::uint64_t read_once(const std::byte* address) noexcept {
  return *reinterpret_cast<const volatile std::uint64_t*>(address);
}

/// A LoadLoad fence: orders earlier `read_once` calls before the loads that validate them.
inline void read_barrier() noexcept {
#if defined(__x86_64__)
  asm volatile("" ::: "memory");
#else
  __sync_synchronize();
#endif
}

inline void prefetch_for_read(const void* address) noexcept {
  __builtin_prefetch(address);
  asm volatile("");  // Otherwise GCC removes calls to a function that only prefetches.
}

/// For a cache line that is read once. Early eviction from this core's caches makes the producer's
/// next write to it cheaper.
inline void prefetch_non_temporal(const void* address) noexcept {
  __builtin_prefetch(address, 0, 0);
  asm volatile("");
}

inline void prefetch_for_write(const void* address) noexcept {
#if defined(__x86_64__)
  // The builtin emits a read prefetch unless the translation unit is compiled with -mprfchw.
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
  asm volatile("");
#endif
}

/// One iteration of a spin loop: tens of nanoseconds.
inline void cpu_relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// Whether a wait spins before it blocks. False under the model checker.
inline constexpr bool kSpinEnabled = true;

}  // namespace weir::os
