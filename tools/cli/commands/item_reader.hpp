#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace weir::cli {

/// Splits stdin into items, byte for byte. The last one needs no delimiter.
class ItemReader {
 public:
  /// Without a delimiter, all of stdin is one item.
  ItemReader(std::optional<char> delimiter, std::size_t max_item_size);

  /// Blocks for at least one item and returns all complete items, valid until the next call. The
  /// result is empty at EOF, or as soon as the next item exceeds `max_item_size`.
  std::span<const std::string_view> read_items();

  [[nodiscard]] bool found_oversized_item() const noexcept { return oversized_; }

 private:
  bool fill_buffer();
  void split_items(std::size_t scan_offset);

  std::optional<char> delimiter_;
  std::size_t max_item_size_;
  std::vector<char> buffer_;
  std::size_t start_ = 0;  // Offset of the first item not yet returned.
  std::size_t end_ = 0;    // Offset of the end of the buffered input.
  std::vector<std::string_view> items_;
  bool eof_ = false;
  bool oversized_ = false;
};

}  // namespace weir::cli
