#include "protocol/inbox_reader.hpp"

namespace weir::protocol {

void InboxReader::raise_credit_limit(u64 limit) {
  if (limit <= credit_limit_) return;
  credit_limit_ = limit;
  // Pairs with the load in `Router::scan_consumers`, so inbox slots are read before their reuse.
  queue_.peer(self_.slot()).credit_limit.store(limit);
  notify_not_empty(queue_);
}

bool InboxReader::read(EntryQueue& entries) const {
  const Inbox& inbox = queue_.inbox(self_.slot());
  if (inbox.owner.load() != self_) return false;
  const u64 filled = inbox.filled.load();
  if (filled < entries.push_count() || filled > credit_limit_) {
    queue_.throw_corrupted("an inbox exceeds its credit limit");
  }
  entries.reserve(filled - entries.push_count());
  while (entries.push_count() != filled) {
    const u32 index = queue_.inbox_entry(self_.slot(), entries.push_count()).load(kRelaxed);
    if (index >= queue_.entry_count()) queue_.throw_corrupted("an inbox slot is out of range");
    os::prefetch_for_write(&queue_.entry(index));
    entries.push_back(&queue_.entry(index));
  }
  return true;
}

void InboxReader::acknowledge_eviction() const {
  // The dispatcher does this too, but may have crashed first.
  requeue_entries_of(queue_, self_, RequeueScope::undelivered);
  // Pairs with the load in `is_evicted`, so the dispatcher routes to it only after the requeue.
  // The count cannot change between `is_evicted` and this store.
  queue_.peer(self_.slot())
      .acknowledged_eviction_count.store(queue_.inbox(self_.slot()).eviction_count.load(kRelaxed));
  notify_requeued(queue_);
}

void InboxReader::throw_if_refused() const {
  const Inbox& inbox = queue_.inbox(self_.slot());
  if (inbox.owner.load() == self_ && inbox.refused.load() != 0) {
    queue_.throw_error(ErrorCode::refused, "{}", inbox.refusal.load());
  }
}

}  // namespace weir::protocol
