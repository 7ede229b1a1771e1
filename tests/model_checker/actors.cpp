#include "actors.hpp"

#include "protocol/dead_letters.hpp"
#include "protocol/inspect.hpp"
#include "protocol/leases.hpp"
#include "protocol/subscriptions.hpp"
#include "weir/policy.hpp"

namespace weir {

// The library defines this in dispatcher.cpp, which the model checker does not compile.
void policy::Outbox::throw_no_demand(const Item& /*item*/, ConsumerId /*consumer*/) {
  throw Error{ErrorCode::policy_failed, "the policy sent an item to a consumer with no demand"};
}

}  // namespace weir

namespace weir::model_checker {

using format::Role;
using protocol::Deadline;

namespace {

class PositionList {
 public:
  PositionList(const format::Segment& queue, std::initializer_list<u64> offsets) {
    for (const u64 offset : offsets)
      positions_.at(count_++) = queue.config().first_sequence + offset;
  }
  [[nodiscard]] protocol::Selection get_selection() const {
    return count_ == 0 ? protocol::Selection{} : std::span{positions_}.first(count_);
  }

 private:
  std::array<Position, 4> positions_{};
  std::size_t count_ = 0;
};

}  // namespace

std::unique_ptr<Actor> Actor::create(Simulation& simulation, const ProcessSpec& spec) {
  if (spec.producer) return std::make_unique<Producer>(simulation, spec);
  if (spec.consumer) return std::make_unique<Consumer>(simulation, spec);
  if (spec.dispatcher) return std::make_unique<Dispatcher>(simulation, spec);
  return std::make_unique<Actor>(simulation, spec);
}

void Actor::run_process() {
  if (spec_.start == Start::late) simulation_.await_phase(Phase::exploring);
  if (spec_.follows) simulation_.await_script(*spec_.follows);
  attach();
  if (spec_.start == Start::attached) simulation_.await_phase(Phase::exploring);
  run_script();
  simulation_.end_script();
  if (id_) {
    const bool detaches = detaches_ && !is_draining();
    if (!detaches) {
      machine_.yield();
      simulation_.await_phase(Phase::draining);
    }
    finish(detaches);
    queue_.peer_table(id_.slot()).liveness_futex.store(0);
    watched_ = false;
    protocol::detach(queue_, id_);
  }
  simulation_.unlock_all(machine_.current());
}

void Actor::attach_as(protocol::Identity identity) {
  identity.pid = oracle_.begin_attach();
  const u32 generation = simulation_.lock_generation();
  const bool named = simulation_.plan.mode == Mode::broadcast && !identity.name.empty();
  if (named) simulation_.lock(kNameLock);
  id_ = protocol::attach(queue_, generation, identity);
  oracle_.end_attach(id_.slot());
  if (identity.role == Role::consumer) oracle_.on_consumer_attach(spec_.options);
  if (named) simulation_.unlock(kNameLock);
  queue_.peer_table(id_.slot()).liveness_futex.store(1);
  watched_ = true;
}

Deadline Actor::make_deadline(Wait wait, Outcome expiry_outcome) const {
  static const std::stop_token kUnstoppable;
  if (wait == Wait::never || simulation_.phase() == Phase::detaching)
    return Deadline{expiry_outcome};
  if (wait == Wait::timed) return {kShortTimeout, kUnstoppable};
  return {kLongTimeout, wait == Wait::until_stopped ? token_ : kUnstoppable};
}

Step Actor::count_steps(const std::function<void()>& call) {
  const Step before = machine_.memory().now();
  call();
  return static_cast<Step>(machine_.memory().now() - before);
}

void Actor::advance_coarse_clock() {
  for (const os::Time end = os::now() + format::Segment::Tick{1}; os::now() < end;) {
    os::futex_wait(queue().control().peer_exit_futex, 0, os::now() + kShortTimeout);
  }
}

void Actor::request_stop() {
  simulation_.external().stop_requested.store(1, os::kRelease);
  simulation_.stop.request_stop();
}

void Actor::close() {
  oracle_.begin_close();
  protocol::close(queue_);
}

void Actor::delete_file() {
  simulation_.file_deleted = true;
  protocol::run_maintenance(queue());  // The liveness monitor does this.
}

void Actor::requeue(std::initializer_list<u64> offsets) {
  simulation_.lock(kRequeueLock);
  oracle_.begin_requeue(offsets.size() != 0);
  try {
    protocol::requeue_dead_letters(queue_, PositionList{queue_, offsets}.get_selection());
  } catch (const Error& error) {
    if (!message_contains(error, "would overtake") || offsets.size() == 0) throw;
  }
  simulation_.unlock(kRequeueLock);
}

void Actor::purge(std::initializer_list<u64> offsets) {
  simulation_.lock(kRequeueLock);
  const std::vector<protocol::DeadLetter> letters =
      protocol::find_dead_letters(queue_, PositionList{queue_, offsets}.get_selection());
  oracle_.begin_purge(letters);
  protocol::purge_dead_letters(queue_, letters);
  oracle_.end_purge();
  simulation_.unlock(kRequeueLock);
}

void Actor::expire_leases() {
  protocol::expire_leases(queue_);
}

void Actor::sleep_for(os::Time duration) {
  for (const os::Time end = os::now() + duration; os::now() < end && !is_draining();) {
    os::futex_wait(queue_.control().peer_exit_futex, 0, std::min(end, os::now() + kShortTimeout));
  }
}

QueueInfo Actor::get_info() const {
  const Machine::DirectAccess direct{machine_};
  return protocol::inspect(queue_, {});
}

void Actor::remove_subscription(std::string_view name) {
  if (is_draining()) return;
  simulation_.lock(kNameLock);
  oracle_.begin_removal(name);
  try {
    protocol::remove_subscription(queue_, name);
    if (protocol::find_subscription(queue_, name))
      machine_.fail("remove_subscription() left the subscription in place");
  } catch (const Error& error) {
    if (error.code() != ErrorCode::busy) throw;
  }
  simulation_.unlock(kNameLock);
}

void Producer::attach() {
  attach_as({.role = Role::producer});
  sender_.emplace(queue_, id_, protocol::WaitPolicy{});
}

template <class Call>
Outcome Producer::catch_exhaustion(Call call) {
  try {
    return call();
  } catch (const Error& error) {
    if (!message_contains(error, "dead letters") || !oracle_.has_made_dead_letters()) throw;
    return Outcome::full;
  }
}

Outcome Producer::push_with_outcome(const Push& push) {
  if (simulation_.phase() == Phase::detaching) return Outcome::closed;
  std::array<std::byte, kMaxItemSize> storage;
  const std::span bytes{storage.data(), push.size};
  Oracle::fill_payload(oracle_.begin_push(push.size, push.id, push.key, false), bytes);
  Deadline wait = make_deadline(push.wait, Outcome::full);
  machine_.set_writing(true);
  const Outcome outcome =
      catch_exhaustion([&] { return sender_->push(bytes, {push.id, push.key, {}}, wait); });
  machine_.set_writing(false);
  oracle_.end_push(outcome);
  if (outcome == Outcome::cancelled)
    std::ignore = simulation_.external().stop_requested.load(os::kAcquire);
  return outcome;
}

void Producer::push_many(int count, const Push& each) {
  for (int i = 0; i < count; ++i) push(each);
}

void Producer::loan(Wait wait) {
  Deadline deadline = make_deadline(wait, Outcome::full);
  oracle_.begin_loan();
  std::ignore = catch_exhaustion([&] {
    const Result<protocol::LoanRecord> loaned = sender_->loan(kLoanSize, deadline);
    if (loaned) loans_.push_back(*loaned);
    return loaned.outcome();
  });
  oracle_.record_progress();
}

void Producer::commit(const Push& push) {
  if (loans_.empty() || simulation_.phase() == Phase::detaching) return;
  const protocol::LoanRecord loan = loans_.front();
  const u32 size = std::min(push.size, loan.size);
  machine_.set_writing(true);
  Oracle::fill_payload(oracle_.begin_push(size, push.id, push.key, true),
                       {queue_.payload(loan.record), size});
  Deadline wait = make_deadline(push.wait, Outcome::full);
  const Outcome outcome =
      catch_exhaustion([&] { return sender_->commit(loan, size, {push.id, push.key, {}}, wait); });
  machine_.set_writing(false);
  oracle_.end_push(outcome);
  if (protocol::Sender::ends_loan(outcome)) loans_.erase(loans_.begin());
}

void Producer::cancel_loan() {
  if (loans_.empty()) return;
  sender_->drop_loan(loans_.front());
  loans_.erase(loans_.begin());
}

void Producer::mark_finished() {
  oracle_.end_finish(protocol::finish_producer(queue_));
}

void Producer::wait_for_room() {
  Deadline wait = make_deadline(Wait::forever, Outcome::full);
  std::ignore = sender_->wait_for_room(wait);
  oracle_.record_progress();
}

void Producer::wait_for_subscribers(std::size_t count) {
  Deadline wait = make_deadline(Wait::forever, Outcome::full);
  std::ignore = sender_->wait_for_subscribers(count, wait);
  oracle_.record_progress();
}

void Producer::finish(bool detaches) {
  while (has_loan()) cancel_loan();
  if (!detaches) simulation_.await_phase(Phase::detaching);
}

void Dispatcher::attach() {
  attach_as({.role = Role::dispatcher});
  set_copy_budget(0);
  if (simulation_.plan.routing == Routing::demand) {
    policy_ = std::make_unique<policy::Demand>();
  } else if (simulation_.plan.routing == Routing::broadcast) {
    policy_ = std::make_unique<policy::Broadcast>();
  } else {
    const std::size_t shift = spec_.partition_count == kPartitions ? 0 : 1;
    policy_ = std::make_unique<policy::Partition>(
        spec_.partition_count,
        [shift](std::string_view key) { return (key.size() + shift) % kPartitions; });
  }
  router_.emplace(queue_, id_, protocol::WaitPolicy{}, policy_->key_order());
}

void Dispatcher::subscribe(const policy::Subscriber& consumer) {
  std::string refusal;
  try {
    policy_->subscribe(consumer);
  } catch (const policy::Refusal& error) {
    refusal = error.what();
  }
  refused_[consumer.id] = !refusal.empty();
  if (!refusal.empty()) router_->refuse(consumer.id, refusal);
}

void Dispatcher::run_policy(const protocol::DispatchEvents& events) {
  clear_decisions();
  for (const policy::ConsumerId consumer : events.left) {
    set_demand(consumer, 0);
    if (!refused_[consumer]) policy_->cancel(consumer);
  }
  for (const policy::Subscriber& consumer : events.joined) subscribe(consumer);
  for (const protocol::DispatchEvents::Request& ask : events.requests) {
    if (refused_[ask.consumer]) continue;
    set_demand(ask.consumer, demand(ask.consumer) + ask.count);
    policy_->ask(ask.consumer, ask.count);
  }
  for (const policy::Item& item : events.items) oracle_.read_item(item.sequence, item.bytes);
  policy_->dispatch(events.items, *this);
}

bool Dispatcher::update_copy_budget(const protocol::DispatchEvents& events) {
  set_copy_budget(copy_budget() - std::min(copy_budget(), events.items.size()));
  if (denied_copy_count() == 0) return false;
  const protocol::CopyCapacity capacity = router_->get_copy_capacity();
  set_copy_budget(capacity.free_count);
  expect(capacity.free_count >= denied_copy_count(), "the free entries are miscounted or leaked");
  return true;
}

void Dispatcher::run(int rounds) try {
  if (!is_rejected_) route(rounds);
} catch (const Error& error) {
  if (error.code() != ErrorCode::busy) throw;
  oracle_.on_dispatcher_rejection(spec_.partition_count);
  is_rejected_ = true;
  schedule_detach();
}

void Dispatcher::route(int rounds) {
  for (Deadline wait = make_deadline(Wait::forever, Outcome::empty);
       router_->wait(wait, denied_copy_count()) == Outcome::ok;) {
    while (router_->try_activate()) {
      const protocol::DispatchEvents& events = router_->poll();
      if (!update_copy_budget(events) && events.empty()) break;
      oracle_.record_progress();
      run_policy(events);
      router_->commit(decisions());
      if (denied_copy_count() == 0 && --rounds == 0) return;
    }
  }
  oracle_.record_progress();
}

void Dispatcher::finish(bool detaches) {
  if (!detaches) run();
}

}  // namespace weir::model_checker
