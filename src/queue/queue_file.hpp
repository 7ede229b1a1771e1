#pragma once

// Lists, validates, creates and deletes queue files.

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "queue/mapped_queue.hpp"

namespace weir::detail {

using InstanceId = std::array<std::uint64_t, 2>;
[[nodiscard]] InstanceId make_instance_id();

/// `options.permissions` or its default. Throws if it is not valid.
[[nodiscard]] unsigned get_checked_permissions(std::string_view name, const QueueOptions& options);

/// Throws unless `file` is an intact queue of a supported format.
[[nodiscard]] format::Config read_verified_config(std::string_view name, const os::File& file);

/// The location of a named queue.
class QueueFile {
 public:
  /// In `queue_directory()`. Throws if `name` is not allowed.
  explicit QueueFile(std::string_view name);
  QueueFile(std::string name, std::filesystem::path path)
      : name_(std::move(name)), path_(std::move(path)) {}

  /// The sorted names of the queues in `queue_directory()`.
  [[nodiscard]] static std::vector<std::string> list();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// Where a rebuilt file is linked just before its rename. It is no queue's name.
  [[nodiscard]] std::filesystem::path get_staging_path() const;

  /// Null if there is no such file. It rebuilds the file if that has format 1, or `changes` is not
  /// null. Throws, having changed nothing, if it is not a usable queue.
  [[nodiscard]] std::shared_ptr<MappedQueue> open(const QueueOptions* changes = nullptr) const;
  /// Null if the name is taken.
  [[nodiscard]] std::shared_ptr<MappedQueue> create(const QueueOptions& options) const;
  /// A new queue in the same directory, which has no name yet.
  [[nodiscard]] std::shared_ptr<MappedQueue> create_unlinked(const QueueOptions& options,
                                                             InstanceId id) const;
  /// Deletes the file, and then closes the queue if it is intact. False if there is no such file.
  [[nodiscard]] bool remove() const;

 private:
  /// Nothing if there is no such file. Throws, without opening it, if it lacks the magic number.
  [[nodiscard]] std::optional<os::File> open_if_queue() const;

  std::string name_;
  std::filesystem::path path_;
};

}  // namespace weir::detail
