#pragma once

#include <stdexcept>
#include <string>

#include "weir/error.hpp"

namespace weir::cli {

enum class ExitCode : int { success = 0, error = 1, usage = 2, timed_out = 3, closed = 4 };

/// Terminates the command with one line on stderr. Any other exception gives `ExitCode::error`.
class CommandError : public std::runtime_error {
 public:
  CommandError(ExitCode exit_code, const std::string& message)
      : std::runtime_error(message), exit_code_(exit_code) {}
  [[nodiscard]] ExitCode exit_code() const noexcept { return exit_code_; }

 private:
  ExitCode exit_code_;
};

/// The message of a library error on `queue_name`, with a command-line hint for its code.
[[nodiscard]] std::string format_queue_error(const Error& error, const std::string& queue_name);

}  // namespace weir::cli
