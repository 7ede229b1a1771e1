#pragma once

// The configuration of one round of the kill test, derived from a scenario and a seed.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <random>
#include <stdexcept>

#include "stress/scenario.hpp"
#include "weir/weir.hpp"

namespace weir::stress {

enum class Topology : std::uint8_t {
  shared,
  named,    ///< A broadcast queue with both named and unnamed subscriptions.
  unnamed,  ///< A broadcast queue with only unnamed subscriptions.
  // Dispatched queues, by policy.
  demand,
  broadcast,
  partition,
  scoped,
};

inline constexpr std::size_t kProducerCount = 3;
inline constexpr std::size_t kConsumerCount = 4;
/// The consumers of one subscription, partition or type form a group.
inline constexpr std::size_t kGroupCount = 2;
inline constexpr std::size_t kMaxKeyCount = 64;
/// No consumer has more demand than this.
inline constexpr std::size_t kMaxPrefetchCount = 64;

class RandomGenerator {
 public:
  explicit RandomGenerator(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t next_seed() { return engine_(); }
  std::size_t next_below(std::size_t limit) { return engine_() % limit; }
  bool is_one_in(std::size_t count) { return next_below(count) == 0; }
  std::size_t choose(std::initializer_list<std::size_t> choices) {
    return choices.begin()[next_below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

struct RoundConfig {
  RoundConfig(Scenario chosen, std::uint64_t seed, RandomGenerator& random);

  [[nodiscard]] bool is_dispatched() const { return options.mode == Mode::dispatched; }
  /// The number of groups that must ack each item.
  [[nodiscard]] std::size_t audited_group_count() const;
  /// Whether `DeliveryLog` tracks its acks. Others receive items only while they are attached.
  [[nodiscard]] bool is_audited(std::size_t consumer) const;
  /// The `Broadcast` policy discards a dead consumer's copies, so one consumer is never killed.
  [[nodiscard]] bool is_kill_exempt(std::size_t consumer) const {
    return topology == Topology::broadcast && consumer == 0;
  }
  /// Whether a consumer, or a group, has `keep_latest`.
  [[nodiscard]] bool is_viewer(std::size_t number) const {
    return keep_latest != 0 && number % kGroupCount == 1;
  }
  [[nodiscard]] bool is_lossless(std::size_t group) const {
    return options.overflow == Overflow::park && !is_viewer(group);
  }
  [[nodiscard]] bool has_backoff() const { return scenario >= Scenario::retry; }
  /// Whether an `AttemptHistory` records every delivery, which lowers the rate of items.
  [[nodiscard]] bool has_history() const {
    return has_backoff() || scenario == Scenario::drop_oldest;
  }

  Scenario scenario;
  Topology topology;
  QueueOptions options;
  bool streaming;                 ///< Producer 0 uses no ids and is rarely contended.
  bool has_ample_memory = false;  ///< No single peer can hold all the memory.
  bool dead_letters = false;      ///< Items reach `max_attempts`, and are requeued.
  bool has_outages = false;
  std::optional<std::chrono::nanoseconds> ack_timeout;  ///< Of the audited consumers.
  std::size_t keep_latest = 0;
  std::size_t key_count = kGroupCount;  ///< Key n is in partition n modulo `kGroupCount`.
};

/// A violated guarantee.
class Violation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace weir::stress
