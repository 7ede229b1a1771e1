#pragma once

#include <format>
#include <string>

#include "common/command.hpp"

namespace weir::cli {

/// The framing of items on stdin or stdout.
enum class ItemFormat : std::uint8_t { lines, nul_delimited, jsonl };

/// The flags that select an `ItemFormat`.
class ItemFormatFlags {
 public:
  struct Options {
    Option nul;
    Option jsonl;
  };

  Options declare_options(Command command, const std::string& nul_help) {
    const Option nul = command.add_flag("-0,--null", nul_delimited_, nul_help);
    return {nul, command
                     .add_flag("--jsonl", jsonl_,
                               "A JSON object per line: any bytes, with id, key and type")
                     .excludes(nul)};
  }

  [[nodiscard]] ItemFormat format() const noexcept {
    if (jsonl_) return ItemFormat::jsonl;
    return nul_delimited_ ? ItemFormat::nul_delimited : ItemFormat::lines;
  }

 private:
  bool nul_delimited_ = false;
  bool jsonl_ = false;
};

[[nodiscard]] constexpr char get_delimiter(ItemFormat format) {
  return format == ItemFormat::nul_delimited ? '\0' : '\n';
}

/// The message for an item that a reader would split, because it contains the delimiter.
[[nodiscard]] inline std::string format_delimiter_error(std::uint64_t sequence, ItemFormat format) {
  return std::format(
      "item {} contains a {}, which is the delimiter, so it stays in the queue; use --jsonl",
      sequence, format == ItemFormat::nul_delimited ? "NUL byte" : "newline");
}

}  // namespace weir::cli
