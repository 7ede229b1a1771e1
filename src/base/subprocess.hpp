#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/process_watchdog.hpp"

namespace weir::base {

struct SubprocessOptions {
  std::vector<std::string> arguments{};  ///< The first is looked up in PATH. No shell is used.
  std::map<std::string, std::string> environment{};  ///< Overrides this process's variables.
  std::filesystem::path directory{};                 ///< The working directory. Empty inherits it.
  std::array<int, 3> streams{STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO};
  /// Whether the rest of its process group may go on running after it has exited.
  bool allow_background_processes = false;
};

struct ExitStatus {
  int code = 0;    ///< The exit code, if `signal` is 0.
  int signal = 0;  ///< The signal that terminated the process, or 0.

  [[nodiscard]] bool is_success() const noexcept { return code == 0 && signal == 0; }
  /// "exited with status 3" or "was killed by SIGSEGV".
  [[nodiscard]] std::string to_string() const;
};

/// A command in its own session, with default signal dispositions. If this process dies, the whole
/// session is killed. The thread that constructs it must outlive it (see PR_SET_PDEATHSIG).
class Subprocess {
 public:
  /// Throws an `Error` with the system's error if the command cannot start.
  explicit Subprocess(const SubprocessOptions& options);
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  /// Kills its process group and reaps it. Only then can its id be reused.
  ~Subprocess();

  /// Sends `signal` to its whole session, and resumes any stopped process so that it can handle
  /// the signal. Any thread may call this, also during and after `wait`.
  void signal_session(int signal) const noexcept;
  /// The id of the process, its group and its session.
  [[nodiscard]] pid_t pid() const noexcept { return pid_; }
  /// A descriptor that becomes readable when the command exits.
  [[nodiscard]] FileDescriptor open_pidfd() const;
  /// Waits for the command to exit.
  ExitStatus wait() noexcept;

 private:
  void reap() noexcept;

  std::shared_ptr<ProcessWatchdog> watchdog_ = ProcessWatchdog::acquire();
  std::atomic<pid_t>* session_slot_ = nullptr;
  pid_t pid_ = 0;
  Pipe liveness_pipe_;  // The read end stays open only with `allow_background_processes`.
  std::optional<ExitStatus> status_;
};

/// The file that `options.arguments[0]` names. Throws if it is missing or not executable.
[[nodiscard]] std::string find_executable(const SubprocessOptions& options);

/// An in-memory file for a command's stdin. Unlike a pipe, it takes `contents` of any size whether
/// or not the command reads them.
[[nodiscard]] FileDescriptor create_input_file(std::string_view contents);

/// Raises the soft limit on open descriptors to `count`, as far as the hard limit allows.
void raise_descriptor_limit(std::size_t count) noexcept;

}  // namespace weir::base
