#pragma once

#include <span>
#include <string_view>

#include "protocol/dispatch_events.hpp"
#include "weir/detail/handle.hpp"
#include "weir/dispatcher.hpp"

namespace weir::detail {

/// A dispatcher's attachment to a queue, and its only access to it. `protocol::Router` documents
/// the operations.
class RoutingChannel {
 public:
  RoutingChannel(const Queue& queue, const DispatcherOptions& options, policy::KeyOrder key_order);

  bool try_activate();
  [[nodiscard]] bool is_active() const noexcept;
  Outcome wait(const WaitOptions& options, std::size_t copy_count);
  const protocol::DispatchEvents& poll();
  void commit(std::span<const policy::Decision> decisions);
  void refuse(policy::ConsumerId consumer, std::string_view reason);
  [[nodiscard]] protocol::CopyCapacity get_copy_capacity() const;

 private:
  PeerHandle peer_;
};

}  // namespace weir::detail
