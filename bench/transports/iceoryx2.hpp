// iceoryx2's publisher and spinning subscriber, through its C binding, with overflow disabled.
#pragma once

#include <iox2/iceoryx2.h>

#include <cstring>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>

#include "transports/transport.hpp"

namespace bench {

class Iceoryx2 {
  static constexpr std::string_view kName = "item";
  static constexpr std::size_t kAlignment = 64;  // Cache-line alignment speeds up large copies.

  template <class Pointer>
  using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, void (*)(Pointer)>;

  template <class Error>
  static void check_result(int result, const char* (*describe)(Error)) {
    if (result != IOX2_OK) [[unlikely]] {
      fail(std::string{"iceoryx2: "} + describe(static_cast<Error>(result)));
    }
  }

  /// One process's node, and its view of the channel's service.
  class Service {
   public:
    explicit Service(const Iceoryx2& channel) {
      iox2_set_log_level(iox2_log_level_e_ERROR);
      create_node(channel);
      open(channel);
    }
    [[nodiscard]] iox2_port_factory_pub_sub_h ports() const { return ports_.get(); }

   private:
    void create_node(const Iceoryx2& channel) {
      iox2_config_h config = nullptr;
      require(iox2_config_default(nullptr, &config) == IOX2_OK, "iox2_config_default failed");
      const Handle<iox2_config_h> owned_config{config, iox2_config_drop};
      check_result(iox2_config_global_set_root_path(&config, channel.directory_.path().c_str()),
                   iox2_semantic_string_error_string);
      check_result(iox2_config_global_set_prefix(&config, channel.prefix_.c_str()),
                   iox2_semantic_string_error_string);

      iox2_node_builder_h builder = iox2_node_builder_new(nullptr);
      iox2_node_builder_set_config(&builder, &config);
      iox2_node_builder_set_signal_handling_mode(&builder, iox2_signal_handling_mode_e_DISABLED);
      iox2_node_h node = nullptr;
      check_result(iox2_node_builder_create(builder, nullptr, iox2_service_type_e_IPC, &node),
                   iox2_node_creation_failure_string);
      node_.reset(node);
    }

    void open(const Iceoryx2& channel) {
      iox2_service_name_h name = nullptr;
      check_result(iox2_service_name_new(nullptr, kName.data(), kName.size(), &name),
                   iox2_semantic_string_error_string);
      const Handle<iox2_service_name_h> owned_name{name, iox2_service_name_drop};
      iox2_node_h node = node_.get();
      iox2_service_builder_pub_sub_h builder = iox2_service_builder_pub_sub(
          iox2_node_service_builder(&node, nullptr, iox2_cast_service_name_ptr(name)));
      require(iox2_service_builder_pub_sub_set_payload_type_details(
                  &builder, iox2_type_variant_e_FIXED_SIZE, kName.data(), kName.size(),
                  channel.size_, kAlignment) == IOX2_OK,
              "iceoryx2 rejected the payload size");
      iox2_service_builder_pub_sub_set_max_publishers(&builder, 1);
      iox2_service_builder_pub_sub_set_max_subscribers(&builder, 1);
      iox2_service_builder_pub_sub_set_history_size(&builder, 0);
      iox2_service_builder_pub_sub_set_subscriber_max_buffer_size(&builder, channel.queue_length_);
      iox2_service_builder_pub_sub_set_subscriber_max_borrowed_samples(&builder, 1);
      iox2_service_builder_pub_sub_set_enable_safe_overflow(&builder, false);
      iox2_port_factory_pub_sub_h ports = nullptr;
      check_result(iox2_service_builder_pub_sub_open_or_create(builder, nullptr, &ports),
                   iox2_pub_sub_open_or_create_error_string);
      ports_.reset(ports);
    }

    Handle<iox2_node_h> node_{nullptr, iox2_node_drop};
    Handle<iox2_port_factory_pub_sub_h> ports_{nullptr, iox2_port_factory_pub_sub_drop};
  };

