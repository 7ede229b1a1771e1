// Each policy through a dispatcher process, and the dispatcher's own cost as consumers are added.
#include <array>
#include <utility>

#include "rows/baselines.hpp"
#include "weir/dispatcher.hpp"
#include "weir/policy.hpp"
#include "workloads/single_process.hpp"

namespace bench {
namespace {

constexpr std::array kPolicies{
    std::pair{"demand", Routing::demand}, std::pair{"broadcast", Routing::broadcast},
    std::pair{"partition", Routing::partition}, std::pair{"scoped", Routing::scoped}};

WorkloadConfig make_routed_config(Routing routing, std::size_t consumers) {
  return {.consumers = consumers, .mode = weir::Mode::dispatched, .routing = routing};
}

weir::Dispatcher create_dispatcher(const weir::Queue& queue, const WorkloadConfig& config) {
  namespace policy = weir::policy;
  switch (config.routing) {
    case Routing::broadcast:
      return {queue, policy::Broadcast{}};
    case Routing::partition:
      return {queue, policy::Partition{config.consumers}};
    case Routing::scoped:
      return {queue, policy::Scoped{}};
    default:
      return {queue, policy::Demand{}};
  }
}

struct DispatchedWeir : Weir<CallStyle::labelled> {
  using Weir::Weir;
  void serve() const { create_dispatcher(queue(), config()).run(); }
};

// `ns` is the time in `Dispatcher::step` per item. The total demand is the same for any consumer
// count.
Measurements measure_routing_cost(Routing routing, std::size_t consumers) {
  constexpr std::size_t kItemCount = 8192;
  WorkloadConfig config = make_routed_config(routing, consumers);
  config.max_demand = 4 * kItemCount / consumers;
  SingleProcessQueue fixture{config};
  weir::Dispatcher dispatcher = create_dispatcher(fixture.queue(), config);
  return sample_rounds([&] {
    fixture.push(kItemCount);
    double nanos = 0;
    for (std::size_t popped = 0, idle_steps = 0; popped < kItemCount;) {
      nanos += time_call([&] { dispatcher.step(); });
      const std::size_t popped_in_step = fixture.pop();
      idle_steps = popped_in_step == 0 ? idle_steps + 1 : 0;
      require(idle_steps < 3, "3 dispatcher steps routed no item");
      popped += popped_in_step;
    }
    return nanos / kItemCount;
  });
}

void add_routing_costs(const std::string& family, Routing routing,
                       std::initializer_list<std::size_t> counts) {
  for (const std::size_t count : counts) {
    add_row(std::format("{}/{}/weir", family, count),
            [=] { return measure_routing_cost(routing, count); });
  }
}

}  // namespace

void add_dispatch_rows() {
  for (const auto& [name, routing] : kPolicies) {
    const std::string policy = name;
    add_stream<DispatchedWeir>("dispatch/" + policy + "/weir", make_routed_config(routing, 1));
    add_stream<DispatchedWeir>("policy/" + policy + "1/weir_defaults",
                               make_routed_config(routing, 1).with_defaults());
    add_weir_streams<DispatchedWeir>("policy/" + policy + "4", make_routed_config(routing, 4));
  }
  add_routing_costs("consumers", Routing::demand, {2, 8, 64});
  add_routing_costs("partitions", Routing::partition, {4, 64, 1024});
  add_routing_costs("types", Routing::scoped, {4, 64, 1024});
  for (const std::size_t consumers : {2U, 8U, 64U}) {
    add_stream<DispatchedWeir>(std::format("workers/{}/weir", consumers),
                               make_routed_config(Routing::demand, consumers));
  }
}

}  // namespace bench
