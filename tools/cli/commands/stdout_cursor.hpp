#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace weir::cli {

/// Counts the bytes that this process has written to stdout, and how many of them a pipe's reader
/// has read. The kernel reports no such event without changing the pipe, so the caller polls.
class StdoutCursor {
 public:
  /// Unless `tracks_reads` is set, which needs a pipe, a written byte counts as read.
  explicit StdoutCursor(bool tracks_reads) : tracks_reads_(tracks_reads) {}

  /// Records a write of `byte_count` bytes.
  void advance(std::size_t byte_count);
  [[nodiscard]] std::uint64_t write_position() const noexcept { return write_position_; }

  /// A lower bound on the reader's position. It is exact unless the pipe has another writer, and
  /// is available also after the reader has exited.
  std::uint64_t poll_read_position();
  /// The time to wait before the next poll. It grows while the reader makes no progress.
  std::chrono::microseconds get_poll_delay();

 private:
  /// `write_position` has been read once `drained_count_` reaches `drained_count`.
  struct Checkpoint {
    std::uint64_t write_position;
    std::uint64_t drained_count;
  };
  static constexpr std::chrono::microseconds kMinPollDelay{20};
  static constexpr std::chrono::microseconds kMaxPollDelay{50'000};

  bool tracks_reads_;
  std::uint64_t write_position_ = 0;
  std::uint64_t read_position_ = 0;
  std::uint64_t buffered_count_ = 0;  // The pipe's bytes at the last poll, plus later writes.
  std::uint64_t drained_count_ = 0;   // A lower bound on the bytes read, of all writers.
  std::optional<Checkpoint> checkpoint_;
  std::chrono::microseconds poll_delay_ = kMinPollDelay;
};

}  // namespace weir::cli
