// Throughput: producers send as fast as they can, and consumers check every item.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "harness/process_group.hpp"
#include "harness/row.hpp"
#include "transports/transport.hpp"

namespace bench {

/// Private memory for items, aligned so that copies touch the fewest cache lines.
class ItemBuffers {
 public:
  explicit ItemBuffers(std::size_t size, std::size_t count = 1)
      : size_(size), blocks_(size * count / kFalseSharingRange + 1) {}
  Buffer operator[](std::size_t index) {
    return std::as_writable_bytes(std::span{blocks_}).subspan(index * size_, size_);
  }

 private:
  struct alignas(kFalseSharingRange) AlignedBlock {
    std::byte bytes[kFalseSharingRange];
  };
  std::size_t size_;
  std::vector<AlignedBlock> blocks_;
};

/// The per-item work of the harness: choosing the size, checking the order and simulating load.
class ItemWorkload {
 public:
  ItemWorkload(const WorkloadConfig& config, Nanos work_time)
      : work_time_(work_time),
        min_next_tag_(config.producers),
        ordered_(config.handler_threads == 1) {
    sizes_.fill(config.size);
    if (!config.mixed) return;
    std::mt19937 random{1};
    std::uniform_real_distribution<double> exponent{3, std::log2(config.size)};
    for (std::size_t& size : sizes_) size = static_cast<std::size_t>(std::exp2(exponent(random)));
  }

  /// Producer and consumer derive an item's size from its tag.
  [[nodiscard]] std::size_t get_size(SequenceTag tag) const { return sizes_[tag % sizes_.size()]; }
  bool check_order(SequenceTag tag) {
    return std::exchange(min_next_tag_.at(tag >> kProducerShift), tag + 1) <= tag || !ordered_;
  }
  void simulate_work() const {
    if (work_time_ == Nanos{}) return;
    for (const auto end = Clock::now() + work_time_; Clock::now() < end;) {
    }
  }

 private:
  Nanos work_time_;
  std::vector<SequenceTag> min_next_tag_;
  bool ordered_;
  std::array<std::size_t, 1024> sizes_{};
};

/// `ItemWorkload` for one producer of `kStructSize` items, where the general one would cost more
/// than the fastest transports.
class StructWorkload {
 public:
  static std::size_t get_size(SequenceTag /*tag*/) { return kStructSize; }
  bool check_order(SequenceTag tag) { return std::exchange(min_next_tag_, tag + 1) <= tag; }
  static void simulate_work() {}

 private:
  SequenceTag min_next_tag_ = 0;
};

template <class Loop>
void with_item_workload(const WorkloadConfig& config, Nanos work_time, Loop loop) {
  if (config.size == kStructSize && !config.mixed && config.producers == 1 &&
      config.handler_threads == 1 && work_time == Nanos{}) {
    loop(StructWorkload{});
  } else {
    loop(ItemWorkload{config, work_time});
  }
}

/// The items that one process has sent or received.
struct alignas(kFalseSharingRange) ItemCounter {
  std::atomic<std::uint64_t> item_count;
  std::uint64_t tag_sum;
};

/// The item counts of a group of processes, between two calls of `take_snapshot`.
class ProgressCounters {
 public:
  explicit ProgressCounters(std::size_t process_count)
      : counters_(process_count), deltas_(process_count) {}
  ItemCounter& operator[](std::size_t index) const { return counters_[index]; }

  void take_snapshot() {
    for (std::size_t n = 0; n < deltas_.size(); ++n) {
      deltas_[n] = static_cast<double>(counters_[n].item_count) - deltas_[n];
    }
    snapshot_times_.push_back(Clock::now());
  }
  [[nodiscard]] double nanos_per_item() const {
    require(item_count() > 0, "no item was delivered");
    return nanos_between(snapshot_times_.at(0), snapshot_times_.at(1)) /
           std::max(sum_deltas(), 1.0);
  }
  /// The smallest count, as a fraction of the mean.
  [[nodiscard]] double get_min_share() const {
    return std::ranges::min(deltas_) * static_cast<double>(deltas_.size()) /
           std::max(sum_deltas(), 1.0);
  }

  [[nodiscard]] std::uint64_t item_count() const { return sum_field(&ItemCounter::item_count); }
  [[nodiscard]] std::uint64_t tag_sum() const { return sum_field(&ItemCounter::tag_sum); }

 private:
  [[nodiscard]] double sum_deltas() const { return std::reduce(deltas_.begin(), deltas_.end()); }
  template <class Field>
  [[nodiscard]] std::uint64_t sum_field(Field field) const {
    std::uint64_t sum = 0;
    for (const ItemCounter& counter : counters_.span()) sum += counter.*field;
    return sum;
  }

