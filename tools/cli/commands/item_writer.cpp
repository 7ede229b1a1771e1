#include "commands/item_writer.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include "base/error.hpp"
#include "common/item_json.hpp"
#include "common/text.hpp"

namespace weir::cli {
namespace {

constexpr std::size_t kFileChunkSize = std::size_t{256} << 10;
/// The unwritten items of a batch are released if stdout blocks for this long.
constexpr std::chrono::milliseconds kWriteTimeout{20};

}  // namespace

// A pipe that polls as writable accepts PIPE_BUF bytes atomically and without blocking, so lines
// from concurrent writers do not interleave.
ItemWriter::ItemWriter(ItemFormat format, bool ack_on_write, const SignalWatcher& signals)
    : format_(format),
      signals_(signals),
      stream_type_(get_stream_type(STDOUT_FILENO)),
      may_block_(stream_type_ != StreamType::file && stream_type_ != StreamType::other),
      chunk_size_(may_block_ ? PIPE_BUF : kFileChunkSize),
      cursor_(stream_type_ == StreamType::pipe && !ack_on_write) {}

ItemWriter::~ItemWriter() {
  for (WrittenBatch& batch : unread_batches_) batch.messages.release();
}

bool ItemWriter::wait_for_reader(std::size_t max_unread_count) {
  while (unread_count() > max_unread_count) {
    std::array entries{base::make_read_poll(signals_.fd())};
    base::poll_until(entries, get_wake_time(Clock::time_point::max()));
    ack_read_items();
    if (entries[0].revents != 0) break;
  }
  return unread_count() <= max_unread_count;
}

void ItemWriter::drain(std::chrono::nanoseconds timeout) {
  const Clock::time_point deadline = Clock::now() + timeout;
  std::array entries{pollfd{STDOUT_FILENO, 0, 0}};
  while (unread_count() > 0 && entries[0].revents == 0 && Clock::now() < deadline) {
    base::poll_until(entries, get_wake_time(deadline));
    ack_read_items();
  }
}

void ItemWriter::write_batch(Batch batch) {
  // It is listed first, so that the destructor releases it after an exception.
  WrittenBatch& entry = unread_batches_.emplace_back(std::move(batch));
  const std::uint64_t first_position = cursor_.write_position();
  std::size_t count = 0;
  entry.end_positions.reserve(entry.messages.size());
  while (count < entry.messages.size() && !refused_sequence_) {
    fill_buffer(entry.messages, count);
    const std::uint64_t position = cursor_.write_position();
    const std::size_t written = flush_buffer();
    for (const std::size_t offset : end_offsets_) {
      if (offset <= written) entry.end_positions.push_back(position + offset);
    }
    written_count_ += entry.end_positions.size() - count;
    count = entry.end_positions.size();
    if (written < buffer_.size()) {
      refused_sequence_.reset();  // The released items precede it.
      break;
    }
  }
  for (Message& message : std::span{entry.messages}.subspan(count)) message.release();
  if (count == 0) unread_batches_.pop_back();
  ack_read_items();
  if (error_number_ != 0) base::throw_system_error("cannot write to stdout", error_number_);
  if (count == 0) return;
  const std::size_t byte_count = cursor_.write_position() - first_position;
  max_batch_size_ = std::max(1UZ, chunk_size_ * 15 / 16 * count / byte_count);
}

void ItemWriter::ack_read_items() {
  const std::uint64_t position = cursor_.poll_read_position();
  while (unread_count() > 0) {
    auto& [messages, end_positions, acked_count] = unread_batches_.front();
    const auto read_count = static_cast<std::size_t>(
        std::ranges::upper_bound(end_positions, position) - end_positions.begin());
    if (read_count == messages.size()) {
      messages.ack();
    } else {
      for (std::size_t i = acked_count; i < read_count; ++i) messages[i].ack();
    }
    acked_count_ += read_count - std::exchange(acked_count, read_count);
    // `write_batch` may still be writing the last batch.
    if (!std::ranges::all_of(std::span{messages}.subspan(read_count), &Message::settled)) return;
    unread_batches_.pop_front();
  }
}

std::optional<std::chrono::microseconds> ItemWriter::get_poll_delay() {
  if (unread_count() == 0) return std::nullopt;
  return cursor_.get_poll_delay();
}

ItemWriter::Clock::time_point ItemWriter::get_wake_time(Clock::time_point deadline) {
  const auto delay = get_poll_delay();
  return delay ? std::min(deadline, Clock::now() + *delay) : deadline;
}

bool ItemWriter::poll_writable(Clock::time_point deadline) {
  if (!may_block_) return !signals_.stop_token().stop_requested();
  std::array<pollfd, 2> entries{{{STDOUT_FILENO, POLLOUT, 0}, {signals_.fd(), POLLIN, 0}}};
  do {
    base::poll_until(entries, get_wake_time(deadline));
    if (entries[1].revents != 0) return false;
    if (entries[0].revents != 0) return true;
    ack_read_items();
  } while (Clock::now() < deadline);
  return false;
}

void ItemWriter::append_item(const Message& message) {
  if (format_ == ItemFormat::jsonl) {
    ItemInfo item;
    item.sequence = message.sequence();
    item.attempts = message.attempt();
    item.bytes = message.text();
    item.id = message.id();
    item.key = message.key();
    item.type = message.type();
    buffer_ += format_item_line(item);
  } else if (stream_type_ == StreamType::terminal) {
    buffer_ += escape_text(message.text());
  } else {
    buffer_ += message.text();
  }
  buffer_ += get_delimiter(format_);
}

/// Buffers `batch[first]` and the following items that fit in `chunk_size_`, up to a refused item.
void ItemWriter::fill_buffer(const Batch& batch, std::size_t first) {
  buffer_.clear();
  end_offsets_.clear();
  for (std::size_t i = first; i < batch.size(); ++i) {
    if (i > first && buffer_.size() + batch[i].text().size() >= chunk_size_) return;
    if (format_ == ItemFormat::nul_delimited && batch[i].text().contains('\0')) {
      refused_sequence_ = batch[i].sequence();
      return;
    }
    append_item(batch[i]);
    if (i > first && buffer_.size() > chunk_size_) return buffer_.resize(end_offsets_.back());
    end_offsets_.push_back(buffer_.size());
  }
}

/// Returns the number of bytes written before any signal, error or timeout.
std::size_t ItemWriter::flush_buffer() {
  std::size_t written = 0;
  while (written < buffer_.size() &&
         poll_writable(written == 0 ? Clock::now() + kWriteTimeout : Clock::time_point::max())) {
    const ssize_t count = ::write(STDOUT_FILENO, buffer_.data() + written,
                                  std::min(chunk_size_, buffer_.size() - written));
    if (count >= 0) {
      written += static_cast<std::size_t>(count);
      cursor_.advance(static_cast<std::size_t>(count));
    } else if (errno != EAGAIN && errno != EINTR) {
      error_number_ = errno;
      break;
    }
  }
  return written;
}

}  // namespace weir::cli
