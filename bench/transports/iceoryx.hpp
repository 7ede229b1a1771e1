// iceoryx's publisher and spinning subscriber, configured to block so that no item is dropped.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <exception>
#include <fstream>
#include <memory>
#include <optional>
#include <string>

extern "C" {
#include <iceoryx_binding_c/log.h>
#include <iceoryx_binding_c/publisher.h>
#include <iceoryx_binding_c/runtime.h>
#include <iceoryx_binding_c/subscriber.h>
}

#include "transports/transport.hpp"

namespace bench {

class Iceoryx {
  static constexpr std::size_t kMaxQueueLength = 256;
  static constexpr std::size_t kSpareChunkCount = 4;

  /// iceoryx's daemon. Only one can run per machine: if another is running, this one exits and the
  /// row fails before any client connects.
  class Roudi {
   public:
    Roudi(std::size_t size, std::size_t chunk_count) {
      std::ofstream{config_file_.path()}
          << "[general]\nversion = 1\n[[segment]]\n[[segment.mempool]]\n"
          << "size = " << size << "\ncount = " << chunk_count << '\n';
      daemon_.emplace(std::vector<std::string>{BENCH_ROUDI, "-m", "off", "-l", "error", "-c",
                                               config_file_.path().string()},
                      -1, output_.writer.get(), output_.writer.get());
      output_.writer = {};
      std::string printed;
      for (char next = 0; !printed.ends_with("RouDi is ready for clients"); printed += next) {
        if (read(output_.reader.get(), &next, 1) != 1) fail("iox-roudi did not start: " + printed);
      }
    }
    Roudi(const Roudi&) = delete;
    Roudi& operator=(const Roudi&) = delete;
    ~Roudi() {
      // On SIGTERM, RouDi signals the PIDs of clients that never deregistered, which may have been
      // reused. After a failure, let `~Child` kill it instead.
      if (std::uncaught_exceptions() > 0) return;
      daemon_->send_signal(SIGTERM);
      for (char next = 0; read(output_.reader.get(), &next, 1) == 1;) {
      }
    }

   private:
    TempPath config_file_;
    DescriptorPair output_ = DescriptorPair::create_pipe();
    std::optional<Child> daemon_;
  };

  static void init_runtime() {
    iox_set_loglevel(Iceoryx_LogLevel_Error);
    iox_runtime_init(std::format("weir-bench-{}", getpid()).c_str());
  }

 public:
  explicit Iceoryx(const WorkloadConfig& config)
      : queue_length_(std::min(config.max_items_in_flight(), kMaxQueueLength)) {
    static std::weak_ptr<Roudi> running;  // A round trip's two channels share it.
    roudi_ = running.lock();
    if (roudi_) return;
    running = roudi_ = std::make_shared<Roudi>(config.size, queue_length_ + kSpareChunkCount);
  }

  class Sender {
   public:
    explicit Sender(Iceoryx& channel) {
      init_runtime();
      iox_pub_options_t options;
      iox_pub_options_init(&options);
      options.subscriberTooSlowPolicy = ConsumerTooSlowPolicy_WAIT_FOR_CONSUMER;
      publisher_.reset(iox_pub_init(&storage_, "bench", channel.topic(), "item", &options));
    }
    void send(Bytes item) {
      while (!connected_) connected_ = iox_pub_has_subscribers(publisher_.get());
      void* chunk = nullptr;
      const auto size = static_cast<std::uint32_t>(item.size());
      require(iox_pub_loan_chunk(publisher_.get(), &chunk, size) == AllocationResult_SUCCESS,
              "iceoryx ran out of chunks");
      std::memcpy(chunk, item.data(), size);
      iox_pub_publish_chunk(publisher_.get(), chunk);
    }

   private:
    iox_pub_storage_t storage_{};
    std::unique_ptr<cpp2c_Publisher, void (*)(iox_pub_t)> publisher_{nullptr, iox_pub_deinit};
    bool connected_ = false;
  };

  class Receiver {
   public:
    Receiver(Iceoryx& channel, std::size_t /*index*/) {
      init_runtime();
      iox_sub_options_t options;
      iox_sub_options_init(&options);
      options.queueCapacity = channel.queue_length_;
      options.queueFullPolicy = QueueFullPolicy_BLOCK_PRODUCER;
      subscriber_.reset(iox_sub_init(&storage_, "bench", channel.topic(), "item", &options));
    }
    template <class OnItem>
    bool receive(Buffer buffer, OnItem on_item) {
      const void* chunk = nullptr;
      while (iox_sub_take_chunk(subscriber_.get(), &chunk) != ChunkReceiveResult_SUCCESS)
        cpu_relax();
      on_item(copy_out({static_cast<const std::byte*>(chunk), buffer.size()}, buffer));
      iox_sub_release_chunk(subscriber_.get(), chunk);
      return true;
    }

   private:
    iox_sub_storage_t storage_{};
    std::unique_ptr<cpp2c_Subscriber, void (*)(iox_sub_t)> subscriber_{nullptr, iox_sub_deinit};
  };

 private:
  [[nodiscard]] const char* topic() const { return temp_path_.name().c_str(); }

  TempPath temp_path_;
  std::size_t queue_length_;
  std::shared_ptr<Roudi> roudi_;
};

}  // namespace bench
