#pragma once

#include <poll.h>

#include <chrono>
#include <span>
#include <utility>

namespace weir::base {

/// Owns a file descriptor.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  /// Takes the result of the call that opened it. If that call failed, throws an `Error` that
  /// starts with `operation`. Descriptors 0 to 2 are moved higher, or a program that was started
  /// with stdout closed would print into this file.
  FileDescriptor(int fd, const char* operation);
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept;
  ~FileDescriptor();

  /// -1 if it is empty.
  [[nodiscard]] int get() const noexcept { return fd_; }

 private:
  int fd_ = -1;
};

/// An anonymous pipe. Both ends are close-on-exec.
struct Pipe {
  Pipe();

  FileDescriptor read_end;
  FileDescriptor write_end;
};

/// A non-blocking eventfd, with which any thread can end another's `poll`.
class EventFd {
 public:
  EventFd();

  /// Makes the descriptor readable.
  void notify() const noexcept;
  /// Makes it unreadable.
  void clear() const noexcept;
  [[nodiscard]] int fd() const noexcept { return fd_.get(); }

 private:
  FileDescriptor fd_;
};

[[nodiscard]] inline pollfd make_read_poll(int fd) {
  return {fd, POLLIN, 0};
}

/// Returns when a descriptor in `entries` is ready, at `deadline`, or early on a signal.
void poll_until(std::span<pollfd> entries, std::chrono::steady_clock::time_point deadline);

}  // namespace weir::base
