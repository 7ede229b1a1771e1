#include "os/robust_futex_list.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

namespace weir::os {
namespace {

/// The kernel may traverse the list between any two instructions. This release store pairs with
/// that traversal, which could otherwise reach a node whose `next` is not yet written.
void publish_link(robust_list*& pointer, robust_list* value) {
  std::atomic_ref{pointer}.store(value, std::memory_order_release);
}

}  // namespace

RobustFutexList::RobustFutexList(Atomic<std::uint32_t>* first_word, std::size_t word_count,
                                 Atomic<std::uint32_t>& peer_exit_futex)
    : links_(word_count) {
  const auto address = [](const void* pointer) { return reinterpret_cast<std::intptr_t>(pointer); };
  head_.list.next = &head_.list;
  head_.futex_offset = address(first_word) - address(links_.data());
  // Never dereferenced as a node: the kernel adds `futex_offset` to get `&peer_exit_futex`.
  head_.list_op_pending =
      reinterpret_cast<robust_list*>(address(&peer_exit_futex) - head_.futex_offset);
}

std::uint32_t RobustFutexList::register_list() {
  if (::syscall(SYS_set_robust_list, &head_, sizeof head_) != 0) return 0;
  return static_cast<std::uint32_t>(::gettid());
}

void RobustFutexList::unregister_list() {
  publish_link(head_.list_op_pending, nullptr);
}

bool RobustFutexList::add(std::size_t index) {
  if (size_ + 1 >= ROBUST_LIST_LIMIT) return false;
  ++size_;
  links_[index].node.next = head_.list.next;
  publish_link(head_.list.next, &links_[index].node);
  return true;
}

void RobustFutexList::remove(std::size_t index) {
  for (robust_list* node = &head_.list; node->next != &head_.list; node = node->next) {
    if (node->next == &links_[index].node) {
      publish_link(node->next, node->next->next);
      --size_;
      return;
    }
  }
}

}  // namespace weir::os
