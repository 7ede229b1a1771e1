#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include <weir/policy.hpp>

namespace weir::test {

using Sequences = std::vector<std::uint64_t>;
using Routes = std::map<policy::ConsumerId, Sequences>;
inline constexpr policy::ConsumerId kDiscarded = policy::kNoConsumer;

/// Drives a policy as a dispatcher would, without a queue.
template <class P>
class FakeDispatcher : private policy::Outbox {
 public:
  explicit FakeDispatcher(P policy = {}) : policy_(std::move(policy)) {}

  void subscribe(const policy::Subscriber& consumer, std::size_t count = 0) {
    policy_.subscribe(consumer);
    if (count > 0) ask(consumer.id, count);
  }
  void ask(policy::ConsumerId consumer, std::size_t count) {
    set_demand(consumer, demand(consumer) + count);
    policy_.ask(consumer, count);
  }
  void cancel(policy::ConsumerId consumer) {
    set_demand(consumer, 0);
    policy_.cancel(consumer);
  }

  /// Adds `count` new items, with sequences from 0 and `label` as both key and type.
  void push(std::size_t count, std::string_view label = "") {
    while (count-- > 0) arrived_.push_back({next_sequence_++, label, label});
  }
  /// Call it before `push`, because returned items arrive first.
  void requeue(const Sequences& sequences, std::string_view label = "", bool copy = false) {
    for (const std::uint64_t sequence : sequences) {
      arrived_.push_back(
          {.sequence = sequence, .key = label, .type = label, .returned = true, .copy = copy});
    }
  }

  Routes run_round() {
    clear_decisions();
    policy_.dispatch(std::exchange(arrived_, {}), *this);
    Routes routes;
    for (const auto& decision : decisions()) {
      routes[decision.consumer].push_back(decision.sequence);
    }
    return routes;
  }

  [[nodiscard]] const P& get_policy() const { return policy_; }

 private:
  P policy_;
  std::vector<policy::Item> arrived_;
  std::uint64_t next_sequence_ = 0;
};

}  // namespace weir::test
