#include "os/futex_thread.hpp"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <memory>
#include <utility>

#include "weir/error.hpp"

namespace weir::os {

std::thread start_thread(std::function<void()> body) try {
  // The new thread inherits this mask, so it cannot receive a signal even while it starts.
  sigset_t all_signals;
  sigset_t previous_mask;
  ::sigfillset(&all_signals);
  ::pthread_sigmask(SIG_SETMASK, &all_signals, &previous_mask);
  const auto restore = [](sigset_t* mask) { ::pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> mask_guard{&previous_mask};
  return std::thread{std::move(body)};
} catch (const std::system_error& error) {
  throw Error{"cannot start a thread", error.code()};
}

FutexThread::FutexThread(const char* name, const Atomic<std::uint32_t>& word,
                         std::function<void(FutexThread&)> body)
    : word_(word), bitset_(std::uint32_t{1} << (::getpid() % 32)) {
  thread_ = start_thread([this, name, run = std::move(body)] {
    ::pthread_setname_np(::pthread_self(), name);
    run(*this);
  });
}

FutexThread::~FutexThread() {
  stopping_.store(true);
  // `word_` is not ours to change, so a wake can precede the futex_wait and be lost. Repeat it.
  while (waiting_.load()) {
    futex_wake(word_, bitset_);
    if (waiting_.load()) std::this_thread::sleep_for(std::chrono::microseconds{1});
  }
  thread_.join();
}

void FutexThread::wait(std::uint32_t expected, Time deadline) {
  // Store then load, as in the destructor: one of the two threads observes the other's flag.
  waiting_.store(true);
  if (!stopping_.load()) futex_wait(word_, expected, deadline, bitset_);
  waiting_.store(false);
}

}  // namespace weir::os
