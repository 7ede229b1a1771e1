// The operations that a consumer's script can call.

#include "actors.hpp"
#include "protocol/failure_streak.hpp"
#include "protocol/leases.hpp"

namespace weir::model_checker {

using format::Role;
using protocol::Deadline;

void Consumer::attach() {
  const ConsumerOptions& options = spec_.options;
  attach_as({.role = Role::consumer,
             .name = options.name,
             .type = options.type,
             .partition = options.partition,
             .ack_timeout = get_ack_timeout(),
             .keep_latest = options.keep_latest});
  receiver_.emplace(queue_, id_, options, cursor_);
  gatherer_.emplace(*receiver_);
}

void Consumer::ask(std::size_t count) {
  oracle_.on_ask(count);
  demand_ += count;
  receiver_->close_cursor();
  receiver_->fetcher().ask(count);
}

template <class Call>
Outcome Consumer::await_item(Call call) {
  // No lease may expire after the dead letters have been requeued for the drain.
  while (is_draining() && has_ack_timeout() && is_holding()) ack();
  if (spec_.options.manual && demand_ == 0) ask(1);
  oracle_.begin_pop();
  const bool is_invalid_partition = spec_.options.partition >= kPartitions;
  try {
    last_ = call();
    expect(!is_invalid_partition || last_ != Outcome::timed_out,
           "a refused consumer's pop times out without an error");
    expect(!simulation_.file_deleted || last_ != Outcome::timed_out,
           "a pop waits on a deleted file");
  } catch (const Error& error) {
    const bool is_stranded = simulation_.file_deleted && message_contains(error, "no dispatcher");
    expect(!is_stranded || oracle_.has_detached_consumer(),
           "a pop reports no dispatcher although every item has its consumer");
    if (is_stranded ||
        (is_invalid_partition && message_contains(error, "the valid range is 0 to 1")) ||
        (simulation_.file_deleted && message_contains(error, "deleted while in use"))) {
      oracle_.end_pop(Outcome::empty, is_holding());
      return last_ = Outcome::closed;
    }
    if (message_contains(error, "ack_timeout are unsettled") &&
        simulation_.plan.lease_count != kAmpleLeaseCount) {
      oracle_.end_pop(Outcome::empty, is_holding());
      os::futex_wait(queue_.control().peer_exit_futex, 0,
                     os::now() + kShortDelay);  // Lets the holders run.
      return last_ = Outcome::empty;
    }
    if (!message_contains(error, "have reached max_held") || !simulation_.plan.few_entries) throw;
    last_ = Outcome::empty;
  }
  oracle_.end_pop(last_, is_holding());
  return last_;
}

void Consumer::receive(const protocol::Delivery& delivery, std::size_t batch_size) {
  oracle_.end_delivery(delivery, batch_size);
  held_.push_back(delivery);
  demand_ -= std::min<std::size_t>(demand_, 1);
}

Outcome Consumer::fetch(Deadline& deadline) {
  const Outcome outcome = receiver_->await_item(deadline);
  if (outcome == Outcome::ok) receiver_->open_cursor();
  return outcome;
}

bool Consumer::pop(Wait wait) {
  Deadline deadline = make_deadline(wait, Outcome::empty);
  const Outcome outcome =
      await_item([&] { return cursor_.has_next() ? Outcome::ok : fetch(deadline); });
  if (outcome != Outcome::ok) return false;
  oracle_.begin_delivery();
  receive(cursor_.deliver_next(), 1);
  return true;
}

bool Consumer::pop_batch(std::size_t max_count, Wait wait, Wait linger) {
  Deadline deadline = make_deadline(wait, Outcome::empty);
  Deadline linger_deadline = make_deadline(linger, Outcome::empty);
  const bool extends_leases = has_ack_timeout() && !linger_deadline.is_immediate();
  if (extends_leases)
    linger_deadline = deadline.with_timeout(std::min(kShortTimeout, get_ack_timeout() / 2));
  oracle_.on_batch_request(max_count);
  if (await_item([&] { return gatherer_->gather(max_count, deadline, linger_deadline); }) !=
      Outcome::ok) {
    return false;
  }
  const std::size_t size = gatherer_->entries().size();
  if (size == 0 || size > max_count) machine_.fail("a batch is empty or larger than max_count");
  for (std::size_t i = 0; extends_leases && i < size; ++i) {
    oracle_.begin_lease_call();
    protocol::extend_lease(queue_, *gatherer_->entries()[i], get_ack_timeout());
  }
  for (format::PendingEntry* entry : std::exchange(gatherer_->entries(), {})) {
    oracle_.begin_delivery();
    receive(cursor_.deliver(*entry), size);
  }
  cursor_.add_delivered_count(size);
  return true;
}

void Consumer::await_readable() {
  const os::Atomic<u32>& futex = queue_.peer(id_.slot()).futex;
  const u32 wakes = futex.load() / protocol::kWakeIncrement;
  receiver_->close_cursor();
  const std::optional<u64> activity = receiver_->watcher().arm();
  for (bool is_first = true; activity && simulation_.phase() != Phase::detaching;
       is_first = false) {
    const u32 word = futex.load();
    if (word / protocol::kWakeIncrement != wakes) return;
    // An ack can miss this waiter (W5), and only the recheck of `activity` recovers that. A short
    // first interval makes that recheck happen in every run.
    const bool is_early = is_first && protocol::can_miss_wakeup(word);
    const os::Time recheck = os::now() + (is_early ? kShortTimeout : protocol::kRecheckInterval);
    os::futex_wait(futex, word, std::min(recheck, receiver_->watcher().get_due_time()));
    if (os::now() >= receiver_->watcher().get_due_time()) return;
    if (os::now() < recheck || receiver_->watcher().get_activity() != activity) return;
  }
}

void Consumer::watch() {
  receiver_->close_cursor();
  receiver_->watcher().arm();
}

bool Consumer::poll() {
  const Outcome outcome = await_item([&] {
    for (;;) {
      await_readable();
      Deadline once{Outcome::empty};
      const Outcome found = fetch(once);
      if (found != Outcome::empty || simulation_.phase() == Phase::detaching) return found;
    }
  });
  if (outcome != Outcome::ok) return false;
  oracle_.begin_delivery();
  receive(cursor_.deliver_next(), 1);
  return true;
}

bool Consumer::settle(Settlement settlement, std::optional<os::Time> delay) {
  if (!is_holding()) return false;
  if (is_draining()) settlement = Settlement::ack;
  protocol::Delivery delivery = held_.front();
  held_.erase(held_.begin());
  machine_.yield();
  oracle_.read_message(delivery);
  if (has_ack_timeout()) {
    format::PendingEntry& view = *delivery.entry;
    oracle_.begin_lease_call();
    delivery.entry = protocol::end_lease(queue_, view);
    oracle_.end_lease_call(view, delivery.entry != nullptr, true);
    if (delivery.entry == nullptr) return false;
  }
  oracle_.begin_settling(delivery, settlement, delay);
  if (settlement == Settlement::ack) {
    protocol::DeliveryCursor::ack(*delivery.entry);
    cursor_.finish_acks();
  } else {
    protocol::requeue_entry(queue_, id_, receiver_->fetcher().group(), *delivery.entry,
                            protocol::CountAttempt{settlement == Settlement::nack}, delay);
  }
  oracle_.end_settling(delivery, settlement);
  return true;
}

bool Consumer::extend_timeout() {
  if (!is_holding() || !has_ack_timeout()) return is_holding();
  format::PendingEntry& view = *held_.front().entry;
  oracle_.begin_lease_call();
  const bool in_time = protocol::extend_lease(queue_, view, get_ack_timeout());
  oracle_.end_lease_call(view, in_time, false);
  return in_time;
}

void Consumer::nack_during_detach() {
  if (held_.size() != 1 || is_draining()) return;
  const protocol::Delivery delivery = std::exchange(held_, {}).front();
  oracle_.read_message(delivery);
  oracle_.begin_settling(delivery, Settlement::nack);
  oracle_.on_consumer_detach(true);
  machine_.start_thread([this, delivery] {
    protocol::requeue_entry(queue_, id_, receiver_->fetcher().group(), *delivery.entry,
                            protocol::CountAttempt::yes);
    machine_.release_to(thread_ended_.emplace());
    machine_.unblock();
  });
  protocol::begin_draining(queue(), id_);
  machine_.block_until([this] { return thread_ended_.has_value(); });
  machine_.acquire_from(thread_ended_.value_or(VectorClock{}));
  oracle_.end_settling(delivery, Settlement::nack);
  schedule_detach();
}

void Consumer::ack_all() {
  while (has_ack_timeout() && is_holding()) ack();  // The inline ack does not end a lease.
  if (has_ack_timeout()) return;
  for (const protocol::Delivery& delivery : held_) {
    oracle_.read_message(delivery);
    oracle_.begin_settling(delivery, Settlement::ack);
    protocol::DeliveryCursor::ack(*delivery.entry);
  }
  cursor_.finish_acks();
  for (const protocol::Delivery& delivery : held_) {
    oracle_.end_settling(delivery, Settlement::ack);
  }
  held_.clear();
}

void Consumer::drain() {
  while (is_holding()) ack();
  while (pop()) ack();
}

void Consumer::begin_draining() {
  if (is_draining()) return;
  is_handle_destroyed_ = true;
  schedule_detach();
  oracle_.on_consumer_detach(true);
  protocol::begin_draining(queue_, id_);
}

u32 Consumer::get_failure_count() {
  const Machine::DirectAccess direct{machine_};
  return protocol::get_failure_streak(queue_, receiver_->fetcher().group()).load().count();
}

void Consumer::finish(bool detaches) {
  if (!detaches && !is_handle_destroyed_) {
    while (is_holding()) ack();
    do {
      drain();
    } while (last_ != Outcome::closed && simulation_.phase() != Phase::detaching);
  }
  oracle_.on_consumer_detach(detaches);
  if (!is_holding()) return;
  if (!is_handle_destroyed_) protocol::begin_draining(queue_, id_);
  settle(Settlement::nack);
  // A message can outlive its consumer indefinitely.
  if (is_holding()) simulation_.await_phase(Phase::draining);
  while (is_holding()) ack();
}

}  // namespace weir::model_checker
