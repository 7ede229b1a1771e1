// libFuzzer's -malloc_limit_mb does not cover files. This wrapper of the library's fallocate ends
// the run if a corrupted file makes a resize or a migration reserve far more than any seed needs.

#include <sys/types.h>

#include <cstdlib>
#include <print>

extern "C" int __real_fallocate(int, int, off_t, off_t);

extern "C" int __wrap_fallocate(int fd, int mode, off_t offset, off_t length) {
  constexpr off_t kMaxFileSize = off_t{16} << 20;
  if (offset + length > kMaxFileSize) {
    std::println(stderr, "fallocate up to {} bytes exceeds the limit of {}", offset + length,
                 kMaxFileSize);
    std::abort();
  }
  return __real_fallocate(fd, mode, offset, length);
}
