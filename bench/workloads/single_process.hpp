// One process acts as producer and consumers in sequence, which measures the cost of a call without
// that of scheduling many processes on two cores.
#pragma once

#include <vector>

#include "harness/row.hpp"
#include "transports/weir.hpp"
#include "workloads/stream.hpp"

namespace bench {

template <class Step>
double time_call(Step step) {
  const auto start = Clock::now();
  step();
  return nanos_between(start, Clock::now());
}

/// Calls `round` for `duration`, and at least 3 times. Returns the percentiles of its results.
template <class Round>
Measurements sample_rounds(Round round, Nanos duration = get_row_duration()) {
  std::vector<float> samples;
  for (const auto end = Clock::now() + duration; samples.size() < 3 || Clock::now() < end;) {
    samples.push_back(static_cast<float>(round()));
  }
  return compute_percentiles(samples);
}

/// A queue with one producer and `config.consumers` consumers, all in the calling process.
class SingleProcessQueue {
 public:
  explicit SingleProcessQueue(const WorkloadConfig& config)
      : channel_(config), sender_(channel_), item_(config.size), min_next_tag_(config.consumers) {
    for (std::size_t n = 0; n < config.consumers; ++n) {
      consumers_.emplace_back(queue(), make_consumer_options(config, n));
    }
  }

  [[nodiscard]] const weir::Queue& queue() const { return channel_.queue(); }

  /// The queue must have space for `count` items.
  void push(std::size_t count) {
    const Buffer item = item_[0];
    for (std::size_t n = 0; n < count; ++n) {
      write_tag(item, pushed_++);
      sender_.send(item);
    }
  }

  /// Each consumer pops and acks up to `max_count` items. Returns the total.
  std::size_t pop(std::size_t max_count = SIZE_MAX) {
    std::size_t popped = 0;
    for (std::size_t index = 0; index < consumers_.size(); ++index) {
      for (std::size_t n = 0; n < max_count; ++n, ++popped) {
        auto message = consumers_[index].try_pop();
        if (!message) break;
        const SequenceTag tag = read_tag(copy_out(message->bytes(), item_[0]));
        require(tag >= min_next_tag_[index], "duplicate or out-of-order item");
        min_next_tag_[index] = tag + 1;
        message->ack();
      }
    }
    return popped;
  }

 private:
  Weir<CallStyle::labelled> channel_;
  Weir<CallStyle::labelled>::Sender sender_;
  ItemBuffers item_;
  std::vector<weir::Consumer> consumers_;
  std::vector<SequenceTag> min_next_tag_;
  SequenceTag pushed_ = 0;
};

}  // namespace bench
