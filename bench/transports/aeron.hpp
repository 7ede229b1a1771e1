// Aeron IPC through its C client: an exclusive publication, and a subscriber spinning on its image.
#pragma once

#include <aeronc.h>
#include <aeronmd.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "transports/transport.hpp"

namespace bench {

/// Aeron's media driver frees the space that a publisher writes to, and normally has its own core.
/// With two cores it must share one, in either of two ways. Reports use the faster.
enum class AeronDriver {
  invoked,   ///< The publisher runs the driver between its sends.
  threaded,  ///< The driver has a thread, with its usual back-off, on either core.
};

/// A subscriber that polls close behind its publisher contends for cache lines, which halves the
/// rate. With `pauses`, it backs off whenever it has caught up, as weir's consumer does. That
/// raises throughput and round-trip latency.
enum class AeronIdling { spins, pauses };

template <AeronDriver DriverMode, AeronIdling IdleMode = AeronIdling::spins>
class Aeron {
  static constexpr int kPauseCount = 512;
  static constexpr std::int32_t kStreamId = 1;
  static constexpr std::size_t kFragmentsPerPoll = 256;
  static constexpr std::size_t kMaxFrameLength = 65504;
  static constexpr std::size_t kMaxClaimLength = kMaxFrameLength - 32;
  static constexpr std::size_t kSendsPerDutyCycle = 1024;
  // The fastest lengths tried. A short term stays in cache; a long one lasts while the driver
  // thread sleeps.
  static constexpr std::size_t kMinTermLength =
      (DriverMode == AeronDriver::invoked ? 4 : 64) * kMiB;

  template <class T>
  using Handle = std::unique_ptr<T, int (*)(T*)>;

  static int check_result(int result) {
    if (result < 0) fail(aeron_errmsg());
    return result;
  }

  template <class T, class... Arguments>
  static Handle<T> open(int (*init)(T**, Arguments...), int (*close)(T*), Arguments... arguments) {
    T* object = nullptr;
    check_result(init(&object, arguments...));
    return {object, close};
  }

  class Driver {
   public:
    explicit Driver(const std::filesystem::path& directory) {
      check_result(aeron_driver_context_set_dir(context_.get(), directory.c_str()));
      check_result(aeron_driver_context_set_term_buffer_sparse_file(context_.get(), false));
      check_result(
          aeron_driver_context_set_threading_mode(context_.get(), AERON_THREADING_MODE_INVOKER));
      driver_ = open(aeron_driver_init, aeron_driver_close, context_.get());
      check_result(aeron_driver_start(driver_.get(), true));
      start_thread();
    }

    void start_thread() {
      if (thread_.joinable()) return;
      thread_ = std::jthread{[this](const std::stop_token& stop) {
        pin_thread(Core::either);
        while (!stop.stop_requested()) {
          aeron_driver_main_idle_strategy(driver_.get(), aeron_driver_main_do_work(driver_.get()));
        }
      }};
    }

    /// Runs one duty cycle on this thread, in place of the driver's own.
    void invoke() {
      if (thread_.joinable()) thread_ = {};
      check_result(aeron_driver_main_do_work(driver_.get()));
    }

   private:
    Handle<aeron_driver_context_t> context_ =
        open(aeron_driver_context_init, aeron_driver_context_close);
    Handle<aeron_driver_t> driver_{nullptr, nullptr};
    std::jthread thread_;
  };

  class Client {
   public:
    explicit Client(const std::filesystem::path& directory) {
      check_result(aeron_context_set_dir(context_.get(), directory.c_str()));
      check_result(aeron_context_set_pre_touch_mapped_memory(context_.get(), true));
      // The default handler exits, and the publisher's driver may shut down before its subscriber.
      // A client that fails any earlier leaves its items undelivered, which fails the row.
      check_result(
          aeron_context_set_error_handler(context_.get(), [](void*, int, const char*) {}, nullptr));
      client_ = open(aeron_init, aeron_close, context_.get());
      check_result(aeron_start(client_.get()));
    }
    [[nodiscard]] aeron_t* get() const { return client_.get(); }

   private:
    Handle<aeron_context_t> context_ = open(aeron_context_init, aeron_context_close);
    Handle<aeron_t> client_{nullptr, nullptr};
  };

 public:
  // A message may take an eighth of a term, and a publisher may run half a term ahead.
  explicit Aeron(const WorkloadConfig& config)
      : uri_(std::format("aeron:ipc?mtu={}|term-length={}", kMaxFrameLength,
                         std::bit_ceil(std::max(8 * config.size, kMinTermLength)))) {}

