#pragma once

#include "weir/options.hpp"

namespace weir::detail {

/// Calls `visit(name, pointer_to_member)` for each member of `QueueOptions`.
template <class Visitor>
void for_each_option(const Visitor& visit) {
  visit("capacity", &QueueOptions::capacity);
  visit("memory", &QueueOptions::memory);
  visit("max_message", &QueueOptions::max_message);
  visit("mode", &QueueOptions::mode);
  visit("overflow", &QueueOptions::overflow);
  visit("max_attempts", &QueueOptions::max_attempts);
  visit("dedup_window", &QueueOptions::dedup_window);
  visit("max_peers", &QueueOptions::max_peers);
  visit("max_held", &QueueOptions::max_held);
  visit("permissions", &QueueOptions::permissions);
  visit("first_sequence", &QueueOptions::first_sequence);
  visit("backoff", &QueueOptions::backoff);
  visit("max_backoff", &QueueOptions::max_backoff);
  visit("expected_producers", &QueueOptions::expected_producers);
}

}  // namespace weir::detail
