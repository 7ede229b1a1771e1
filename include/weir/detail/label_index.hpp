#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "weir/detail/toolchain.hpp"

namespace weir::detail {

/// A hash map from labels to integers, with open addressing and linear probing. A lookup follows no
/// pointer and compares no string, so it is several times faster than `std::unordered_map`'s.
class LabelIndex {
 public:
  static constexpr std::uint32_t kNotFound = ~std::uint32_t{0};

  [[nodiscard]] std::uint32_t find(std::string_view label) const;
  /// `label` must be absent.
  void insert(std::string_view label, std::uint32_t value);
  /// `label` must be present.
  void erase(std::string_view label);

 private:
  // `head` and `tail` hold a label of up to 16 bytes, or the 128-bit hash of a longer one.
  struct Entry {
    std::uint64_t head = 0;
    std::uint64_t tail = 0;
    std::uint32_t size = 0;
    std::uint32_t value = kNotFound;
  };

  [[nodiscard]] static Entry make_key(std::string_view label);
  [[nodiscard]] std::size_t get_bucket_index(const Entry& key) const;
  /// The index of the entry for `key`, or of the empty entry that ends its probe sequence.
  [[nodiscard]] std::size_t find_index(const Entry& key) const;

  std::vector<Entry> entries_ = std::vector<Entry>(8);  // A power of two; load factor <= 1/4.
  std::size_t mask_ = 7;
  std::size_t size_ = 0;
};

}  // namespace weir::detail
