#include "common/text.hpp"

#include <algorithm>
#include <clocale>
#include <cwchar>
#include <format>
#include <ranges>

#include "base/log.hpp"
#include "common/output.hpp"

namespace weir::cli {
namespace {

struct Character {
  std::string_view bytes;
  bool valid = true;
  int width = 1;  // Negative if it must be escaped.
};

/// Removes the first character from `text`, decoding UTF-8 regardless of the user's locale.
Character consume_character(std::string_view& text) {
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = uselocale(utf8);
  wchar_t code = 0;
  std::mbstate_t state{};
  const std::size_t length = std::mbrtowc(&code, text.data(), text.size(), &state);
  const bool valid = length <= text.size() && code <= 0x10ffff;
  const bool is_bidi_override =
      (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  const Character character{text.substr(0, valid && length > 0 ? length : 1), valid,
                            valid && code != 0 && !is_bidi_override ? wcwidth(code) : -1};
  uselocale(previous);
  text.remove_prefix(character.bytes.size());
  return character;
}

std::string escape_character(std::string_view bytes) {
  if (bytes == "\n") return "\\n";
  if (bytes == "\r") return "\\r";
  if (bytes == "\t") return "\\t";
  return base::escape_unprintable(bytes);
}

std::string escape_text(std::string_view text, std::string_view extra_characters) {
  std::string result;
  while (!text.empty()) {
    const Character character = consume_character(text);
    if (character.width < 0) {
      result += escape_character(character.bytes);
      continue;
    }
    if (extra_characters.contains(character.bytes)) result += '\\';
    result += character.bytes;
  }
  return result;
}

std::size_t get_column_count(const Character& character) {
  return static_cast<std::size_t>(std::max(character.width, 0));
}

}  // namespace

std::string escape_text(std::string_view bytes) {
  return escape_text(bytes, "");
}

std::string quote_text(std::string_view bytes) {
  return std::format("\"{}\"", escape_text(bytes, "\"\\"));
}

bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    if (static_cast<unsigned char>(bytes.front()) < 0x80) {
      bytes.remove_prefix(1);
    } else if (!consume_character(bytes).valid) {
      return false;
    }
  }
  return true;
}

std::size_t get_display_width(std::string_view text) {
  std::size_t width = 0;
  while (!text.empty()) width += get_column_count(consume_character(text));
  return width;
}

std::string fit_to_width(std::string_view text, std::size_t width) {
  std::string result;
  while (!text.empty()) {
    const Character character = consume_character(text);
    if (get_column_count(character) > width) break;
    width -= get_column_count(character);
    result += character.bytes;
  }
  return result.append(width, ' ');
}

std::string join_strings(const std::vector<std::string>& parts, std::string_view separator) {
  return {std::from_range, parts | std::views::join_with(separator)};
}

std::string format_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], get_display_width(escape_text(row[i])));
    }
  }
  std::string result;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += fit_to_width(escape_text(row[i]), widths[i] + 2);
    line.erase(line.find_last_not_of(' ') + 1);
    result += apply_style(&row == rows.data() ? Style::heading : Style::plain, line) + "\n";
  }
  return result;
}

}  // namespace weir::cli
