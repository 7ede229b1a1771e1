#include "common/output.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <format>
#include <utility>

#include "base/log.hpp"
#include "common/text.hpp"

namespace weir::cli {
namespace {

/// A usage error can echo a misplaced store URL, including its password.
std::string redact_passwords(std::string_view message) {
  std::string text{message};
  for (auto offset = text.find("://"); offset != std::string::npos;
       offset = text.find("://", offset + 1)) {
    const auto colon = text.find(':', offset + 1);
    const auto end = text.rfind('@', text.find(' ', offset));
    // USER:PASSWORD is a placeholder in help text.
    if (end != std::string::npos && colon < end &&
        text.compare(offset, 17, "://USER:PASSWORD@") != 0) {
      text.replace(colon + 1, end - colon - 1, "***");
    }
  }
  constexpr std::string_view kKey = "password=";
  for (auto offset = text.find(kKey); offset != std::string::npos;
       offset = text.find(kKey, offset)) {
    offset += kKey.size();
    text.replace(offset, text.find_first_of("& ", offset) - offset, "***");
  }
  return text;
}

}  // namespace

void write_stdout(std::string_view text) {
  write_all(STDOUT_FILENO, text, "stdout");
}

void log_message(std::string_view message) noexcept {
  base::log_error(escape_text(redact_passwords(message)));
}

void write_all(int fd, std::string_view bytes, std::string_view description) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {
      pollfd writable{fd, POLLOUT, 0};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      base::throw_system_error(std::format("cannot write to {}", description));
    }
  }
}

bool is_stdout_hung_up() {
  pollfd entry{STDOUT_FILENO, 0, 0};
  return ::poll(&entry, 1, 0) > 0;
}

StreamType get_stream_type(int fd) {
  struct stat status{};
  if (::fstat(fd, &status) != 0) return StreamType::other;
  if (S_ISFIFO(status.st_mode)) return StreamType::pipe;
  if (S_ISSOCK(status.st_mode)) return StreamType::socket;
  if (S_ISREG(status.st_mode)) return StreamType::file;
  return ::isatty(fd) != 0 ? StreamType::terminal : StreamType::other;
}

bool is_color_enabled() {
  static const bool enabled = [] {
    const char* no_color = std::getenv("NO_COLOR");
    const char* term = std::getenv("TERM");
    return ::isatty(STDOUT_FILENO) != 0 && (no_color == nullptr || *no_color == '\0') &&
           term != nullptr && std::string_view{term} != "dumb";
  }();
  return enabled;
}

std::string apply_style(Style style, std::string_view text) {
  if (style == Style::plain || !is_color_enabled()) return std::string{text};
  constexpr std::array kSgrCodes{0, 1, 2, 32, 33, 31};
  return std::format("\x1b[{}m{}\x1b[0m", kSgrCodes.at(std::to_underlying(style)), text);
}

}  // namespace weir::cli
