#pragma once

// The simulated machine: fibers for processes, a clock, futexes and memory. It implements the
// replaced atomic.hpp and os/host.hpp, and delegates each nondeterministic choice to a Scheduler.

#include <format>
#include <functional>
#include <iosfwd>
#include <string>
#include <utility>

#include "order_checker.hpp"
#include "os/host.hpp"
#include "schedule.hpp"

namespace weir::model_checker {

/// A timeout up to this long can expire at any step. Longer ones expire only in `advance_time`, so
/// the periodic recheck cannot hide a lost wake-up.
inline constexpr os::Time kShortTimeout = std::chrono::milliseconds{5};

inline constexpr os::Time kStartTime = std::chrono::seconds{1};

class Listener {
 public:
  virtual ~Listener() = default;
  virtual void on_write(const void* address, u64 before, u64 after) = 0;
  virtual void on_sleep(FiberId fiber) = 0;
  virtual void on_kill(FiberId fiber) = 0;
  /// No fiber is ready, so `run` is about to advance the clock or to return.
  virtual void on_idle() = 0;
  /// Formats `address` as `table[index]+offset`.
  [[nodiscard]] virtual std::string describe_address(const void* address) const = 0;
  /// Returns why a weak read is exempt from the ordering rules, or an empty string.
  [[nodiscard]] virtual std::string_view find_exemption(const Access& access,
                                                        const AccessSite* previous) const = 0;
};

class Machine {
 public:
  enum class State : std::uint8_t { ready, asleep, blocked, paused, killed, done };

  /// At most one instance may exist.
  Machine(Scheduler& scheduler, Listener& listener, std::ostream* trace);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine();

  FiberId spawn(std::string_view name, std::function<void()> body);
  [[nodiscard]] std::size_t fiber_count() const { return count_; }
  [[nodiscard]] State state(FiberId fiber) const { return fibers_[fiber].state; }
  [[nodiscard]] bool has_fiber(State state) const { return get_fiber_set(state) != 0; }
  /// When the futex wait of the sleeping `fiber` times out.
  [[nodiscard]] os::Time get_deadline(FiberId fiber) const { return fibers_[fiber].deadline; }
  [[nodiscard]] MemoryModel& memory() const;

  // Called from outside all fibers.

  /// Runs until no fiber is ready and no short timeout is pending. The scheduler is queried only if
  /// `exploring`.
  void run(bool exploring);
  /// Runs the default schedule until no fiber is ready, without advancing the clock.
  void run_without_timeouts();
  void advance_time(os::Time time);
  void wake_all_fibers();
  void resume_one_paused();
  /// Simulates the kernel's robust-list write to the liveness futex of the killed `fiber`.
  void store_for(FiberId fiber, const os::Atomic<u32>& word, u32 value) const;

  [[nodiscard]] bool is_in_fiber() const { return current_.has_value(); }

  // Called from a fiber.

  [[nodiscard]] FiberId current() const { return *current_; }
  /// A choice point with no access. The fiber can be killed or paused there if `can_interrupt`.
  void yield(bool can_interrupt = true);
  /// Starts a second thread in the current process. Neither thread can be killed afterwards.
  void start_thread(std::function<void()> body);
  /// The code that makes `condition` true must call `unblock`.
  void block_until(const std::function<bool()>& condition);
  void unblock();
  /// While `writing`, changes to the arena are recorded as plain writes by the current fiber.
  void set_writing(bool writing);
  void read_plain(std::span<const std::byte> bytes);
  /// These add a happens-before edge from outside the queue, such as a file lock.
  void release_to(VectorClock& clock) const { clock.join(memory().clock(current())); }
  void acquire_from(const VectorClock& clock) const { memory().clock(current()).join(clock); }

  /// Ends the run with a guarantee violation. In a fiber, it does not return.
  void fail(std::string message);
  [[nodiscard]] const std::string& failure() const { return failure_; }
  /// The first access that violated a rule of order_checker.hpp, or null. The run continues.
  [[nodiscard]] const AccessSite* order_violation() const { return order_violation_; }
  [[nodiscard]] const Schedule& schedule() const { return schedule_; }
  [[nodiscard]] bool is_tracing() const { return trace_ != nullptr; }
  template <class... Args>
  void log(std::format_string<const Args&...> text, const Args&... args) const {
    if (is_tracing()) write_trace(text.get(), std::make_format_args(args...));
  }

  enum class Purpose : std::uint8_t {
    none,
    oracle,          // Writes have no effect.
    inspection,      // The same, and the sites are marked as inspected.
    initialization,  // Writes take effect, unless a mutation skips them.
  };
  /// While one exists, accesses bypass the scheduler and the memory model.
  class DirectAccess {
   public:
    explicit DirectAccess(Machine& machine, Purpose purpose = Purpose::oracle)
        : machine_(machine), outer_(std::exchange(machine.purpose_, purpose)) {}
    DirectAccess(const DirectAccess&) = delete;
    DirectAccess& operator=(const DirectAccess&) = delete;
    ~DirectAccess() { machine_.purpose_ = outer_; }

   private:
    Machine& machine_;
    Purpose outer_;
  };

  // Called by the replaced atomic.hpp and os/host.hpp.

  u64 perform_access(const Access& access, Location location);
  [[nodiscard]] os::Time now() const { return now_; }
  void futex_wait(const void* word, u32 expected, os::Time deadline);
  void futex_wake(const void* word);

 private:
  struct Fiber {
    std::string_view name;
    std::function<void()> body;
    State state = State::done;
    u32 points = 0;
    bool writing = false;
    bool can_kill = true;
    bool has_side_effect = true;  // Since its last choice point.
    const AccessSite* last_site = nullptr;
    const void* futex = nullptr;
    os::Time deadline{};
    const std::function<bool()>* condition = nullptr;
  };

  [[nodiscard]] u32 get_fiber_set(State state) const {
    return sets_[static_cast<std::size_t>(state)];
  }
  [[nodiscard]] u32 get_timed_fibers() const;
  void advance_to_next_timeout();
  void set_state(FiberId fiber, State state);
  void suspend(State state);
  void write_trace(std::string_view text, std::format_args args) const;
  void run_choice_point(const AccessSite* site, bool can_interrupt);
  void begin_step();
  AccessSite& visit_site(const Access& access, Location location);
  void fence(Op op) const;
  u64 perform_directly(const Access& access, Location location);
  std::optional<ScheduleDeviation> query_scheduler(ChoicePoint point);
  FiberId resume_fiber(const ScheduleDeviation& deviation);
  std::optional<FiberId> select_next_fiber();
  u32 choose_age(const Access& access, std::memory_order order, ChoicePoint point);

  Scheduler& scheduler_;
  Listener& listener_;
  std::ostream* trace_;
  OrderChecker& order_;
  std::array<Fiber, kMaxFibers> fibers_;
  std::array<u32, 6> sets_{};
  std::size_t count_ = 0;
  std::optional<FiberId> current_;
  std::optional<FiberId> chosen_;
  FiberId previous_ = kMaxFibers - 1;
  bool exploring_ = false;
  bool expires_timeouts_ = true;
  Purpose purpose_ = Purpose::none;

  os::Time now_ = kStartTime;
  Schedule schedule_;
  std::string failure_;
  const AccessSite* order_violation_ = nullptr;
};

}  // namespace weir::model_checker
