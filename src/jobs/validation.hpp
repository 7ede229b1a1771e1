#pragma once

// Argument checks. Each throws an `Error` that names `parameter` and its value.

#include <string_view>

#include "error.hpp"
#include "weir/jobs/job.hpp"

namespace weir::jobs {

template <class... Args>
[[noreturn]] void throw_invalid_argument(std::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorCode::invalid_argument, format, std::forward<Args>(args)...);
}

/// For a type, tenant, unique id or limit.
void validate_name(std::string_view parameter, std::string_view name, bool is_required = false);
/// With `allow_wildcard`, the last segment may be "*".
void validate_limit(std::string_view limit, bool allow_wildcard = false);
void validate_duration(std::string_view parameter, Duration duration);
void validate_job(std::string_view type, std::string_view payload, const JobOptions& options);

}  // namespace weir::jobs
