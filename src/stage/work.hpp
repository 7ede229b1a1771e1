#pragma once

// One interface to the two kinds of handler input, `Message` and `Batch`.

#include <cstddef>
#include <span>

#include "weir/message.hpp"

namespace weir::detail {

inline std::span<Message> get_messages(Message& message) {
  return {&message, 1};
}
inline std::span<Message> get_messages(Batch& batch) {
  return {batch.begin(), batch.size()};
}

/// Whether `ack`, `nack` and `release` may be called. A batch skips its settled messages.
inline bool can_settle(const Message& message) {
  return !message.settled();
}
inline bool can_settle(const Batch& batch) {
  return batch.size() != 0;
}

/// Acks each unsettled message, and returns how many of those acks were late.
inline std::size_t ack_and_count_late(std::span<Message> messages) {
  std::size_t late_count = 0;
  for (Message& message : messages) {
    if (!message.settled() && !message.ack()) ++late_count;
  }
  return late_count;
}

}  // namespace weir::detail
