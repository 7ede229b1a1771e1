#include "simulation.hpp"

#include <algorithm>

#include "actors.hpp"
#include "protocol/peer_table.hpp"
#include "protocol/subscriptions.hpp"

namespace weir::model_checker {
namespace {

/// Peer slots for the consumers and the dispatcher that drain the queue.
constexpr u32 kExtraPeers = 3;

format::Config make_small_config(const Plan& plan) {
  format::Config config =
      format::configure("q", {.capacity = plan.capacity,
                              .memory = kMaxItemSize,
                              .max_message = kMaxItemSize,
                              .mode = plan.mode,
                              .overflow = plan.drop_oldest ? Overflow::drop_oldest : Overflow::park,
                              .max_attempts = plan.max_attempts,
                              .dedup_window = plan.dedup_window,
                              .max_peers = plan.processes.size() + kExtraPeers,
                              .max_held = plan.few_entries ? 4 : 48,
                              .first_sequence = plan.first_sequence,
                              .backoff = plan.backoff,
                              .max_backoff = plan.get_max_backoff(),
                              .expected_producers = plan.expected_producers});
  const bool dispatched = plan.mode == Mode::dispatched;
  config.arena_units += plan.spare_units;
  config.buffer_units = plan.buffer_units;
  config.buffer_count = config.max_peers + 2;
  config.ring_slots = std::bit_ceil(plan.capacity + 1);
  config.block_entries = plan.block_entries;
  const u64 takers = plan.few_entries ? plan.processes.size() - 1 : config.max_peers;
  config.block_count =
      (config.max_held + (dispatched ? plan.capacity : 0)) / plan.block_entries + takers;
  config.inbox_slots = dispatched ? plan.inbox_slots : 0;
  config.requeue_log_slots = plan.requeue_log_slots;
  config.lease_count = plan.lease_count;
  config.failure_threshold = plan.failure_threshold;
  return config;
}

}  // namespace

Simulation::Simulation(const Plan& scenario, Scheduler& scheduler, std::ostream* trace)
    : plan(scenario),
      machine(scheduler, *this, trace),
      config_(make_small_config(plan)),
      regions_(config_),
      file_((regions_.file_size + sizeof(ExternalState)) / sizeof(u64)),
      external_(reinterpret_cast<ExternalState*>(&file_[regions_.file_size / sizeof(u64)])),
      queue("q", config_, reinterpret_cast<std::byte*>(file_.data()), *this),
      oracle(plan, queue, machine) {
  const Machine::DirectAccess direct{machine, Machine::Purpose::initialization};
  queue.initialize();
  const auto bytes = std::as_bytes(std::span{file_});
  machine.memory().reset(
      bytes,
      bytes.first(regions_.format1_size).subspan(regions_.arena - format::RecordHeader::kSize));
}

Simulation::~Simulation() = default;

void Simulation::start(const ProcessSpec& spec) {
  std::unique_ptr<Actor>& actor = processes_[machine.fiber_count()].actor;
  actor = Actor::create(*this, spec);
  machine.spawn(actor->get_role(), [this, &actor] {
    try {
      actor->run_process();
    } catch (const std::exception& error) {
      machine.fail(std::string{"a call throws: "} + error.what());
    }
  });
}

void Simulation::start_extra(ProcessSpec spec) {
  start(*extras_.emplace_back(std::make_unique<ProcessSpec>(std::move(spec))));
}

void Simulation::begin_phase(Phase phase) {
  phase_ = phase;
  if (!has_failed()) machine.log("-- next phase");
  machine.memory().flush_stores();
  machine.unblock();
}

void Simulation::await_phase(Phase phase) {
  machine.block_until([this, phase] { return phase_ >= phase; });
}

void Simulation::await_script(FiberId spec) {
  machine.block_until(
      [this, spec] { return processes_[spec].script_ended || phase_ >= Phase::draining; });
  machine.acquire_from(processes_[spec].at_script_end);
}

void Simulation::end_script() {
  Process& self = processes_[machine.current()];
  self.script_ended = true;
  machine.release_to(self.at_script_end);
  machine.unblock();
}

u32 Simulation::lock_generation() {
  const u32 generation = protocol::allocate_generation(queue);
  for (const Process& other : processes_) {
    if (other.generation == generation) machine.fail("a peer generation is issued twice");
  }
  processes_[machine.current()].generation = generation;
  return generation;
}

void Simulation::lock(LockId lock_id) {
  LockState& state = locks_[lock_id];
  machine.block_until([&state] { return !state.owner; });
  state.owner = machine.current();
  machine.acquire_from(state.at_unlock);
  if (lock_id == kRequeueLock) external().requeue_lock_count.store(1, os::kRelease);
}

void Simulation::unlock(LockId lock_id) {
  LockState& state = locks_[lock_id];
  state.at_unlock = machine.memory().clock(*std::exchange(state.owner, std::nullopt));
  machine.unblock();
}

void Simulation::unlock_all(FiberId owner) {
  Process& process = processes_[owner];
  process.unlocked = process.script_ended = true;
  process.at_unlock = machine.memory().clock(owner);
  for (const LockId lock_id : {kNameLock, kRequeueLock}) {
    if (locks_[lock_id].owner == owner) unlock(lock_id);
  }
  machine.unblock();
}

bool Simulation::is_alive(u32 generation) const {
  if (!machine.is_in_fiber()) {
    return std::ranges::any_of(processes_, [generation](const Process& process) {
      return process.generation == generation && !process.unlocked;
    });
  }
  machine.yield();
  if (generation == protocol::kMaintenanceGeneration) {
    static_cast<void>(external().requeue_lock_count.load(os::kAcquire));
    machine.acquire_from(locks_[kRequeueLock].at_unlock);
    return locks_[kRequeueLock].owner.has_value();
  }
  for (const Process& process : processes_) {
    if (process.generation != generation) continue;
    if (process.unlocked) machine.acquire_from(process.at_unlock);
    return !process.unlocked;
  }
  return false;
}

void Simulation::on_write(const void* address, u64 before, u64 after) {
  oracle.on_write(address, before, after);
}

void Simulation::on_kill(FiberId fiber) {
  oracle.on_kill(fiber);
  bool had_slot = false;
  for (u32 slot = 0; slot < queue.peer_count(); ++slot) {
    const format::PeerTableEntry& entry = queue.peer_table(slot);
    if (entry.status.load().id().generation() != processes_[fiber].generation) continue;
    had_slot = true;
    if (!processes_[fiber].actor->is_watched()) continue;
    machine.store_for(fiber, entry.liveness_futex, format::PeerTableEntry::kOwnerDied);
  }
  wakeup_lost_ |= !had_slot;
  // The kernel releases the lock later, and then another process's liveness monitor runs.
  machine.spawn("monitor", [this, fiber] {
    machine.log("observes the released lock");
    oracle.on_death(fiber);
    unlock_all(fiber);
    try {
      protocol::run_maintenance(queue);
    } catch (const std::exception& error) {
      machine.fail(std::string{"recovery throws: "} + error.what());
    }
  });
}

void Simulation::recheck_until_quiescent(bool exploring) {
  // A paused waiter for memory is skipped at the third recheck, and two may be paused.
  const auto get_round_count = [this] { return oracle.is_any_waiting_for_memory() ? 6 : 1; };
  constexpr int kExploredRounds = 4;
  int round = 0;
  for (int idle_rounds = 0; idle_rounds < get_round_count() &&
                            machine.has_fiber(Machine::State::asleep) && !has_failed();) {
    const u64 before = oracle.progress();
    machine.log("-- periodic recheck");
    machine.advance_time(protocol::kRecheckInterval);
    const std::size_t deviation_count = machine.schedule().size();
    machine.run(exploring && ++round <= kExploredRounds);
    idle_rounds = oracle.progress() == before && machine.schedule().size() == deviation_count
                      ? idle_rounds + 1
                      : 0;
  }
}

/// A spurious wake-up of every waiter must cause no progress. The exception is a lease: no wake-up
/// announces its deadline, which a waiter reads at its next recheck.
void Simulation::wake_spuriously(bool exploring) {
  for (u64 before = ~u64{0}; before != oracle.progress() && !has_failed();) {
    before = oracle.progress();
    const bool may_progress = oracle.take_failed_expiry() || oracle.has_lease_due_by(machine.now());
    machine.log("-- spurious wake-up of every waiter");
    machine.wake_all_fibers();
    if (!may_progress) {
      machine.run_without_timeouts();
      if (oracle.progress() != before) machine.fail("a wake-up is lost");
    }
    machine.run(exploring && oracle.has_lease_due_by(machine.now() + kShortTimeout));
    if (needs_recheck()) return;
  }
  if (!has_failed()) oracle.check_leases_expire();
}

/// Whether the protocol relies on the periodic recheck in the current state.
bool Simulation::needs_recheck() const {
  return wakeup_lost_ || machine.has_fiber(Machine::State::paused) ||
         oracle.is_duplicate_waiting_for_memory() || oracle.awaits_failure_recount();
}

/// Runs until every fiber has finished or is blocked, and checks that each block is justified.
void Simulation::run_until_quiescent(bool exploring) {
  for (machine.run(exploring); !has_failed(); machine.run(exploring)) {
    if (!needs_recheck()) wake_spuriously(exploring);
    if (needs_recheck()) recheck_until_quiescent(exploring);
    if (!has_failed()) oracle.check_no_peer_is_blocked();
    if (!machine.has_fiber(Machine::State::paused)) return;
    machine.resume_one_paused();
  }
}

/// Starts any consumer or dispatcher that is needed to drain the queue.
void Simulation::start_drainers() {
  const auto is_running = [this](auto matches) {
    for (FiberId fiber = 0; fiber < machine.fiber_count(); ++fiber) {
      const Actor* actor = processes_[fiber].actor.get();
      if (actor != nullptr && !processes_[fiber].unlocked && matches(actor->spec())) return true;
    }
    return false;
  };
  const auto ensure_consumer = [&](const ConsumerOptions& options, bool accept_any) {
    const bool found = is_running([&](const ProcessSpec& spec) {
      return spec.consumer && (accept_any || (spec.options.name == options.name &&
                                              spec.options.partition == options.partition));
    });
    if (!found) start_extra({.consumer = [](Consumer&) {}, .options = options});
  };
  for (const ProcessSpec& spec : plan.processes) {
    if (plan.mode == Mode::broadcast && protocol::find_subscription(queue, spec.options.name)) {
      ensure_consumer({.name = spec.options.name, .keep_latest = spec.options.keep_latest}, false);
    }
  }
  for (std::size_t partition = 0; plan.is_partitioned() && partition < kPartitions; ++partition) {
    ensure_consumer({.partition = partition}, false);
  }
  ensure_consumer({}, true);
  if (plan.mode == Mode::dispatched &&
      !is_running([](const ProcessSpec& spec) { return !!spec.dispatcher; })) {
    const u32 partition_count = queue.control().key_order.load().partition_count();
    start_extra({.dispatcher = [](Dispatcher&) {},
                 .partition_count = std::max(partition_count, kPartitions)});
  }
}

bool Simulation::run() {
  if (plan.mode == Mode::broadcast &&
      queue.group(0).subscription_state.load().state() != format::SubscriptionState::kVacant) {
    machine.fail("a new broadcast queue has no vacant subscription (S3)");
  }
  for (const ProcessSpec& spec : plan.processes) start(spec);
  machine.run(false);
  begin_phase(Phase::exploring);
  run_until_quiescent(true);
  if (!has_failed()) oracle.check_info();
  // No dispatcher can attach to a deleted file, so this queue cannot be drained.
  if (file_deleted && plan.mode == Mode::dispatched) return has_passed();

  begin_phase(Phase::draining);
  run_until_quiescent(false);
  start_extra({.admin = [this](Actor& self) {
    if (oracle.has_dead_letters()) self.requeue();
  }});
  machine.run(false);
  start_drainers();
  run_until_quiescent(false);
  if (oracle.has_delayed_entries()) {
    machine.advance_time(kLongDelay + kShortDelay);
    run_until_quiescent(false);
  }
  if (!has_failed()) oracle.check_no_item_is_lost();

  begin_phase(Phase::detaching);
  machine.advance_time(kLongTimeout);
  machine.run(false);
  if (machine.has_fiber(Machine::State::asleep) || machine.has_fiber(Machine::State::blocked)) {
    machine.fail("a call never returns");
  }
  if (!has_failed()) check_for_leaks(*this);
  return has_passed();
}

}  // namespace weir::model_checker
