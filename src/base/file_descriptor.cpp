#include "base/file_descriptor.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace weir::base {

FileDescriptor::FileDescriptor(int fd, const char* operation) : fd_(fd) {
  int error_number = errno;
  if (fd >= 0 && fd <= STDERR_FILENO) {
    fd_ = ::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    error_number = errno;
    ::close(fd);
  }
  if (fd_ < 0) throw_system_error(operation, error_number);
}

FileDescriptor& FileDescriptor::operator=(FileDescriptor&& other) noexcept {
  FileDescriptor replaced{std::move(other)};
  std::swap(fd_, replaced.fd_);
  return *this;
}

FileDescriptor::~FileDescriptor() {
  if (fd_ >= 0) ::close(fd_);
}

Pipe::Pipe() {
  constexpr const char* kOperation = "cannot create a pipe";
  std::array ends{-1, -1};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_system_error(kOperation);
  write_end = {ends[1], kOperation};
  read_end = {ends[0], kOperation};
}

EventFd::EventFd() : fd_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd") {}

void EventFd::notify() const noexcept {
  ::eventfd_write(fd(), 1);
}

void EventFd::clear() const noexcept {
  eventfd_t count = 0;
  ::eventfd_read(fd(), &count);
}

void poll_until(std::span<pollfd> entries, std::chrono::steady_clock::time_point deadline) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point now = Clock::now();
  const Clock::duration remaining = std::max(deadline, now) - now;
  const auto seconds = std::chrono::floor<std::chrono::seconds>(remaining);
  const timespec timeout{seconds.count(), (remaining - seconds).count()};
  for (pollfd& entry : entries) entry.revents = 0;
  ::ppoll(entries.data(), entries.size(), &timeout, nullptr);
}

}  // namespace weir::base
