#include <algorithm>
#include <functional>

#include "weir/policy_parts.hpp"

namespace weir::policy {

void Backlog::push_to_heap(const Item& item) {
  heap_.push_back(item);
  std::ranges::push_heap(heap_, std::greater{}, &Item::sequence);
}

void Backlog::pop_from_heap() noexcept {
  std::ranges::pop_heap(heap_, std::greater{}, &Item::sequence);
  heap_.pop_back();
}

void Backlog::grow_ring() {
  constexpr std::size_t kMinRingSize = 4;
  std::vector<Item> larger(std::max(kMinRingSize, 2 * ring_.size()));
  for (std::size_t index = 0; index != end_ - begin_; ++index) larger[index] = at(begin_ + index);
  ring_ = std::move(larger);
  end_ -= begin_;
  begin_ = 0;
}

void Backlog::reset_ring() noexcept {
  // A larger ring is freed when it empties, or every partition or type would retain its peak
  // allocation. With a much lower limit, a busy backlog would reallocate constantly.
  constexpr std::size_t kMaxIdleRingSize = 16384;
  begin_ = end_ = 0;  // The start of the ring is the most likely to be cached.
  if (ring_.size() > kMaxIdleRingSize) ring_ = std::vector<Item>{};
}

}  // namespace weir::policy
