#pragma once

// Replaces include/weir/detail/atomic.hpp, and passes every access to the model checker with its
// source location.

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <source_location>
#include <type_traits>

namespace weir::model_checker {

using Location = std::source_location;

enum class Op : std::uint8_t {
  load,
  load_unsynchronized,
  read_once,
  store,
  compare_exchange,
  fetch_add,
  fetch_or,
  fetch_and,
  fence,
  compiler_barrier,
  read_barrier,
  futex_wake
};

struct Access {
  Op op;
  std::memory_order order;
  const void* address = nullptr;
  std::size_t size = 0;
  std::uint64_t operand = 0;
  std::uint64_t expected = 0;
};

/// Runs a choice point, then executes `access`. Returns the value that it read.
std::uint64_t perform_access(const Access& access, Location location);

/// Also adds `location` to a linker section, which thus lists the sites that never execute too.
/// Every caller must be always_inline, so that `location` is a constant.
[[gnu::always_inline]] inline std::uint64_t submit(const Access& access, Location location) {
  asm(".pushsection weir_access_sites, \"a\"\n.balign 8\n.quad %c0\n.popsection"
      :
      : "i"(std::bit_cast<const void*>(location)));
  return perform_access(access, location);
}

}  // namespace weir::model_checker

#define WEIR_CALLER model_checker::Location caller = model_checker::Location::current()

namespace weir::os {

inline constexpr auto kRelaxed = std::memory_order_relaxed;
inline constexpr auto kAcquire = std::memory_order_acquire;
inline constexpr auto kRelease = std::memory_order_release;
inline constexpr auto kSeqCst = std::memory_order_seq_cst;

template <class T>
class Atomic {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  using Op = model_checker::Op;
  using Order = std::memory_order;

 public:
  [[nodiscard, gnu::always_inline]] T load(Order order = kSeqCst, WEIR_CALLER) const {
    return submit(Op::load, order, {}, {}, caller);
  }
  [[nodiscard, gnu::always_inline]] T load_unsynchronized(WEIR_CALLER) const {
    return submit(Op::load_unsynchronized, kRelaxed, {}, {}, caller);
  }
  [[gnu::always_inline]] void store(T value, Order order = kSeqCst, WEIR_CALLER) {
    submit(Op::store, order, value, {}, caller);
  }
  [[gnu::always_inline]] bool compare_exchange(T& expected, T desired, Order order = kSeqCst,
                                               WEIR_CALLER) {
    const Bits expected_bits = std::bit_cast<Bits>(expected);
    expected = submit(Op::compare_exchange, order, desired, expected, caller);
    return std::bit_cast<Bits>(expected) == expected_bits;
  }
  [[gnu::always_inline]] bool compare_and_set(T expected, T desired, Order order = kSeqCst,
                                              WEIR_CALLER) {
    return compare_exchange(expected, desired, order, caller);
  }
  [[gnu::always_inline]] T fetch_add(T amount, Order order = kSeqCst, WEIR_CALLER) {
    return submit(Op::fetch_add, order, amount, {}, caller);
  }
  [[gnu::always_inline]] T fetch_or(T mask, Order order = kSeqCst, WEIR_CALLER) {
    return submit(Op::fetch_or, order, mask, {}, caller);
  }
  [[gnu::always_inline]] T fetch_and(T mask, Order order = kSeqCst, WEIR_CALLER) {
    return submit(Op::fetch_and, order, mask, {}, caller);
  }

 private:
  [[gnu::always_inline]] T submit(Op op, Order order, T operand, T expected,
                                  model_checker::Location caller) const {
    return std::bit_cast<T>(static_cast<Bits>(
        model_checker::submit({op, order, &bits_, sizeof bits_, std::bit_cast<Bits>(operand),
                               std::bit_cast<Bits>(expected)},
                              caller)));
  }

  Bits bits_;
};

[[gnu::always_inline]] inline void fence(WEIR_CALLER) {
  model_checker::submit({model_checker::Op::fence, kSeqCst}, caller);
}
[[gnu::always_inline]] inline void compiler_barrier(WEIR_CALLER) {
  model_checker::submit({model_checker::Op::compiler_barrier, kRelaxed}, caller);
}
[[gnu::always_inline]] inline std::uint64_t read_once(const std::byte* address, WEIR_CALLER) {
  return model_checker::submit({model_checker::Op::read_once, kRelaxed, address, 8}, caller);
}
[[gnu::always_inline]] inline void read_barrier(WEIR_CALLER) {
  model_checker::submit({model_checker::Op::read_barrier, kRelaxed}, caller);
}

inline void prefetch_for_read(const void* /*address*/) {}
inline void prefetch_non_temporal(const void* /*address*/) {}
inline void prefetch_for_write(const void* /*address*/) {}
inline void cpu_relax() {}

inline constexpr bool kSpinEnabled = false;

}  // namespace weir::os

#undef WEIR_CALLER
