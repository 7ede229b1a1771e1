// The transports that weir is compared with, as far as this build has them.
#pragma once

#include <string>

#include "transports/bare.hpp"
#include "transports/boost.hpp"
#include "transports/moodycamel.hpp"
#include "transports/socket.hpp"
#include "transports/weir.hpp"
#include "workloads/latency.hpp"
#include "workloads/stream.hpp"

#ifdef BENCH_AERON
#include "transports/aeron.hpp"
#endif
#ifdef BENCH_ROUDI
#include "transports/iceoryx.hpp"
#endif
#ifdef BENCH_ICEORYX2
#include "transports/iceoryx2.hpp"
#endif
#ifdef BENCH_ZEROMQ
#include "transports/zeromq.hpp"
#endif

namespace bench {

// Each `for_each_` function calls `add.template operator()<Transport>(name)` per transport.

template <class Add>
void for_each_aeron([[maybe_unused]] const Add& add) {
#ifdef BENCH_AERON
  add.template operator()<Aeron<AeronDriver::invoked>>("aeron_invoked");
  add.template operator()<Aeron<AeronDriver::threaded>>("aeron_threaded");
#endif
}

template <class Add>
void for_each_spinning_baseline(const Add& add) {
  for_each_aeron(add);
#ifdef BENCH_ROUDI
  add.template operator()<Iceoryx>("iceoryx");
#endif
#ifdef BENCH_ICEORYX2
  add.template operator()<Iceoryx2>("iceoryx2");
#endif
}

template <class Add>
void for_each_blocking_baseline(const Add& add) {
  add.template operator()<BoostQueue>("boost");
  add.template operator()<UnixSocket>("socket");
#ifdef BENCH_ZEROMQ
  add.template operator()<ZeroMq>("zeromq");
#endif
}

/// Returns a callback for those functions, which adds a stream row of `workload`.
inline auto make_stream_adder(const std::string& workload, const WorkloadConfig& config) {
  return [=]<class Transport>(const char* transport_name) {
    add_stream<Transport>(workload + "/" + transport_name, config);
  };
}

inline void add_baseline_streams(const std::string& workload, const WorkloadConfig& config) {
  const auto add = make_stream_adder(workload, config);
  for_each_spinning_baseline(add);
#ifdef BENCH_AERON
  add.operator()<Aeron<AeronDriver::invoked, AeronIdling::pauses>>("aeron_pausing");
#endif
  for_each_blocking_baseline(add);
}

/// Adds weir with a large `max_demand`, and with default options.
template <class Transport = Weir<>>
void add_weir_streams(const std::string& workload, const WorkloadConfig& config) {
  add_stream<Transport>(workload + "/weir", config);
  add_stream<Transport>(workload + "/weir_defaults", config.with_defaults());
}

inline void add_weir_and_boost(const std::string& workload, const WorkloadConfig& config) {
  add_weir_streams(workload, config);
  add_stream<BoostQueue>(workload + "/boost", config);
}

}  // namespace bench
