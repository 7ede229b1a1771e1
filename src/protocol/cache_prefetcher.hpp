#pragma once

#include <cstddef>

#include "protocol/pending_entries.hpp"

namespace weir::protocol {

/// Prefetches records from the producer's core shortly before they are read. It affects only speed.
class CachePrefetcher {
 public:
  explicit CachePrefetcher(const Segment& queue) : records_(queue.records()) {}

  /// How many items to deliver between two calls of `advance`.
  [[nodiscard]] std::size_t step() const { return step_; }
  /// The first `count` of `entries` are about to be read. For small contiguous records, it returns
  /// the distance in bytes at which each delivery should prefetch; otherwise 0.
  [[nodiscard]] std::ptrdiff_t advance(const EntryQueue& entries, std::size_t count);

  /// The address after `record`, where the next record most likely is. Loading that in parallel
  /// with its descriptor saves an idle consumer one transfer between cores.
  [[nodiscard]] const std::byte* predict_next(Units record) const;
  [[gnu::always_inline]] static void prefetch(const std::byte* header) {
    os::prefetch_for_read(header);
    os::prefetch_for_read(header + 64);
  }

 private:
  static constexpr std::size_t kStepBytes = 4096;
  static constexpr std::size_t kStepsAhead = 2;
  static constexpr std::size_t kScatteredStep = 32;
  /// A record up to this size is likely to be read in full.
  static constexpr std::size_t kMaxFullReadSize = 2048;

  Records records_;
  std::size_t step_ = kScatteredStep;
  u64 prefetched_count_ = 0;  // On the scale of `EntryQueue::push_count`.
};

}  // namespace weir::protocol
