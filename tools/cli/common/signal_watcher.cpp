#include "common/signal_watcher.hpp"

#include <sys/signalfd.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace weir::cli {
namespace {

int open_signal_fd() {
  sigset_t mask;
  sigemptyset(&mask);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    struct sigaction inherited{};
    sigaction(signal, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) sigaddset(&mask, signal);
  }
  pthread_sigmask(SIG_BLOCK, &mask, nullptr);
  return signalfd(-1, &mask, SFD_CLOEXEC | SFD_NONBLOCK);
}

}  // namespace

SignalWatcher::SignalWatcher(bool watch_stdout)
    : signal_fd_(open_signal_fd(), "cannot create a signalfd"),
      thread_([=, this](const std::stop_token& shutdown) { run(shutdown, watch_stdout); }) {}

int SignalWatcher::read_signals() {
  const std::lock_guard lock{mutex_};
  signalfd_siginfo signal{};
  while (::read(signal_fd_.get(), &signal, sizeof signal) > 0) {
    if (first_signal_ == 0) {
      first_signal_ = static_cast<int>(signal.ssi_signo);
      request_stop();
    } else {
      force_stop_.request_stop();
    }
  }
  return first_signal_;
}

void SignalWatcher::reraise_signal() {
  const int signal = read_signals();
  if (signal == 0) return;
  sigset_t mask;
  sigemptyset(&mask);
  sigaddset(&mask, signal);
  pthread_sigmask(SIG_UNBLOCK, &mask, nullptr);
  std::raise(signal);
  ::_exit(128 + signal);  // The kernel ignores the signal if this is a container's PID 1.
}

void SignalWatcher::run(const std::stop_token& shutdown, bool watch_stdout) {
  const std::stop_callback on_shutdown{shutdown, [this] { shutdown_event_.notify(); }};
  std::array entries{base::make_read_poll(shutdown_event_.fd()),
                     base::make_read_poll(signal_fd_.get()),
                     pollfd{watch_stdout ? STDOUT_FILENO : -1, 0, 0}};
  auto& [shutdown_entry, signal_entry, stdout_entry] = entries;
  while (shutdown_entry.revents == 0) {
    if (::poll(entries.data(), entries.size(), -1) < 0) continue;
    if (signal_entry.revents != 0) read_signals();
    if (stdout_entry.revents != 0) {
      stdout_entry.fd = -1;
      request_stop();
    }
  }
}

void SignalWatcher::request_stop() {
  stop_.request_stop();
  stop_event_.notify();
}

}  // namespace weir::cli
