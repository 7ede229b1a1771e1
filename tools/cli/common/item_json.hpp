#pragma once

// The format of --jsonl. The payload is the field "item", and the labels are "id", "key" and
// "type". A value that is not UTF-8 is in "hex", "id_hex", "key_hex" or "type_hex" instead.

#include <cstddef>
#include <string>
#include <string_view>

#include "weir/info.hpp"

namespace weir::cli {

[[nodiscard]] std::string encode_hex(std::string_view bytes);

/// One line of ASCII, without the newline.
[[nodiscard]] std::string format_item_line(const ItemInfo& item);

/// Sets only `bytes` and the labels. Throws `std::invalid_argument` with a predicate for the line,
/// such as "has no field ...".
[[nodiscard]] ItemInfo parse_item_line(std::string_view line);

/// An upper bound on the line of an item of `max_message` bytes.
[[nodiscard]] std::size_t get_max_line_size(std::size_t max_message);

}  // namespace weir::cli
