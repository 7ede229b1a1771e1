#include "base/subprocess.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstring>
#include <format>
#include <ranges>

#include "base/blocked_signals.hpp"
#include "base/error.hpp"

namespace weir::base {
namespace {

struct ExecRequest {
  const char* executable;
  const char* directory;
  std::vector<char*> arguments;
  std::vector<char*> environment;
  std::array<int, 3> streams;
  int liveness_fd;
  int error_fd;  // Receives errno if the command cannot start.
  std::atomic<pid_t>* session_slot;
};

/// Runs in the child of vfork, so it only makes system calls.
[[noreturn]] void exec_child(const ExecRequest& request) {
  *request.session_slot = ::getpid();
  for (int signal = 1; signal < NSIG; ++signal) {
    const std::array<unsigned long, 4> default_action{};  // The kernel's struct sigaction.
    ::syscall(SYS_rt_sigaction, signal, default_action.data(), nullptr, NSIG / 8);
  }
  // Two mechanisms cover a watchdog that is killed together with the parent. When the liveness
  // pipe's last writer closes, the kernel sends SIGKILL to its owner, this process group.
  // PR_SET_PDEATHSIG reaches only this process, but works even if the command closes the pipe.
  const int liveness_fd = ::fcntl(request.liveness_fd, F_DUPFD, 10);  // Shell scripts use 0 to 9.
  bool is_ready = liveness_fd >= 0 && ::setsid() >= 0 && ::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 &&
                  ::fcntl(liveness_fd, F_SETOWN, -::getpid()) == 0 &&
                  ::fcntl(liveness_fd, F_SETSIG, SIGKILL) == 0 &&
                  ::fcntl(liveness_fd, F_SETFL, O_ASYNC) == 0 &&
                  (*request.directory == '\0' || ::chdir(request.directory) == 0);
  for (std::size_t fd = 0; fd < request.streams.size(); ++fd) {
    is_ready = is_ready && ::dup2(request.streams[fd], static_cast<int>(fd)) >= 0;
  }
  const sigset_t empty_mask{};
  ::sigprocmask(SIG_SETMASK, &empty_mask, nullptr);
  if (is_ready) ::execve(request.executable, request.arguments.data(), request.environment.data());
  const int error_number = errno;
  ::_exit(::write(request.error_fd, &error_number, sizeof error_number) > 0 ? 127 : 126);
}

/// Not posix_spawn, which cannot arm the liveness pipe before the command runs.
[[gnu::noinline]] pid_t spawn_child(const ExecRequest& request) {
  const BlockedSignals blocked;
  const pid_t pid = ::vfork();  // NOLINT(bugprone-unsafe-functions): see exec_child.
  if (pid == 0) exec_child(request);
  return pid;
}

std::vector<char*> to_c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(),
                         [](const std::string& text) { return const_cast<char*>(text.c_str()); });
  return pointers;
}

std::vector<std::string> merge_environment(const std::map<std::string, std::string>& overrides) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!overrides.contains({*entry, std::strcspn(*entry, "=")})) entries.emplace_back(*entry);
  }
  for (const auto& [name, value] : overrides) entries.push_back(std::format("{}={}", name, value));
  return entries;
}

[[noreturn]] void throw_start_error(const SubprocessOptions& options, int error_number,
                                    std::string_view cause = {}) {
  const std::string operation = std::format("cannot run {:?}", options.arguments.front());
  if (cause.empty()) throw_system_error(operation, error_number);
  throw Error{error_number == ENOENT ? ErrorCode::not_found : ErrorCode::system,
              std::format("{}: {}", operation, cause),
              {error_number, std::generic_category()}};
}

}  // namespace

std::string ExitStatus::to_string() const {
  if (signal == 0) return std::format("exited with status {}", code);
  const char* name = ::sigabbrev_np(signal);
  return name == nullptr ? std::format("was killed by signal {}", signal)
                         : std::format("was killed by SIG{}", name);
}