 public:
  explicit Iceoryx2(const WorkloadConfig& config)
      : size_(config.size), queue_length_(config.max_items_in_flight()) {}
  Iceoryx2(const Iceoryx2&) = delete;
  Iceoryx2& operator=(const Iceoryx2&) = delete;
  /// iceoryx2 never removes its global segment, nor the segments of a killed process.
  ~Iceoryx2() {
    std::error_code ignored;
    for (const auto& file : std::filesystem::directory_iterator{"/dev/shm", ignored}) {
      if (file.path().filename().string().starts_with(prefix_)) {
        std::filesystem::remove(file, ignored);
      }
    }
  }

  class Sender {
   public:
    explicit Sender(Iceoryx2& channel) : service_(channel) {
      iox2_port_factory_pub_sub_h ports = service_.ports();
      iox2_port_factory_publisher_builder_h builder =
          iox2_port_factory_pub_sub_publisher_builder(&ports, nullptr);
      iox2_port_factory_publisher_builder_backpressure_strategy(
          &builder, iox2_backpressure_strategy_e_RETRY_UNTIL_DELIVERED);
      iox2_publisher_h publisher = nullptr;
      check_result(iox2_port_factory_publisher_builder_create(builder, nullptr, &publisher),
                   iox2_publisher_create_error_string);
      publisher_.reset(publisher);
      loan();
    }

    /// A full queue blocks the publisher only after the subscriber has connected, which may not
    /// happen until its first receive. An item with no recipient is sent again.
    void send(Bytes item) {
      for (std::size_t recipients = 0; recipients == 0; loan()) {
        iox2_sample_mut_h sample = next_.release();
        void* payload = nullptr;
        iox2_sample_mut_payload_mut(&sample, &payload, nullptr);
        std::memcpy(payload, item.data(), item.size());
        check_result(iox2_sample_mut_send(sample, &recipients), iox2_send_error_string);
      }
    }

   private:
    /// Loaning in advance, as iceoryx2's own benchmark does, excludes the loan from a round trip.
    void loan() {
      iox2_publisher_h publisher = publisher_.get();
      iox2_sample_mut_h sample = nullptr;
      check_result(iox2_publisher_loan_slice_uninit(&publisher, &storage_, &sample, 1),
                   iox2_loan_error_string);
      next_.reset(sample);
    }

    Service service_;
    Handle<iox2_publisher_h> publisher_{nullptr, iox2_publisher_drop};
    iox2_sample_mut_t storage_{};  ///< Avoids an allocation per sample.
    Handle<iox2_sample_mut_h> next_{nullptr, iox2_sample_mut_drop};
  };

  class Receiver {
   public:
    Receiver(Iceoryx2& channel, std::size_t /*index*/) : service_(channel) {
      iox2_port_factory_pub_sub_h ports = service_.ports();
      iox2_subscriber_h subscriber = nullptr;
      check_result(
          iox2_port_factory_subscriber_builder_create(
              iox2_port_factory_pub_sub_subscriber_builder(&ports, nullptr), nullptr, &subscriber),
          iox2_subscriber_create_error_string);
      subscriber_.reset(subscriber);
    }

    template <class OnItem>
    bool receive(Buffer buffer, OnItem on_item) {
      iox2_subscriber_h subscriber = subscriber_.get();
      iox2_sample_h sample = nullptr;
      while (sample == nullptr) {
        check_result(iox2_subscriber_receive(&subscriber, &storage_, &sample),
                     iox2_receive_error_string);
      }
      const void* payload = nullptr;
      iox2_sample_payload(&sample, &payload, nullptr);
      on_item(copy_out({static_cast<const std::byte*>(payload), buffer.size()}, buffer));
      iox2_sample_drop(sample);
      return true;
    }

   private:
    Service service_;
    Handle<iox2_subscriber_h> subscriber_{nullptr, iox2_subscriber_drop};
    iox2_sample_t storage_{};
  };

 private:
  TempPath directory_;
  std::string prefix_ = directory_.name() + "_";
  std::size_t size_;
  std::size_t queue_length_;
};

}  // namespace bench
