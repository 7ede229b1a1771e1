#include "support/child.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <format>
#include <stdexcept>
#include <utility>

#include "base/error.hpp"
#include "support/wait.hpp"

// By default, ThreadSanitizer aborts a forked child that starts a thread, as the library does.
extern "C" const char* __tsan_default_options() {
  return "die_after_fork=0";
}

namespace weir::test {
namespace {

constexpr int kSignalStatusBase = 128;
constexpr int kExecFailedStatus = 127;

pid_t fork_with_death_signal() {
  std::fflush(nullptr);
  const pid_t parent = getpid();
  const pid_t pid = ::fork();
  if (pid < 0) base::throw_system_error("fork");
  setpgid(pid, 0);  // In both processes, so that the group exists whichever runs first.
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // getppid() returns 0 if the parent is in another PID namespace.
    if (getppid() != parent && getppid() != 0) _exit(1);
  }
  return pid;
}

struct Pipe {
  base::FileDescriptor read_end, write_end;
};

Pipe create_pipe() {
  std::array<int, 2> fds{};
  if (pipe2(fds.data(), O_CLOEXEC) != 0) base::throw_system_error("pipe2");
  return {{fds[0], "pipe2"}, {fds[1], "pipe2"}};
}

base::FileDescriptor set_nonblocking(base::FileDescriptor fd) {
  fcntl(fd.get(), F_SETFL, O_NONBLOCK);
  return fd;
}

void read_available(base::FileDescriptor& fd, std::string& text) {
  std::array<char, 16384> chunk{};
  while (fd.get() >= 0) {
    const ssize_t size = read(fd.get(), chunk.data(), chunk.size());
    if (size < 0) return;
    if (size == 0) fd = {};
    text.append(chunk.data(), static_cast<std::size_t>(size));
  }
}

}  // namespace

Child Child::fork(const std::function<void()>& body) {
  const pid_t pid = fork_with_death_signal();
  if (pid != 0) return Child(pid);
  int status = 1;
  try {
    body();
    status = testing::Test::HasFailure() ? 1 : 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "child %d threw: %s\n", getpid(), error.what());
  }
  std::fflush(nullptr);
  _exit(status);
}

Child Child::spawn(const std::vector<std::string>& argv) {
  std::vector<char*> pointers;
  pointers.reserve(argv.size() + 1);
  for (const std::string& argument : argv) pointers.push_back(const_cast<char*>(argument.c_str()));
  pointers.push_back(nullptr);

  Pipe in = create_pipe();
  Pipe out = create_pipe();
  Pipe err = create_pipe();
  const pid_t pid = fork_with_death_signal();
  if (pid == 0) {
    dup2(in.read_end.get(), STDIN_FILENO);
    dup2(out.write_end.get(), STDOUT_FILENO);
    dup2(err.write_end.get(), STDERR_FILENO);
    // SIG_IGN survives exec, and a shell ignores these signals in its background jobs.
    for (const int signal_number : {SIGPIPE, SIGINT, SIGQUIT}) std::signal(signal_number, SIG_DFL);
    execvp(pointers[0], pointers.data());
    std::perror(pointers[0]);
    _exit(kExecFailedStatus);
  }
  Child child(pid);
  child.state_.in = set_nonblocking(std::move(in.write_end));
  child.state_.out = set_nonblocking(std::move(out.read_end));
  child.state_.err = set_nonblocking(std::move(err.read_end));
  return child;
}

Child::Child(Child&& other) noexcept
    : pid_(other.pid_), state_(std::exchange(other.state_, State{.reaped = true})) {}

Child& Child::operator=(Child&& other) noexcept {
  Child replaced(std::move(other));
  std::swap(pid_, replaced.pid_);
  std::swap(state_, replaced.state_);
  return *this;
}

Child::~Child() {
  if (!state_.reaped) ::kill(-pid_, SIGKILL);
  kill();
}

bool Child::running() {
  reap(WNOHANG);
  return !state_.reaped;
}

void Child::signal(int signal_number) const {
  if (!state_.reaped) ::kill(pid_, signal_number);
}

void Child::kill() noexcept {
  signal(SIGKILL);
  reap(0);
}

void Child::stop() const {
  if (state_.reaped) return;
  signal(SIGSTOP);
  siginfo_t event{};
  while (waitid(P_PID, static_cast<id_t>(pid_), &event, WSTOPPED | WEXITED | WNOWAIT) != 0) {
    if (errno != EINTR) base::throw_system_error("waitid");
  }
}

void Child::resume() const {
  signal(SIGCONT);
}

int Child::wait() {
  const bool has_exited = wait_until([this] {
    const bool alive = running();
    read_output();
    return !alive;
  });
  if (!has_exited) {
    throw std::runtime_error(std::format("child {} did not exit within {}; stderr: {}", pid_,
                                         kTestTimeout, state_.result.err));
  }
  return state_.result.status;
}

void Child::write(std::string_view input) {
  constexpr int kTimeoutMs = std::chrono::milliseconds(kTestTimeout).count();
  while (!input.empty() && state_.in.get() >= 0) {
    std::array<pollfd, 3> pipes{{{state_.in.get(), POLLOUT, 0},
                                 base::make_read_poll(state_.out.get()),
                                 base::make_read_poll(state_.err.get())}};
    if (poll(pipes.data(), pipes.size(), kTimeoutMs) == 0) {
      throw std::runtime_error(std::format("child {} read no input for {}", pid_, kTestTimeout));
    }
    read_output();
    const ssize_t size = ::write(state_.in.get(), input.data(), input.size());
    if (size >= 0) {
      input.remove_prefix(static_cast<std::size_t>(size));
    } else if (errno == EPIPE) {
      close_stdin();
    }
  }
}

void Child::close_stdin() {
  state_.in = {};
}

void Child::close_stdout() {
  state_.out = {};
}

const std::string& Child::out() {
  read_output();
  return state_.result.out;
}

const std::string& Child::err() {
  read_output();
  return state_.result.err;
}

ProcessResult Child::finish() {
  close_stdin();
  state_.result.status = wait();
  return state_.result;
}

void Child::reap(int flags) noexcept {
  if (state_.reaped) return;
  int wait_status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(pid_, &wait_status, flags)) == 0) return;
  state_.reaped = true;
  state_.result.status = WIFSIGNALED(wait_status) ? kSignalStatusBase + WTERMSIG(wait_status)
                                                  : WEXITSTATUS(wait_status);
}

void Child::read_output() {
  read_available(state_.out, state_.result.out);
  read_available(state_.err, state_.result.err);
}

ProcessResult run(const std::vector<std::string>& argv, std::string_view input) {
  Child child = Child::spawn(argv);
  child.write(input);
  return child.finish();
}

void sleep_until_killed() {
  std::fflush(nullptr);
  for (;;) pause();
}

}  // namespace weir::test
