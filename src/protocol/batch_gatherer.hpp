#pragma once

// Collects the entries of one batch. An item that has failed before is always a batch of its own.

#include <vector>

#include "protocol/receiver.hpp"

namespace weir::protocol {

class BatchGatherer {
 public:
  explicit BatchGatherer(Receiver& receiver) : receiver_(receiver) {}

  /// After `ok`, `entries` has from 1 to `max_count` prefetched entries.
  Outcome gather(std::size_t max_count, Deadline& deadline, Deadline& linger);
  /// The caller removes the entries that it delivers.
  [[nodiscard]] std::vector<PendingEntry*>& entries() { return entries_; }

 private:
  /// The memory that the first `entry_count` of `entries_` occupy.
  struct MemoryUsage {
    std::size_t entry_count = 0;
    u64 units = 0;
  };

  void fill(std::size_t max_count, Deadline& linger);
  bool exceeds_memory_share(MemoryUsage& usage) const;

  Receiver& receiver_;
  std::vector<PendingEntry*> entries_;
};

}  // namespace weir::protocol
