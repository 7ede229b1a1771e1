#pragma once

#include "common/item_format.hpp"
#include "common/item_json.hpp"
#include "inspect/info_json.hpp"

namespace weir::cli {

/// The options and output shared by `peek` and `dead`.
struct ItemListing {
  struct Options {
    Option count;
    Option bytes;
    Option json;
  };

  InfoOptions options{.bytes = limits::kMessage};
  ItemFormatFlags format_flags{};
  bool json = false;

  Options declare_options(Command command, const std::string& count_help) {
    const Option count = command.add_count("-n,--count", options.items, count_help);
    const Option bytes = command.add_size("--bytes", options.bytes, "Maximum bytes shown per item");
    const auto [nul, jsonl] =
        format_flags.declare_options(command, "Print exact bytes, each item ended by NUL");
    jsonl.excludes(bytes);  // `push --jsonl` could not detect a truncated item.
    return {count, bytes, command.add_json_flag(json).excludes(nul).excludes(jsonl)};
  }

  void print_items(const std::vector<ItemInfo>& items) const {
    if (json) {
      Json array = Json::array();
      for (const ItemInfo& item : items) array.push_back(to_json(item));
      return print_json(array);
    }
    std::string text;
    for (const ItemInfo& item : items) text += format_item(item);
    write_stdout(text);
  }

  /// Includes the delimiter. Throws if -0 cannot represent `item`.
  [[nodiscard]] std::string format_item(const ItemInfo& item) const {
    const ItemFormat format = format_flags.format();
    if (format == ItemFormat::jsonl) return format_item_line(item) + '\n';
    if (format == ItemFormat::lines) return escape_text(item.bytes) + '\n';
    if (!item.bytes.contains('\0')) return item.bytes + '\0';
    throw CommandError(ExitCode::error, format_delimiter_error(item.sequence, format));
  }
};

}  // namespace weir::cli
