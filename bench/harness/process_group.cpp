#include "harness/process_group.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <thread>
#include <utility>

namespace bench {

void ProcessGroup::add(Core core, std::function<void()> member) {
  members_.emplace_back([core, member = std::move(member)] {
    pin_thread(core);
    member();
  });
}

Measurements ProcessGroup::run(Nanos duration, const std::function<void()>& take_snapshot) {
  if (use_threads_) {
    children_.emplace_back(
        [this] { const std::vector<std::jthread> threads(members_.begin(), members_.end()); });
  } else {
    for (const auto& member : members_) children_.emplace_back(member);
  }
  wait_for_members("the processes to start");

  Measurements floors{{"floor_before", measure_floor()}};
  enter_phase(Phase::warmup);
  std::this_thread::sleep_for(get_row_duration() / 4);
  enter_phase(Phase::measuring);
  take_snapshot();
  std::this_thread::sleep_for(duration);
  take_snapshot();
  enter_phase(Phase::stopping);
  wait_for_members("the processes to finish");
  floors["floor_after"] = measure_floor();

  enter_phase(Phase::finished);
  for (Child& child : children_) child.join();
  return floors;
}

void ProcessGroup::wait_at_barrier(Phase last_blocking_phase) const {
  ++control_->arrived_count;
  for (Phase observed = phase(); observed <= last_blocking_phase; observed = phase()) {
    syscall(SYS_futex, &control_->phase, FUTEX_WAIT, std::to_underlying(observed), nullptr);
  }
}

void ProcessGroup::enter_phase(Phase next) {
  control_->phase = next;
  syscall(SYS_futex, &control_->phase, FUTEX_WAKE, INT_MAX);
}

void ProcessGroup::wait_for_members(const char* description) {
  wait_until(description, [this] {
    for (Child& child : children_) child.try_join();
    return control_->arrived_count == members_.size();
  });
  control_->arrived_count = 0;
}

}  // namespace bench
