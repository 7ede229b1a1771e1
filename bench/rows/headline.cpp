// weir and every baseline, on the workloads that have a target.
#include "rows/baselines.hpp"

namespace bench {
namespace {

template <std::size_t Size>
void add_small_items() {
  const std::string workload = "stream/" + format_size(Size);
  const WorkloadConfig config{.size = Size};
  add_weir_streams(workload, config);
  add_stream<Weir<>>(workload + "/weir_spinning", config.with_spinning());
  add_baseline_streams(workload, config);
  add_stream<Moodycamel<Size>>(workload + "/moodycamel", config);
}

void add_batches() {
  const WorkloadConfig config{.batch = 256};
  add_weir_streams<Weir<CallStyle::batch>>("batch/256", config);
  add_stream<Moodycamel<64>>("batch/256/moodycamel", config);
}

void add_large_items(std::size_t size) {
  const std::string workload = "copy/" + format_size(size);
  const WorkloadConfig config{.size = size};
  add_weir_streams(workload, config);
  add_stream<BareRing>(workload + "/ring", config);
  add_baseline_streams(workload, config);
}

void add_round_trips() {
  const WorkloadConfig defaults = WorkloadConfig{}.with_defaults();
  const auto make_round_trip_adder = [&](const std::string& workload) {
    return [=]<class Transport>(const char* transport_name) {
      add_round_trip<Transport>(workload + "/" + transport_name, defaults);
    };
  };
  add_round_trip<Weir<>>("trip/spinning/weir", defaults.with_spinning());
  add_round_trip<BareCacheLine>("trip/spinning/floor", defaults);
  for_each_spinning_baseline(make_round_trip_adder("trip/spinning"));

  add_round_trip<Weir<>>("trip/waiting/weir", defaults);
  for_each_blocking_baseline(make_round_trip_adder("trip/waiting"));

  for (const std::size_t size : {std::size_t{64}, 4 * kMiB}) {
    add_round_trip<Weir<CallStyle::loan>>(
        "loan/" + format_size(size) + "/weir",
        WorkloadConfig{.size = size}.with_defaults().with_spinning());
  }
}

void add_paced_items() {
  const WorkloadConfig defaults = WorkloadConfig{}.with_defaults();
  const Nanos duration = 5 * get_row_duration();  // Enough samples for a median.
  add_paced<Weir<>>("trickle/100Hz/weir", defaults, 100, duration);
  add_paced<UnixSocket>("trickle/100Hz/socket", defaults, 100, duration);

  const auto add_loads = [&]<class Transport>(const char* transport_name) {
    add_half_load<Transport>(std::string{"load/half/"} + transport_name,
                             WorkloadConfig{}.with_spinning());
    add_paced<Transport>(std::string{"load/5MHz/"} + transport_name,
                         WorkloadConfig{}.with_spinning(), 5e6);
  };
  add_loads.operator()<Weir<>>("weir");
  for_each_aeron(add_loads);
}

}  // namespace

void add_headline_rows() {
  add_small_items<64>();
  add_small_items<kKiB>();
  add_batches();
  add_large_items(64 * kKiB);
  add_large_items(kMiB);
  add_round_trips();
  add_paced_items();
  add_weir_and_boost("crowd/8x8", {.producers = 8, .consumers = 8});
}

}  // namespace bench
