#pragma once

// One run of a scenario: fault injection first, then the survivors must drain the queue.

#include <memory>
#include <stop_token>

#include "oracle.hpp"

namespace weir::model_checker {

enum class Phase : std::uint8_t {
  preparing,
  exploring,  // The only phase with deviations from the default schedule.
  draining,   // Consumers ack everything that they hold or can pop.
  detaching,
};

enum LockId : std::uint8_t { kNameLock, kRequeueLock };

/// The timeout of a wait that should last until the end of the run.
inline constexpr os::Time kLongTimeout = std::chrono::hours{1};

class Simulation final : Listener, os::LivenessProbe {
 public:
  Simulation(const Plan& scenario, Scheduler& scheduler, std::ostream* trace = nullptr);
  ~Simulation() override;

  /// Returns false if a guarantee or an ordering rule is violated. `machine` has the details.
  bool run();

  [[nodiscard]] Phase phase() const { return phase_; }
  void await_phase(Phase phase);
  void await_script(FiberId spec);
  void end_script();

  // Simulated file locks. A lock is released by its owner, or some time after the owner's death.
  u32 lock_generation();
  void lock(LockId lock_id);
  void unlock(LockId lock_id);
  void unlock_all(FiberId owner);

  /// Words that model state outside the queue, so that the order checker covers that state too.
  struct ExternalState {
    os::Atomic<u32> stop_requested;
    os::Atomic<u32> requeue_lock_count;
  };
  [[nodiscard]] ExternalState& external() const { return *external_; }

  const Plan& plan;
  mutable Machine machine;
  std::stop_source stop;
  bool file_deleted = false;

 private:
  struct LockState {
    std::optional<FiberId> owner;
    VectorClock at_unlock;
  };
  struct Process {
    std::unique_ptr<Actor> actor;
    std::optional<u32> generation;
    bool unlocked = false;
    bool script_ended = false;
    VectorClock at_script_end;
    VectorClock at_unlock;
  };

  void on_write(const void* address, u64 before, u64 after) override;
  void on_sleep(FiberId fiber) override { oracle.on_sleep(fiber); }
  void on_kill(FiberId fiber) override;
  void on_idle() override {
    if (!wakeup_lost_) oracle.check_retry_timers();
  }
  [[nodiscard]] std::string describe_address(const void* address) const override;
  [[nodiscard]] std::string_view find_exemption(const Access& access,
                                                const AccessSite* previous) const override;
  [[nodiscard]] bool is_alive(u32 generation) const override;
  [[nodiscard]] bool is_unlinked() const override { return file_deleted; }

  void start(const ProcessSpec& spec);
  void start_extra(ProcessSpec spec);
  void begin_phase(Phase phase);
  void run_until_quiescent(bool exploring);
  void recheck_until_quiescent(bool exploring);
  [[nodiscard]] bool needs_recheck() const;
  void wake_spuriously(bool exploring);
  void start_drainers();
  [[nodiscard]] bool has_failed() const { return !machine.failure().empty(); }
  [[nodiscard]] bool has_passed() const { return !has_failed() && !machine.order_violation(); }

  format::Config config_;
  format::Regions regions_;
  std::vector<u64> file_;
  ExternalState* external_;  // Stored after the file's last byte.

 public:
  format::Segment queue;
  Oracle oracle;

 private:
  Phase phase_ = Phase::preparing;
  std::array<Process, kMaxFibers> processes_;
  std::vector<std::unique_ptr<ProcessSpec>> extras_;
  std::array<LockState, 2> locks_;
  bool wakeup_lost_ = false;  // A process died without a slot, so no recovery repeats its wake-up.
};

}  // namespace weir::model_checker
