#include "queue/queue_handle.hpp"

#include "queue/queue_file.hpp"

namespace weir::detail {

std::shared_ptr<MappedQueue> QueueHandle::get_mapping(const Queue& queue) {
  QueueHandle& handle = *queue.handle_;
  std::unique_lock guard{get_process_mutex()};
  std::shared_ptr<MappedQueue> mapped = handle.mapped_;
  guard.unlock();
  if (mapped->segment().control().replaced.load() == 0 || mapped->is_at_path()) return mapped;

  // If the queue has since been removed, the handle keeps the old file, which is empty.
  std::shared_ptr<MappedQueue> successor = QueueFile{handle.name_, mapped->path()}.open();
  if (!successor ||
      successor->segment().config().instance_id != mapped->segment().config().instance_id) {
    return mapped;
  }
  guard.lock();
  if (handle.mapped_ == mapped) handle.mapped_ = std::move(successor);
  return handle.mapped_;
}

OperationLock::OperationLock(const Queue& queue) {
  for (auto current = QueueHandle::get_mapping(queue); current != mapped_;
       current = QueueHandle::get_mapping(queue)) {
    lock_.reset();
    mapped_ = current;
    file_ = mapped_->file().reopen();
    lock_.emplace(file_, kOperationByte, os::LockType::shared);
  }
}

}  // namespace weir::detail
