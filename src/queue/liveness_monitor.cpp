#include "queue/liveness_monitor.hpp"

#include "protocol/leases.hpp"
#include "protocol/peer_table.hpp"

namespace weir::detail {

static_assert(sizeof(format::PeerTableEntry) == os::RobustFutexList::kStride);
static_assert(format::PeerTableEntry::kOwnerDied == FUTEX_OWNER_DIED);

LivenessMonitor::LivenessMonitor(const format::Segment& queue)
    : queue_(queue),
      robust_list_(&queue.peer_table(0).liveness_futex, queue.peer_count(),
                   queue.control().peer_exit_futex),
      thread_("weir-keeper", queue.control().peer_exit_futex,
              [this](os::FutexThread& thread) { run(thread); }) {}

void LivenessMonitor::add_slot(std::uint32_t slot) {
  // Listed first: a nonzero `liveness_futex` promises that the kernel marks it at exit.
  if (robust_list_.add(slot)) queue_.peer_table(slot).liveness_futex.store(thread_id_.get());
}

void LivenessMonitor::remove_slot(std::uint32_t slot) {
  queue_.peer_table(slot).liveness_futex.store(0);
  robust_list_.remove(slot);
}

void LivenessMonitor::run(os::FutexThread& thread) noexcept {
  constexpr os::Time kMinDelay = std::chrono::microseconds{50};
  constexpr os::Time kPeriod = std::chrono::milliseconds{250};
  thread_id_promise_.set_value(robust_list_.register_list());
  const os::Atomic<std::uint32_t>& futex = queue_.control().peer_exit_futex;
  os::Time next_expiry = os::kNever;
  for (os::Time delay = kPeriod;;) {
    thread.wait(futex.load(), std::min(os::now() + delay, std::exchange(next_expiry, os::kNever)));
    if (thread.is_stopping()) break;
    bool exit_pending = false;
    try {
      exit_pending = protocol::run_maintenance(queue_);
      next_expiry = protocol::expire_leases(queue_);
    } catch (const std::exception&) {
      // The queue is corrupted. The application's own calls report that.
    }
    // An exiting process releases its locks last: within 1 ms, or 500 ms for a very large one.
    if (!exit_pending) {
      delay = kPeriod;
    } else {
      delay = delay == kPeriod ? kMinDelay : std::min(delay * 5 / 4, kPeriod / 2);
    }
  }
  robust_list_.unregister_list();
}

}  // namespace weir::detail
