#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "weir/detail/label_index.hpp"

namespace weir::detail {

/// `table[index]`, after resizing `table` if `index` is out of range.
template <class T>
T& get_or_grow(std::vector<T>& table, std::size_t index) {
  if (index >= table.size()) table.resize(index + 1);
  return table[index];
}

/// The index of an unused element: one from `free_list`, which is not reset, or else a new one.
template <class T>
std::uint32_t allocate_index(std::vector<T>& table, std::vector<std::uint32_t>& free_list) {
  if (free_list.empty()) {
    table.emplace_back();
    return static_cast<std::uint32_t>(table.size() - 1);
  }
  const std::uint32_t index = free_list.back();
  free_list.pop_back();
  return index;
}

/// The index in `table` that `labels` maps `label` to. Allocates one if `label` is absent.
template <class T>
std::uint32_t find_or_allocate_index(LabelIndex& labels, std::string_view label,
                                     std::vector<T>& table, std::vector<std::uint32_t>& free_list) {
  std::uint32_t index = labels.find(label);
  if (index != LabelIndex::kNotFound) return index;
  labels.insert(label, index = allocate_index(table, free_list));
  return index;
}

}  // namespace weir::detail