  class Sender {
   public:
    explicit Sender(Aeron& channel)
        : driver_(channel.directory_.path()), client_(channel.directory_.path()) {
      aeron_async_add_exclusive_publication_t* request = nullptr;
      check_result(aeron_async_add_exclusive_publication(&request, client_.get(),
                                                         channel.uri_.c_str(), kStreamId));
      wait_until("Aeron's publication", [&] {
        return check_result(aeron_async_add_exclusive_publication_poll(&publication_, request)) ==
               1;
      });
    }
    Sender(const Sender&) = delete;
    Sender& operator=(const Sender&) = delete;
    ~Sender() { driver_.start_thread(); }

    [[gnu::always_inline]] void send(Bytes item) {
      if (DriverMode == AeronDriver::invoked && send_count_++ % kSendsPerDutyCycle == 0)
        driver_.invoke();
      for (std::int64_t result = 0; (result = offer(item)) < 0; yield_to_driver()) {
        require(result >= AERON_PUBLICATION_ADMIN_ACTION, "Aeron's publication failed");
      }
    }

   private:
    void yield_to_driver() {
      if constexpr (DriverMode == AeronDriver::invoked) {
        driver_.invoke();
      } else {
        std::this_thread::yield();
      }
    }

    [[gnu::always_inline]] std::int64_t offer(Bytes item) {
      const auto* bytes = reinterpret_cast<const std::uint8_t*>(item.data());
      if (item.size() > kMaxClaimLength) {
        return aeron_exclusive_publication_offer(publication_, bytes, item.size(), nullptr,
                                                 nullptr);
      }
      aeron_buffer_claim_t claim;
      const std::int64_t result =
          aeron_exclusive_publication_try_claim(publication_, item.size(), &claim);
      if (result > 0) {
        std::memcpy(claim.data, bytes, item.size());
        aeron_buffer_claim_commit(&claim);
      }
      return result;
    }

    Driver driver_;
    Client client_;
    aeron_exclusive_publication_t* publication_ = nullptr;
    std::size_t send_count_ = 0;
  };

  class Receiver {
   public:
    Receiver(Aeron& channel, std::size_t /*index*/) : client_(channel.directory_.path()) {
      aeron_async_add_subscription_t* request = nullptr;
      check_result(aeron_async_add_subscription(&request, client_.get(), "aeron:ipc", kStreamId,
                                                nullptr, nullptr, nullptr, nullptr));
      aeron_subscription_t* subscription = nullptr;
      wait_until("Aeron's subscription", [&] {
        return check_result(aeron_async_add_subscription_poll(&subscription, request)) == 1;
      });
      wait_until("Aeron's image", [&] { return aeron_subscription_image_count(subscription) > 0; });
      image_ = {aeron_subscription_image_at_index(subscription, 0), ImageDeleter{subscription}};
    }

    /// Fragments are copied directly to their offset in `buffer`, which avoids an assembler's copy.
    template <class OnItem>
    bool receive(Buffer buffer, OnItem on_item) {
      auto on_fragment = [&](Bytes fragment) {
        received_bytes_ += copy_out(fragment, buffer.subspan(received_bytes_)).size();
        if (fragment.size() == kMaxClaimLength && received_bytes_ < buffer.size()) return;
        on_item(buffer.first(std::exchange(received_bytes_, 0)));
      };
      const aeron_fragment_handler_t handler = [](void* state, const std::uint8_t* bytes,
                                                  std::size_t size, aeron_header_t*) {
        (*static_cast<decltype(on_fragment)*>(state))(std::as_bytes(std::span{bytes, size}));
      };
      const auto poll = [&] {
        return check_result(
            aeron_image_poll(image_.get(), handler, &on_fragment, kFragmentsPerPoll));
      };
      int count = 0;
      while ((count = poll()) == 0) cpu_relax();
      if (IdleMode == AeronIdling::pauses && count < int{kFragmentsPerPoll}) {
        for (int n = 0; n < kPauseCount; ++n) cpu_relax();
      }
      return true;
    }

   private:
    struct ImageDeleter {
      void operator()(aeron_image_t* image) const {
        aeron_subscription_image_release(subscription, image);
      }
      aeron_subscription_t* subscription;
    };

    Client client_;
    std::unique_ptr<aeron_image_t, ImageDeleter> image_{nullptr, ImageDeleter{nullptr}};
    std::size_t received_bytes_ = 0;
  };

 private:
  TempPath directory_;
  std::string uri_;
};

}  // namespace bench
