// Tests that interpose malloc and clock_gettime, forbid system calls or exhaust descriptors. These
// conflict with the sanitizer runtimes, so sanitizer builds omit this file.

#include <dlfcn.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <ctime>
#include <thread>

#include "queue/helpers.hpp"

namespace {
thread_local std::size_t allocation_count = 0;
std::atomic<std::time_t> wall_clock_step{0};
}  // namespace

extern "C" void* __libc_malloc(std::size_t size);

extern "C" void* malloc(std::size_t size) noexcept {
  ++allocation_count;
  return __libc_malloc(size);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int clock_gettime(clockid_t clock, timespec* now) noexcept {
  static const auto real =
      reinterpret_cast<int (*)(clockid_t, timespec*)>(dlsym(RTLD_NEXT, "clock_gettime"));
  const int result = real(clock, now);
  if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) now->tv_sec += wall_clock_step;
  return result;
}

namespace weir::test {
namespace {

/// Any later system call by this thread raises SIGSYS, except exit_group, and clock_gettime, which
/// has no vDSO path on some machines.
void forbid_system_calls() {
  filter_system_calls({SYS_exit_group, SYS_clock_gettime}, SECCOMP_RET_ALLOW,
                      SECCOMP_RET_KILL_PROCESS);
}

/// Calls every push and pop variant. Returns false if one fails.
bool exercise_hot_paths(Producer& out, Consumer& in, int round) {
  static const std::string large = make_payload(5000);
  static constexpr std::array<std::string_view, 2> kPair{"a", "b"};
  const std::string id = std::to_string(round);
  Loan loan = *out.loan(100);
  bool ok = out.push("small") == Outcome::ok && out.try_push(large) == Outcome::ok &&
            out.push("x", {.timeout = 1s, .id = id, .key = "k"}) == Outcome::ok &&
            out.push_batch(kPair).count == 2 && loan.commit() == Outcome::ok;
  (*in.pop()).nack();
  (*in.pop({.timeout = 1s})).ack();
  (*in.try_pop()).ack();
  for (std::size_t remaining = 4; remaining > 0;) {
    Batch batch = *in.pop_batch(4);
    remaining -= batch.size();
    batch.ack();
  }
  return ok && in.try_pop().outcome() == Outcome::empty;
}

TEST(HotPath, MakesNoSystemCallAndNoAllocation) {
  for (const Mode mode : {Mode::shared, Mode::broadcast}) {
    for (const std::size_t demand : {1U, 64U}) {
      const Queue queue = create_queue({.memory = kMiB, .mode = mode, .backoff = 0s});
      const Counter allocated;
      Child child = Child::fork([&] {
        Producer out{queue};
        Consumer in{queue, {.max_demand = demand}};
        bool ok = exercise_hot_paths(out, in, 0);  // A consumer's first batch sizes its buffer.
        forbid_system_calls();
        const std::size_t before = allocation_count;
        for (int round = 1; round < 10000; ++round) ok &= exercise_hot_paths(out, in, round);
        *allocated = static_cast<std::int64_t>(allocation_count - before);
        EXPECT_TRUE(ok);
        _exit(HasFailure() ? 1 : 0);
      });
      EXPECT_EQ(child.wait(), 0) << to_string(mode) << ", demand " << demand;
      EXPECT_EQ(allocated->load(), 0) << to_string(mode) << ", demand " << demand;
      Queue::remove("q");
    }
  }
}

TEST(HotPath, InstrumentationDetectsASystemCallAndAnAllocation) {
  Child child = Child::fork([] {
    forbid_system_calls();
    sched_yield();
  });
  EXPECT_EQ(child.wait(), 128 + SIGSYS);
  const std::size_t before = allocation_count;
  EXPECT_EQ(make_payload(100).size(), 100U);
  EXPECT_GT(allocation_count, before);
}

TEST(Limits, DescriptorExhaustionThrowsAndLeaksNoPeerSlot) {
  const Queue queue = create_queue({.max_peers = 1});
  Child child = Child::fork([&] {
    set_descriptor_limit(0);
    EXPECT_ERROR(Producer{queue}, limit_exceeded, "open files");
    EXPECT_ERROR(Queue::open("q"), limit_exceeded, "open files");
    set_descriptor_limit(64);
    push_all(queue, {"a"});
  });
  EXPECT_EQ(child.wait(), 0);
}

TEST(WallClock, StepsAffectNeitherTimeoutsNorLiveness) {
  const Queue queue = create_queue({}, {"held"});
  const Child holder = fork_holder(queue, 1);
  Consumer in{queue};
  for (const std::time_t step : {3600, -3600}) {
    // The kernel's clock is unchanged, so this step exposes a CLOCK_REALTIME futex deadline.
    wall_clock_step = step;
    EXPECT_NEAR(
        std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count(),
        static_cast<double>(std::time(nullptr) + step), 60);
    const pid_t waiter = gettid();
    const std::jthread stepper([&] {
      if (wait_until([&] { return is_blocked_in_futex(waiter); })) wall_clock_step = -step;
    });
    const auto start = Clock::now();
    EXPECT_EQ(ack_result(in.pop({.timeout = 500ms})), "<timed_out>");
    EXPECT_GE(Clock::now() - start, 500ms);
    EXPECT_LT(Clock::now() - start, kTestTimeout);
  }
  wall_clock_step = 0;
  EXPECT_EQ(queue.info().consumers.size(), 2U);
}

}  // namespace
}  // namespace weir::test
