#pragma once

#include <linux/futex.h>

#include <vector>

#include "weir/detail/atomic.hpp"

namespace weir::os {

/// A list that the kernel processes when its thread exits, for any reason: it sets FUTEX_OWNER_DIED
/// in each listed word that holds the thread's id, then wakes one waiter on `peer_exit_futex`.
/// Other threads of the process may still be running then, so this is a hint, not proof of death.
///
/// `peer_exit_futex` is the list's `list_op_pending`. If that word is 0, Linux 5.5 and later wake a
/// waiter and write nothing (handle_futex_death in kernel/futex/core.c).
class RobustFutexList {
 public:
  /// Bytes between futex words. The kernel finds every word at the same offset from its list node.
  static constexpr std::size_t kStride = 16;
  RobustFutexList(Atomic<std::uint32_t>* first_word, std::size_t word_count,
                  Atomic<std::uint32_t>& peer_exit_futex);

  /// Replaces glibc's list for the calling thread, which must therefore use no robust mutex.
  /// Returns the thread id to store in listed words, or 0 if set_robust_list is unavailable.
  std::uint32_t register_list();
  /// Cancels the wake on `peer_exit_futex`. The registered thread calls it before a normal exit.
  void unregister_list();

  // Any thread may call these, but not concurrently.

  /// Returns false if the list has reached ROBUST_LIST_LIMIT.
  [[nodiscard]] bool add(std::size_t index);
  void remove(std::size_t index);

 private:
  struct alignas(kStride) Link {
    robust_list node;
  };

  std::vector<Link> links_;
  robust_list_head head_{};
  std::size_t size_ = 0;
};

}  // namespace weir::os
