#pragma once

// In the default schedule, fibers run round-robin, each until it blocks, and loads return the
// latest value. A Schedule lists the deviations from that, so it is short and replays exactly.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "access_site.hpp"
#include "memory_model.hpp"

namespace weir::model_checker {

enum class Action : char {
  run = 'r',       // Switch to a fiber that is ready or paused.
  wake = 'w',      // Wake a sleeping fiber spuriously, and run it.
  time_out = 't',  // Expire a sleeping fiber's short timeout, and run it.
  kill = 'k',      // Never resume the current fiber.
  pause = 'p',     // Suspend the current fiber until all others are blocked.
  stale = 's',     // Make the load return an older value.
};

inline constexpr std::string_view kAllActions = "rwtkps";

/// A fiber and the number of choice points that it has passed. Removing one deviation leaves the
/// ids of most others valid, which allows a schedule to be minimized.
struct StepId {
  bool operator==(const StepId&) const = default;

  u32 fiber = 0;
  u32 count = 0;
};

struct ScheduleDeviation {
  StepId step_id;
  Action action;
  u32 argument = 0;  // A fiber, the age of a value, or the store that a kill discards.
};
using Schedule = std::vector<ScheduleDeviation>;

std::string format_schedule(const Schedule& schedule);
/// Throws `std::invalid_argument` unless `format_schedule` could have produced `text`.
Schedule parse_schedule(std::string_view text);

/// A step at which a schedule may deviate. Sets of fibers are bit masks.
struct ChoicePoint {
  [[nodiscard]] bool allows(const ScheduleDeviation& deviation) const;

  StepId step_id{};
  const AccessSite* site = nullptr;  // The fiber's next access, if any.
  const AccessSite* last_site = nullptr;
  FiberId fiber = 0;              // The fiber that runs by default.
  bool running = false;           // It is already running, and can be paused.
  bool can_kill = false;          // It can also be killed.
  bool kill_is_distinct = false;  // A kill here differs observably from one at its last point.
  u32 deferred_stores = 0;        // The number of stores that a kill can discard.
  u32 stale = 0;                  // If not 0, the only choice is the load's age, up to this.
  bool order_violation = false;   // A stale value would violate a rule of order_checker.hpp.
  u32 ready = 0;
  u32 paused = 0;
  u32 asleep = 0;
  u32 timed = 0;
};

class Scheduler {
 public:
  virtual ~Scheduler() = default;
  virtual std::optional<ScheduleDeviation> choose(const ChoicePoint& point) = 0;
};

/// Replays `schedule`, and appends to `extensions` each deviation that could follow its last.
class ReplayScheduler final : public Scheduler {
 public:
  explicit ReplayScheduler(const Schedule& schedule, Schedule* extensions = nullptr)
      : schedule_(schedule), extensions_(extensions) {}
  std::optional<ScheduleDeviation> choose(const ChoicePoint& point) override;

 private:
  const Schedule& schedule_;
  Schedule* extensions_;
  std::size_t followed_ = 0;
};

/// SplitMix64. Standard distributions differ between libraries, and standard engines seed slowly.
class RandomGenerator {
 public:
  explicit RandomGenerator(u64 seed) : state_(seed) {}
  u64 next();
  u32 next_below(u32 bound) { return static_cast<u32>((next() >> 32) * bound >> 32); }
  bool one_in(u32 odds) { return odds != 0 && next_below(odds) == 0; }
  template <class T>
  T pick(std::initializer_list<T> values) {
    return values.begin()[next_below(static_cast<u32>(values.size()))];
  }

 private:
  u64 state_;
};

/// A site at which to concentrate faults. The generator is reseeded with `seed` at its first visit,
/// and with `violation_seed` at the first load that can violate an ordering rule.
struct Focus {
  const AccessSite* site = nullptr;
  u64 seed = 0;
  u64 violation_seed = 0;
};

/// Probabilistic concurrency testing: runs the ready fiber of highest priority, and occasionally
/// lowers that priority. Each seed also selects a few sites to interrupt at, so that a rare access
/// is interrupted as often as a frequent one.
class RandomScheduler final : public Scheduler {
 public:
  explicit RandomScheduler(u64 seed, Focus focus = {});
  std::optional<ScheduleDeviation> choose(const ChoicePoint& point) override;

 private:
  void randomize_odds();
  [[nodiscard]] bool shares_field(const AccessSite* site) const;
  [[nodiscard]] bool is_at_focus(const ChoicePoint& point) const;
  bool should_interrupt(const ChoicePoint& point);
  FiberId pick_fiber(u32 fibers);

  RandomGenerator random_;
  Focus focus_;
  u64 salt_;
  u32 site_odds_, interrupt_odds_, shuffle_odds_, stale_odds_, wake_odds_, timeout_odds_;
  u32 max_kills_, pauses_, stale_loads_;
  u32 kill_count_ = 0;
  u32 wakes_ = 20;  // Bounded, or spurious wake-ups could exhaust kMaxStep.

  u32 near_focus_ = 0;
  u32 at_field_ = 0;  // The fibers whose next access is to a field of the focus site.
  bool focused_ = false;
  bool order_violated_ = false;
  std::array<int, kMaxFibers> priority_{};
  int lowest_ = 0;
  int highest_ = 1000;
};

}  // namespace weir::model_checker
