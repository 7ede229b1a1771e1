// Boost.Interprocess's message_queue, with its blocking calls.
#pragma once

#include <boost/interprocess/ipc/message_queue.hpp>

#include "transports/transport.hpp"

namespace bench {

class BoostQueue {
  using Queue = boost::interprocess::message_queue;

 public:
  explicit BoostQueue(const WorkloadConfig& config)
      : queue_(boost::interprocess::create_only, temp_path_.name().c_str(),
               config.max_items_in_flight(), config.size) {
    Queue::remove(temp_path_.name().c_str());  // The children inherit the mapping.
  }

  class Sender {
   public:
    explicit Sender(BoostQueue& channel) : queue_(channel.queue_) {}
    void send(Bytes item) { queue_.send(item.data(), item.size(), 0); }

   private:
    Queue& queue_;
  };

  class Receiver {
   public:
    Receiver(BoostQueue& channel, std::size_t /*index*/) : queue_(channel.queue_) {}
    template <class OnItem>
    bool receive(Buffer buffer, OnItem on_item) {
      Queue::size_type size = 0;
      unsigned priority = 0;
      queue_.receive(buffer.data(), buffer.size(), size, priority);
      on_item(buffer.first(size));
      return true;
    }

   private:
    Queue& queue_;
  };

 private:
  TempPath temp_path_;
  Queue queue_;
};

}  // namespace bench
