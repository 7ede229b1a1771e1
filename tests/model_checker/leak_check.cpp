#include "actors.hpp"
#include "protocol/allocator.hpp"

namespace weir::model_checker {
namespace {

void check_all_is_free(Simulation& simulation) {
  const format::Segment& queue = simulation.queue;
  const auto require = [&simulation](bool free, const char* what) {
    if (!free) simulation.machine.fail(std::string{what} + " is leaked");
  };
  for (u32 slot = 0; slot < queue.peer_count(); ++slot) {
    require(queue.peer_table(slot).status.load() == format::PeerStatus{}, "a peer slot");
    require(queue.wait_entry(slot).load() == format::WaitEntry{}, "a wait queue entry");
  }
  for (u32 i = 0; i < queue.buffer_count(); ++i)
    require(!queue.buffer(i).owner.load(), "an allocation buffer");
  for (u32 i = 0; i < queue.block_count(); ++i)
    require(!queue.block(i).owner.load(), "an entry block");
  for (u32 i = 0; i < queue.entry_count(); ++i)
    require(queue.entry(i).state.load().is_free(), "a pending entry");
  for (u32 i = 0; i < queue.lease_count(); ++i)
    require(queue.lease(i).view.state.load().is_free(), "a lease");
  for (u32 i = 0; i < queue.group_count(); ++i) {
    using format::SubscriptionState;
    const SubscriptionState::State state = queue.group(i).subscription_state.load().state();
    require(state == SubscriptionState::kFree || state == SubscriptionState::kNamed ||
                state == SubscriptionState::kVacant,
            "a subscription");
  }
  require(queue.control().requeue_token.load() == 0, "the requeue marker");
  require(!queue.control().exclusive_owner.load() && protocol::is_exclusive_ring_closed(queue),
          "the exclusive ring");
  require(!queue.control().dispatcher.load(), "the dispatcher role");
  protocol::LiveExtentMap live_extents{queue};
  live_extents.scan(protocol::LiveExtentMap::kAll, protocol::Access::read_only);
  require(live_extents.used_units() == 0, "arena memory");
}

void check_capacity(Simulation& simulation) {
  const format::Segment& queue = simulation.queue;
  protocol::Sender sender{
      queue, protocol::attach(queue, protocol::allocate_generation(queue), {}), {}};
  const std::array<std::byte, kMaxItemSize> bytes{};
  for (u32 count = 0; count <= simulation.plan.capacity; ++count) {
    protocol::Deadline once{Outcome::full};
    const Outcome outcome = sender.push({bytes.data(), count == 0 ? bytes.size() : 1}, {}, once);
    if ((outcome == Outcome::ok) !=
        (count < simulation.plan.capacity || simulation.oracle.is_never_full())) {
      return simulation.machine.fail("the drained queue does not admit exactly `capacity` items");
    }
  }
  if (protocol::has_parked_producers(queue))
    simulation.machine.fail("the wait queue flag stays set, which disables the fast path");
}

}  // namespace

void check_for_leaks(Simulation& simulation) try {
  check_all_is_free(simulation);
  if (!simulation.oracle.is_closed() && !simulation.file_deleted) check_capacity(simulation);
} catch (const Error& error) {
  simulation.machine.fail(std::string{"the drained queue throws: "} + error.what());
}

}  // namespace weir::model_checker
