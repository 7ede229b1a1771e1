#pragma once

#include <array>
#include <chrono>
#include <exception>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/file_descriptor.hpp"
#include "common/output.hpp"

namespace weir::cli {

/// Copies one command's stdout and stderr to this process's, byte for byte, such that the output of
/// concurrent commands interleaves only between lines. Output that contains a NUL has no lines, and
/// is contiguous from there to its end. Terminals and other devices are not relayed.
///
/// Each stream buffers at most `kMaxBufferSize` bytes. For a longer line, the relay keeps the mutex
/// until the line ends.
class OutputRelay {
 public:
  static constexpr std::size_t kMaxBufferSize = std::size_t{1} << 20;

  /// `mutex` serializes the writes of all relays.
  explicit OutputRelay(std::mutex& mutex);
  OutputRelay(const OutputRelay&) = delete;
  OutputRelay& operator=(const OutputRelay&) = delete;
  /// Discards whatever is not written yet.
  ~OutputRelay();

  /// The descriptors for the command's stdout and stderr. Valid until `start`.
  [[nodiscard]] const std::array<int, 2>& command_streams() const noexcept {
    return command_streams_;
  }
  /// Starts the thread, once the command has inherited its descriptors.
  void start();
  /// Reports that the command has exited, so that the thread writes its remaining output and ends.
  void finish() const noexcept { exit_event_.notify(); }
  /// Becomes readable when the thread has ended.
  [[nodiscard]] int done_fd() const noexcept { return done_event_.fd(); }
  /// Joins the thread, and throws if it could not write to stdout.
  void join();

 private:
  using Clock = std::chrono::steady_clock;

  struct Stream {
    int output_fd;
    StreamType output_type = get_stream_type(output_fd);
    base::Pipe pipe{};  // `read_end` is closed at end of file.
    std::string buffer{};
    Clock::time_point flush_time = Clock::time_point::max();  // For the buffer's complete lines.
    bool is_binary = false;
    bool has_open_line = false;  // Part of a line is written, so the mutex stays locked.
  };

  void run();
  void relay_until(int event_fd, Clock::time_point deadline);
  /// Returns the number of bytes read, which is 0 only at end of file.
  std::size_t read_stream(Stream& stream);
  void flush_lines(Stream& stream);
  void flush_all(Stream& stream);
  void write_prefix(Stream& stream, std::size_t size, bool leaves_open_line);
  void write_bytes(const Stream& stream, std::string_view bytes) const;
  void finish_stream(Stream& stream);

  std::unique_lock<std::mutex> lock_;  // Locked only by the thread.
  std::vector<Stream> streams_;
  std::array<int, 2> command_streams_;
  base::EventFd exit_event_;
  base::EventFd done_event_;
  base::EventFd cancel_event_;
  std::exception_ptr error_;
  std::jthread thread_;
};

}  // namespace weir::cli
