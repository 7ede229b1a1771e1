#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace weir::cli {

/// Replaces control characters, bidirectional overrides and invalid UTF-8 with \n, \t, \r or \xNN.
/// Unlike `base::escape_unprintable`, it preserves printable non-ASCII characters.
[[nodiscard]] std::string escape_text(std::string_view bytes);
/// `escape_text` in double quotes, with quotes and backslashes also escaped.
[[nodiscard]] std::string quote_text(std::string_view bytes);
[[nodiscard]] bool is_utf8(std::string_view bytes);

/// The width of escaped `text` in terminal columns.
[[nodiscard]] std::size_t get_display_width(std::string_view text);
/// Pads or truncates escaped `text` to exactly `width` columns.
[[nodiscard]] std::string fit_to_width(std::string_view text, std::size_t width);

[[nodiscard]] std::string join_strings(const std::vector<std::string>& parts,
                                       std::string_view separator);

/// Escapes every cell and aligns the columns. The first row is the header.
[[nodiscard]] std::string format_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace weir::cli
