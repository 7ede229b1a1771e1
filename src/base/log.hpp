#pragma once

#include <string>
#include <string_view>

namespace weir::base {

/// `text` with every byte other than printable ASCII as `\xNN`, so that it cannot control a
/// terminal.
[[nodiscard]] std::string escape_unprintable(std::string_view text);

/// Writes "weir: `line`" to stderr, for an error that has no caller to be thrown to.
void log_error(std::string_view line);

}  // namespace weir::base
