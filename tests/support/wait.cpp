#include "support/wait.hpp"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <thread>

namespace weir::test {

bool wait_until(const std::function<bool()>& predicate, std::chrono::milliseconds timeout) {
  constexpr std::chrono::microseconds kMaxInterval{5000};
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  for (std::chrono::microseconds interval{20};; interval = std::min(2 * interval, kMaxInterval)) {
    // Read the clock first, so that `predicate` is evaluated once after the deadline.
    const bool is_expired = std::chrono::steady_clock::now() > deadline;
    if (predicate()) return true;
    if (is_expired) return false;
    std::this_thread::sleep_for(interval);
  }
}

char get_process_state(pid_t pid) {
  const std::string stat = read_file("/proc/" + std::to_string(pid) + "/stat");
  const std::size_t name_end = stat.rfind(") ");
  return name_end == std::string::npos ? '\0' : stat[name_end + 2];
}

bool is_blocked_in_futex(pid_t pid) {
  return read_file("/proc/" + std::to_string(pid) + "/wchan").contains("futex");
}

std::string read_file(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

}  // namespace weir::test
