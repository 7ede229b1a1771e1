#include "queue/mapped_queue.hpp"

#include <format>
#include <utility>

namespace weir::detail {

MappedQueue::MappedQueue(std::string name, std::filesystem::path path, os::File file,
                         const format::Config& config)
    : path_(std::move(path)),
      file_(std::move(file)),
      mapping_(file_, format::Regions{config}.file_size),
      segment_(std::move(name), config, mapping_.data(), *this) {}

std::shared_ptr<MappedQueue> MappedQueue::create(std::string name, std::filesystem::path path,
                                                 os::File file, const format::Config& config) {
  file.reserve(format::Regions{config}.file_size);
  auto queue =
      std::make_shared<MappedQueue>(std::move(name), std::move(path), std::move(file), config);
  queue->segment().initialize();
  return queue;
}

QueueOptions MappedQueue::get_options() const {
  QueueOptions options = format::get_options(segment_.config());
  options.permissions = file_.get_status().st_mode & 0777U;
  return options;
}

bool MappedQueue::is_unlinked() const {
  return !is_temporary() && file_.get_status().st_nlink == 0 && !file_.is_locked(kRemovalByte);
}

std::uint64_t MappedQueue::get_subscription_lock_byte(std::string_view name) {
  return std::uint64_t{1} << 61 | base::compute_hash64(name) >> 3;
}

void MappedQueue::add_monitored_slot(std::uint32_t slot) {
  if (!monitor_) monitor_ = std::make_unique<LivenessMonitor>(segment_);
  monitor_->add_slot(slot);
  ++monitored_count_;
}

void MappedQueue::remove_monitored_slot(std::uint32_t slot) {
  monitor_->remove_slot(slot);
  if (--monitored_count_ == 0) monitor_.reset();
}

std::unique_ptr<LivenessMonitor> MappedQueue::disown_monitor() {
  monitored_count_ = 0;
  return std::move(monitor_);
}

void rethrow_with_context(std::string_view queue, std::string_view operation) {
  const std::string prefix = std::format("queue '{}': cannot {}", queue, operation);
  try {
    throw;
  } catch (const std::system_error& error) {
    throw Error{prefix, error.code()};
  } catch (const Error& error) {
    if (!error.system_error() || std::string_view{error.what()}.starts_with("queue '")) throw;
    throw Error{error.code(), prefix + ": " + error.what(), error.system_error()};
  }
}

}  // namespace weir::detail
