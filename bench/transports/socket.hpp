// A Unix stream socket with large buffers. Both ends know the size, so items need no framing.
#pragma once

#include <sys/socket.h>

#include "transports/transport.hpp"

namespace bench {

class UnixSocket {
 public:
  explicit UnixSocket(const WorkloadConfig& /*config*/) {
    const int bytes = kBytesInFlight;  // The kernel caps it at net.core.wmem_max.
    check_call(setsockopt(fds_.writer.get(), SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes),
               "setsockopt");
  }

  class Sender {
   public:
    explicit Sender(UnixSocket& channel) : socket_(channel.fds_.writer.get()) {}
    void send(Bytes item) const {
      const auto sent = check_call(::send(socket_, item.data(), item.size(), 0), "send");
      require(static_cast<std::size_t>(sent) == item.size(),
              "send wrote fewer bytes than the item size");
    }

   private:
    int socket_;
  };

  class Receiver {
   public:
    Receiver(UnixSocket& channel, std::size_t /*index*/) : socket_(channel.fds_.reader.get()) {}
    template <class OnItem>
    bool receive(Buffer buffer, OnItem on_item) {
      const auto size =
          check_call(recv(socket_, buffer.data(), buffer.size(), MSG_WAITALL), "recv");
      on_item(buffer.first(static_cast<std::size_t>(size)));
      return true;
    }

   private:
    int socket_;
  };

 private:
  DescriptorPair fds_ = DescriptorPair::create_socket();
};

}  // namespace bench
