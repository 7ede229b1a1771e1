#include "common/command_error.hpp"

#include <filesystem>
#include <format>

#include "weir/queue.hpp"

namespace weir::cli {
namespace {

/// A code does not identify the failed resource, so each hint also checks the queue's state.
std::string get_hint(const Error& error, const std::string& name) {
  std::error_code ignored;
  if (!std::filesystem::exists(queue_directory() / name, ignored)) {
    return error.code() == ErrorCode::not_found ? "see `weir ls` and `weir create --help`" : "";
  }
  switch (error.code()) {
    case ErrorCode::corrupted:
    case ErrorCode::version_mismatch:
      return std::format("`weir rm --force {}` removes the queue", name);
    case ErrorCode::no_space:
    case ErrorCode::limit_exceeded:
      if (error.system_error()) return "";
      if (Queue::open(name).info({.items = 0}).dead_letters > 0) {
        return std::format("`weir dead {}` lists, requeues or purges the dead letters", name);
      }
      [[fallthrough]];
    case ErrorCode::already_exists:
      return std::format(
          "`weir info {0}` shows the current values, and `weir resize {0}` changes the queue's",
          name);
    case ErrorCode::message_too_large:
      return std::format("`weir resize {} --max-message SIZE` raises the limit", name);
    case ErrorCode::busy:
    case ErrorCode::refused:
      (void)Queue::open(name);  // Throws for a file of an older format, as `weir info` would.
      return std::format("`weir info {}` shows the queue's peers and unsettled items", name);
    default:
      return "";
  }
}

}  // namespace

std::string format_queue_error(const Error& error, const std::string& queue_name) {
  try {
    const std::string hint = get_hint(error, queue_name);
    return hint.empty() ? error.what() : std::format("{}; {}", error.what(), hint);
  } catch (const Error&) {  // A failure to inspect the queue must not replace `error`.
    return error.what();
  }
}

}  // namespace weir::cli
