#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace weir::protocol {

/// A process-private ring buffer of trivial values, which allocates only in `reserve`.
template <class T>
class Fifo {
 public:
  [[nodiscard]] bool empty() const { return pop_count_ == push_count_; }
  [[nodiscard]] std::size_t size() const { return push_count_ - pop_count_; }
  /// Running totals of the values added at the back and removed at the front.
  [[nodiscard]] std::uint64_t push_count() const { return push_count_; }
  [[nodiscard]] std::uint64_t pop_count() const { return pop_count_; }

  [[nodiscard]] const T& operator[](std::size_t index) const {
    return values_[(pop_count_ + index) & mask_];
  }
  /// The values at the front that are contiguous in memory.
  [[nodiscard]] std::span<const T> front_run() const {
    return {&(*this)[0], std::min(size(), mask_ + 1 - (pop_count_ & mask_))};
  }

  void push_back(const T& value) { values_[push_count_++ & mask_] = value; }
  T pop_front() { return values_[pop_count_++ & mask_]; }
  void drop_front(std::size_t count) { pop_count_ += count; }
  /// Removes `count` values starting at `index`.
  void erase(std::size_t index, std::size_t count) {
    push_count_ -= count;
    for (std::uint64_t target = pop_count_ + index; target != push_count_; ++target) {
      values_[target & mask_] = values_[(target + count) & mask_];
    }
  }

  /// Contiguous storage at the back. Write a reserved prefix of it, then call `commit_back`.
  [[nodiscard]] std::span<T> back_storage() {
    return {&values_[push_count_ & mask_], mask_ + 1 - (push_count_ & mask_)};
  }
  void commit_back(std::size_t count) { push_count_ += count; }

  /// Ensures capacity for `count` more values.
  void reserve(std::size_t count) {
    if (size() + count > mask_) grow(std::bit_ceil(size() + count + 1));
  }

 private:
  [[gnu::noinline]] void grow(std::size_t capacity) {
    std::vector<T> larger(capacity);
    for (std::uint64_t i = pop_count_; i != push_count_; ++i) {
      larger[i & (capacity - 1)] = values_[i & mask_];
    }
    values_ = std::move(larger);
    mask_ = capacity - 1;
  }

  std::vector<T> values_;
  std::uint64_t mask_ = 0;
  std::uint64_t pop_count_ = 0;
  std::uint64_t push_count_ = 0;
};

}  // namespace weir::protocol
