#include "machine.hpp"

#include <bit>
#include <ostream>
#include <stdexcept>

#include "fiber_stacks.hpp"

namespace weir::model_checker {
namespace {

Machine* current_machine = nullptr;
MemoryModel memory_model;  // Static, so that runs reuse its allocations.
OrderChecker order_checker{memory_model};

}  // namespace

Machine::Machine(Scheduler& scheduler, Listener& listener, std::ostream* trace)
    : scheduler_(scheduler), listener_(listener), trace_(trace), order_(order_checker) {
  current_machine = this;
  order_.reset();
}

Machine::~Machine() {
  current_machine = nullptr;
}

MemoryModel& Machine::memory() const {
  return memory_model;
}

FiberId Machine::spawn(std::string_view name, std::function<void()> body) {
  if (count_ == kMaxFibers)
    throw std::length_error{std::format("the scenario needs over {} fibers", kMaxFibers)};
  fibers_[count_].name = name;
  fibers_[count_].body = std::move(body);
  fiber_stacks::prepare(count_, fibers_[count_].body);
  set_state(count_, State::ready);
  return count_++;
}

void Machine::start_thread(std::function<void()> body) {
  const FiberId thread = spawn("thread", std::move(body));
  fibers_[thread].can_kill = fibers_[current()].can_kill = false;
  release_to(memory().clock(thread));
}

void Machine::set_state(FiberId fiber, State state) {
  sets_[static_cast<std::size_t>(fibers_[fiber].state)] &= ~(1U << fiber);
  sets_[static_cast<std::size_t>(state)] |= 1U << fiber;
  fibers_[fiber].state = state;
}

u32 Machine::get_timed_fibers() const {
  u32 fibers = 0;
  for (u32 left = get_fiber_set(State::asleep); left != 0; left &= left - 1) {
    const auto id = static_cast<FiberId>(std::countr_zero(left));
    if (fibers_[id].deadline <= now_ + kShortTimeout) fibers |= 1U << id;
  }
  return fibers;
}

void Machine::run(bool exploring) {
  exploring_ = exploring;
  while (failure_.empty()) {
    current_ = chosen_ ? std::exchange(chosen_, std::nullopt) : select_next_fiber();
    if (!current_) return;
    previous_ = *current_;
    const bool ended = fiber_stacks::enter(previous_);
    current_.reset();
    if (ended) set_state(previous_, State::done);
    if (state(previous_) == State::killed) listener_.on_kill(previous_);
  }
}

void Machine::run_without_timeouts() {
  expires_timeouts_ = false;
  run(false);
  expires_timeouts_ = true;
}

std::optional<FiberId> Machine::select_next_fiber() {
  if (!has_fiber(State::ready)) {
    listener_.on_idle();
    if (get_timed_fibers() == 0 || !expires_timeouts_ || !failure_.empty()) return std::nullopt;
    advance_to_next_timeout();
  }
  FiberId next = (previous_ + 1) % kMaxFibers;
  while (state(next) != State::ready) next = (next + 1) % kMaxFibers;
  const std::optional<ScheduleDeviation> deviation = query_scheduler({.fiber = next});
  return deviation ? resume_fiber(*deviation) : next;
}

std::optional<ScheduleDeviation> Machine::query_scheduler(ChoicePoint point) {
  if (!exploring_) return std::nullopt;
  point.step_id = {static_cast<u32>(previous_), fibers_[previous_].points++};
  if (point.stale == 0) {
    point.ready = get_fiber_set(State::ready);
    point.paused = get_fiber_set(State::paused);
    point.asleep = get_fiber_set(State::asleep);
    point.timed = get_timed_fibers();
  }
  const std::optional<ScheduleDeviation> deviation = scheduler_.choose(point);
  if (deviation) schedule_.push_back(*deviation);
  return deviation;
}

FiberId Machine::resume_fiber(const ScheduleDeviation& deviation) {
  if (deviation.action == Action::time_out) {
    now_ = std::max(now_, fibers_[deviation.argument].deadline);
    memory().flush_stores();
  }
  set_state(deviation.argument, State::ready);
  return deviation.argument;
}

void Machine::advance_time(os::Time time) {
  now_ += time;
  memory().flush_stores();
  for (FiberId id = 0; id < count_; ++id) {
    if (state(id) == State::asleep && fibers_[id].deadline <= now_) set_state(id, State::ready);
  }
}

void Machine::advance_to_next_timeout() {
  os::Time next = os::kNever;
  for (FiberId id = 0; id < count_; ++id) {
    if (state(id) == State::asleep) next = std::min(next, fibers_[id].deadline);
  }
  advance_time(std::max(next, now_) - now_);
}

void Machine::wake_all_fibers() {
  memory().flush_stores();
  for (FiberId id = 0; id < count_; ++id) {
    if (state(id) == State::asleep) set_state(id, State::ready);
  }
}

void Machine::resume_one_paused() {
  set_state(static_cast<FiberId>(std::countr_zero(get_fiber_set(State::paused))), State::ready);
}

void Machine::store_for(FiberId fiber, const os::Atomic<u32>& word, u32 value) const {
  const AccessSite kernel{.op = Op::store, .order = os::kSeqCst};
  const Access access{kernel.op, kernel.order, &word, sizeof word};
  memory().begin_step(fiber);
  order_.begin_access();
  memory().store(access, kernel.order, value, true);
  order_.record_write(access, kernel, kernel.order);
}

void Machine::suspend(State state) {
  set_state(current(), state);
  fiber_stacks::schedule_detach();
}

void Machine::begin_step() {
  if (memory().now() >= kMaxStep) fail("livelock: the run exceeds kMaxStep steps");
  memory().begin_step(current());
  order_.begin_access();
}

void Machine::run_choice_point(const AccessSite* site, bool can_interrupt) {
  Fiber& self = fibers_[current()];
  if (self.writing) set_writing(true);
  const bool has_side_effect = std::exchange(self.has_side_effect, false);
  const std::optional<ScheduleDeviation> deviation =
      query_scheduler({.site = site,
                       .last_site = self.last_site,
                       .fiber = current(),
                       .running = can_interrupt,
                       .can_kill = can_interrupt && self.can_kill,
                       .kill_is_distinct = can_interrupt && self.can_kill && has_side_effect,
                       .deferred_stores = memory().count_deferred_stores(current())});
  if (deviation && deviation->action == Action::kill) {
    log("is killed");
    if (deviation->argument != 0) memory().discard_store(current(), deviation->argument);
    suspend(State::killed);
  } else if (deviation && deviation->action == Action::pause) {
    log("is paused");
    suspend(State::paused);
  } else if (deviation) {
    chosen_ = resume_fiber(*deviation);
    suspend(State::ready);
  }
  begin_step();
}

void Machine::yield(bool can_interrupt) {
  fibers_[current()].has_side_effect = true;
  run_choice_point(nullptr, can_interrupt);
  memory().serialize(current());
}

void Machine::block_until(const std::function<bool()>& condition) {
  fibers_[current()].condition = &condition;
  while (!condition()) suspend(State::blocked);
  memory().serialize(current());
}

void Machine::unblock() {
  for (FiberId id = 0; id < count_; ++id) {
    if (state(id) == State::blocked && (*fibers_[id].condition)()) set_state(id, State::ready);
  }
}

void Machine::set_writing(bool writing) {
  if (std::exchange(fibers_[current()].writing, writing)) {
    begin_step();
    const auto changed = [this](const void* word) {
      const AccessSite plain{.op = Op::store, .order = os::kRelaxed};
      order_.record_write({plain.op, plain.order, word, sizeof(u64)}, plain, plain.order);
    };
    if (!memory().record_plain_writes(changed))
      fail("data race: a record is written while another peer may access it");
  }
}

void Machine::read_plain(std::span<const std::byte> bytes) {
  begin_step();
  if (!memory().record_plain_read(bytes))
    fail("data race: a record is read while it may be written");
}

void Machine::fail(std::string message) {
  if (failure_.empty()) {
    failure_ = std::move(message);
    log("FAILS: {}", failure_);
  }
  if (current_) fiber_stacks::schedule_detach();
}

void Machine::write_trace(std::string_view text, std::format_args args) const {
  if (current_) *trace_ << fibers_[*current_].name << *current_ << ' ';
  *trace_ << std::vformat(text, args) << '\n';
}

void Machine::futex_wait(const void* word, u32 expected, os::Time deadline) {
  yield();
  if (read_raw(word, sizeof(u32)) != expected || deadline <= now_) return;
  Fiber& self = fibers_[current()];
  self.futex = word;
  self.deadline = deadline;
  log("sleeps");
  {
    const DirectAccess direct{*this};
    listener_.on_sleep(current());
  }
  suspend(State::asleep);
  memory().serialize(current());
  self.has_side_effect = true;
}

void Machine::futex_wake(const void* word) {
  if (!current_ || purpose_ != Purpose::none) return;
  // A system call has no source location, so the preceding access identifies its site.
  const AccessSite& site =
      visit_site({Op::futex_wake, os::kRelaxed}, fibers_[current()].last_site->location);
  run_choice_point(&site, true);
  memory().serialize(current());
  if (site.mutation == Mutation::skip) return;
  for (FiberId id = 0; id < count_; ++id) {
    if (state(id) != State::asleep || fibers_[id].futex != word) continue;
    release_to(memory().clock(id));
    set_state(id, State::ready);
    fibers_[current()].has_side_effect = true;
    log("wakes {}", id);
  }
}

u64 perform_access(const Access& access, Location location) {
  return current_machine->perform_access(access, location);
}

}  // namespace weir::model_checker

namespace weir::os {

Time now() noexcept {
  return model_checker::current_machine->now();
}

Time coarse_now() noexcept {
  constexpr Time kSchedulerTick = std::chrono::milliseconds{4};
  return now() - now() % kSchedulerTick;
}

bool futex_wait(const Atomic<std::uint32_t>& word, std::uint32_t expected, Time deadline,
                std::uint32_t /*channels*/) noexcept {
  model_checker::current_machine->futex_wait(&word, expected, deadline);
  return false;
}

void futex_wake(const Atomic<std::uint32_t>& word, std::uint32_t /*channels*/) noexcept {
  model_checker::current_machine->futex_wake(&word);
}

}  // namespace weir::os
