#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstdint>
#include <new>
#include <type_traits>

#include "base/error.hpp"

namespace weir::test {

/// A `T` in memory that is shared with children forked later. It must contain no pointers.
template <class T>
class Shared {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  Shared() {
    void* memory = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) base::throw_system_error("mmap");
    value_ = new (memory) T;  // Default initialization touches no page of a trivial member.
  }
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;
  ~Shared() { munmap(value_, sizeof(T)); }

  T& operator*() const { return *value_; }
  T* operator->() const { return value_; }

 private:
  T* value_;
};

/// Starts at zero: `++*counter` in a child, `counter->load()` in the test.
using Counter = Shared<std::atomic<std::int64_t>>;

}  // namespace weir::test
