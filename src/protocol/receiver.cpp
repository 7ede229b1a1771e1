#include "protocol/receiver.hpp"

#include "protocol/failure_streak.hpp"

namespace weir::protocol {

void check_options(const Segment& queue, const ConsumerOptions& options) {
  constexpr ErrorCode kCode = ErrorCode::invalid_argument;
  if (options.max_demand == 0) {
    queue.throw_error(kCode, "max_demand is 0; make it 1 or more, or set manual and call ask()");
  }
  if (options.min_demand > options.max_demand) {
    queue.throw_error(kCode, "min_demand ({}) is more than max_demand ({}); lower it",
                      *options.min_demand, options.max_demand);
  }
  if (queue.mode() != Mode::dispatched && (!options.type.empty() || options.partition)) {
    queue.throw_error(kCode, "a consumer's type or partition needs mode dispatched, not {}",
                      to_string(queue.mode()));
  }
  if (options.partition == PeerSlot::kNoPartition) {
    queue.throw_error(kCode, "partition {} is out of range", *options.partition);
  }
  if (options.keep_latest != 0 && queue.mode() != Mode::broadcast) {
    queue.throw_error(kCode,
                      "keep_latest needs mode broadcast, not {}; use overflow drop_oldest to drop "
                      "for all consumers",
                      to_string(queue.mode()));
  }
  if (!options.ack_timeout.forever() &&
      check_delay(queue, "ack_timeout", options.ack_timeout) == os::Time{0}) {
    queue.throw_error(kCode, "ack_timeout is 0; make it positive, or omit it");
  }
}

os::Time check_delay(const Segment& queue, std::string_view parameter, Timeout duration) {
  if (duration.duration() > limits::kDelay) {
    queue.throw_error(ErrorCode::invalid_argument, "{} is {} s, but must be at most 30 days",
                      parameter, duration.duration() / std::chrono::seconds{1});
  }
  return duration.duration();
}

void DeliveryCursor::throw_bad_header(const Segment& queue) {
  queue.throw_bad_header();
}

void DeliveryCursor::notify_acks(bool ends_streak) const noexcept try {
  if (ends_streak) return end_failure_streak(*queue_, *failure_streak_);
  notify_not_full(*queue_);
} catch (const Error&) {  // The queue is corrupted, which the next pop or push reports.
}

Receiver::Receiver(const Segment& queue, PeerId self, const ConsumerOptions& options,
                   DeliveryCursor& cursor)
    : queue_(queue),
      cursor_(cursor),
      fetcher_(queue, self, options),
      cache_prefetcher_(queue),
      poll_backoff_(queue.config().capacity),
      waiter_(queue, self.slot(), {options.busy_poll, options.interrupt_check}) {
  cursor_ = {};
  cursor_.requeue_count_ = &queue.group(fetcher_.group()).requeue_count;
  cursor_.records_ = queue.records();
  cursor_.delivered_count_ = &queue.peer(self.slot()).delivered_count;
  cursor_.not_full_waiters_ = &queue.control().not_full_waiters;
  cursor_.failure_streak_ = &get_failure_streak(queue, fetcher_.group());
  cursor_.queue_ = &queue;
}

Outcome Receiver::await_lease(Deadline& deadline) {
  for (;;) {
    const Outcome outcome = fetcher_.fetch() ? Outcome::ok : wait(deadline, Batching::no);
    if (outcome != Outcome::ok || fetcher_.try_lease_next()) return outcome;
  }
}

std::size_t Receiver::choose_cursor_length() {
  if (fetcher_.must_deliver_singly()) return 1;
  // The cursor ends where the demand runs out or has to be renewed.
  const u64 outstanding = fetcher_.outstanding_count();
  const u64 min_demand = fetcher_.demand().min();
  const std::size_t length =
      std::min({u64{cache_prefetcher_.step()}, u64{fetcher_.next_run().size()},
                outstanding > min_demand ? outstanding - min_demand : 1});
  prefetch_records(length);
  return length;
}

Outcome Receiver::wait(Deadline& deadline, Batching batching) {
  watcher_.disarm();
  const auto attempt = [&](WaitCondition& condition) -> AttemptResult {
    const os::Time next_timer = fetcher_.run_timers();
    if (fetcher_.fetch()) return Outcome::ok;
    condition.retry_time = std::min(next_timer, fetcher_.requeued().next_due_time());
    return check_termination(fetcher_, batching, condition);
  };
  WaitCondition ignored;
  if (deadline.is_immediate()) {
    return waiter_.spin(deadline, 1, [&] { return attempt(ignored); }).value_or(Outcome::empty);
  }
  if (const AttemptResult result = check_termination(fetcher_, batching, ignored)) return *result;
  if (!fetcher_.has_demand() && deadline.is_infinite()) {
    queue_.throw_error(ErrorCode::invalid_state,
                       "a manual consumer with no demand would wait forever; call ask() first");
  }
  if (!fetcher_.inbox()) poll_backoff_.back_off(fetcher_.fetched_count());
  if (const AttemptResult result = spin(deadline)) return *result;

  // An idle consumer has full demand, so that a dispatcher prefers it to a busy one.
  fetcher_.request_at_least(fetcher_.demand().max());
  const Outcome outcome = waiter_.sleep(deadline, [&](WaitCondition& condition) {
    if (queue_.mode() == Mode::broadcast) propagate_wakeup();
    return attempt(condition);
  });
  propagate_wakeup();
  return outcome;
}

inline AttemptResult Receiver::spin(Deadline& deadline) {
  const std::byte* predicted_record = cache_prefetcher_.predict_next(last_record_);
  const bool polls_ring = !fetcher_.inbox() && fetcher_.has_unfetched_demand();
  const RingView rings{queue_};
  Position awaited = polls_ring && os::kSpinEnabled ? fetcher_.claimer().position() : 0;
  return waiter_.spin(deadline, 1, [&] __attribute__((always_inline)) {
    CachePrefetcher::prefetch(predicted_record);
    if (!polls_ring || fetcher_.requeued().may_have_entries()) {
      return fetcher_.fetch() ? AttemptResult{Outcome::ok} : std::nullopt;
    }
    if (Slot{rings, awaited}.empty()) return AttemptResult{};
    if (fetcher_.claim_from_ring()) return AttemptResult{Outcome::ok};
    awaited = fetcher_.claimer().position();
    return AttemptResult{};
  });
}

void Receiver::propagate_wakeup() {
  if (!waiter_.take_propagation_request()) return;
  if (queue_.mode() == Mode::broadcast) {
    notify_not_empty(queue_, WakeCount::all);
  } else if (fetcher_.requeued().may_have_entries() ||
             !Slot{queue_, fetcher_.claimer().position()}.empty()) {
    notify_not_empty(queue_);
  }
}

}  // namespace weir::protocol
