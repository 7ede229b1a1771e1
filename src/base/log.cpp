#include "base/log.hpp"

#include <cstdio>
#include <format>

namespace weir::base {

std::string escape_unprintable(std::string_view text) {
  std::string escaped;
  for (const char character : text) {
    if (character >= ' ' && character <= '~') {
      escaped += character;
    } else {
      escaped += std::format("\\x{:02x}", static_cast<unsigned char>(character));
    }
  }
  return escaped;
}

void log_error(std::string_view line) {
  // One call, so that lines from several threads do not interleave. Not std::println, which throws
  // if stderr is closed.
  std::fputs(std::format("weir: {}\n", line).c_str(), stderr);
}

}  // namespace weir::base
