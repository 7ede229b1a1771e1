// The interface that workloads use. A transport is a one-way channel:
//
//   Transport{config}               constructed in the harness, before it forks
//   Transport::Sender{transport}    send(Bytes) waits for space and copies the item in
//   Transport::Receiver{transport, index}
//                                   receive(Buffer, on_item) waits for items, copies each to the
//                                   buffer and calls on_item(Bytes); returns false once closed
//
// Optional: Sender::send_batch(span<const Bytes>), Sender::close(), get_dropped_count(), serve()
// to run in a third process, and kThreads if the transport works only between threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <format>
#include <optional>
#include <span>
#include <string>

#include "harness/process.hpp"
#include "weir/options.hpp"

namespace bench {

using Bytes = std::span<const std::byte>;
using Buffer = std::span<std::byte>;

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;

/// Items of this size are copied as a struct would be, with no call to memcpy.
inline constexpr std::size_t kStructSize = 64;

/// The limit on bytes in flight, for transports that have one. Equals weir's default `memory`.
inline constexpr std::size_t kBytesInFlight = 16 * kMiB;

enum class Routing { none, demand, broadcast, partition, scoped };

/// The workload, and the settings that all transports share.
struct WorkloadConfig {
  std::size_t size = 64;
  bool mixed = false;  ///< Sizes from 8 bytes up to `size`, log-uniformly distributed.
  std::size_t producers = 1;
  std::size_t consumers = 1;
  std::size_t batch = 1;
  std::size_t capacity = 16384;
  std::size_t max_demand = 1024;
  bool spin = false;
  Nanos producer_work{};  ///< Time spent on each item, to keep the queue empty.
  Nanos consumer_work{};  ///< Time spent on each item, to keep the queue full.

  // weir only.
  weir::Mode mode = weir::Mode::shared;
  Routing routing = Routing::none;
  weir::Overflow overflow = weir::Overflow::park;
  std::optional<std::size_t> memory{};
  bool ids = false;
  bool keys = false;
  std::size_t idle_peers = 0;
  std::size_t retrying_items = 0;  ///< They await a retry throughout.
  weir::Timeout ack_timeout{};
  std::size_t handler_threads = 1;  ///< With more than one, items finish in any order.

  [[nodiscard]] WorkloadConfig with_spinning(this WorkloadConfig copy) {
    copy.spin = true;
    return copy;
  }
  [[nodiscard]] WorkloadConfig with_defaults(this WorkloadConfig copy) {
    copy.capacity = 1024;
    copy.max_demand = weir::ConsumerOptions{}.max_demand;
    return copy;
  }
  /// `capacity`, reduced so that large items fit `kBytesInFlight`.
  [[nodiscard]] std::size_t max_items_in_flight() const {
    return std::min(capacity, std::max<std::size_t>(kBytesInFlight / size, 4));
  }
  /// The number of consumers that receive each item.
  [[nodiscard]] std::size_t copy_count() const {
    return mode == weir::Mode::broadcast || routing == Routing::broadcast ? consumers : 1;
  }
};

/// An item's first eight bytes: the producer's index, then its sequence number.
using SequenceTag = std::uint64_t;
inline constexpr int kProducerShift = 48;
inline constexpr SequenceTag kEndTag = ~SequenceTag{0};

inline SequenceTag read_tag(Bytes item) {
  SequenceTag tag = 0;
  std::memcpy(&tag, item.data(), sizeof tag);
  return tag;
}

inline void write_tag(Buffer item, SequenceTag tag) {
  std::memcpy(item.data(), &tag, sizeof tag);
}

[[gnu::always_inline]] inline Bytes copy_out(Bytes item, Buffer buffer) {
  require(item.size() <= buffer.size(), "item size exceeds the receive buffer size");
  if (item.size() == kStructSize) [[likely]] {
    std::memcpy(buffer.data(), item.data(), kStructSize);
    std::atomic_signal_fence(std::memory_order_seq_cst);  // Keeps the copy from being elided.
    return buffer.first(kStructSize);
  }
  std::memcpy(buffer.data(), item.data(), item.size());
  return buffer.first(item.size());
}

template <class Transport>
inline constexpr bool kUsesThreads = requires { Transport::kThreads; };

/// Closes the channel, or sends `kEndTag` to each receiver.
template <class Sender>
void end_stream(Sender& sender, Buffer item, std::size_t receiver_count) {
  if constexpr (requires { sender.close(); }) {
    sender.close();
  } else {
    write_tag(item, kEndTag);
    for (std::size_t n = 0; n < receiver_count; ++n) sender.send(item);
  }
}

/// Calls `on_item` for each item until the stream ends.
template <class Receiver, class OnItem>
[[gnu::always_inline]] inline void drain(Receiver& receiver, Buffer buffer, OnItem on_item) {
  bool at_end = false;
  const auto handle_item = [&](Bytes item) {
    if (read_tag(item) == kEndTag) [[unlikely]] {
      at_end = true;
    } else {
      on_item(item);
    }
  };
  while (!at_end && receiver.receive(buffer, handle_item)) {
  }
}

inline std::string format_size(std::size_t size) {
  if (size >= kMiB) return std::format("{}MiB", size / kMiB);
  if (size >= kKiB) return std::format("{}KiB", size / kKiB);
  return std::format("{}B", size);
}

}  // namespace bench
