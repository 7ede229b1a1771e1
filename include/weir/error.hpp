#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

#include "weir/detail/toolchain.hpp"

namespace weir {

/// The category of an `Error`. New codes are appended.
enum class ErrorCode : std::uint8_t {
  other,              ///< No more specific code applies.
  invalid_argument,   ///< A parameter or option is out of range, or contradicts another.
  invalid_state,      ///< The object cannot do this now: it is moved from, settled or inherited.
  not_found,          ///< The queue, store or other named resource does not exist.
  already_exists,     ///< The name is in use, or in use with different options.
  permission_denied,  ///< The operating system or the database refused access.
  no_space,           ///< The file system, the memory or the queue's memory is exhausted.
  message_too_large,  ///< An item exceeds `max_message`.
  corrupted,          ///< Stored data is not valid.
  version_mismatch,   ///< Stored data or a peer has a version that this build does not support.
  limit_exceeded,     ///< A configured or hard limit, such as `max_peers`, is reached.
  busy,               ///< Another process is using the resource.
  removed,            ///< The queue's file was deleted while in use.
  refused,            ///< The dispatcher's policy cannot serve this consumer.
  policy_failed,      ///< A dispatch policy threw an exception or violated a rule.
  unavailable,        ///< A database cannot be reached. A retry may succeed.
  system,             ///< Any other failed system call; see `Error::system_error`.
};

[[nodiscard]] std::string_view to_string(ErrorCode code) noexcept;

/// A set-up failure, a misuse or a corrupted queue. `what()` names the cause and the remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, std::error_code system_error = {})
      : std::runtime_error(message), code_(code), system_error_(system_error) {}
  /// A failed system call. Derives the code from `system_error`, and appends its text.
  Error(const std::string& operation, std::error_code system_error);
  /// An error with the code `other`.
  explicit Error(const std::string& message) : Error(ErrorCode::other, message) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }
  /// The operating system's error. It converts to false unless a system call failed.
  [[nodiscard]] std::error_code system_error() const noexcept { return system_error_; }

 private:
  ErrorCode code_;
  std::error_code system_error_;
};

/// An error that ended `Producer::push_batch` after it had admitted some items.
class PartialBatchError : public Error {
 public:
  PartialBatchError(const Error& cause, std::size_t count);

  /// How many items, from the start of the batch, were admitted.
  [[nodiscard]] std::size_t count() const noexcept { return count_; }

 private:
  std::size_t count_;
};

}  // namespace weir
