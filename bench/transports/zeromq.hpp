// ZeroMQ's PUSH and PULL sockets over ipc://. Each I/O thread shares its process's core.
#pragma once

#include <zmq.h>

#include <memory>
#include <string>

#include "transports/transport.hpp"

namespace bench {

class ZeroMq {
  class Socket {
   public:
    Socket(const ZeroMq& channel, int kind) : socket_(zmq_socket(context_.get(), kind), zmq_close) {
      require(socket_ != nullptr, "zmq_socket failed");
      set_option(ZMQ_SNDHWM, channel.high_water_mark_);
      set_option(ZMQ_RCVHWM, channel.high_water_mark_);
      set_option(ZMQ_RECONNECT_IVL, 1);
      set_option(ZMQ_LINGER, 0);
    }
    [[nodiscard]] void* get() const { return socket_.get(); }

   private:
    using Handle = std::unique_ptr<void, int (*)(void*)>;
    void set_option(int option, int value) const {
      check_call(zmq_setsockopt(get(), option, &value, sizeof value), "zmq_setsockopt");
    }

    Handle context_{zmq_ctx_new(), zmq_ctx_term};
    Handle socket_;
  };

 public:
  explicit ZeroMq(const WorkloadConfig& config)
      : address_("ipc://" + temp_path_.path().string()),
        high_water_mark_(static_cast<int>(config.max_items_in_flight())) {}

  class Sender {
   public:
    explicit Sender(ZeroMq& channel) : socket_(channel, ZMQ_PUSH) {
      check_call(zmq_connect(socket_.get(), channel.address_.c_str()), "zmq_connect");
    }
    void send(Bytes item) {
      check_call(zmq_send(socket_.get(), item.data(), item.size(), 0), "zmq_send");
    }

   private:
    Socket socket_;
  };

  class Receiver {
   public:
    Receiver(ZeroMq& channel, std::size_t /*index*/) : socket_(channel, ZMQ_PULL) {
      check_call(zmq_bind(socket_.get(), channel.address_.c_str()), "zmq_bind");
    }
    template <class OnItem>
    bool receive(Buffer buffer, OnItem on_item) {
      const int size =
          check_call(zmq_recv(socket_.get(), buffer.data(), buffer.size(), 0), "zmq_recv");
      on_item(buffer.first(static_cast<std::size_t>(size)));
      return true;
    }

   private:
    Socket socket_;
  };

 private:
  TempPath temp_path_;
  std::string address_;
  int high_water_mark_;
};

}  // namespace bench
