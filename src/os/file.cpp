#include "os/file.hpp"

#include <fcntl.h>
#include <linux/close_range.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <boost/interprocess/mapped_region.hpp>
#include <cerrno>
#include <format>
#include <thread>

#include "base/error.hpp"
#include "os/futex_thread.hpp"

// Boost caches the page size in a variable that it initialises before `main`, and calls sysconf
// while that is 0. This suppresses the initialiser, and defines the variable as 0 unless the
// program does.
extern template const std::size_t boost::interprocess::mapped_region::page_size_holder<0>::PageSize;
[[gnu::weak]] std::size_t weir_boost_page_size asm(
    "_ZN5boost12interprocess13mapped_region16page_size_holderILi0EE8PageSizeE") = 0;

namespace weir::os {
namespace {

using base::FileDescriptor;
using base::throw_system_error;

constexpr const char* kMarkerAttribute = "user.weir";

struct flock make_byte_lock(std::uint64_t byte, short type, std::uint64_t length) {
  return {.l_type = type,
          .l_whence = SEEK_SET,
          .l_start = static_cast<off_t>(byte),
          .l_len = static_cast<off_t>(length),
          .l_pid = 0};
}

/// Returns `l_type` as fcntl leaves it, or -1 if another open file description holds the lock.
[[gnu::noinline]] int run_lock_command(int fd, int command, std::uint64_t byte,
                                       short type = F_WRLCK, std::uint64_t length = 1) {
  struct flock lock = make_byte_lock(byte, type, length);
  while (::fcntl(fd, command, &lock) != 0) {
    const int error = errno;
    if (error == EAGAIN || error == EACCES) return -1;
    if (error != EINTR) throw_system_error(std::format("lock byte {}", byte), error);
  }
  return lock.l_type;
}

/// Uses /proc/thread-self, because /proc/self/fd is empty once the main thread has exited.
std::string get_proc_path(const FileDescriptor& fd) {
  return std::format("/proc/thread-self/fd/{}", fd.get());
}

/// Boost's own file_mapping would open the file without O_CLOEXEC or O_NOFOLLOW.
struct MappableFile {
  [[nodiscard]] boost::interprocess::mapping_handle_t get_mapping_handle() const {
    return {fd, false};
  }
  int fd;
};

/// Uses raw system calls, because sanitizers assume that a process has one descriptor table.
ino_t match_one_prefix(const std::filesystem::path& path, std::string_view prefix,
                       int& error_number) {
  const long fd = ::syscall(SYS_openat, AT_FDCWD, path.c_str(),
                            O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
  if (fd < 0 && (errno == ENFILE || errno == EMFILE || errno == ENOMEM)) error_number = errno;
  if (fd < 0) return 0;
  struct stat status{};
  std::string head(prefix.size(), '\0');
  const bool matches = ::syscall(SYS_fstat, fd, &status) == 0 && S_ISREG(status.st_mode) &&
                       ::syscall(SYS_read, fd, head.data(), head.size()) > 0 && head == prefix;
  ::syscall(SYS_close, fd);
  return matches ? status.st_ino : 0;
}

}  // namespace

std::optional<File> File::find(const std::filesystem::path& path) {
  const int fd = ::open(path.c_str(), O_PATH | O_CLOEXEC | O_NOFOLLOW);
  if (fd < 0 && errno == ENOENT) return std::nullopt;
  return File{FileDescriptor{fd, "open"}};
}

File File::create_unnamed(const std::filesystem::path& directory, unsigned permissions) {
  File file{
      FileDescriptor{::open(directory.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600), "open"}};
  if (::fchmod(file.descriptor(), permissions) != 0) throw_system_error("chmod");
  // It fails on a file system with no user attributes, such as tmpfs before Linux 6.6.
  ::fsetxattr(file.descriptor(), kMarkerAttribute, "", 0, 0);
  return file;
}

bool File::has_marker(const std::filesystem::path& path) {
  return ::lgetxattr(path.c_str(), kMarkerAttribute, nullptr, 0) == 0;
}

File File::create_memfd(const std::string& name, unsigned permissions) {
  File file{FileDescriptor{::memfd_create(name.c_str(), MFD_CLOEXEC), "memfd_create"}};
  if (::fchmod(file.descriptor(), permissions) != 0) throw_system_error("chmod");
  return file;
}

std::optional<File> File::find_memfd(const std::string& name) {
  namespace fs = std::filesystem;
  const std::string target = std::format("/memfd:{} (deleted)", name);
  // Processes and descriptors can disappear at any point of the search.
  std::error_code error;
  const auto search_process = [&](const fs::path& process) -> std::optional<File> {
    for (fs::directory_iterator entry{process / "fd", error}; entry != end(entry);
         entry.increment(error)) {
      if (fs::read_symlink(entry->path(), error) != target) continue;
      const int fd = ::open(entry->path().c_str(), O_PATH | O_CLOEXEC);
      if (fd < 0 && errno != EMFILE) continue;
      // The descriptor may have been reused for another file, which must not be opened.
      const File found{FileDescriptor{fd, "open"}};
      if (fs::read_symlink(get_proc_path(found.fd_), error) == target) return found.reopen();
    }
    return std::nullopt;
  };
  for (const std::string& likely : {std::string{"thread-self"}, std::to_string(::getppid())}) {
    if (std::optional<File> file = search_process("/proc/" + likely)) return file;
  }
  for (fs::directory_iterator entry{"/proc", error}; entry != end(entry); entry.increment(error)) {
    if (std::optional<File> file = search_process(entry->path())) return file;
  }
  return std::nullopt;
}

File File::reopen() const {
  return File{
      FileDescriptor{::open(get_proc_path(fd_).c_str(), O_RDWR | O_CLOEXEC), "open through /proc"}};
}

void File::reserve(std::size_t size) const {
  // On tmpfs a signal rolls back the whole call, so one large fallocate might never complete.
  constexpr std::size_t kChunkSize = std::size_t{1} << 20;
  for (std::size_t offset = 0; offset < size;) {
    const std::size_t length = std::min(kChunkSize, size - offset);
    if (::fallocate(fd_.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(length)) == 0) {
      offset += length;
    } else if (const int error = errno; error != EINTR) {
      throw_system_error(std::format("fallocate {} bytes", size), error);
    }
  }
}

bool File::link(const std::filesystem::path& path) const {
  const std::string from = get_proc_path(fd_);
  if (::linkat(AT_FDCWD, from.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0) return true;
  if (errno != EEXIST) throw_system_error("link through /proc");
  return false;
}

void File::replace(const std::filesystem::path& path,
                   const std::filesystem::path& staging_path) const {
  if (!link(staging_path)) throw_system_error("link " + staging_path.string(), EEXIST);
  if (::rename(staging_path.c_str(), path.c_str()) == 0) return;
  const int error_number = errno;
  ::unlink(staging_path.c_str());
  throw_system_error("replace the file", error_number);
}

void File::copy_owner(const File& other) const {
  const struct stat status = other.get_status();
  const uid_t owner = ::geteuid() == 0 ? status.st_uid : ::geteuid();
  if (::fchown(fd_.get(), owner, status.st_gid) != 0)
    throw_system_error(std::format("keep group {}", status.st_gid));
}

bool File::is_at(const std::filesystem::path& path) const {
  const struct stat own = get_status();
  struct stat named{};
  return ::lstat(path.c_str(), &named) == 0 && named.st_dev == own.st_dev &&
         named.st_ino == own.st_ino;
}

void File::read_prefix(std::span<std::byte> buffer) const {
  if (::pread(fd_.get(), buffer.data(), buffer.size(), 0) < 0) throw_system_error("read");
}

struct stat File::get_status() const {
  struct stat status{};
  if (::fstat(fd_.get(), &status) != 0) throw_system_error("stat");
  return status;
}

bool File::try_lock(std::uint64_t byte) const {
  return run_lock_command(fd_.get(), F_OFD_SETLK, byte) != -1;
}

bool File::is_locked(std::uint64_t byte, std::uint64_t length) const {
  return run_lock_command(fd_.get(), F_OFD_GETLK, byte, F_WRLCK, length) != F_UNLCK;
}

std::vector<ino_t> match_file_prefix(std::span<const std::filesystem::path> paths,
                                     std::string_view prefix) {
  std::vector<ino_t> inodes(paths.size());
  int error_number = 0;
  int open_error = 0;
  start_thread([&] {
    if (::syscall(SYS_close_range, 0U, ~0U, CLOSE_RANGE_UNSHARE) != 0) {
      error_number = errno;
      return;
    }
    std::ranges::transform(paths, inodes.begin(), [&](const auto& path) {
      return match_one_prefix(path, prefix, open_error);
    });
  }).join();
  if (error_number != 0)
    throw_system_error("close_range (it needs Linux 5.9, and a seccomp filter must allow it)",
                       error_number);
  if (open_error != 0) throw_system_error("open", open_error);
  return inodes;
}

ByteLock::ByteLock(const File& file, std::uint64_t byte, LockType type)
    : fd_(file.descriptor()), byte_(byte) {
  run_lock_command(fd_, F_OFD_SETLKW, byte, type == LockType::shared ? F_RDLCK : F_WRLCK);
}

std::unique_ptr<ByteLock> ByteLock::try_lock_range(const File& file, std::uint64_t byte,
                                                   std::uint64_t length) {
  if (run_lock_command(file.descriptor(), F_OFD_SETLK, byte, F_WRLCK, length) == -1) return nullptr;
  return std::unique_ptr<ByteLock>{new ByteLock{file.descriptor(), byte, length}};
}

ByteLock::~ByteLock() {
  // Closing the descriptor would not unlock: a child forked meanwhile shares the description.
  struct flock lock = make_byte_lock(byte_, F_UNLCK, length_);
  ::fcntl(fd_, F_OFD_SETLK, &lock);
}

Mapping::Mapping(const File& file, std::size_t size, Sharing sharing) {
  namespace bip = boost::interprocess;
  const std::size_t file_size = std::min(size, static_cast<std::size_t>(file.get_status().st_size));
  try {
    region_ = std::make_unique<bip::mapped_region>(
        MappableFile{file.descriptor()},
        sharing == Sharing::shared ? bip::read_write : bip::copy_on_write, 0, size, nullptr,
        sharing == Sharing::shared ? bip::default_map_options : MAP_NORESERVE);
  } catch (const boost::interprocess::interprocess_exception& error) {
    throw_system_error(std::format("mmap {} bytes", size), error.get_native_error());
  }
  const std::size_t page_size = bip::mapped_region::get_page_size();
  const std::size_t file_end = (file_size + page_size - 1) / page_size * page_size;
  if (file_end < size && ::mmap(data() + file_end, size - file_end, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) {
    throw_system_error(std::format("mmap {} bytes", size - file_end));
  }
}

Mapping::~Mapping() = default;

std::byte* Mapping::data() const {
  return static_cast<std::byte*>(region_->get_address());
}

}  // namespace weir::os
