// weir, through its public interface. Every item is acked.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <charconv>
#include <string>
#include <vector>

#include "transports/transport.hpp"
#include "weir/weir.hpp"

namespace bench {

[[noreturn, gnu::cold]] inline void fail(weir::Outcome outcome) {
  fail(std::format("expected outcome ok, got {}", weir::to_string(outcome)));
}

inline void require_ok(weir::Outcome outcome) {
  if (outcome != weir::Outcome::ok) fail(outcome);
}

/// A queue that is removed with this object.
class TempQueue {
 public:
  explicit TempQueue(const weir::QueueOptions& options = {})
      : queue_(weir::Queue::create(temp_path_.name(), options)) {}
  TempQueue(const TempQueue&) = delete;
  TempQueue& operator=(const TempQueue&) = delete;
  ~TempQueue() { weir::Queue::remove(temp_path_.name()); }

  const weir::Queue& operator*() const { return queue_; }
  const weir::Queue* operator->() const { return &queue_; }

 private:
  TempPath temp_path_;
  weir::Queue queue_;
};

/// The default options, except where `config` requires others.
inline weir::QueueOptions make_queue_options(const WorkloadConfig& config) {
  weir::QueueOptions options{
      .capacity = config.size > kMiB ? config.max_items_in_flight() : config.capacity,
      .memory = config.memory,
      .mode = config.mode,
      .overflow = config.overflow};
  if (config.size > kMiB) options.max_message = config.size;
  const std::size_t peer_count = config.producers + config.consumers + config.idle_peers + 1;
  if (peer_count > 128) options.max_peers = peer_count;
  return options;
}

inline std::string format_type_name(std::size_t index) {
  return std::format("type-{}", index);
}

inline weir::ConsumerOptions make_consumer_options(const WorkloadConfig& config,
                                                   std::size_t index) {
  weir::ConsumerOptions options{
      .max_demand = config.max_demand, .busy_poll = config.spin, .ack_timeout = config.ack_timeout};
  if (config.routing == Routing::partition) options.partition = index;
  if (config.routing == Routing::scoped) options.type = format_type_name(index);
  return options;
}

/// Leaves items that await a retry, each between two that succeeded.
inline void add_retrying_items(const weir::Queue& queue, const WorkloadConfig& config) {
  weir::Producer producer{queue};
  weir::Consumer consumer{queue};
  const std::string item(config.size, 'x');
  for (std::size_t n = 0; n < config.retrying_items; ++n) {
    require_ok(producer.push(item));
    (*consumer.pop()).nack(std::chrono::hours{1});
    require_ok(producer.push(item));
    (*consumer.pop()).ack();
  }
}

/// Generates the id, key or type of each push.
class LabelGenerator {
 public:
  explicit LabelGenerator(const WorkloadConfig& config) : ids_(config.ids) {
    if (config.routing == Routing::scoped) {
      label_ = &weir::PushOptions::type;
      for (std::size_t n = 0; n < config.consumers; ++n) labels_.push_back(format_type_name(n));
    } else if (config.keys || config.routing == Routing::partition) {
      for (std::size_t n = 0; n < kKeyCount; ++n) labels_.push_back(std::format("key-{}", n));
    }
  }

  const weir::PushOptions& next(SequenceTag tag) {
    if (ids_) {
      const char* end = std::to_chars(id_.begin(), id_.end(), tag, 16).ptr;
      options_.id = {id_.data(), end};
    }
    if (!labels_.empty()) {
      options_.*label_ = labels_[label_index_];
      if (++label_index_ == labels_.size()) label_index_ = 0;
    }
    return options_;
  }

