#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <memory>

#include "base/file_descriptor.hpp"

namespace weir::base {

/// Sends `signal` to every process in `session` but the caller, including those that have changed
/// their process group, as timeout(1) does. SIGKILL also reaches processes forked during the call.
void signal_session(pid_t session, int signal) noexcept;

/// A child process that kills the registered sessions when this process dies.
class ProcessWatchdog {
 public:
  /// The process-wide instance, which runs while any caller holds it.
  [[nodiscard]] static std::shared_ptr<ProcessWatchdog> acquire();

  ProcessWatchdog();
  ProcessWatchdog(const ProcessWatchdog&) = delete;
  ProcessWatchdog& operator=(const ProcessWatchdog&) = delete;
  ~ProcessWatchdog();

  /// A slot, shared with the watchdog, in which to store a session id. Storing 0 frees it.
  [[nodiscard]] std::atomic<pid_t>& reserve_slot();
  [[nodiscard]] bool is_registered(pid_t session) const noexcept;

 private:
  using SessionTable = std::array<std::atomic<pid_t>, 16384>;
  struct Unmap {
    void operator()(SessionTable* sessions) const;
  };

  std::unique_ptr<SessionTable, Unmap> sessions_;
  FileDescriptor liveness_pipe_;  // The write end. The watchdog waits for end of file.
  pid_t pid_ = 0;
};

/// If this process is PID 1, and so inherits every orphan, starts a thread that reaps each child
/// that is not a `Subprocess`. Only for a program that waits for no other children.
void start_orphan_reaper();

}  // namespace weir::base
