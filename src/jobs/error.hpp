#pragma once

#include <format>

#include "base/error.hpp"

namespace weir::jobs {

template <class... Args>
[[noreturn]] void throw_error(ErrorCode code, std::format_string<Args...> format, Args&&... args) {
  throw Error{code, std::format(format, std::forward<Args>(args)...)};
}

}  // namespace weir::jobs
