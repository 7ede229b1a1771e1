#include "base/process_watchdog.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstring>
#include <format>
#include <mutex>
#include <thread>

#include "base/blocked_signals.hpp"
#include "base/error.hpp"

namespace weir::base {
namespace {

/// Calls `visit` with the id of every other process. Async-signal-safe, for use after a fork.
void for_each_process(const auto& visit) noexcept {
  const pid_t self = ::getpid();
  const int directory = ::open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  alignas(dirent64) std::array<char, 8192> buffer{};
  for (ssize_t size = 0; (size = ::getdents64(directory, buffer.data(), buffer.size())) > 0;) {
    for (const char* entry = buffer.data(); entry < buffer.data() + size;) {
      const char* name = entry + offsetof(dirent64, d_name);
      entry += reinterpret_cast<const dirent64*>(entry)->d_reclen;
      pid_t pid = 0;
      std::from_chars(name, name + std::strlen(name), pid);
      if (pid > 0 && pid != self) visit(pid);
    }
  }
  ::close(directory);
}

/// Kills the processes whose session id satisfies `matches`, and any that they fork meanwhile.
void kill_sessions(const auto& matches) noexcept {
  // Every pass finds the zombies again, so the loop ends when two passes find the same processes.
  for (std::int64_t pid_sum = 0, previous_sum = -1; pid_sum != previous_sum;) {
    previous_sum = std::exchange(pid_sum, 0);
    for_each_process([&](pid_t pid) {
      const pid_t session = ::getsid(pid);
      if (session > 0 && matches(session) && ::kill(pid, SIGKILL) == 0) pid_sum += pid;
    });
  }
}

}  // namespace

void signal_session(pid_t session, int signal) noexcept {
  // The leader's group first: that is atomic, and works without /proc.
  const bool is_group_signalled = ::getpgrp() != session && ::kill(-session, signal) == 0;
  if (signal == SIGKILL) return kill_sessions([session](pid_t other) { return other == session; });
  for_each_process([&](pid_t pid) {
    if (::getsid(pid) != session) return;
    if (!is_group_signalled || ::getpgid(pid) != session) ::kill(pid, signal);
  });
}

std::shared_ptr<ProcessWatchdog> ProcessWatchdog::acquire() {
  static std::mutex mutex;
  static std::weak_ptr<ProcessWatchdog> instance;
  const std::lock_guard lock{mutex};
  std::shared_ptr<ProcessWatchdog> watchdog = instance.lock();
  if (!watchdog) instance = watchdog = std::make_shared<ProcessWatchdog>();
  return watchdog;
}

ProcessWatchdog::ProcessWatchdog() {
  void* memory = ::mmap(nullptr, sizeof(SessionTable), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw_system_error("cannot map the watchdog's session table");
  sessions_.reset(new (memory) SessionTable{});
  Pipe pipe;
  {
    const BlockedSignals blocked;  // The child never unblocks them.
    pid_ = ::fork();
    if (pid_ < 0) throw_system_error("cannot fork the watchdog process");
    if (pid_ == 0) {
      ::setsid();  // So that it survives a SIGKILL sent to the parent's process group.
      ::prctl(PR_SET_NAME, "weir-watchdog");
      ::dup2(pipe.read_end.get(), STDIN_FILENO);
      ::closefrom(STDIN_FILENO + 1);
      for (char byte = 0; ::read(STDIN_FILENO, &byte, 1) < 0 && errno == EINTR;) {
      }
      kill_sessions([this](pid_t session) { return is_registered(session); });
      ::_exit(0);
    }
  }
  liveness_pipe_ = std::move(pipe.write_end);
}

ProcessWatchdog::~ProcessWatchdog() {
  ::kill(pid_, SIGKILL);  // Every `Subprocess` holds a reference, so no session is registered.
  while (::waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

std::atomic<pid_t>& ProcessWatchdog::reserve_slot() {
  for (std::atomic<pid_t>& slot : *sessions_) {
    if (pid_t expected = 0; slot.compare_exchange_strong(expected, -1)) return slot;
  }
  throw Error{ErrorCode::limit_exceeded,
              std::format("cannot start command: all {} watchdog session slots are in use; run "
                          "fewer commands at once",
                          sessions_->size())};
}

bool ProcessWatchdog::is_registered(pid_t session) const noexcept {
  return std::ranges::any_of(*sessions_, [session](const auto& slot) { return slot == session; });
}

void ProcessWatchdog::Unmap::operator()(SessionTable* sessions) const {
  ::munmap(sessions, sizeof(SessionTable));
}

void start_orphan_reaper() {
  if (::getpid() != 1) return;
  const BlockedSignals blocked;  // The thread inherits the mask.
  std::thread{[watchdog = ProcessWatchdog::acquire()] {
    const auto reap_if_orphan = [&watchdog](idtype_t type, pid_t pid, int flags) {
      siginfo_t child{};
      ::waitid(type, static_cast<id_t>(pid), &child, WEXITED | WNOWAIT | flags);
      return child.si_pid > 0 && !watchdog->is_registered(child.si_pid) &&
             ::waitpid(child.si_pid, nullptr, WNOHANG) > 0;
    };
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds{100})) {
      while (reap_if_orphan(P_ALL, 0, 0)) {
      }
      // P_ALL reports an exited `Subprocess` until its owner reaps it, and so hides other zombies.
      for_each_process([&](pid_t pid) { reap_if_orphan(P_PID, pid, WNOHANG); });
    }
  }}.detach();
}

}  // namespace weir::base
