#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "weir/policy_interface.hpp"

namespace weir::protocol {

/// What has changed since the last poll. The policy is told in the order of the members.
struct DispatchEvents {
  struct Request {
    policy::ConsumerId consumer;
    std::uint64_t count;
  };

  [[nodiscard]] bool empty() const {
    return left.empty() && joined.empty() && requests.empty() && items.empty();
  }

  std::vector<policy::ConsumerId> left;
  std::vector<policy::Subscriber> joined;  // In order of attachment. An id is a peer slot.
  std::vector<Request> requests;
  std::vector<policy::Item> items;  // Requeued ones first, and each kind in sequence order.
};

/// How many more copies of items the dispatcher can make.
struct CopyCapacity {
  std::size_t free_count = 0;
  bool can_grow = false;  // Some item is with a consumer, or is being requeued.
};

}  // namespace weir::protocol
