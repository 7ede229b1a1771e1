#pragma once

#include <string>

#include "base/file_descriptor.hpp"
#include "store/database.hpp"

namespace weir::jobs {

/// The empty file next to a SQLite store. It provides:
///
/// - A writer lock. Writers block in the kernel, where SQLite would poll, and no commit overlaps a
///   checkpoint, which SQLite before 3.51.3 can handle incorrectly.
/// - Change notification, through inotify.
/// - Failure detection: each processor locks one byte, which the kernel unlocks when it dies.
///
/// Only SQLite may open the store and its -shm file: closing any descriptor of a file releases all
/// of the process's POSIX locks on it. Each object is a separate open file description, so locks
/// work between threads too.
class LockFile {
 public:
  [[nodiscard]] static std::string get_path(const std::string& store_path) {
    return store_path + "-lock";
  }
  /// Creates the file if it is missing, with the mode and owner of the store.
  static void create(const std::string& store_path);

  explicit LockFile(const std::string& store_path);
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile();

  /// Acquires the writer lock, which is held until this object is destroyed.
  void lock();

  void notify(Listener::Topic topic) const;
  /// An inotify descriptor that becomes readable at each `notify(topic)`.
  [[nodiscard]] base::FileDescriptor watch(Listener::Topic topic) const;

  void acquire_liveness_lock(ProcessorId processor);
  [[nodiscard]] bool is_alive(ProcessorId processor) const;
  [[nodiscard]] bool is_deleted() const;

 private:
  void set_lock(short type, off_t offset);

  std::string path_;
  base::FileDescriptor fd_;
};

}  // namespace weir::jobs
