#pragma once

// The part of a consumer that the inline pop and ack use.

#include <atomic>
#include <cstdint>

#include "weir/detail/delivery_cursor.hpp"

namespace weir::detail {

/// Identifies the calling thread. Compilers assume that the builtin is constant within a function,
/// which is false in a coroutine or a fiber.
inline const void* get_thread_pointer() noexcept {
  const void* pointer = nullptr;
#if defined(__x86_64__)
  asm volatile("{movq %%fs:0, %0|mov %0, qword ptr fs:0}" : "=r"(pointer));
#elif defined(__aarch64__)
  asm volatile("mrs %0, tpidr_el0" : "=r"(pointer));
#else
  pointer = __builtin_thread_pointer();
#endif
  return pointer;
}

/// A consumer's cursor, and the owner thread's half of its `BiasedRefCount`.
struct ConsumerFastPath : protocol::DeliveryCursor {
  [[nodiscard]] bool is_owner_thread() const noexcept {
    return owner_thread.load(std::memory_order_relaxed) == get_thread_pointer();
  }
  /// For the owner thread, after `count` acks. Another thread may then destroy this object: the
  /// store pairs with the load in `BiasedRefCount::is_zero`.
  [[gnu::always_inline]] void finish_owner_acks(std::uint64_t count) noexcept {
    finish_acks();
    owner_release_count->store(owner_release_count->load(std::memory_order_relaxed) + count,
                               std::memory_order_release);
  }

  std::atomic<std::uint64_t>* owner_release_count = nullptr;
  std::atomic<const void*> owner_thread{nullptr};  // Null disables the inline ack.
};

}  // namespace weir::detail
