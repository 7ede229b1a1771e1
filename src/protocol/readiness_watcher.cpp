#include "protocol/readiness_watcher.hpp"

namespace weir::protocol {

std::optional<u64> ReadinessWatcher::arm() {
  armed_ = true;
  for (WaitReasons armed_reasons = 0;;) {
    // Read before the checks below, so that any change that they miss differs from it.
    const u64 baseline = armed_reasons != 0 ? get_activity() : 0;
    WaitCondition condition;
    // It claims nothing from the ring, because the application may be slow to poll.
    if (fetcher_.has_available() || check_termination(fetcher_, Batching::no, condition)) {
      return std::nullopt;
    }
    if (condition.reasons == armed_reasons) return baseline;
    armed_reasons = condition.reasons;
    disarm_waiter(fetcher_.queue(), fetcher_.self().slot());
    arm_waiter(fetcher_.queue(), fetcher_.self().slot(), armed_reasons | kPassive);
  }
}

u64 ReadinessWatcher::get_activity() const {
  const Segment& queue = fetcher_.queue();
  const u32 slot = fetcher_.self().slot();
  const u64 arrival_count = fetcher_.inbox() ? queue.inbox(slot).filled.load()
                                             : find_tail(queue, load_min_position(queue));
  // An ack can miss a waiter (W5), and then only the number of entries in use shows it.
  u64 entry_count = 0;
  if (can_miss_wakeup(queue.peer(slot).futex.load())) {
    for_each_entry(queue, [&](u32, EntryState) { ++entry_count; });
  }
  return arrival_count + queue.group(fetcher_.group()).requeue_count.load() + (entry_count << 32);
}

}  // namespace weir::protocol
