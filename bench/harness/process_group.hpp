// The pinned processes of one run, started and stopped together.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <vector>

#include "harness/process.hpp"
#include "harness/row.hpp"

namespace bench {

/// Each member initialises, calls `wait_for_start`, runs until `is_stopping`, then calls
/// `wait_for_finish`. Both waits are barriers.
class ProcessGroup {
 public:
  /// With `use_threads`, the members are threads of one child process.
  explicit ProcessGroup(bool use_threads = false) : use_threads_(use_threads) {}

  void add(Core core, std::function<void()> member);
  /// Starts a process that ignores the phases, such as a dispatcher. It must exit with the members.
  void add_service_process(const std::function<void()>& body) { children_.emplace_back(body); }

  /// Warms up, then measures for `duration`, calling `take_snapshot` at its start and end. Returns
  /// the latency floors from just before and after.
  Measurements run(Nanos duration, const std::function<void()>& take_snapshot = [] {});

  void wait_for_start() const { wait_at_barrier(Phase::starting); }
  [[nodiscard]] bool is_warming_up() const { return phase() == Phase::warmup; }
  [[nodiscard]] bool is_stopping() const { return phase() == Phase::stopping; }
  void wait_for_finish() const { wait_at_barrier(Phase::stopping); }

 private:
  enum class Phase : std::uint32_t { starting, warmup, measuring, stopping, finished };
  struct Control {
    alignas(kFalseSharingRange) std::atomic<Phase> phase;
    alignas(kFalseSharingRange) std::atomic<std::size_t> arrived_count;
  };

  [[nodiscard]] Phase phase() const { return control_->phase.load(std::memory_order_acquire); }
  void wait_at_barrier(Phase last_blocking_phase) const;
  void enter_phase(Phase next);
  void wait_for_members(const char* description);

  bool use_threads_;
  SharedArray<Control> control_;
  std::vector<std::function<void()>> members_;
  std::list<Child> children_;
};

}  // namespace bench
