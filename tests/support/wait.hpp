#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <string>

namespace weir::test {

/// The timeout of every wait in a test. Only a failing test reaches it.
inline constexpr std::chrono::seconds kTestTimeout{30};

/// Polls until `predicate` returns true. Returns false if `timeout` expires first.
[[nodiscard]] bool wait_until(const std::function<bool()>& predicate,
                              std::chrono::milliseconds timeout = kTestTimeout);

/// The state in /proc/PID/stat: R, S, T (stopped), Z (zombie), or 0 if `pid` does not exist.
[[nodiscard]] char get_process_state(pid_t pid);

/// Whether a thread, or a process's main thread, is blocked in a futex wait.
[[nodiscard]] bool is_blocked_in_futex(pid_t pid);

/// The file's contents, or an empty string if it cannot be read.
[[nodiscard]] std::string read_file(const std::string& path);

}  // namespace weir::test
