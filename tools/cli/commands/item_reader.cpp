#include "commands/item_reader.hpp"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/error.hpp"

namespace weir::cli {

ItemReader::ItemReader(std::optional<char> delimiter, std::size_t max_item_size)
    : delimiter_(delimiter), max_item_size_(max_item_size), buffer_(std::size_t{64} << 10) {}

std::span<const std::string_view> ItemReader::read_items() {
  items_.clear();
  std::memmove(buffer_.data(), buffer_.data() + start_, end_ - start_);
  end_ -= start_;
  start_ = 0;

  while (items_.empty() && !eof_ && !oversized_) {
    const std::size_t scan_offset = end_;
    if (fill_buffer()) {
      split_items(scan_offset);
    } else {
      eof_ = true;
      if (end_ > 0 || !delimiter_) items_.emplace_back(buffer_.data(), end_);
      start_ = end_;
    }
  }
  return items_;
}

bool ItemReader::fill_buffer() {
  if (end_ == buffer_.size()) buffer_.resize(2 * buffer_.size());
  for (;;) {
    const ssize_t byte_count = ::read(STDIN_FILENO, buffer_.data() + end_, buffer_.size() - end_);
    if (byte_count >= 0) {
      end_ += static_cast<std::size_t>(byte_count);
      return byte_count > 0;
    }
    if (errno != EAGAIN && errno != EINTR) base::throw_system_error("cannot read stdin");
    pollfd readable{STDIN_FILENO, POLLIN, 0};
    ::poll(&readable, 1, -1);
  }
}

void ItemReader::split_items(std::size_t scan_offset) {
  const std::string_view text{buffer_.data(), end_};
  std::size_t start = start_;
  if (delimiter_) {
    const char delimiter = *delimiter_;
    for (std::size_t end = text.find(delimiter, scan_offset);
         end != std::string_view::npos && end - start <= max_item_size_;
         end = text.find(delimiter, start)) {
      items_.emplace_back(text.data() + start, end - start);
      start = end + 1;
    }
  }
  start_ = start;
  oversized_ = end_ - start_ > max_item_size_;
}

}  // namespace weir::cli
