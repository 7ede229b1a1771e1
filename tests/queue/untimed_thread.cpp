#include "queue/untimed_thread.hpp"

#include <gtest/gtest.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <ctime>

#include "support/wait.hpp"

namespace {
thread_local std::atomic<pid_t>* waiting_thread_id = nullptr;  // Null unless the thread is untimed.

constexpr std::int64_t kPendingDeadline = -1;

// These are set while a `TimerFilter` exists.
std::atomic<const std::atomic<std::int64_t>*> latest_allowed_deadline = nullptr;
std::atomic<pid_t> filter_owner_pid = 0;

bool is_filtered(const timespec* deadline) {
  const std::atomic<std::int64_t>* latest = latest_allowed_deadline;
  if (latest == nullptr || deadline == nullptr || getpid() == filter_owner_pid) return false;
  // A woken waiter often runs before `allow_timer` has returned.
  while (*latest == kPendingDeadline) std::this_thread::yield();
  return deadline->tv_sec * 1'000'000'000 + deadline->tv_nsec > *latest;
}
}  // namespace

extern "C" long __real_syscall(long number, ...);

// The linker redirects the library's calls of syscall(2) here. On x86-64 and aarch64 Linux,
// variadic integer arguments are passed like named ones.
extern "C" long __wrap_syscall(long number, long address, long operation, long value, long timeout,
                               long address2, long mask) {
  const bool is_wait = number == SYS_futex && static_cast<int>(operation) == FUTEX_WAIT_BITSET;
  if (is_wait && is_filtered(reinterpret_cast<const timespec*>(timeout))) timeout = 0;
  if (!is_wait || waiting_thread_id == nullptr) {
    return __real_syscall(number, address, operation, value, timeout, address2, mask);
  }
  timespec deadline{};
  clock_gettime(CLOCK_MONOTONIC, &deadline);
  deadline.tv_sec += weir::test::kTestTimeout.count();
  *waiting_thread_id = gettid();
  const long result = __real_syscall(number, address, operation, value, &deadline, address2, mask);
  *waiting_thread_id = 0;
  if (result != 0 && errno == ETIMEDOUT) {
    waiting_thread_id = nullptr;
    ADD_FAILURE() << "lost wake-up: a futex wait reached kTestTimeout";
  }
  return result;
}

namespace weir::test {

UntimedThread::UntimedThread(std::function<void()> body)
    : thread_([this, run_body = std::move(body)] {
        waiting_thread_id = &waiting_thread_id_;
        run_body();
      }) {}

void UntimedThread::wait_until_blocked() const {
  EXPECT_TRUE(wait_until([this] {
    const pid_t thread_id = waiting_thread_id_;
    return testing::Test::HasFailure() || (thread_id != 0 && is_blocked_in_futex(thread_id));
  }));
}

void UntimedThread::send_signal(int signal_number) {
  EXPECT_EQ(pthread_kill(thread_.native_handle(), signal_number), 0);
}

TimerFilter::TimerFilter() {
  filter_owner_pid = getpid();
  latest_allowed_deadline = &*latest_deadline_;
}

TimerFilter::~TimerFilter() {
  latest_allowed_deadline = nullptr;
}

void TimerFilter::allow_timer(std::chrono::milliseconds delay,
                              const std::function<void()>& start_timer) const {
  constexpr std::chrono::milliseconds kResolution{1};  // A retry time is rounded up to this.
  *latest_deadline_ = kPendingDeadline;
  start_timer();
  const auto deadline = std::chrono::steady_clock::now() + delay + kResolution;
  *latest_deadline_ = std::chrono::nanoseconds{deadline.time_since_epoch()}.count();
}

}  // namespace weir::test
