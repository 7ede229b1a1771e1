#include "commands/stdout_cursor.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace weir::cli {

void StdoutCursor::advance(std::size_t byte_count) {
  write_position_ += byte_count;
  buffered_count_ += byte_count;
  poll_delay_ = kMinPollDelay;
}

std::uint64_t StdoutCursor::poll_read_position() {
  if (!tracks_reads_ || read_position_ == write_position_) return write_position_;
  int result = 0;
  if (::ioctl(STDOUT_FILENO, FIONREAD, &result) != 0) {
    base::throw_system_error("cannot count the unread bytes of stdout");
  }
  const auto unread_count = static_cast<std::uint64_t>(result);
  drained_count_ += std::max(buffered_count_, unread_count) - unread_count;
  buffered_count_ = unread_count;

  std::uint64_t position = write_position_ - std::min(write_position_, unread_count);
  // Another writer may keep the pipe from ever being empty, so its bytes are counted too.
  if (checkpoint_ && drained_count_ >= checkpoint_->drained_count) {
    position = std::max(position, checkpoint_->write_position);
  }
  if (position > read_position_) {
    read_position_ = position;
    poll_delay_ = kMinPollDelay;
  }
  if (!checkpoint_ || checkpoint_->write_position <= read_position_) {
    checkpoint_ = {write_position_, drained_count_ + unread_count};
  }
  return read_position_;
}

std::chrono::microseconds StdoutCursor::get_poll_delay() {
  return std::exchange(poll_delay_, std::min(poll_delay_ * 3 / 2, kMaxPollDelay));
}

}  // namespace weir::cli
