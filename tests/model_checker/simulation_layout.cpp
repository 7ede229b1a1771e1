// What the model checker knows about the file layout: the names of its tables, and the fields whose
// weak reads are exempt from the ordering rules.

#include "actors.hpp"

namespace weir::model_checker {

std::string Simulation::describe_address(const void* address) const {
  using namespace format;  // NOLINT(google-build-using-namespace)
  struct Table {
    const char* name;  // Part of the mutants' keys.
    std::size_t begin;
    std::size_t stride;
  };
  const auto offset =
      reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(file_.data());
  Table found{"control", regions_.control, sizeof(Control)};
  for (const Table& table : {Table{"peer_table", regions_.peer_table, sizeof(PeerTableEntry)},
                             {"wait_queue", regions_.wait_queue, sizeof(WaitEntry)},
                             {"peer", regions_.peers, sizeof(PeerSlot)},
                             {"group", regions_.groups, regions_.group_size},
                             {"buffer", regions_.buffers, sizeof(AllocationBuffer)},
                             {"block", regions_.blocks, sizeof(Block)},
                             {"inbox", regions_.inboxes, sizeof(Inbox)},
                             {"inbox_slot", regions_.inbox_slots, sizeof(u32)},
                             {"id_log", regions_.id_log, sizeof(IdEntry)},
                             {"id_bucket", regions_.id_buckets, sizeof(u64)},
                             {"ring", regions_.ring, sizeof(u64)},
                             {"exclusive_ring", regions_.exclusive_ring, sizeof(u64)},
                             {"entry", regions_.entries, sizeof(PendingEntry)},
                             {"arena", regions_.arena - RecordHeader::kSize, kUnit},
                             {"retry_time", regions_.retry_times, sizeof(RetryTime)},
                             {"lease", regions_.leases, sizeof(Lease)},
                             {"external", regions_.file_size, sizeof(ExternalState)}}) {
    if (offset >= table.begin) found = table;
  }
  return std::format("{}[{}]+{}", found.name, (offset - found.begin) / found.stride,
                     (offset - found.begin) % found.stride);
}

// Each rule must match one site only, which the mutation test checks.
std::string_view Simulation::find_exemption(const Access& access,
                                            const AccessSite* previous) const {
  if (access.op == Op::read_once) {
    // The other uses of read_once are the id hash and the labels, which directly follow a header.
    return previous->op == Op::read_once ? "" : "an arena scan tolerates any record header";
  }
  const void* address = access.address;
  if (address == &queue.control().generation_count) return "a generation only has to be unique";
  if (find_index(address, queue.retry_time(0), queue.entry_count())) {
    return access.op == Op::load
               ? "a stale retry time only leaves a follower out of the failure streak"
               : "a follower's retry time affects only the failure streak, which is approximate";
  }
  if (access.op != Op::load) return {};
  if (address == &queue.control().not_full_waiters) return "a missed waiter rechecks on a timer";
  if (find_index(address, queue.group(0).requeue_count, queue.group_count(), regions_.group_size)) {
    return "a later pop observes a missed requeue";
  }
  if (find_index(address, queue.group(0).failure_streak, queue.group_count(),
                 regions_.group_size)) {
    return "an ack that misses a concurrent failure counts as preceding it";
  }
  if (find_index(address, queue.peer(0).futex, queue.peer_count(), sizeof(format::PeerSlot))) {
    return "stale wait reasons only make the poll thread signal spuriously or recheck again";
  }
  if (find_index(address, queue.peer_table(0).liveness_futex, queue.peer_count(),
                 sizeof(format::PeerTableEntry))) {
    return "a later scan observes a missed death";
  }
  const Actor* actor = processes_[machine.current()].actor.get();
  if (actor != nullptr && actor->spec().dispatcher &&
      find_index(address, queue.peer(0).delivered_count, queue.peer_count(),
                 sizeof(format::PeerSlot))) {
    return "a stale count can only cause an eviction, which is safe at any time";
  }
  if (actor != nullptr && actor->spec().consumer &&
      find_index(address, queue.entry(0).routing, queue.entry_count(),
                 sizeof(format::PendingEntry))) {
    return "a stamp that is newer than the entry's state only makes the key gate track an item "
           "early";
  }
  if (!find_index(address, queue.entry(0).state, queue.entry_count(), sizeof(format::PendingEntry)))
    return {};
  if (access.order == os::kAcquire) return "a free entry that is missed is only skipped";
  if (plan.mode == Mode::dispatched && actor != nullptr &&
      !actor->spec().options.ack_timeout.forever()) {
    return "the swap that takes a lease validates a state that an eviction can change";
  }
  const format::EntryState state{read_raw(address, access.size)};
  const bool is_own = actor != nullptr && state.is_held() && state.holder() == actor->id();
  return is_own ? "" : "it only selects where the search for a free entry starts";
}

}  // namespace weir::model_checker
