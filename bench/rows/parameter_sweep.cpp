// Streams that vary one parameter at a time, to find slow cases.
#include <utility>

#include "rows/baselines.hpp"

namespace bench {
namespace {

using namespace std::chrono_literals;

void add_sizes() {
  for (const std::size_t size :
       {std::size_t{8}, std::size_t{256}, 4 * kKiB, 16 * kKiB, 256 * kKiB, 4 * kMiB, 16 * kMiB}) {
    const std::string workload = "size/" + format_size(size);
    const WorkloadConfig config{.size = size};
    add_weir_streams(workload, config);
    add_stream<BareRing>(workload + "/ring", config);
    add_stream<BoostQueue>(workload + "/boost", config);
    if (size <= 16 * kKiB) for_each_aeron(make_stream_adder(workload, config));
  }
  const WorkloadConfig mixed{.size = 32 * kKiB, .mixed = true};
  add_weir_and_boost("size/mixed", mixed);
  for_each_aeron(make_stream_adder("size/mixed", mixed));
}

void add_capacities() {
  for (const std::size_t capacity : {1U, 2U, 16U, 128U, 1024U, 65536U, 1000000U}) {
    const std::string workload = std::format("capacity/{}", capacity);
    WorkloadConfig config{.capacity = capacity};
    if (capacity > 65536) config.memory = 256 * kMiB;
    add_stream<Weir<>>(workload + "/weir", config);
    add_stream<BareRing>(workload + "/ring", config);
    add_stream<BoostQueue>(workload + "/boost", config);
  }
}

void add_calls() {
  add_weir_streams("calls/plain", {});
  add_weir_streams<Weir<CallStyle::labelled>>("calls/ids", {.ids = true});
  add_weir_streams<Weir<CallStyle::labelled>>("calls/keys", {.keys = true});
  add_weir_streams<Weir<CallStyle::loan>>("calls/loans", {});
  add_weir_streams<Weir<CallStyle::epoll>>("calls/epoll", {});
  add_weir_streams("calls/ack_timeout", {.ack_timeout = 30s});
  add_weir_streams("calls/drop_oldest", {.overflow = weir::Overflow::drop_oldest});
  for (const std::size_t batch : {4U, 32U, 4096U}) {
    add_weir_streams<Weir<CallStyle::batch>>(std::format("calls/batch{}", batch), {.batch = batch});
  }
  add_round_trip<Weir<CallStyle::epoll>>("epoll/trip/weir", WorkloadConfig{}.with_defaults());
  add_round_trip<UnixSocket>("epoll/trip/socket", {});
}

}  // namespace

void add_parameter_sweep_rows() {
  add_sizes();
  add_weir_and_boost("shape/4x1", {.producers = 4});
  add_weir_and_boost("shape/1x4", {.consumers = 4});
  add_weir_and_boost("shape/2x2", {.producers = 2, .consumers = 2});
  add_capacities();
  for (const auto& [workload, config] :
       {std::pair{"level/full", WorkloadConfig{.consumer_work = 200ns}},
        std::pair{"level/empty", WorkloadConfig{.producer_work = 200ns}}}) {
    add_weir_and_boost(workload, config);
    add_stream<BareRing>(std::string{workload} + "/ring", config);
  }
  add_calls();
  for (const std::size_t demand : {1024U, 256U, 64U, 8U, 1U}) {
    add_stream<Weir<>>(std::format("demand/{}/weir", demand), {.max_demand = demand});
  }
  for (const std::size_t peers : {0U, 100U, 1000U}) {
    add_weir_streams(std::format("idle/{}", peers), {.idle_peers = peers});
  }
  for (const std::size_t count : {0U, 100000U}) {
    add_weir_streams<Weir<CallStyle::unclosed>>(std::format("retrying/{}", count),
                                                {.retrying_items = count});
  }
  add_weir_streams<Weir<CallStyle::unclosed>>("retrying/100000_in_64MiB",
                                              {.memory = 64 * kMiB, .retrying_items = 100000});
  for (const std::size_t subscribers : {1U, 4U, 16U}) {
    add_weir_streams(std::format("broadcast/{}", subscribers),
                     {.consumers = subscribers, .mode = weir::Mode::broadcast});
  }
}

}  // namespace bench
