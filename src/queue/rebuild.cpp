#include "queue/rebuild.hpp"

#include <format>
#include <thread>

#include "queue/queue_copy.hpp"
#include "queue/queue_options.hpp"

namespace weir::detail {
namespace {

/// For a queue whose generations are all locked by the caller.
class NoLivePeers final : public os::LivenessProbe {
 public:
  [[nodiscard]] bool is_alive(std::uint32_t /*generation*/) const override { return false; }
  [[nodiscard]] bool is_unlinked() const override { return false; }
};

[[noreturn]] void throw_peers_attached(const MappedQueue& queue) {
  constexpr std::size_t kMaxNamedCount = 10;
  constexpr std::array kRoles{"producer", "consumer", "dispatcher", "peer"};
  const format::Segment& segment = queue.segment();
  std::string names;
  std::size_t count = 0;
  for (std::uint32_t slot = 0; slot < segment.peer_high_water(); ++slot) {
    const format::PeerStatus status = segment.peer_table(slot).status.load();
    if (!status.id() || !queue.is_alive(status.id().generation()) || ++count > kMaxNamedCount)
      continue;
    names += std::format("{}{} {} {:?}", count == 1 ? ": " : ", ",
                         kRoles.at(std::to_underlying(status.role())),
                         segment.peer(slot).pid.load(), segment.peer(slot).process.load());
  }
  if (count > kMaxNamedCount) names += std::format(" and {} more", count - kMaxNamedCount);
  if (segment.config().version == format::kFormatVersion) {
    segment.throw_error(ErrorCode::busy,
                        "it cannot be resized while peers are attached{}; stop them first", names);
  }
  segment.throw_error(
      ErrorCode::busy,
      "the file has format 1, and cannot be migrated to format {} while peers of the "
      "older release are attached{}; stop them, and open it again",
      format::kFormatVersion, names);
}

QueueOptions merge_options(const format::Segment& queue, QueueOptions options,
                           const QueueOptions& changes) {
  if (changes.mode && changes.mode != options.mode) {
    queue.throw_error(ErrorCode::invalid_argument, "a resize cannot change mode from {} to {}",
                      to_string(*options.mode), to_string(*changes.mode));
  }
  if (changes.first_sequence && changes.first_sequence != options.first_sequence) {
    queue.throw_error(ErrorCode::invalid_argument,
                      "a resize cannot change first_sequence from {} to {}",
                      *options.first_sequence, *changes.first_sequence);
  }
  for_each_option([&](std::string_view, auto member) {
    if (changes.*member) options.*member = changes.*member;
  });
  return options;
}

/// Takes `kOperationByte`, which other callers normally hold for microseconds. It does not delay
/// them if it is going to fail.
std::unique_ptr<os::ByteLock> lock_operations(const MappedQueue& queue, const os::File& lock_file) {
  constexpr os::Time kTimeout = std::chrono::seconds{2};
  for (const os::Time deadline = os::now() + kTimeout; os::now() < deadline;) {
    if (lock_file.is_locked(1, kOperationByte - 1)) throw_peers_attached(queue);
    if (auto lock = os::ByteLock::try_lock_range(lock_file, kOperationByte, 1)) return lock;
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  queue.segment().throw_error(ErrorCode::busy,
                              "another process is changing it, for example by draining its dead "
                              "letters; try again when that has ended");
}

/// Leaves no item in a replaced file, for a handle or an older release that still attaches to it.
void discard_content(const format::Segment& queue, format::Position end) {
  queue.control().block_high_water.store(0);
  queue.control().min_consumer_position.store(format::MinConsumerPosition::make(end, 0));
  for (std::uint32_t group = 0; group < queue.group_high_water(); ++group) {
    queue.group(group).head.store(format::GroupHead::make(end, format::GroupHead::kNoClaimer));
  }
}

/// Sets or clears the mark of Z3.
void set_replaced(const format::Segment& queue, bool replaced) {
  if (queue.config().version == format::kFormatVersion) {
    queue.control().replaced.store(replaced ? 1 : 0);
  } else if (replaced) {
    queue.control().push_flags.fetch_or(format::Control::kUnlinked);
  } else {
    queue.control().push_flags.fetch_and(~format::Control::kUnlinked);
  }
}

}  // namespace

std::shared_ptr<MappedQueue> rebuild_queue(const QueueFile& location, const os::File& file,
                                           const format::Config& config,
                                           const QueueOptions& changes) {
  const MappedQueue old_queue{location.name(), location.path(), file.reopen(), config};
  const format::Segment& old_segment = old_queue.segment();
  const os::File lock_file = file.reopen();
  const os::ByteLock rebuild_lock{lock_file, kRebuildByte};
  if (!old_queue.is_at_path()) return nullptr;
  const QueueOptions options = merge_options(old_segment, old_queue.get_options(), changes);
  const auto operation_lock = lock_operations(old_queue, lock_file);
  if (!old_queue.is_at_path()) return nullptr;
  const auto generation_locks = os::ByteLock::try_lock_range(lock_file, 0, kOperationByte);
  if (!generation_locks) throw_peers_attached(old_queue);

  // A crashed rebuild may have left a whole copy.
  std::filesystem::remove(location.get_staging_path());
  const bool migrates = config.version != format::kFormatVersion;
  std::shared_ptr<MappedQueue> new_queue =
      location.create_unlinked(options, migrates ? make_instance_id() : config.instance_id);
  new_queue->file().copy_owner(file);
  format::Position items_end = 0;
  {
    const os::Mapping snapshot{file, format::Regions{config}.file_size, os::Sharing::copy_on_write};
    const NoLivePeers probe;
    items_end = copy_queue(format::Segment{location.name(), config, snapshot.data(), probe},
                           new_queue->segment());
  }

  set_replaced(old_segment, true);
  try {
    new_queue->file().replace(location.path(), location.get_staging_path());
  } catch (const Error&) {
    set_replaced(old_segment, false);
    throw;
  }
  if (file.get_status().st_nlink == 0) discard_content(old_segment, items_end);
  return new_queue;
}

}  // namespace weir::detail
