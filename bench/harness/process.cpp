#include "harness/process.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <print>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "weir/options.hpp"

namespace bench {
namespace {

std::array<std::size_t, 2> get_first_two_cores() {
  cpu_set_t allowed;
  check_call(sched_getaffinity(getpid(), sizeof allowed, &allowed), "sched_getaffinity");
  std::vector<std::size_t> cores;
  for (std::size_t core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  require(cores.size() >= 2, "the benchmarks need 2 cores, but the affinity mask has 1");
  return {cores[0], cores[1]};
}

void exec_command(const std::vector<std::string>& command, int input, int output, int errors) {
  if (input >= 0) check_call(dup2(input, STDIN_FILENO), "dup2");
  if (output >= 0) check_call(dup2(output, STDOUT_FILENO), "dup2");
  if (errors >= 0) check_call(dup2(errors, STDERR_FILENO), "dup2");
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& argument : command)
    arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  pin_thread(Core::either);
  check_call(execvp(arguments[0], arguments.data()), arguments[0]);
}

}  // namespace

void fail(const std::string& message) {
  throw std::runtime_error(message);
}

Nanos get_cpu_time() {
  timespec used{};
  check_call(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used), "clock_gettime");
  return std::chrono::seconds{used.tv_sec} + Nanos{used.tv_nsec};
}

void pin_thread(Core core) {
  static const auto cores = get_first_two_cores();
  cpu_set_t set;
  CPU_ZERO(&set);
  if (core != Core::second) CPU_SET(cores[0], &set);
  if (core != Core::first) CPU_SET(cores[1], &set);
  check_call(sched_setaffinity(0, sizeof set, &set), "sched_setaffinity");
}

DescriptorPair DescriptorPair::create_pipe() {
  std::array<int, 2> fds{};
  check_call(pipe2(fds.data(), O_CLOEXEC), "pipe2");
  return {{fds[0], "pipe2"}, {fds[1], "pipe2"}};
}

DescriptorPair DescriptorPair::create_socket() {
  std::array<int, 2> fds{};
  check_call(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds.data()), "socketpair");
  return {{fds[0], "socketpair"}, {fds[1], "socketpair"}};
}

Child::Child(const std::function<void()>& body) {
  std::fflush(nullptr);
  pid_ = check_call(fork(), "fork");
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body();
  } catch (const std::exception& error) {
    std::println(stderr, "weir_bench: {}", error.what());
    _exit(EXIT_FAILURE);
  }
  // Not _exit: an iceoryx client deregisters in a static destructor.
  std::exit(EXIT_SUCCESS);
}

Child::Child(const std::vector<std::string>& command, int input, int output, int errors)
    : Child([&] { exec_command(command, input, output, errors); }) {}

void Child::send_signal(int number) const {
  if (pid_ > 0) ::kill(pid_, number);
}

bool Child::try_join() {
  if (pid_ == 0) return true;
  int status = 0;
  if (check_call(waitpid(pid_, &status, WNOHANG), "waitpid") == 0) return false;
  pid_ = 0;
  if (WIFSIGNALED(status)) fail(std::format("child process died of signal {}", WTERMSIG(status)));
  if (status != 0) fail(std::format("child process exited with status {}", WEXITSTATUS(status)));
  return true;
}

void Child::join() {
  if (pid_ == 0) return;
  const FileDescriptor pidfd{static_cast<int>(syscall(SYS_pidfd_open, pid_, 0)), "pidfd_open"};
  std::array entries{weir::base::make_read_poll(pidfd.get())};
  weir::base::poll_until(entries, Clock::now() + kTestTimeout);
  if (!try_join())
    fail(std::format("timed out after {} waiting for process {}", kTestTimeout, pid_));
}

void Child::kill() {
  if (pid_ == 0) return;
  send_signal(SIGKILL);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

TempPath::TempPath() {
  static std::size_t count = 0;
  name_ = std::format("weir-bench-{}-{}", getpid(), count++);
  path_ = weir::queue_directory() / name_;
}

TempPath::~TempPath() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace bench
