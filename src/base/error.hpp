#pragma once

#include <cerrno>
#include <string>

#include "weir/error.hpp"

namespace weir::base {

/// Throws an `Error` for a failed system call. `operation` reads like "cannot open /etc/x".
[[noreturn]] void throw_system_error(const std::string& operation, int error_number = errno);

/// The message of the exception that is being handled.
[[nodiscard]] std::string describe_current_exception();

}  // namespace weir::base
