#pragma once

// Checks on a drained queue. Each throws if a resource is still in use.

#include <chrono>
#include <string>

#include "weir/weir.hpp"

namespace weir::stress {

/// These three attach producers. `timeout` allows for recovery.
void check_memory_is_free(const Queue& queue, std::chrono::seconds timeout);
void check_capacity_is_free(const Queue& queue, std::chrono::seconds timeout);
void check_peer_slots_are_free(const Queue& queue);

/// Reads the pending entries, blocks, leases and buffers of a queue file that has no peer.
void check_tables_are_free(const std::string& path);

}  // namespace weir::stress
