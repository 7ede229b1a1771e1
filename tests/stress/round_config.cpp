#include "stress/round_config.hpp"

namespace weir::stress {
namespace {

using std::chrono::milliseconds;

/// Consecutive seeds select each of a scenario's topologies in turn.
Topology select_topology(Scenario scenario, std::uint64_t seed) {
  using enum Topology;
  const auto select = [seed](std::initializer_list<Topology> choices) {
    return choices.begin()[seed % choices.size()];
  };
  switch (scenario) {
    case Scenario::named:
    case Scenario::keep_latest:
      return named;
    case Scenario::unnamed:
      return unnamed;
    case Scenario::demand:
      return demand;
    case Scenario::broadcast:
      return broadcast;
    case Scenario::partition:
    case Scenario::key_order:
      return partition;
    case Scenario::scoped:
      return scoped;
    case Scenario::retry:
      return select({broadcast, shared, demand, named, scoped});
    case Scenario::ack_timeout:
      return select({scoped, shared, demand, named, partition});
    case Scenario::expected_producers:
      return select({shared, demand, named, partition, scoped});
    default:
      return shared;
  }
}

}  // namespace

RoundConfig::RoundConfig(Scenario chosen, std::uint64_t seed, RandomGenerator& random)
    : scenario(chosen),
      topology(select_topology(chosen, seed)),
      streaming(seed % 3 == 0),
      has_ample_memory(streaming || random.is_one_in(2)) {
  const bool subscribed = topology == Topology::named || topology == Topology::unnamed;
  const bool drops = scenario == Scenario::drop_oldest || scenario == Scenario::drop_retries ||
                     (scenario == Scenario::unnamed && random.is_one_in(2));
  // Not in a broadcast: the dead letter of a removed subscription goes to any other.
  if (scenario == Scenario::key_order) {
    dead_letters = seed % 4 != 0;
  } else if (scenario != Scenario::expected_producers && scenario != Scenario::drop_oldest) {
    dead_letters = (topology == Topology::shared || topology == Topology::demand ||
                    topology == Topology::scoped) &&
                   random.is_one_in(3);
  }
  const milliseconds backoff{has_backoff() ? random.choose({1, 1, 2}) : 0};
  options = {
      .capacity = streaming ? random.choose({1024, has_backoff() ? 256UZ : 8192})
                            : random.choose({1, 2, 7, 64, 1024}),
      .memory = has_ample_memory ? 4UZ << 20 : random.choose({64UZ << 10, 256 << 10}),
      .max_message = 16UZ << 10,
      .mode = topology >= Topology::demand ? Mode::dispatched
              : subscribed                 ? Mode::broadcast
                                           : Mode::shared,
      .overflow = drops ? Overflow::drop_oldest : Overflow::park,
      .max_attempts = dead_letters ? 2 : limits::kAttempts,
      .dedup_window = random.choose({64, 4096, 30000}),
      .max_peers = 16,
      .max_held = 4096,
      .first_sequence = random.choose({0, (1UZ << 31) - 500, (1UZ << 32) - 500}),
      .backoff = backoff,
      .max_backoff = backoff * random.choose({1, 4}),
      .expected_producers = scenario == Scenario::expected_producers ? kProducerCount : 0,
  };

  if (scenario == Scenario::ack_timeout || (scenario == Scenario::key_order && seed % 2 == 1) ||
      ((scenario == Scenario::drop_retries || scenario == Scenario::keep_latest ||
        scenario == Scenario::expected_producers) &&
       random.is_one_in(3))) {
    ack_timeout = milliseconds{random.choose({1, 3, 8})};
  }
  // Under the `Broadcast` policy, the acks of the unaudited consumers end every failure streak.
  has_outages = (scenario == Scenario::retry && topology != Topology::broadcast) ||
                scenario == Scenario::key_order || scenario == Scenario::drop_retries;
  if (scenario == Scenario::keep_latest) keep_latest = random.choose({1, 1, 3, 50});
  if (has_backoff()) key_count = random.choose({kGroupCount, 8, kMaxKeyCount});
}

std::size_t RoundConfig::audited_group_count() const {
  if (topology == Topology::unnamed) return 0;
  return topology == Topology::named ? kGroupCount : 1;
}

bool RoundConfig::is_audited(std::size_t consumer) const {
  if (topology == Topology::named) return consumer + 1 < kConsumerCount;
  if (topology == Topology::broadcast) return is_kill_exempt(consumer);
  return topology != Topology::unnamed;
}

}  // namespace weir::stress
