#include "base/error.hpp"

#include <array>
#include <format>
#include <utility>

namespace weir {
namespace {

ErrorCode classify_system_error(std::error_code error) {
  switch (error.value()) {
    case ENOENT:
    case ENOTDIR:
      return ErrorCode::not_found;
    case EEXIST:
      return ErrorCode::already_exists;
    case EACCES:
    case EPERM:
    case EROFS:
      return ErrorCode::permission_denied;
    case ENOSPC:
    case EDQUOT:
    case ENOMEM:
    case EFBIG:
      return ErrorCode::no_space;
    case EMFILE:
    case ENFILE:
      return ErrorCode::limit_exceeded;
    default:
      return ErrorCode::system;
  }
}

}  // namespace

std::string_view to_string(ErrorCode code) noexcept {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"other", "invalid_argument", "invalid_state", "not_found", "already_exists",
       "permission_denied", "no_space", "message_too_large", "corrupted", "version_mismatch",
       "limit_exceeded", "busy", "removed", "refused", "policy_failed", "unavailable", "system"});
  static_assert(kNames.size() == std::to_underlying(ErrorCode::system) + 1);
  return std::to_underlying(code) < kNames.size() ? kNames[std::to_underlying(code)] : "unknown";
}

Error::Error(const std::string& operation, std::error_code system_error)
    : Error(classify_system_error(system_error), operation + ": " + system_error.message(),
            system_error) {}

PartialBatchError::PartialBatchError(const Error& cause, std::size_t count)
    : Error(cause.code(),
            std::format("{} (the first {} items of the batch were admitted)", cause.what(), count),
            cause.system_error()),
      count_(count) {}

void base::throw_system_error(const std::string& operation, int error_number) {
  throw Error{operation, std::error_code{error_number, std::generic_category()}};
}

std::string base::describe_current_exception() {
  try {
    throw;
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an exception that is not a std::exception";
  }
}

}  // namespace weir
