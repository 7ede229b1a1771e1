#include "common/item_json.hpp"

#include <algorithm>
#include <array>
#include <boost/algorithm/hex.hpp>
#include <format>
#include <set>
#include <stdexcept>

#include "common/json.hpp"
#include "common/text.hpp"

namespace weir::cli {
namespace {

struct ItemField {
  const char* name;
  const char* hex_name;
  std::string ItemInfo::* member;

  [[nodiscard]] bool is_label() const { return member != &ItemInfo::bytes; }
};

constexpr auto kItemFields = std::to_array<ItemField>({{"id", "id_hex", &ItemInfo::id},
                                                       {"key", "key_hex", &ItemInfo::key},
                                                       {"type", "type_hex", &ItemInfo::type},
                                                       {"item", "hex", &ItemInfo::bytes}});
/// Fields of the output that the queue assigns, and that the input therefore ignores.
constexpr std::array kIgnoredFields{"sequence", "attempts", "size", "retry_in_ms", "blocked"};

template <class... Arguments>
[[noreturn]] void throw_invalid_line(std::format_string<Arguments...> format,
                                     Arguments&&... arguments) {
  throw std::invalid_argument(std::format(format, std::forward<Arguments>(arguments)...));
}

/// Omits the parser's prefix, whose line number is always 1, and its copy of the input.
std::string_view get_parse_reason(std::string_view message) {
  const std::size_t start = message.find(" - ");
  message.remove_prefix(start == std::string_view::npos ? message.find(' ') + 1 : start + 3);
  return message.substr(0, std::min(message.find("; last read"), 200UZ));
}

/// Names the likely cause if `line`, which is not valid JSON, is from a file of another layout.
std::string_view get_layout_hint(std::string_view line) {
  line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
  if (line.contains('\r')) return "; lines must end with LF or CRLF, not CR";
  return line == "{" ? "; `jq -c .` puts each object on one line" : "";
}

Json parse_object(std::string_view line) {
  // The parser would treat it as the end of the input.
  if (line.contains('\0')) {
    throw_invalid_line("has a NUL byte; JSON Lines must be UTF-8, not UTF-16 or binary");
  }
  std::set<std::string> names;
  const auto check_event = [&names](int depth, Json::parse_event_t event, const Json& value) {
    if (depth == 0 && event == Json::parse_event_t::array_start) {
      throw_invalid_line("starts a JSON array; `jq -c '.[]'` converts one to JSON Lines");
    }
    if (depth > 1) {
      throw_invalid_line(
          "has a nested array or object; each line must be one object whose "
          "\"item\" is a string, as jq's tojson gives");
    }
    if (event == Json::parse_event_t::key && !names.insert(value.get<std::string>()).second) {
      throw_invalid_line("has the field {} twice", quote_text(value.get<std::string>()));
    }
    return true;
  };
  Json object;
  try {
    object = Json::parse(line, check_event);
  } catch (const Json::parse_error& error) {
    constexpr std::size_t kPreviewSize = 20;
    throw_invalid_line("starts with {} and is not one JSON object in UTF-8: at byte {}, {}{}",
                       quote_text(line.substr(0, kPreviewSize)), error.byte,
                       get_parse_reason(error.what()), get_layout_hint(line));
  } catch (const Json::exception& error) {
    throw_invalid_line("is not valid JSON: {}", get_parse_reason(error.what()));
  }
  if (!object.is_object()) throw_invalid_line("is a JSON {}, not an object", object.type_name());
  return object;
}

/// Removes a field from `object`. A null value is the same as none.
std::optional<std::string> take_string(Json& object, const char* name, bool accepts_integer) {
  Json value = std::move(object[name]);
  object.erase(name);
  if (value.is_null()) return std::nullopt;
  if (accepts_integer && value.is_number_integer()) return value.dump();
  if (!value.is_string()) {
    throw_invalid_line("has a JSON {} in \"{}\", which must be a string", value.type_name(), name);
  }
  return std::move(value.get_ref<std::string&>());
}

std::optional<std::string> take_field(Json& object, const ItemField& field) {
  std::optional<std::string> text = take_string(object, field.name, field.is_label());
  const std::optional<std::string> hex = take_string(object, field.hex_name, false);
  if (!hex) return text;
  if (text) throw_invalid_line(R"(has both "{}" and "{}"; omit one)", field.name, field.hex_name);
  try {
    return boost::algorithm::unhex(*hex);
  } catch (const boost::algorithm::hex_decode_error&) {
    throw_invalid_line("has a \"{}\" that is not pairs of hexadecimal digits", field.hex_name);
  }
}

}  // namespace

std::string encode_hex(std::string_view bytes) {
  std::string hex;
  hex.reserve(2 * bytes.size());
  boost::algorithm::hex_lower(bytes.begin(), bytes.end(), std::back_inserter(hex));
  return hex;
}

std::string format_item_line(const ItemInfo& item) {
  Json object{{"sequence", item.sequence}, {"attempts", item.attempts}};
  if (item.retry_in) object["retry_in_ms"] = item.retry_in->count();
  if (item.blocked) object["blocked"] = true;
  for (const auto& [name, hex_name, member] : kItemFields) {
    if (is_utf8(item.*member)) {
      object[name] = item.*member;
    } else {
      object[hex_name] = encode_hex(item.*member);
    }
  }
  return object.dump(-1, ' ', /*ensure_ascii=*/true);
}

ItemInfo parse_item_line(std::string_view line) {
  Json object = parse_object(line);
  ItemInfo item;
  bool has_payload = false;
  for (const ItemField& field : kItemFields) {
    std::optional<std::string> value = take_field(object, field);
    if (!value) continue;
    if (field.is_label() && value->size() > limits::kLabel) {
      throw_invalid_line("has {} bytes in \"{}\", and the limit is {}", value->size(), field.name,
                         limits::kLabel);
    }
    has_payload |= !field.is_label();
    item.*field.member = std::move(*value);
  }
  for (const char* name : kIgnoredFields) object.erase(name);
  if (!object.empty()) {
    throw_invalid_line(R"(has the unknown field {}; the fields are "item", "id", "key" and "type")",
                       quote_text(object.begin().key()));
  }
  if (!has_payload) throw_invalid_line(R"(has no payload: set "item", or "hex" for binary data)");
  return item;
}

std::size_t get_max_line_size(std::size_t max_message) {
  constexpr std::size_t kEscapeSize = 6;  // A byte as \u00NN.
  constexpr std::size_t kSyntaxSize = 4096;
  return kEscapeSize * (max_message + 3 * limits::kLabel) + kSyntaxSize;
}

}  // namespace weir::cli
