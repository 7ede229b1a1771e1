#include "protocol/cache_prefetcher.hpp"

namespace weir::protocol {

std::ptrdiff_t CachePrefetcher::advance(const EntryQueue& entries, std::size_t count) {
  // Start at the last prefetched entry, if it is still queued, so that no line is skipped.
  const u64 pop_count = entries.pop_count();
  const std::size_t first = std::max(prefetched_count_, pop_count + 1) - pop_count - 1;
  const std::size_t last = std::min(count + kStepsAhead * step_, entries.size()) - 1;
  if (first >= last || !os::kSpinEnabled) return 0;
  prefetched_count_ = pop_count + last + 1;
  const auto get_address = [&](std::size_t index) {
    return records_.header_address(entries[index]->record_ref.load_unsynchronized().record);
  };

  // One producer's records are contiguous, and iterating over their cache lines is faster.
  const std::byte* begin = get_address(first);
  const auto length = static_cast<std::size_t>(get_address(last) - begin);
  if (length != 0 && length <= kMaxFullReadSize * (last - first)) {
    step_ = kStepBytes * (last - first) / length;
    if (first != 0 && length <= 128 * (last - first)) return kStepsAhead * kStepBytes;
    for (std::size_t offset = 0; offset <= length; offset += 128) {
      os::prefetch_non_temporal(begin + offset);
      os::prefetch_non_temporal(begin + offset + 64);
    }
  } else {
    step_ = kScatteredStep;
    for (std::size_t index = first + 1; index <= last; ++index) prefetch(get_address(index));
  }
  return 0;
}

const std::byte* CachePrefetcher::predict_next(Units record) const {
  RecordHeader header;
  const bool valid = os::kSpinEnabled && records_.try_read_header(record, header);
  return records_.header_address(valid ? record + header.units() : 0);
}

}  // namespace weir::protocol
