#pragma once

// The main functions of the processes under test. Each returns on a clean exit, and throws
// `Violation` if the queue violates a guarantee.

#include <cstddef>

#include "stress/attempt_history.hpp"
#include "stress/delivery_log.hpp"
#include "stress/fault_injector.hpp"
#include "stress/round_config.hpp"
#include "stress/round_control.hpp"

namespace weir::stress {

struct Peer {
  const RoundConfig& config;
  const Queue& queue;
  DeliveryLog& log;
  AttemptHistory& history;
  EventCounts& events;
  RoundControl& control;
  FaultInjector& injector;
  std::size_t number;  ///< Its index among the peers with the same role.
  IncarnationId incarnation;
  RandomGenerator random;

  void inject_if_armed() { injector.inject_if_armed(random); }
};

void run_producer(Peer& peer);
void run_consumer(Peer& peer);
void run_dispatcher(Peer& peer);
/// Inspects the queue and requeues its dead letters.
void run_inspector(Peer& peer);

/// The options that assign `consumer` to its group.
ConsumerOptions get_group_options(const RoundConfig& config, std::size_t consumer);

}  // namespace weir::stress
