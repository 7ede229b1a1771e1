#include "commands/output_relay.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "base/subprocess.hpp"
#include "common/command_error.hpp"

namespace weir::cli {
namespace {

/// Like `rfind`, which examines one byte at a time.
std::size_t find_last_newline(std::string_view bytes) {
  const void* const newline = ::memrchr(bytes.data(), '\n', bytes.size());
  if (newline == nullptr) return std::string_view::npos;
  return static_cast<std::size_t>(static_cast<const char*>(newline) - bytes.data());
}

/// Complete lines wait this long for an incomplete last line, so that a short output is contiguous.
constexpr std::chrono::milliseconds kPartialLineDelay{100};
/// How long after a command's exit its pipes may stay open before they count as a background
/// process's.
constexpr std::chrono::milliseconds kEndOfFileTimeout{100};

bool is_same_file(int left_fd, int right_fd) {
  struct stat left{};
  struct stat right{};
  return ::fstat(left_fd, &left) == 0 && ::fstat(right_fd, &right) == 0 &&
         left.st_dev == right.st_dev && left.st_ino == right.st_ino;
}

/// Like write(2), but does not block on a pipe or socket that has polled as writable.
ssize_t write_some(int fd, StreamType type, std::string_view bytes) {
  if (type == StreamType::file || bytes.size() <= PIPE_BUF)
    return ::write(fd, bytes.data(), bytes.size());
  // Up to PIPE_BUF bytes are atomic, so these lines stay whole if other programs share the pipe.
  const std::size_t newline = find_last_newline(bytes.substr(0, PIPE_BUF));
  if (newline != std::string_view::npos && !bytes.substr(0, PIPE_BUF).contains('\0')) {
    return ::write(fd, bytes.data(), newline + 1);
  }
  const iovec range{const_cast<char*>(bytes.data()), bytes.size()};
  const ssize_t written = ::pwritev2(fd, &range, 1, -1, RWF_NOWAIT);
  return written < 0 && errno == EOPNOTSUPP ? ::write(fd, bytes.data(), PIPE_BUF) : written;
}

/// Starts a process that copies `input_fd` to `output_fd`, and may outlive this one.
void start_background_copy(int input_fd, int output_fd) {
  try {
    base::Subprocess{{.arguments = {"/bin/sh", "-c", "exec 3<&0; cat <&3 3<&- 2>&- &"},
                      .streams = {input_fd, output_fd, STDOUT_FILENO},
                      .allow_background_processes = true}}
        .wait();
  } catch (const Error& error) {
    log_message(std::string{"cannot relay a background process's output: "} + error.what());
  }
}

}  // namespace

OutputRelay::OutputRelay(std::mutex& mutex)
    : lock_(mutex, std::defer_lock), command_streams_{STDOUT_FILENO, STDERR_FILENO} {
  for (int& fd : command_streams_) {
    const StreamType type = get_stream_type(fd);
    if (type == StreamType::terminal || type == StreamType::other) continue;
    // After 2>&1 both share one pipe, which preserves their relative order.
    if (streams_.empty() || !is_same_file(streams_.front().output_fd, fd))
      streams_.emplace_back(fd);
    fd = streams_.back().pipe.write_end.get();
  }
}

OutputRelay::~OutputRelay() {
  finish();
  cancel_event_.notify();
}

void OutputRelay::start() {
  for (Stream& stream : streams_) stream.pipe.write_end = {};
  thread_ = std::jthread{[this] {
    try {
      run();
    } catch (...) {
      error_ = std::current_exception();
    }
    streams_.clear();  // After an error, the command gets SIGPIPE.
    if (lock_) lock_.unlock();
    done_event_.notify();
  }};
}

void OutputRelay::join() {
  thread_.join();
  if (error_) std::rethrow_exception(error_);
}

void OutputRelay::run() {
  relay_until(exit_event_.fd(), Clock::time_point::max());
  for (Stream& stream : streams_) {
    // These bytes include all that the command wrote, however long their relay takes.
    int unread_count = 0;
    ::ioctl(stream.pipe.read_end.get(), FIONREAD, &unread_count);
    while (unread_count > 0) unread_count -= static_cast<int>(read_stream(stream));
  }
  relay_until(cancel_event_.fd(), Clock::now() + kEndOfFileTimeout);
  for (Stream& stream : streams_) finish_stream(stream);
}

/// Returns when every stream is at end of file, `event_fd` is readable, or `deadline` has passed.
void OutputRelay::relay_until(int event_fd, Clock::time_point deadline) {
  const auto is_open = [](const Stream& stream) { return stream.pipe.read_end.get() >= 0; };
  std::vector<pollfd> entries;
  while (std::ranges::any_of(streams_, is_open) && Clock::now() < deadline) {
    Clock::time_point wake_time = deadline;
    entries.clear();
    for (const Stream& stream : streams_) {
      entries.push_back(base::make_read_poll(stream.pipe.read_end.get()));
      wake_time = std::min(wake_time, stream.flush_time);
    }
    entries.push_back(base::make_read_poll(event_fd));
    base::poll_until(entries, wake_time);
    for (std::size_t i = 0; i < streams_.size(); ++i) {
      if (entries[i].revents != 0) read_stream(streams_[i]);
      if (Clock::now() >= streams_[i].flush_time) flush_lines(streams_[i]);
    }
    if (entries.back().revents != 0) return;
  }
}

std::size_t OutputRelay::read_stream(Stream& stream) {
  std::array<char, 65536> chunk;
  const std::size_t max_size = std::min(chunk.size(), kMaxBufferSize - stream.buffer.size());
  const ssize_t size =
      TEMP_FAILURE_RETRY(::read(stream.pipe.read_end.get(), chunk.data(), max_size));
  if (size < 0) base::throw_system_error("cannot read a command's output");
  if (size == 0) {
    stream.pipe.read_end = {};
    flush_all(stream);
    return 0;
  }
  const std::string_view bytes{chunk.data(), static_cast<std::size_t>(size)};
  stream.buffer += bytes;
  stream.is_binary |= bytes.contains('\0');
  if (stream.has_open_line || bytes.ends_with('\n') || stream.buffer.size() == kMaxBufferSize) {
    flush_lines(stream);
  } else if (bytes.contains('\n')) {
    stream.flush_time = std::min(stream.flush_time, Clock::now() + kPartialLineDelay);
  }
  return bytes.size();
}

/// Writes the complete lines. With none, writes a line that fills the buffer or is partly written.
void OutputRelay::flush_lines(Stream& stream) {
  stream.flush_time = Clock::time_point::max();
  const std::size_t newline =
      stream.is_binary ? std::string::npos : find_last_newline(stream.buffer);
  if (newline != std::string::npos) {
    write_prefix(stream, newline + 1, /*leaves_open_line=*/false);
  } else if (stream.has_open_line || stream.buffer.size() == kMaxBufferSize) {
    write_prefix(stream, stream.buffer.size(), /*leaves_open_line=*/true);
  }
}

void OutputRelay::flush_all(Stream& stream) {
  stream.flush_time = Clock::time_point::max();
  if (stream.buffer.empty() && !stream.has_open_line) return;
  write_prefix(stream, stream.buffer.size(), /*leaves_open_line=*/false);
}

void OutputRelay::write_prefix(Stream& stream, std::size_t size, bool leaves_open_line) {
  if (!lock_) lock_.lock();
  write_bytes(stream, std::string_view{stream.buffer}.substr(0, size));
  stream.buffer.erase(0, size);
  stream.has_open_line = leaves_open_line;
  if (std::ranges::none_of(streams_, &Stream::has_open_line)) lock_.unlock();
}

void OutputRelay::write_bytes(const Stream& stream, std::string_view bytes) const {
  std::array entries{pollfd{stream.output_fd, POLLOUT, 0},
                     base::make_read_poll(cancel_event_.fd())};
  while (!bytes.empty()) {
    base::poll_until(entries, Clock::time_point::max());
    if (entries[1].revents != 0) throw CommandError(ExitCode::error, "the relay was cancelled");
    if (entries[0].revents == 0) continue;
    const ssize_t written = write_some(stream.output_fd, stream.output_type, bytes);
    if (written >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno != EAGAIN && errno != EINTR) {
      if (stream.output_fd == STDERR_FILENO) return;  // Diagnostics do not decide an item's result.
      base::throw_system_error("cannot write to stdout");
    }
  }
}

/// A background process that still has the pipe would get SIGPIPE if the pipe lost its reader.
void OutputRelay::finish_stream(Stream& stream) {
  flush_all(stream);
  if (stream.pipe.read_end.get() < 0) return;
  start_background_copy(stream.pipe.read_end.get(), stream.output_fd);
}

}  // namespace weir::cli
