#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "queue/mapped_queue.hpp"
#include "weir/queue.hpp"

namespace weir::detail {

/// Guards this process's queue handles and peers. A fork waits for it.
[[nodiscard]] std::mutex& get_process_mutex();

/// The state that a `Queue` shares with its copies. It follows the queue to a new file after a
/// resize.
class QueueHandle {
 public:
  explicit QueueHandle(std::shared_ptr<MappedQueue> mapped)
      : name_(mapped->segment().name()), mapped_(std::move(mapped)) {}

  /// The current file of `queue`.
  [[nodiscard]] static std::shared_ptr<MappedQueue> get_mapping(const Queue& queue);

  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  std::string name_;
  std::shared_ptr<MappedQueue> mapped_;
};

/// The current file of a queue, which cannot be resized while this exists. For a change by a caller
/// that has no peer slot.
class OperationLock {
 public:
  explicit OperationLock(const Queue& queue);

  [[nodiscard]] const format::Segment& segment() const { return mapped_->segment(); }
  /// An open file description for further locks.
  [[nodiscard]] const os::File& file() const { return file_; }

 private:
  std::shared_ptr<MappedQueue> mapped_;
  os::File file_;
  std::optional<os::ByteLock> lock_;
};

}  // namespace weir::detail
