// Latency: consecutive round trips, and one-way latency at a fixed rate.
#pragma once

#include <algorithm>
#include <thread>

#include "harness/process_group.hpp"
#include "harness/row.hpp"
#include "transports/transport.hpp"
#include "workloads/stream.hpp"

namespace bench {

/// Latency samples that one child writes and the harness reads. When full, it overwrites the
/// oldest.
class LatencySamples {
 public:
  void record(std::size_t index, double nanos) const {
    samples_[index % kCapacity] = static_cast<float>(nanos);
  }
  void set_count(std::size_t count) const { *count_ = std::min(count, kCapacity); }
  /// Faults in every page in the calling child, so that no page fault is measured.
  void prefault() const { std::fill_n(&samples_[0], kCapacity, 0); }
  [[nodiscard]] Measurements summarize() const {
    return compute_percentiles(samples_.span().first(*count_));
  }

 private:
  static constexpr std::size_t kCapacity = std::size_t{1} << 21;
  SharedArray<float> samples_{kCapacity};
  SharedArray<std::size_t> count_;
};

/// Repeatedly sends one item and waits for its echo. Each sample includes one clock read.
template <class Transport>
Measurements measure_round_trip(const WorkloadConfig& config) {
  Transport request_channel{config};
  Transport reply_channel{config};
  const LatencySamples samples;
  ProcessGroup group;
  group.add(Core::first, [&] {
    typename Transport::Sender sender{request_channel};
    typename Transport::Receiver receiver{reply_channel, 0};
    ItemBuffers items{config.size, 2};
    std::size_t count = 0;
    SequenceTag tag = 0;
    samples.prefault();
    group.wait_for_start();
    for (auto start = Clock::now(); !group.is_stopping() || count == 0;) {
      write_tag(items[0], ++tag);
      sender.send(items[0]);
      bool echoed = false;
      while (!echoed) {
        const bool is_open = receiver.receive(items[1], [&](Bytes item) {
          require(read_tag(item) == tag, "the echoed tag differs from the sent tag");
          echoed = true;
        });
        require(is_open, "the channel closed before the echo arrived");
      }
      const auto end = Clock::now();
      if (!group.is_warming_up()) samples.record(count++, nanos_between(start, end));
      start = end;
    }
    samples.set_count(count);
    end_stream(sender, items[0], 1);
    group.wait_for_finish();
  });
  group.add(Core::second, [&] {
    typename Transport::Sender sender{reply_channel};
    typename Transport::Receiver receiver{request_channel, 0};
    ItemBuffers buffer{config.size};
    group.wait_for_start();
    drain(receiver, buffer[0], [&](Bytes item) { sender.send(item); });
    group.wait_for_finish();
  });
  Measurements measurements = group.run(get_row_duration());
  measurements.merge(samples.summarize());
  return measurements;
}

/// Sends items on a schedule, each with its intended send time, so a spinning producer's lateness
/// counts as latency. A sleeping producer is timed from its wake-up, which excludes the timer's
/// delay. `cpu_percent` is the sum for both processes, relative to one core.
template <class Transport>
Measurements measure_paced(const WorkloadConfig& config, double per_second, Nanos duration) {
  // At high rates, sample 1 item in 16: a clock read costs more than a fast transport does.
  const SequenceTag sample_mask = per_second > 1e6 ? 15 : 0;
  const bool sleeps = per_second < 1e4;
  Transport transport{config};
  const LatencySamples samples;
  const SharedArray<ItemCounter> sent;
  const SharedArray<double> cpu_share{2};
  ProcessGroup group;
  const auto measure_cpu = [&](double& share, auto body) {
    group.wait_for_start();
    const auto start = Clock::now();
    const Nanos start_cpu_time = get_cpu_time();
    body(start);
    share = static_cast<double>((get_cpu_time() - start_cpu_time).count()) /
            nanos_between(start, Clock::now());
  };

  group.add(Core::first, [&] {
    typename Transport::Sender sender{transport};
    ItemBuffers items{config.size, kBurstSize};
    measure_cpu(cpu_share[0], [&](Clock::time_point start) {
      const double interval = 1e9 / per_second;
      const auto get_due_time = [&](SequenceTag tag) {
        return start + Nanos{static_cast<Nanos::rep>(
                           static_cast<double>(static_cast<std::int64_t>(tag)) * interval)};
      };
      SequenceTag tag = 0;
      auto now = start;
      for (bool is_last = false; !is_last || tag <= sample_mask;) {
        is_last = group.is_stopping();
        if (sleeps) std::this_thread::sleep_until(get_due_time(tag));
        while (now < get_due_time(tag)) now = Clock::now();
        // Restart the schedule during warm-up, to discard the delay from page faults.
        if (group.is_warming_up() && tag % 4096 < kBurstSize)
          start += (now = Clock::now()) - get_due_time(tag);
        // As in `produce`, tag the whole burst before sending any of it.
        std::size_t count = 0;
        for (; count < kBurstSize && get_due_time(tag) <= now; ++count, ++tag) {
          const Clock::time_point send_time = sleeps ? now : get_due_time(tag);
          write_tag(items[count], tag);
          std::memcpy(items[count].data() + sizeof tag, &send_time, sizeof send_time);
        }
        for (std::size_t n = 0; n < count; ++n) sender.send(items[n]);
      }
      sent->item_count = tag;
    });
    end_stream(sender, items[0], 1);
    group.wait_for_finish();
  });
  group.add(Core::second, [&] {
    typename Transport::Receiver receiver{transport, 0};
    ItemBuffers buffer{config.size};
    std::size_t count = 0;
    SequenceTag expected = 0;
    samples.prefault();
    measure_cpu(cpu_share[1], [&](Clock::time_point /*start*/) {
      drain(receiver, buffer[0], [&](Bytes item) {
        require(read_tag(item) == expected, "lost or out-of-order item");
        if ((expected++ & sample_mask) != 0 || group.is_warming_up()) return;
        Clock::time_point due;
        std::memcpy(&due, item.data() + sizeof expected, sizeof due);
        samples.record(count++, nanos_between(due, Clock::now()));
      });
    });
    require(expected == sent->item_count, "fewer items were received than sent");
    samples.set_count(count);
    group.wait_for_finish();
  });
  Measurements measurements = group.run(duration);
  measurements.merge(samples.summarize());
  measurements["offered_per_second"] = per_second;
  measurements["cpu_percent"] = 100 * (cpu_share[0] + cpu_share[1]);
  return measurements;
}

template <class Transport>
void add_round_trip(const std::string& name, const WorkloadConfig& config) {
  add_row(name, [config] { return measure_round_trip<Transport>(config); });
}

template <class Transport>
void add_paced(const std::string& name, const WorkloadConfig& config, double per_second,
               Nanos duration = get_row_duration()) {
  add_row(name, [=] { return measure_paced<Transport>(config, per_second, duration); });
}

/// Measures the peak rate, then the latency at half of it.
template <class Transport>
void add_half_load(const std::string& name, const WorkloadConfig& config) {
  add_row(name, [config] {
    const Measurements peak = measure_stream<Transport>(config);
    Measurements measurements =
        measure_paced<Transport>(config, peak.at("per_second") / 2, get_row_duration());
    measurements["floor_before"] = peak.at("floor_before");
    return measurements;
  });
}

}  // namespace bench
