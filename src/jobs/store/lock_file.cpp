#include "store/lock_file.hpp"

#include <unistd.h>

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include <format>

#include "error.hpp"

namespace weir::jobs {
namespace {

constexpr off_t kTurnstileByte = 0;
constexpr off_t kWriterByte = 1;
constexpr off_t kFirstProcessorByte = 2;

struct flock make_lock_range(short type, off_t start, off_t length) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length, .l_pid = 0};
}

}  // namespace

void LockFile::create(const std::string& store_path) {
  const std::string path = get_path(store_path);
  struct stat status{};
  if (::stat(store_path.c_str(), &status) != 0) base::throw_system_error("job store " + store_path);
  if (struct stat existing{}; ::stat(path.c_str(), &existing) == 0 && existing.st_size != 0) {
    throw_error(ErrorCode::already_exists,
                "job store {} needs {} as its lock file, but that file contains data; "
                "rename one of them",
                store_path, path);
  }
  const int fd = ::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (fd < 0 && errno == EEXIST) return;
  if (fd < 0) base::throw_system_error("cannot create " + path);
  const base::FileDescriptor file{fd, ""};
  if (::fchmod(fd, status.st_mode & 0666) != 0 ||
      (::geteuid() == 0 && ::fchown(fd, status.st_uid, status.st_gid) != 0)) {
    base::throw_system_error(std::format("cannot give {} the store's mode and owner", path));
  }
}

LockFile::LockFile(const std::string& store_path) : path_(get_path(store_path)) {
  const int fd = ::open(path_.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW);
  if (fd < 0) base::throw_system_error("cannot open " + path_);
  fd_ = base::FileDescriptor{fd, ""};
}

LockFile::~LockFile() {
  // Closing is not enough: a child forked meanwhile shares the description, and so its locks.
  struct flock range = make_lock_range(F_UNLCK, 0, kFirstProcessorByte);
  ::fcntl(fd_.get(), F_OFD_SETLK, &range);
}

void LockFile::lock() {
  // The next waiter holds the turnstile, so a writer cannot reacquire the lock ahead of it.
  set_lock(F_WRLCK, kTurnstileByte);
  set_lock(F_WRLCK, kWriterByte);
  set_lock(F_UNLCK, kTurnstileByte);
}

void LockFile::notify(Listener::Topic topic) const {
  // Neither needs disk space. The first raises IN_MODIFY, and the second IN_ATTRIB.
  const int status = topic == Listener::Topic::notifications ? ::ftruncate(fd_.get(), 0)
                                                             : ::futimens(fd_.get(), nullptr);
  if (status != 0) base::throw_system_error("cannot notify listeners through " + path_);
}

base::FileDescriptor LockFile::watch(Listener::Topic topic) const {
  base::FileDescriptor events{::inotify_init1(IN_CLOEXEC | IN_NONBLOCK),
                              "cannot watch a job store (see fs.inotify.max_user_instances)"};
  const std::uint32_t mask = topic == Listener::Topic::notifications ? IN_MODIFY : IN_ATTRIB;
  if (::inotify_add_watch(events.get(), path_.c_str(), mask) < 0) {
    base::throw_system_error("cannot watch " + path_);
  }
  return events;
}

void LockFile::acquire_liveness_lock(ProcessorId processor) {
  set_lock(F_RDLCK, kFirstProcessorByte + processor);
}

bool LockFile::is_alive(ProcessorId processor) const {
  struct flock range = make_lock_range(F_WRLCK, kFirstProcessorByte + processor, 1);
  if (::fcntl(fd_.get(), F_OFD_GETLK, &range) != 0)
    base::throw_system_error("cannot test a lock on " + path_);
  return range.l_type != F_UNLCK;
}

bool LockFile::is_deleted() const {
  struct stat status{};
  return ::fstat(fd_.get(), &status) != 0 || status.st_nlink == 0;
}

void LockFile::set_lock(short type, off_t offset) {
  struct flock range = make_lock_range(type, offset, 1);
  while (::fcntl(fd_.get(), F_OFD_SETLKW, &range) != 0) {
    if (errno != EINTR) base::throw_system_error("cannot lock " + path_);
  }
}

}  // namespace weir::jobs
