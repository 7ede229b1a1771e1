#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace weir::cli {

/// Unlike `std::print`, this is unbuffered and waits on a non-blocking stdout. Throws on failure.
void write_stdout(std::string_view text);
/// Writes "weir: `message`" to stderr as one line, escaped and with passwords redacted.
void log_message(std::string_view message) noexcept;

/// Writes all of `bytes` to `fd`, or throws an `Error` that names `description`.
void write_all(int fd, std::string_view bytes, std::string_view description);
/// Whether stdout is a pipe, socket or terminal whose other end is closed.
[[nodiscard]] bool is_stdout_hung_up();

enum class StreamType : std::uint8_t { pipe, socket, terminal, file, other };
[[nodiscard]] StreamType get_stream_type(int fd);

enum class Style : std::uint8_t { plain, heading, dim, ok, warning, error };

/// Whether stdout is a color terminal and NO_COLOR is unset.
[[nodiscard]] bool is_color_enabled();
/// Wraps `text` in the ANSI escape sequences for `style` if `is_color_enabled()`.
[[nodiscard]] std::string apply_style(Style style, std::string_view text);

}  // namespace weir::cli