  SharedArray<ItemCounter> counters_;
  std::vector<double> deltas_;
  std::vector<Clock::time_point> snapshot_times_;
};

inline constexpr std::size_t kBurstSize = 16;

/// Small items are tagged `kBurstSize` at a time and then sent. Copying an item right after writing
/// its tag causes a store-forwarding stall that takes longer than a push.
template <class Sender>
void produce(Sender& sender, const WorkloadConfig& config, const ProcessGroup& group,
             SequenceTag first_tag, ItemCounter& counter) {
  constexpr bool kSupportsBatches = requires { sender.send_batch({}); };
  const bool use_bursts = config.size <= kKiB && config.producer_work == Nanos{};
  const bool use_batches = kSupportsBatches && config.batch > 1;
  const std::size_t burst_size = use_bursts ? kBurstSize : 1;
  std::vector<Bytes> batch(use_batches ? config.batch : burst_size);
  ItemBuffers items{config.size, batch.size()};
  group.wait_for_start();
  with_item_workload(config, config.producer_work, [&](const auto& workload) {
    const std::span burst{batch};
    const std::size_t burst_length = batch.size();
    const bool batched = use_batches;
    const std::size_t stride = config.size;
    std::byte* const memory = items[0].data();
    SequenceTag tag = first_tag;
    std::uint64_t sum = 0;
    do {
      for (std::size_t n = 0; n < burst_length; ++n) {
        workload.simulate_work();
        const Buffer item{memory + n * stride, workload.get_size(tag + n)};
        write_tag(item, tag + n);
        sum += tag + n;
        burst[n] = item;
      }
      if constexpr (kSupportsBatches) {
        if (batched) sender.send_batch(burst);
      }
      for (std::size_t n = 0; n < burst_length && !batched; ++n) {
        sender.send({burst[n].data(), workload.get_size(tag + n)});
      }
      tag += burst_length;
      counter.item_count.store(tag - first_tag, std::memory_order_relaxed);
    } while (!group.is_stopping());
    counter.tag_sum = sum;
  });
}

template <class Receiver>
void consume(Receiver& receiver, const WorkloadConfig& config, const ProcessGroup& group,
             ItemCounter& counter) {
  ItemBuffers buffer{config.size};
  group.wait_for_start();
  with_item_workload(config, config.consumer_work, [&](auto workload) {
    std::uint64_t count = 0;
    std::uint64_t sum = 0;
    drain(receiver, buffer[0], [&](Bytes item) {
      const SequenceTag tag = read_tag(item);
      require(workload.check_order(tag), "duplicate or out-of-order item");
      require(item.size() == workload.get_size(tag), "item size does not match its tag");
      sum += tag;
      workload.simulate_work();
      counter.item_count.store(++count, std::memory_order_relaxed);
    });
    counter.tag_sum = sum;
  });
}

/// `ns` is the time per item, counting a broadcast item once. Two processes are pinned to one core
/// each; more are scheduled freely on the same two cores.
template <class Transport>
Measurements measure_stream(const WorkloadConfig& config) {
  Transport transport{config};
  ProgressCounters sent{config.producers};
  ProgressCounters received{config.consumers};
  const SharedArray<std::atomic<std::size_t>> finished_count;
  ProcessGroup group{kUsesThreads<Transport>};
  bool pinned = config.producers + config.consumers == 2;
  if constexpr (requires { transport.serve(); }) {
    group.add_service_process([&] { transport.serve(); });
    pinned = false;
  }

  for (std::size_t n = 0; n < config.producers; ++n) {
    group.add(pinned ? Core::first : Core::either, [&, n] {
      typename Transport::Sender sender{transport};
      produce(sender, config, group, SequenceTag{n} << kProducerShift, sent[n]);
      if (++*finished_count == config.producers) {
        end_stream(sender, ItemBuffers{config.size}[0], config.consumers);
      }
      group.wait_for_finish();
    });
  }
  for (std::size_t n = 0; n < config.consumers; ++n) {
    group.add(pinned ? Core::second : Core::either, [&, n] {
      typename Transport::Receiver receiver{transport, n};
      consume(receiver, config, group, received[n]);
      group.wait_for_finish();
    });
  }
  Measurements measurements = group.run(get_row_duration(), [&] {
    sent.take_snapshot();
    received.take_snapshot();
  });

  std::uint64_t dropped = 0;
  if constexpr (requires { transport.get_dropped_count(); })
    dropped = transport.get_dropped_count();
  require(received.item_count() == (sent.item_count() - dropped) * config.copy_count() &&
              (dropped > 0 || received.tag_sum() == sent.tag_sum() * config.copy_count()),
          "the count or checksum of received items differs from that of sent items");
  measurements["ns"] = received.nanos_per_item() * static_cast<double>(config.copy_count());
  measurements["per_second"] = 1e9 / measurements["ns"];
  if (!config.mixed) measurements["item_bytes"] = static_cast<double>(config.size);
  if (config.producers + config.consumers > 2) {
    measurements["least_share"] = std::min(sent.get_min_share(), received.get_min_share());
  }
  return measurements;
}

template <class Transport>
void add_stream(const std::string& name, const WorkloadConfig& config) {
  add_row(name, [config] { return measure_stream<Transport>(config); });
}

}  // namespace bench
