#pragma once

// The queue's file: descriptors, locks and the mapping. Failures throw `Error`.

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/file_descriptor.hpp"

namespace boost::interprocess {
class mapped_region;
}

namespace weir::os {

/// An open file description. Its OFD locks conflict with those of every other description, even in
/// this process, and are released when the kernel closes it.
class File {
 public:
  File() = default;

  /// An O_PATH descriptor, valid for `get_status` and `reopen` only, or nullopt if `path` does not
  /// exist. Does not follow a symbolic link.
  static std::optional<File> find(const std::filesystem::path& path);
  /// Creates an O_TMPFILE file, which no other process can open until `link` is called.
  static File create_unnamed(const std::filesystem::path& directory, unsigned permissions);
  /// Whether `path` has the extended attribute that `create_unnamed` sets. It opens nothing.
  [[nodiscard]] static bool has_marker(const std::filesystem::path& path);

  /// Creates a memfd, which no directory lists.
  static File create_memfd(const std::string& name, unsigned permissions);
  /// Opens the memfd called `name`, through the descriptors of any process that this one can
  /// inspect.
  static std::optional<File> find_memfd(const std::string& name);

  /// Opens a new description of the same inode, even if it has been renamed or unlinked.
  [[nodiscard]] File reopen() const;

  /// Allocates `size` bytes of storage, so that an access to the mapping cannot raise SIGBUS.
  void reserve(std::size_t size) const;
  /// Returns false if `path` exists.
  [[nodiscard]] bool link(const std::filesystem::path& path) const;
  /// Atomically replaces `path` by this unnamed file. It is briefly linked at `staging_path`.
  void replace(const std::filesystem::path& path, const std::filesystem::path& staging_path) const;
  /// Takes the group of `other` and, if this process is root, its owner.
  void copy_owner(const File& other) const;
  /// Whether `path` names this file.
  [[nodiscard]] bool is_at(const std::filesystem::path& path) const;
  /// Reads from offset 0. Bytes of `buffer` beyond the end of the file are left unchanged.
  void read_prefix(std::span<std::byte> buffer) const;

  [[nodiscard]] struct stat get_status() const;

  [[nodiscard]] bool try_lock(std::uint64_t byte) const;
  /// Whether another description holds a lock on any of `length` bytes.
  [[nodiscard]] bool is_locked(std::uint64_t byte, std::uint64_t length = 1) const;

  [[nodiscard]] int descriptor() const { return fd_.get(); }

 private:
  explicit File(base::FileDescriptor fd) : fd_(std::move(fd)) {}

  base::FileDescriptor fd_;
};

/// For each path, returns the inode number if it is a regular file that starts with `prefix`, or 0.
///
/// Closing any descriptor of a file releases the POSIX locks, such as SQLite's, that the descriptor
/// table's owner holds on it. The files are therefore read by a thread with a private table.
[[nodiscard]] std::vector<ino_t> match_file_prefix(std::span<const std::filesystem::path> paths,
                                                   std::string_view prefix);

enum class LockType : bool { exclusive, shared };

/// A scoped OFD lock.
class ByteLock {
 public:
  /// Blocks until it has locked `byte`.
  ByteLock(const File& file, std::uint64_t byte, LockType type = LockType::exclusive);
  /// Locks `length` bytes exclusively. Null if another description holds any of them.
  static std::unique_ptr<ByteLock> try_lock_range(const File& file, std::uint64_t byte,
                                                  std::uint64_t length);
  ByteLock(const ByteLock&) = delete;
  ByteLock& operator=(const ByteLock&) = delete;
  ~ByteLock();

 private:
  ByteLock(int fd, std::uint64_t byte, std::uint64_t length)
      : fd_(fd), byte_(byte), length_(length) {}

  int fd_;
  std::uint64_t byte_;
  std::uint64_t length_ = 1;
};

enum class Sharing : bool { shared, copy_on_write };

class Mapping {
 public:
  /// Any part of `size` that is beyond the end of `file` is private, zeroed memory.
  Mapping(const File& file, std::size_t size, Sharing sharing = Sharing::shared);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] std::byte* data() const;

 private:
  std::unique_ptr<boost::interprocess::mapped_region> region_;
};

}  // namespace weir::os
