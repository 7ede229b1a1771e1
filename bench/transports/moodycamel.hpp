// moodycamel's ConcurrentQueue between two spinning threads, with tokens and a fixed capacity.
#pragma once

#include <concurrentqueue.h>

#include <array>
#include <vector>

#include "transports/transport.hpp"

namespace bench {

template <std::size_t Size>
class Moodycamel {
  using Item = std::array<std::byte, Size>;
  struct Traits : moodycamel::ConcurrentQueueDefaultTraits {
    // `try_enqueue` cannot grow the 32-block index, so the default would hold only 1,024 items.
    static const std::size_t BLOCK_SIZE = 512;
  };
  using Queue = moodycamel::ConcurrentQueue<Item, Traits>;

 public:
  static constexpr bool kThreads = true;

  explicit Moodycamel(const WorkloadConfig& config)
      : batch_size_(config.batch), queue_(config.capacity), producer_(queue_) {
    require(config.size == Size && config.producers == 1,
            "Moodycamel requires size=Size and producers=1");
  }

  class Sender {
   public:
    explicit Sender(Moodycamel& channel) : queue_(channel.queue_), token_(channel.producer_) {}
    void send(Bytes item) {
      while (!queue_.try_enqueue(token_, *reinterpret_cast<const Item*>(item.data()))) cpu_relax();
    }
    /// The items must be adjacent in memory.
    void send_batch(std::span<const Bytes> items) {
      const auto* first = reinterpret_cast<const Item*>(items[0].data());
      do {
        require(token_.valid(), "invalid producer token");
      } while (!queue_.try_enqueue_bulk(token_, first, items.size()));
    }

   private:
    Queue& queue_;
    moodycamel::ProducerToken& token_;
  };

  class Receiver {
   public:
    Receiver(Moodycamel& channel, std::size_t /*index*/)
        : queue_(channel.queue_), token_(channel.producer_), items_(channel.batch_size_) {}
    template <class OnItem>
    [[gnu::always_inline]] bool receive(Buffer /*buffer*/, OnItem on_item) {
      std::size_t count = 0;
      while ((count = try_dequeue()) == 0) cpu_relax();
      for (const Item& item : std::span{items_}.first(count)) on_item(item);
      return true;
    }

   private:
    std::size_t try_dequeue() {
      if (items_.size() == 1) return queue_.try_dequeue_from_producer(token_, items_[0]) ? 1 : 0;
      return queue_.try_dequeue_bulk_from_producer(token_, items_.data(), items_.size());
    }

    Queue& queue_;
    moodycamel::ProducerToken& token_;
    std::vector<Item> items_;
  };

 private:
  std::size_t batch_size_;
  Queue queue_;
  moodycamel::ProducerToken producer_;
};

}  // namespace bench
