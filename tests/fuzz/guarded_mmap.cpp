// AddressSanitizer does not check the bounds of a mapping. These wrappers of the library's mmap and
// munmap surround each one with PROT_NONE guard regions larger than any offset in the file.

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>

extern "C" void* __real_mmap(void*, std::size_t, int, int, int, off_t);
extern "C" int __real_munmap(void*, std::size_t);

namespace {

constexpr std::size_t kGuardSize = std::size_t{1} << 40;

std::size_t get_page_padding(std::size_t length) {
  return -length % static_cast<std::size_t>(getpagesize());
}

}  // namespace

extern "C" void* __wrap_mmap(void* address, std::size_t length, int protection, int flags, int fd,
                             off_t offset) {
  // A migration replaces the end of a mapping that already has its guard regions.
  if ((flags & MAP_FIXED) != 0) return __real_mmap(address, length, protection, flags, fd, offset);
  void* const reservation = __real_mmap(nullptr, length + 2 * kGuardSize, PROT_NONE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reservation == MAP_FAILED) return MAP_FAILED;
  char* const begin = static_cast<char*>(reservation) + kGuardSize;
  ASAN_POISON_MEMORY_REGION(begin + length, get_page_padding(length));
  return __real_mmap(begin, length, protection, flags | MAP_FIXED, fd, offset);
}

extern "C" int __wrap_munmap(void* address, std::size_t length) {
  char* const begin = static_cast<char*>(address);
  ASAN_UNPOISON_MEMORY_REGION(begin + length, get_page_padding(length));
  return __real_munmap(begin - kGuardSize, length + 2 * kGuardSize);
}
