#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_descriptor.hpp"

namespace weir::test {

struct ProcessResult {
  int status = 0;  ///< The exit code, or 128 plus the signal number.
  std::string out;
  std::string err;
};

/// A child process. The destructor kills its process group, and the kernel kills it when the thread
/// that started it exits. A wait that exceeds `kTestTimeout` throws.
class Child {
 public:
  /// Runs `body` in a forked child. Its status is 0, or 1 if it threw or an expectation failed.
  [[nodiscard]] static Child fork(const std::function<void()>& body);
  /// Runs a program, looked up in `PATH`, with its standard streams piped to this handle.
  [[nodiscard]] static Child spawn(const std::vector<std::string>& argv);

  Child(Child&& other) noexcept;
  Child& operator=(Child&& other) noexcept;
  ~Child();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] bool running();

  /// Does not wait for delivery. Does nothing once the child has been reaped.
  void signal(int signal_number) const;
  /// SIGKILL. Returns once the child has been reaped.
  void kill() noexcept;
  /// SIGSTOP. Returns once every thread has stopped, or the child has exited.
  void stop() const;
  void resume() const;
  /// Waits for the child to exit, and returns `ProcessResult::status`.
  [[nodiscard]] int wait();

  // For spawned children only. `write`, `out`, `err` and `wait` read the pending output.

  void write(std::string_view input);
  void close_stdin();
  /// Closes the read end, so that the child's next write to stdout fails.
  void close_stdout();
  /// All output so far.
  [[nodiscard]] const std::string& out();
  [[nodiscard]] const std::string& err();
  /// Closes stdin and waits.
  ProcessResult finish();

 private:
  struct State {
    bool reaped = false;
    ProcessResult result{};
    base::FileDescriptor in{}, out{}, err{};
  };

  explicit Child(pid_t pid) : pid_(pid) {}
  void reap(int flags) noexcept;
  void read_output();

  pid_t pid_;
  State state_;
};

/// Runs a program to completion, with `input` as its stdin.
ProcessResult run(const std::vector<std::string>& argv, std::string_view input = {});

/// Sleeps until the process is killed. For a forked child that has reached the state under test.
[[noreturn]] void sleep_until_killed();

}  // namespace weir::test