 private:
  static constexpr std::size_t kKeyCount = 4096;
  bool ids_;
  std::string_view weir::PushOptions::* label_ = &weir::PushOptions::key;
  std::vector<std::string> labels_;
  std::size_t label_index_ = 0;
  std::array<char, 16> id_{};
  weir::PushOptions options_;
};

/// The calls that transfer the items.
enum class CallStyle {
  plain,     ///< `push` and `pop`.
  labelled,  ///< `push` with an id, key or type.
  batch,     ///< `push_batch` and `pop_batch`.
  loan,      ///< `loan` and `commit`; only the tag is written and read, in place.
  epoll,     ///< `epoll_wait`, then `try_pop` until the queue is empty.
  unclosed,  ///< As `plain`, but `kEndTag` ends the stream: a closed queue waits for its retries.
};

template <CallStyle Style = CallStyle::plain>
class Weir {
 public:
  explicit Weir(const WorkloadConfig& config)
      : config_(config), queue_(make_queue_options(config)) {
    if (config.retrying_items != 0) add_retrying_items(*queue_, config);
  }

  [[nodiscard]] const WorkloadConfig& config() const { return config_; }
  [[nodiscard]] const weir::Queue& queue() const { return *queue_; }
  [[nodiscard]] std::uint64_t get_dropped_count() const {
    return queue_->info({.items = 0}).dropped;
  }

  class Sender {
   public:
    explicit Sender(Weir& channel)
        : queue_(channel.queue()),
          producer_(queue_, {.busy_poll = channel.config_.spin}),
          label_generator_(channel.config_) {
      // Half of the idle peers are producers, and half are consumers with no demand.
      for (std::size_t n = 0; n < channel.config_.idle_peers / 2; ++n) {
        idle_producers_.emplace_back(queue_);
        idle_consumers_.emplace_back(queue_, weir::ConsumerOptions{.manual = true});
      }
    }

    [[gnu::always_inline]] void send(Bytes item) {
      if constexpr (Style == CallStyle::loan) {
        auto loan = producer_.loan(item.size());
        write_tag(loan->bytes(), read_tag(item));
        require_ok(loan->commit());
      } else if constexpr (Style == CallStyle::labelled) {
        require_ok(producer_.push(item, label_generator_.next(read_tag(item))));
      } else {
        require_ok(producer_.push(item));
      }
    }
    void send_batch(std::span<const Bytes> items)
      requires(Style == CallStyle::batch)
    {
      require_ok(producer_.push_batch(items).outcome);
    }
    void close()
      requires(Style != CallStyle::unclosed)
    {
      queue_.close();
    }

   private:
    weir::Queue queue_;
    weir::Producer producer_;
    LabelGenerator label_generator_;
    std::vector<weir::Producer> idle_producers_;
    std::vector<weir::Consumer> idle_consumers_;
  };

  class Receiver {
   public:
    Receiver(Weir& channel, std::size_t index)
        : consumer_(channel.queue(), make_consumer_options(channel.config_, index)),
          batch_size_(channel.config_.batch) {
      if constexpr (Style == CallStyle::epoll) {
        epoll_ = {epoll_create1(EPOLL_CLOEXEC), "epoll_create1"};
        epoll_event readable{.events = EPOLLIN, .data = {}};
        check_call(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, consumer_.fd(), &readable), "epoll_ctl");
      }
    }

    template <class OnItem>
    [[gnu::always_inline]] bool receive(Buffer buffer, OnItem on_item) {
      if constexpr (Style == CallStyle::batch) {
        auto batch = consumer_.pop_batch(batch_size_);
        if (!batch) return false;
        for (const weir::Message& message : *batch) on_item(copy_out(message.bytes(), buffer));
        batch->ack();
      } else {
        auto message = pop();
        if (!message) return false;
        on_item(Style == CallStyle::loan ? message->bytes() : copy_out(message->bytes(), buffer));
        message->ack();
      }
      return true;
    }

   private:
    [[gnu::always_inline]] weir::Result<weir::Message> pop() {
      if constexpr (Style == CallStyle::epoll) {
        for (;;) {
          auto message = consumer_.try_pop();
          if (message.outcome() != weir::Outcome::empty) return message;
          epoll_event event{};
          check_call(epoll_wait(epoll_.get(), &event, 1, -1), "epoll_wait");
        }
      } else {
        return consumer_.pop();
      }
    }

    weir::Consumer consumer_;
    std::size_t batch_size_;
    FileDescriptor epoll_;
  };

 private:
  WorkloadConfig config_;
  TempQueue queue_;
};

}  // namespace bench
