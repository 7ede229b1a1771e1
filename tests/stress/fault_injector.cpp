#include "base/error.hpp"

#include "stress/fault_injector.hpp"

#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <ctime>

namespace weir::stress {

void start_signal_timer(int signal, std::chrono::nanoseconds delay) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = signal;
  constexpr std::chrono::seconds kSecond{1};
  const itimerspec once{{}, {delay / kSecond, (delay % kSecond).count()}};
  timer_t timer{};
  if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 ||
      timer_settime(timer, 0, &once, nullptr) != 0) {
    base::throw_system_error("cannot start the signal timer");
  }
}

#if defined(__x86_64__)

namespace {

std::atomic<std::size_t> remaining_steps{0};
std::atomic<int> signal_after_steps{0};

/// While the trap flag is set, the processor raises SIGTRAP after each instruction.
void handle_single_step(int /*signal*/, siginfo_t* /*info*/, void* context) {
  constexpr greg_t kTrapFlag = 0x100;
  greg_t& flags = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL];
  flags |= kTrapFlag;
  if (remaining_steps-- > 0) return;
  flags &= ~kTrapFlag;
  kill(getpid(), signal_after_steps);
}

}  // namespace

void schedule_signal(int signal, RandomGenerator& random) {
  remaining_steps = random.next_below(random.choose({150, 400, 400, 1500}));
  signal_after_steps = signal;
  struct sigaction action{};
  action.sa_sigaction = handle_single_step;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGTRAP, &action, nullptr);
  raise(SIGTRAP);
}

#else

void schedule_signal(int signal, RandomGenerator& random) {
  start_signal_timer(signal, std::chrono::nanoseconds(1 + random.next_below(30000)));
}

#endif

void FaultInjector::inject_signal(RandomGenerator& random) {
  const int signal = signal_.exchange(0);
  if (signal == SIGKILL) is_kill_injected = true;
  if (signal != 0) schedule_signal(signal, random);
}

}  // namespace weir::stress
