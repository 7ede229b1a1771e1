// Runs a policy on the events of a `RoutingChannel`, and commits its decisions.

#include "weir/dispatcher.hpp"

#include <algorithm>
#include <exception>
#include <format>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/log.hpp"
#include "queue/routing_channel.hpp"

namespace weir {

// Not inlined, because a flattened caller would absorb all of std::format.
[[gnu::noinline]] void policy::Outbox::throw_no_demand(const Item& item, ConsumerId consumer) {
  throw Error{
      ErrorCode::policy_failed,
      std::format("it sent item {} to consumer {}, which has no demand", item.sequence, consumer)};
}

namespace detail {

class PolicyRunner : private policy::Outbox {
 public:
  PolicyRunner(const Queue& queue, std::shared_ptr<policy::Policy> policy,
               DispatcherOptions options)
      : queue_name_(queue.name()),
        queue_options_(queue.options()),
        policy_(std::move(policy)),
        on_refusal_(options.on_refusal ? std::move(options.on_refusal) : base::log_error),
        subscribed_(*queue_options_.max_peers) {
    if (!policy_) throw make_error(ErrorCode::invalid_argument, "a dispatcher's policy is null");
    set_copy_budget(0);  // It is counted only when a policy needs copies.
    channel_.emplace(queue, options, policy_->key_order());
  }

  std::size_t step() {
    RoutingChannel& channel = get_channel();
    try {
      return route_all(channel);
    } catch (...) {
      // The policy's state is now unknown. Detaching requeues every item, as a crash would.
      failure_ = std::current_exception();
      channel_.reset();
      throw;
    }
  }

  Outcome wait(const WaitOptions& options) {
    return get_channel().wait(options, denied_copy_count());
  }

  [[nodiscard]] bool is_active() const noexcept { return channel_ && channel_->is_active(); }

 private:
  struct RefusedConsumer {
    policy::Subscriber consumer;
    std::string reason;
  };

  [[nodiscard]] Error make_error(ErrorCode code, std::string_view text) const {
    return {code, std::format("queue '{}': {}", queue_name_, text)};
  }

  RoutingChannel& get_channel() {
    if (failure_) std::rethrow_exception(failure_);
    return *channel_;
  }

  /// Keeps `copy_budget()` at or below the number of free entries, which it counts only when the
  /// policy was denied copies. True if it was, and can now have them.
  bool update_copy_budget(const RoutingChannel& channel, const protocol::DispatchEvents& events) {
    set_copy_budget(copy_budget() - std::min(copy_budget(), events.items.size()));
    if (denied_copy_count() == 0) return false;
    const protocol::CopyCapacity capacity = channel.get_copy_capacity();
    set_copy_budget(capacity.free_count);
    if (capacity.free_count < denied_copy_count() && !capacity.can_grow && events.empty()) {
      throw make_error(
          ErrorCode::limit_exceeded,
          std::format("max_held ({}) is too low to send an item to {} consumers; purge "
                      "dead letters, or use a queue with a larger max_held",
                      *queue_options_.max_held, denied_copy_count() + 1));
    }
    return capacity.free_count >= denied_copy_count();
  }

  std::size_t route_all(RoutingChannel& channel) {
    if (!channel.try_activate()) return 0;
    // Enough for every item that is waiting or parked now, so busy producers cannot prolong a step.
    std::size_t budget = *queue_options_.capacity + *queue_options_.max_peers;
    std::size_t delivery_count = 0;
    for (bool first = true; budget > 0; first = false) {
      const protocol::DispatchEvents& events = channel.poll();
      if (!update_copy_budget(channel, events) && events.empty()) break;
      run_policy(events);
      channel.commit(decisions());
      delivery_count += send_count();
      report_refusals(channel);
      if (!first) budget -= std::clamp<std::size_t>(events.items.size(), 1, budget);
    }
    return delivery_count;
  }

  void run_policy(const protocol::DispatchEvents& events) try {
    clear_decisions();
    for (const policy::ConsumerId consumer : events.left) {
      set_demand(consumer, 0);
      if (subscribed_[consumer]) policy_->cancel(consumer);
    }
    for (const policy::Subscriber& consumer : events.joined) subscribe(consumer);
    for (const auto& [consumer, count] : events.requests) {
      if (!subscribed_[consumer]) continue;
      set_demand(consumer, demand(consumer) + count);
      policy_->ask(consumer, count);
    }
    policy_->dispatch(events.items, *this);
  } catch (...) {
    std::throw_with_nested(make_error(
        ErrorCode::policy_failed,
        std::format("the policy failed: {}; nothing is lost, and another dispatcher can take over",
                    base::describe_current_exception())));
  }

  void subscribe(const policy::Subscriber& consumer) {
    subscribed_[consumer.id] = false;
    try {
      policy_->subscribe(consumer);
      subscribed_[consumer.id] = true;
    } catch (const policy::Refusal& refusal) {
      refusals_.push_back({consumer, base::escape_unprintable(refusal.what())});
    }
  }

  void report_refusals(RoutingChannel& channel) {
    for (const auto& [consumer, reason] : refusals_) {
      channel.refuse(consumer.id, "the dispatcher cannot serve this consumer: " + reason);
      const std::string name =
          consumer.name.empty() ? "" : " (" + base::escape_unprintable(consumer.name) + ")";
      on_refusal_(std::format("queue '{}': cannot serve consumer {}{}: {}", queue_name_,
                              consumer.pid, name, reason));
    }
    refusals_.clear();
  }

  std::string queue_name_;
  QueueOptions queue_options_;
  std::shared_ptr<policy::Policy> policy_;
  std::function<void(std::string_view)> on_refusal_;
  std::vector<bool> subscribed_;  // Indexed by consumer.
  std::vector<RefusedConsumer> refusals_;
  std::exception_ptr failure_;
  std::optional<RoutingChannel> channel_;
};

}  // namespace detail

Dispatcher::Dispatcher(const Queue& queue, std::shared_ptr<policy::Policy> policy,
                       DispatcherOptions options)
    : runner_(
          std::make_unique<detail::PolicyRunner>(queue, std::move(policy), std::move(options))) {}

Dispatcher::Dispatcher(Dispatcher&& other) noexcept = default;
Dispatcher& Dispatcher::operator=(Dispatcher&& other) noexcept = default;
Dispatcher::~Dispatcher() = default;

void Dispatcher::run(const std::stop_token& stop) {
  const WaitOptions options{.stop = stop};
  while (wait(options) == Outcome::ok) step();
}

std::size_t Dispatcher::step() {
  return get_runner().step();
}

Outcome Dispatcher::wait(const WaitOptions& options) {
  return get_runner().wait(options);
}

bool Dispatcher::active() const noexcept {
  return runner_ && runner_->is_active();
}

detail::PolicyRunner& Dispatcher::get_runner() const {
  if (!runner_)
    throw Error{ErrorCode::invalid_state, "a dispatcher was used after it was moved from"};
  return *runner_;
}

}  // namespace weir
