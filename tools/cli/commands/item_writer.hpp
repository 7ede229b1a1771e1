#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "commands/stdout_cursor.hpp"
#include "common/item_format.hpp"
#include "common/signal_watcher.hpp"
#include "weir/message.hpp"

namespace weir::cli {

/// Writes items to stdout, and acks each once it is written or, for a pipe, once it is read.
class ItemWriter {
 public:
  /// With `ack_on_write`, the bytes in a pipe count as read.
  ItemWriter(ItemFormat format, bool ack_on_write, const SignalWatcher& signals);
  ItemWriter(const ItemWriter&) = delete;
  ItemWriter& operator=(const ItemWriter&) = delete;
  /// Releases the unread items.
  ~ItemWriter();

  /// Waits until stdout is writable. Returns false if interrupted.
  [[nodiscard]] bool wait_until_writable() { return poll_writable(Clock::time_point::max()); }
  /// Waits until at most `max_unread_count` items are unread. Returns false if interrupted.
  [[nodiscard]] bool wait_for_reader(std::size_t max_unread_count);
  /// After an interruption: lets the reader, unless it has exited, read for up to `timeout`.
  void drain(std::chrono::nanoseconds timeout);

  /// Writes a prefix of `batch`, and releases the rest. Throws if the write fails.
  void write_batch(Batch batch);
  /// Acks the items that have been read.
  void ack_read_items();
  /// When `ack_read_items` is next due, or no value if no item is unread.
  [[nodiscard]] std::optional<std::chrono::microseconds> get_poll_delay();

  /// Estimates from the previous batch how many items fit in one write.
  [[nodiscard]] std::size_t max_batch_size() const noexcept { return max_batch_size_; }
  [[nodiscard]] std::size_t written_count() const noexcept { return written_count_; }
  [[nodiscard]] std::size_t acked_count() const noexcept { return acked_count_; }
  [[nodiscard]] std::size_t unread_count() const noexcept { return written_count_ - acked_count_; }
  /// The item that was released because the format cannot represent it, if any.
  [[nodiscard]] std::optional<std::uint64_t> refused_sequence() const noexcept {
    return refused_sequence_;
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct WrittenBatch {
    Batch messages;
    std::vector<std::uint64_t> end_positions{};  // In stdout, of each written message.
    std::size_t acked_count = 0;
  };

  /// The earlier of `deadline` and the next poll of the reader's position.
  Clock::time_point get_wake_time(Clock::time_point deadline);
  [[nodiscard]] bool poll_writable(Clock::time_point deadline);
  void append_item(const Message& message);
  void fill_buffer(const Batch& batch, std::size_t first);
  std::size_t flush_buffer();

  ItemFormat format_;
  const SignalWatcher& signals_;
  StreamType stream_type_;
  bool may_block_;
  std::size_t chunk_size_;  // Maximum bytes per write.
  StdoutCursor cursor_;
  std::deque<WrittenBatch> unread_batches_;
  std::size_t max_batch_size_ = 1;
  std::size_t written_count_ = 0;
  std::size_t acked_count_ = 0;
  std::optional<std::uint64_t> refused_sequence_;
  int error_number_ = 0;
  std::string buffer_;
  std::vector<std::size_t> end_offsets_;  // The end of each item in `buffer_`.
};

}  // namespace weir::cli
