#include "schedule.hpp"

#include <bit>
#include <format>
#include <sstream>
#include <stdexcept>
#include <utility>

namespace weir::model_checker {
namespace {

template <class Visit>
void for_each_fiber(u32 fibers, Visit visit) {
  for (; fibers != 0; fibers &= fibers - 1) visit(static_cast<u32>(std::countr_zero(fibers)));
}

}  // namespace

std::string format_schedule(const Schedule& schedule) {
  std::string text;
  for (const ScheduleDeviation& deviation : schedule) {
    const auto [step_id, action, argument] = deviation;
    text += std::format("{}{}.{}{}{}", text.empty() ? "" : ",", step_id.fiber, step_id.count,
                        std::to_underlying(action), argument);
  }
  return text;
}

Schedule parse_schedule(std::string_view text) {
  Schedule schedule;
  std::istringstream in{std::string{text}};
  ScheduleDeviation deviation{.step_id = {}, .action = Action::run, .argument = 0};
  StepId& at = deviation.step_id;
  for (char dot = 0, action = 0; in >> at.fiber >> dot >> at.count >> action >> deviation.argument;
       in.ignore()) {
    if (!kAllActions.contains(action)) break;
    deviation.action = Action{action};
    schedule.push_back(deviation);
  }
  if (format_schedule(schedule) != text)
    throw std::invalid_argument{std::format("invalid schedule '{}'", text)};
  return schedule;
}

bool ChoicePoint::allows(const ScheduleDeviation& deviation) const {
  const u32 target = deviation.argument < kMaxFibers ? 1U << deviation.argument : 0;
  switch (deviation.action) {
    case Action::run:
      return (target & (ready | paused)) != 0 && deviation.argument != fiber;
    case Action::wake:
      return (target & asleep) != 0;
    case Action::time_out:
      return (target & timed) != 0;
    case Action::stale:
      return deviation.argument != 0 && deviation.argument <= stale;
    case Action::kill:
      return can_kill && deviation.argument <= deferred_stores;
    default:
      return running;
  }
}

std::optional<ScheduleDeviation> ReplayScheduler::choose(const ChoicePoint& point) {
  if (followed_ < schedule_.size()) {
    const auto found = std::ranges::find(schedule_, point.step_id, &ScheduleDeviation::step_id);
    if (found == schedule_.end() || !point.allows(*found)) return std::nullopt;
    ++followed_;
    return *found;
  }
  if (extensions_ == nullptr) return std::nullopt;
  const auto offer = [&](Action action, u32 argument) {
    extensions_->push_back({point.step_id, action, argument});
  };
  for (u32 age = 1; age <= point.stale; ++age) offer(Action::stale, age);
  for_each_fiber(point.ready & ~(1U << point.fiber), [&](u32 id) { offer(Action::run, id); });
  for_each_fiber(point.asleep, [&](u32 id) { offer(Action::wake, id); });
  for_each_fiber(point.timed, [&](u32 id) { offer(Action::time_out, id); });
  if (point.kill_is_distinct) offer(Action::kill, 0);
  // Discarding the last store equals a kill before it, unless the application has run since.
  const u32 losses =
      point.deferred_stores - (point.site != nullptr && point.deferred_stores != 0 ? 1 : 0);
  for (u32 lost = 1; point.kill_is_distinct && lost <= losses; ++lost) offer(Action::kill, lost);
  if (point.running) offer(Action::pause, 0);
  return std::nullopt;
}

u64 RandomGenerator::next() {
  u64 bits = state_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

RandomScheduler::RandomScheduler(u64 seed, Focus focus) : random_(seed), focus_(focus) {
  randomize_odds();
  for (int& priority : priority_) priority = static_cast<int>(random_.next_below(1000));
}

void RandomScheduler::randomize_odds() {
  salt_ = random_.next();
  site_odds_ = random_.pick({6U, 16U, 40U, 100U});
  interrupt_odds_ = random_.pick({1U, 2U, 4U});
  shuffle_odds_ = random_.pick({3U, 12U, 50U, 200U, 0U});
  stale_odds_ = random_.pick({0U, 1U, 2U, 6U});
  wake_odds_ = random_.pick({0U, 0U, 60U, 400U});
  timeout_odds_ = random_.pick({0U, 10U, 60U});
  max_kills_ = random_.pick({0U, 0U, 1U, 1U, 2U, 3U});
  stale_loads_ = 40;  // Bounded, because every write eventually becomes visible.
  pauses_ = random_.pick({0U, 0U, 0U, 1U, 2U});
}

bool RandomScheduler::is_at_focus(const ChoicePoint& point) const {
  return focus_.site != nullptr && (point.site == focus_.site || point.last_site == focus_.site);
}

bool RandomScheduler::shares_field(const AccessSite* site) const {
  return focus_.site != nullptr && site != nullptr && (site->fields & focus_.site->fields) != 0;
}

bool RandomScheduler::should_interrupt(const ChoicePoint& point) {
  if (point.site == nullptr) return random_.one_in(6);
  if (is_at_focus(point)) {
    if (!std::exchange(focused_, true)) {
      random_ = RandomGenerator{focus_.seed};
      randomize_odds();
    }
    near_focus_ = 6;
  }
  if (near_focus_ != 0) {
    --near_focus_;
    if (random_.one_in(near_focus_ >= 5 ? 4 : 10)) return true;
  }
  // Preempting another accessor of the focus's field makes a race on that field likely.
  if (shares_field(point.site) && RandomGenerator{point.site->hash ^ focus_.seed}.one_in(3) &&
      random_.one_in(2)) {
    return true;
  }
  return RandomGenerator{point.site->hash ^ salt_}.one_in(site_odds_) &&
         random_.one_in(interrupt_odds_);
}

FiberId RandomScheduler::pick_fiber(u32 fibers) {
  for (u32 skip = random_.next_below(static_cast<u32>(std::popcount(fibers))); skip != 0; --skip) {
    fibers &= fibers - 1;
  }
  return static_cast<FiberId>(std::countr_zero(fibers));
}

std::optional<ScheduleDeviation> RandomScheduler::choose(const ChoicePoint& point) {
  const auto deviate = [&](Action action, FiberId argument = 0) {
    return ScheduleDeviation{point.step_id, action, static_cast<u32>(argument)};
  };
  const auto promote = [&](Action action, u32 fibers) {
    const FiberId fiber = pick_fiber(fibers);
    priority_[fiber] = ++highest_;
    return deviate(action, fiber);
  };
  if (point.stale != 0) {
    if (point.order_violation && !std::exchange(order_violated_, true)) {
      random_ = RandomGenerator{focus_.violation_seed};
      randomize_odds();
    }
    const bool targeted = point.order_violation || is_at_focus(point);
    if (stale_loads_ == 0 || !random_.one_in(targeted ? 2 : stale_odds_)) return std::nullopt;
    if (point.order_violation) near_focus_ = 6;
    --stale_loads_;
    return deviate(Action::stale, 1 + random_.next_below(point.stale));
  }
  if (point.running) {
    const u32 self = 1U << point.fiber;
    at_field_ = shares_field(point.site) ? at_field_ | self : at_field_ & ~self;
    // Resume a fiber that was preempted at this field, so that it races with the new write.
    const u32 preempted = at_field_ & point.ready & ~self;
    if (preempted != 0 && shares_field(point.last_site) && !point.last_site->is_read_only() &&
        random_.one_in(3)) {
      return promote(Action::run, preempted);
    }
  }
  if (point.running && should_interrupt(point)) {
    const u32 fault = random_.next_below(8);
    if (fault < 2 && point.can_kill && kill_count_ < max_kills_) {
      ++kill_count_;
      return deviate(Action::kill, random_.next_below(point.deferred_stores + 1));
    }
    if (fault == 2 && pauses_ != 0) {
      --pauses_;
      return deviate(Action::pause);
    }
    priority_[point.fiber] = --lowest_;
  }
  if (point.timed != 0 && random_.one_in(timeout_odds_))
    return promote(Action::time_out, point.timed);
  if (point.asleep != 0 && wakes_ != 0 && random_.one_in(wake_odds_)) {
    --wakes_;
    return promote(Action::wake, point.asleep);
  }
  if (point.paused != 0 && random_.one_in(300)) return promote(Action::run, point.paused);
  if (random_.one_in(shuffle_odds_)) {
    priority_[pick_fiber(point.ready)] = ++highest_;
  }
  FiberId best = point.fiber;
  for_each_fiber(point.ready, [&](u32 id) { best = priority_[id] > priority_[best] ? id : best; });
  return best == point.fiber ? std::nullopt : std::optional{deviate(Action::run, best)};
}

}  // namespace weir::model_checker
