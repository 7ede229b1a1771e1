#include "protocol/batch_gatherer.hpp"

namespace weir::protocol {

Outcome BatchGatherer::gather(std::size_t max_count, Deadline& deadline, Deadline& linger) {
  Fetcher& fetcher = receiver_.fetcher();
  if (max_count == 0) {
    fetcher.queue().throw_error(ErrorCode::invalid_argument,
                                "a batch's max_count is 0; make it 1 or more");
  }
  receiver_.close_cursor();
  max_count = std::min<u64>(max_count, fetcher.queue().entry_count());
  fetcher.set_batch_size(max_count);
  fetcher.request_at_least(max_count);
  Outcome outcome = Outcome::ok;
  try {
    if (entries_.empty()) outcome = receiver_.await_item(deadline);
    if (outcome == Outcome::ok) fill(max_count, linger);
  } catch (const Error&) {
    // No later pop would find the gathered entries, so they are delivered now. The next call
    // throws.
    fetcher.end_batch();
    if (entries_.empty()) throw;
  }
  fetcher.end_batch();
  return outcome;
}

/// Lingering batches hold at most half of the memory in total. Otherwise they could wait for items
/// whose producers wait for that memory.
bool BatchGatherer::exceeds_memory_share(MemoryUsage& usage) const {
  const Segment& queue = receiver_.fetcher().queue();
  for (const PendingEntry* entry : std::span{entries_}.subspan(usage.entry_count)) {
    usage.units += queue.header(entry->record_ref.load_unsynchronized().record).units();
  }
  usage.entry_count = entries_.size();
  const u64 half = queue.records().reserve_offset / 2;
  return usage.units * queue.peer_high_water() > half &&
         usage.units * count_peers(queue, Role::consumer) > half;
}

void BatchGatherer::fill(std::size_t max_count, Deadline& linger) {
  // Only an eviction can change a prefetched entry, and then no lease on it succeeds.
  const auto is_retry = [](const PendingEntry* entry) {
    return entry->state.load(kRelaxed).attempts() != 0;
  };
  Fetcher& fetcher = receiver_.fetcher();
  const bool timed = fetcher.ack_timeout() != os::Time{0};
  for (MemoryUsage usage; entries_.size() < max_count;) {
    u64 limit = max_count - entries_.size();
    fetcher.set_batch_size(limit);
    if (!fetcher.fetch() &&
        (linger.is_immediate() || !fetcher.has_demand() || exceeds_memory_share(usage) ||
         receiver_.wait(linger, entries_.empty() ? Batching::no : Batching::yes) != Outcome::ok)) {
      return;
    }
    std::span<PendingEntry* const> run = fetcher.next_run();
    const bool retry = (fetcher.has_reclaimed() || fetcher.inbox()) && is_retry(run.front());
    if (retry && !entries_.empty()) return;
    if (timed) {
      if (!fetcher.try_lease_next()) continue;
      run = fetcher.next_run();
    }
    // A requeued item may have used the demand that a prefetched one was fetched for.
    if (fetcher.demand().is_manual() && !timed)
      limit = std::min(limit, fetcher.outstanding_count());
    run = run.first(retry || !fetcher.gate().empty() ? 1 : std::min<u64>(run.size(), limit));
    if (fetcher.inbox()) run = {run.begin(), std::find_if(run.begin() + 1, run.end(), is_retry)};
    if (!fetcher.has_reclaimed()) receiver_.prefetch_records(run.size());
    entries_.insert(entries_.end(), run.begin(), run.end());
    fetcher.consume(run.size());
    if (retry) return;
  }
}

}  // namespace weir::protocol
