#include "queue/routing_channel.hpp"

#include "protocol/router.hpp"
#include "queue/peer.hpp"

namespace weir::detail {
namespace {

struct DispatcherPeer final : Peer {
  DispatcherPeer(const Queue& queue, const DispatcherOptions& options, policy::KeyOrder key_order)
      : Peer(queue, {.role = format::Role::dispatcher}),
        router(segment(), id(), {options.busy_poll, options.interrupt_check}, key_order) {}

  protocol::Router router;
};

protocol::Router& get_router(const PeerHandle& peer) {
  return get_checked_peer<DispatcherPeer>(peer).router;
}

}  // namespace

RoutingChannel::RoutingChannel(const Queue& queue, const DispatcherOptions& options,
                               policy::KeyOrder key_order) {
  const auto mapped = QueueHandle::get_mapping(queue);
  const format::Segment& segment = mapped->segment();
  if (segment.mode() != Mode::dispatched) {
    segment.throw_error(ErrorCode::invalid_argument,
                        "its mode is {}, and a dispatcher needs a queue with mode dispatched",
                        to_string(segment.mode()));
  }
  peer_.reset(new DispatcherPeer{queue, options, key_order});
}

bool RoutingChannel::try_activate() {
  return get_router(peer_).try_activate();
}

bool RoutingChannel::is_active() const noexcept {
  return static_cast<DispatcherPeer&>(*peer_).router.is_active();
}

Outcome RoutingChannel::wait(const WaitOptions& options, std::size_t copy_count) {
  protocol::Deadline deadline{options.timeout, options.stop};
  if (deadline.is_cancelled()) return Outcome::cancelled;
  return get_router(peer_).wait(deadline, copy_count);
}

const protocol::DispatchEvents& RoutingChannel::poll() {
  return get_router(peer_).poll();
}

void RoutingChannel::commit(std::span<const policy::Decision> decisions) {
  get_router(peer_).commit(decisions);
}

void RoutingChannel::refuse(policy::ConsumerId consumer, std::string_view reason) {
  get_router(peer_).refuse(consumer, reason.substr(0, limits::kLabel));
}

protocol::CopyCapacity RoutingChannel::get_copy_capacity() const {
  return get_router(peer_).get_copy_capacity();
}

}  // namespace weir::detail