Subprocess::Subprocess(const SubprocessOptions& options) {
  const std::string executable = find_executable(options);
  const std::vector<std::string> environment = merge_environment(options.environment);
  Pipe error_pipe;
  const ExecRequest request{
      executable.c_str(),         options.directory.c_str(), to_c_strings(options.arguments),
      to_c_strings(environment),  options.streams,           liveness_pipe_.read_end.get(),
      error_pipe.write_end.get(), &watchdog_->reserve_slot()};
  session_slot_ = request.session_slot;
  pid_ = spawn_child(request);
  if (pid_ < 0) {
    *session_slot_ = 0;
    throw_start_error(options, errno);
  }
  if (!options.allow_background_processes) liveness_pipe_.read_end = {};

  error_pipe.write_end = {};
  int error_number = 0;
  while (::read(error_pipe.read_end.get(), &error_number, sizeof(int)) < 0 && errno == EINTR) {
  }
  if (error_number == 0) return;
  reap();
  std::string_view cause;
  if (error_number == ENOENT) cause = "its #! interpreter is missing, or it has CRLF line endings";
  if (error_number == ENOEXEC) cause = "it is not a program for this machine, or lacks a #! line";
  throw_start_error(options, error_number, cause);
}

Subprocess::~Subprocess() {
  if (status_ && liveness_pipe_.read_end.get() >= 0) {
    ::fcntl(liveness_pipe_.read_end.get(), F_SETFL, 0);  // Or closing it would kill the group.
  } else {
    ::kill(-pid_, SIGKILL);
  }
  reap();
}

void Subprocess::signal_session(int signal) const noexcept {
  base::signal_session(pid_, signal);
  if (signal != SIGKILL) base::signal_session(pid_, SIGCONT);
}

FileDescriptor Subprocess::open_pidfd() const {
  return {static_cast<int>(::syscall(SYS_pidfd_open, pid_, 0)), "cannot open a command's pidfd"};
}

ExitStatus Subprocess::wait() noexcept {
  while (!status_) {
    siginfo_t child{};
    if (::waitid(P_PID, static_cast<id_t>(pid_), &child, WEXITED | WNOWAIT) == 0) {
      status_ = child.si_code == CLD_EXITED ? ExitStatus{.code = child.si_status}
                                            : ExitStatus{.signal = child.si_status};
    } else if (errno != EINTR) {
      status_ = {.signal = SIGKILL};  // The status is lost if this program ignores SIGCHLD.
    }
  }
  return *status_;
}

void Subprocess::reap() noexcept {
  wait();
  *session_slot_ = 0;  // First, so that the watchdog never holds an id that may have been reused.
  ::waitpid(pid_, nullptr, WNOHANG);
}

std::string find_executable(const SubprocessOptions& options) {
  const std::string& name = options.arguments.front();
  const char* inherited_path = std::getenv("PATH");
  std::string search_path = inherited_path != nullptr ? inherited_path : "/usr/bin:/bin";
  if (options.environment.contains("PATH")) search_path = options.environment.at("PATH");
  if (name.contains('/') || search_path.empty()) search_path = ":";  // The working directory.
  int error_number = ENOENT;
  for (const auto directory : std::views::split(search_path, ':')) {
    const auto file = options.directory / std::string_view{directory} / name;
    std::error_code ignored;
    if (::access(file.c_str(), X_OK) != 0) {
      if (errno == EACCES && std::filesystem::exists(file, ignored)) error_number = EACCES;
    } else if (std::filesystem::is_regular_file(file, ignored)) {
      return options.directory.empty() ? file : std::filesystem::absolute(file);
    }
  }
  throw_start_error(options, error_number);
}

FileDescriptor create_input_file(std::string_view contents) {
  FileDescriptor file{::memfd_create("weir-input", MFD_CLOEXEC), "cannot create a command's stdin"};
  for (std::size_t offset = 0; offset < contents.size();) {
    const ssize_t size = ::pwrite(file.get(), &contents[offset], contents.size() - offset,
                                  static_cast<off_t>(offset));
    if (size < 0) throw_system_error("cannot write a command's stdin");
    offset += static_cast<std::size_t>(size);
  }
  return file;
}

void raise_descriptor_limit(std::size_t count) noexcept {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::clamp<rlim_t>(count, limit.rlim_cur, limit.rlim_max);
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace weir::base
