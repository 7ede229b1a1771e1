#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "format/segment.hpp"
#include "os/file.hpp"
#include "queue/liveness_monitor.hpp"

namespace weir::detail {

// The bytes of a queue file that are locked, above those of the generations.
/// Shared while a peer attaches or a caller with no slot changes the queue. Exclusive in a rebuild.
inline constexpr std::uint64_t kOperationByte = format::PeerId::Generation::kMax + 1;
/// Held from deleting the file until closing the queue, so that peers see both at once.
inline constexpr std::uint64_t kRemovalByte = kOperationByte + 1;
/// Makes rebuilds run one at a time.
inline constexpr std::uint64_t kRebuildByte = kOperationByte + 2;

/// A mapped queue file, shared by a `Queue`, its copies and their peers.
class MappedQueue final : public os::LivenessProbe {
 public:
  /// `config` must be verified. `path` is empty for a temporary queue.
  MappedQueue(std::string name, std::filesystem::path path, os::File file,
              const format::Config& config);

  /// Allocates the storage of the new, empty `file`, and initialises it.
  static std::shared_ptr<MappedQueue> create(std::string name, std::filesystem::path path,
                                             os::File file, const format::Config& config);

  [[nodiscard]] const format::Segment& segment() const { return segment_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// Take locks on a `reopen` of it, because this description is mapped, which would keep them held
  /// in a forked child.
  [[nodiscard]] const os::File& file() const { return file_; }
  [[nodiscard]] QueueOptions get_options() const;
  [[nodiscard]] bool is_temporary() const { return path_.empty(); }
  /// Whether `path` still names this file.
  [[nodiscard]] bool is_at_path() const { return file_.is_at(path_); }

  /// The byte to lock while joining or removing the subscription `name`. It is above all
  /// generations.
  static std::uint64_t get_subscription_lock_byte(std::string_view name);

  [[nodiscard]] bool is_alive(std::uint32_t generation) const override {
    return file_.is_locked(generation);
  }
  [[nodiscard]] bool is_unlinked() const override;

  // The monitor runs while it has any slot. The caller holds `get_process_mutex()`.
  void add_monitored_slot(std::uint32_t slot);
  void remove_monitored_slot(std::uint32_t slot);
  /// For a forked child, which lacks the monitor's thread and so must never destroy the monitor.
  [[nodiscard]] std::unique_ptr<LivenessMonitor> disown_monitor();
  [[nodiscard]] bool has_peers() const { return monitored_count_.load() != 0; }

 private:
  std::filesystem::path path_;
  os::File file_;
  os::Mapping mapping_;
  format::Segment segment_;
  std::atomic<std::size_t> monitored_count_{0};
  std::unique_ptr<LivenessMonitor> monitor_;
};

/// Rethrows the current exception. A failed system call gets `queue` and `operation` as a prefix.
[[noreturn]] void rethrow_with_context(std::string_view queue, std::string_view operation);

template <class Action>
auto with_error_context(std::string_view queue, std::string_view operation, Action action) try {
  return action();
} catch (const std::exception&) {
  rethrow_with_context(queue, operation);
}

}  // namespace weir::detail
