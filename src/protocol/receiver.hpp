#pragma once

// A consumer's side of the protocol: it waits until its `Fetcher` has entries, and exposes them
// through a `DeliveryCursor`.
//
// N2  An attempt is written to the entry before the application sees the item, and only then.

#include "protocol/cache_prefetcher.hpp"
#include "protocol/fetcher.hpp"
#include "protocol/poll_backoff.hpp"
#include "protocol/readiness_watcher.hpp"
#include "protocol/waiter.hpp"
#include "weir/detail/delivery_cursor.hpp"

namespace weir::protocol {

/// Throws if `options` are not valid for `queue`.
void check_options(const Segment& queue, const ConsumerOptions& options);
/// Throws if `duration`, the value of `parameter`, exceeds `limits::kDelay`.
os::Time check_delay(const Segment& queue, std::string_view parameter, Timeout duration);

class Receiver {
 public:
  /// `cursor` must outlive it.
  Receiver(const Segment& queue, PeerId self, const ConsumerOptions& options,
           DeliveryCursor& cursor);

  /// Closes the cursor. After `ok`, `open_cursor` has at least one entry to put in it.
  [[gnu::always_inline]] Outcome await_item(Deadline& deadline) {
    close_cursor();
    if (fetcher_.ack_timeout() != os::Time{0}) [[unlikely]]
      return await_lease(deadline);
    if (fetcher_.is_caught_up() && !deadline.is_immediate()) {
      poll_backoff_.back_off(fetcher_.fetched_count());
    }
    return fetcher_.fetch() ? Outcome::ok : wait(deadline, Batching::no);
  }
  /// Waits until `Fetcher::fetch` succeeds, given that it has just failed.
  [[gnu::noinline]] Outcome wait(Deadline& deadline, Batching batching);

  [[gnu::always_inline]] void open_cursor() {
    const std::span<PendingEntry* const> run = fetcher_.next_run();
    const bool single = fetcher_.has_reclaimed() || fetcher_.prefetched().size() == 1;
    cursor_.next_ = cursor_begin_ = run.data();
    cursor_.end_ = run.data() + (single ? 1 : choose_cursor_length());
    // For `inspect`, because the cursor may stay open for a long time.
    if (const Demand& demand = fetcher_.demand();
        fetcher_.has_reclaimed() && demand.is_manual() && fetcher_.ack_timeout() == os::Time{0}) {
      demand.publish(demand.requested_count() - 1);
    }
    cursor_.listed_requeue_count_ = fetcher_.requeued().listed_count();
    last_record_ = run.front()->record_ref.load_unsynchronized().record;
  }
  /// Consumes what the cursor has delivered, and empties it.
  [[gnu::always_inline]] void close_cursor() {
    const auto count = static_cast<std::size_t>(cursor_.next_ - cursor_begin_);
    cursor_.end_ = cursor_begin_ = cursor_.next_;
    cursor_.prefetch_distance_ = 0;
    if (count == 0) return;
    delivered_count_ += count;
    fetcher_.consume(count);
  }
  /// How many items the closed cursors have delivered.
  [[nodiscard]] u64 delivered_count() const { return delivered_count_; }

  /// Starts loading the next `count` prefetched records into the cache.
  void prefetch_records(std::size_t count) {
    cursor_.prefetch_distance_ = cache_prefetcher_.advance(
        fetcher_.prefetched(), std::min(count, 8 * cache_prefetcher_.step()));
  }

  /// Close the cursor before using either of these.
  [[nodiscard]] Fetcher& fetcher() { return fetcher_; }
  [[nodiscard]] ReadinessWatcher& watcher() { return watcher_; }

 private:
  [[gnu::noinline]] Outcome await_lease(Deadline& deadline);
  [[gnu::noinline]] std::size_t choose_cursor_length();
  [[gnu::always_inline]] inline AttemptResult spin(Deadline& deadline);
  void propagate_wakeup();

  const Segment& queue_;
  DeliveryCursor& cursor_;
  PendingEntry* const* cursor_begin_ = nullptr;
  u64 delivered_count_ = 0;
  Units last_record_ = 0;  // The first record of the last cursor.
  Fetcher fetcher_;
  CachePrefetcher cache_prefetcher_;
  AdaptivePollBackoff poll_backoff_;
  ReadinessWatcher watcher_{fetcher_};
  Waiter waiter_;
};

}  // namespace weir::protocol
