// Child processes, and the memory and clocks that they share with the harness.
#pragma once

#include <sys/mman.h>
#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <format>
#include <functional>
#include <new>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "base/error.hpp"
#include "base/file_descriptor.hpp"

namespace bench {

using weir::base::FileDescriptor;
using Clock = std::chrono::steady_clock;
using Nanos = std::chrono::nanoseconds;

/// Two cache lines, because processors prefetch lines in pairs.
inline constexpr std::size_t kFalseSharingRange = 128;

/// A wait that exceeds this fails the row.
inline constexpr std::chrono::seconds kTestTimeout{20};

[[noreturn]] void fail(const std::string& message);

[[gnu::always_inline]] inline void require(bool condition, const char* message) {
  if (!condition) [[unlikely]] {
    fail(message);
  }
}

/// Returns the `result` of a system call, or throws if it is negative.
template <class Number>
Number check_call(Number result, const char* call) {
  if (result < 0) weir::base::throw_system_error(call);
  return result;
}

inline void cpu_relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

inline double nanos_between(Clock::time_point from, Clock::time_point to) {
  return static_cast<double>(Nanos{to - from}.count());
}

template <class Condition>
void wait_until(const char* description, Condition is_satisfied) {
  const auto deadline = Clock::now() + kTestTimeout;
  while (!is_satisfied()) {
    if (Clock::now() > deadline) {
      fail(std::format("timed out after {} waiting for {}", kTestTimeout, description));
    }
    std::this_thread::sleep_for(std::chrono::microseconds{200});
  }
}

/// The CPU time of this process.
Nanos get_cpu_time();

/// One of the first two cores in the process's affinity mask, or both.
enum class Core { first, second, either };
void pin_thread(Core core);

/// An array in anonymous memory that is shared with forked children.
template <class T>
class SharedArray {
 public:
  explicit SharedArray(std::size_t count = 1) {
    void* memory = mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (memory == MAP_FAILED) weir::base::throw_system_error("mmap");
    objects_ = {static_cast<T*>(memory), count};
    for (T& object : objects_) new (&object) T{};
  }
  SharedArray(const SharedArray&) = delete;
  SharedArray& operator=(const SharedArray&) = delete;
  ~SharedArray() { munmap(objects_.data(), objects_.size_bytes()); }

  T* operator->() const { return objects_.data(); }
  T& operator*() const { return objects_[0]; }
  T& operator[](std::size_t index) const { return objects_[index]; }
  [[nodiscard]] std::span<T> span() const { return objects_; }

 private:
  std::span<T> objects_;
};

/// Two connected descriptors.
struct DescriptorPair {
  static DescriptorPair create_pipe();
  static DescriptorPair create_socket();

  FileDescriptor reader;
  FileDescriptor writer;
};

/// A forked process. It is killed when this object is destroyed or its parent dies.
class Child {
 public:
  explicit Child(const std::function<void()>& body);
  /// Executes `command`. A negative descriptor inherits that standard stream.
  explicit Child(const std::vector<std::string>& command, int input = -1, int output = -1,
                 int errors = -1);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { kill(); }

  void send_signal(int number) const;
  /// Reaps the process if it has exited. Throws if it failed.
  bool try_join();
  /// Waits for the process to exit. Throws if it failed.
  void join();
  /// Sends SIGKILL and reaps the process.
  void kill();

 private:
  pid_t pid_;
};

/// A unique path in the queue directory. The destructor removes whatever was created there.
class TempPath {
 public:
  TempPath();
  TempPath(const TempPath&) = delete;
  TempPath& operator=(const TempPath&) = delete;
  ~TempPath();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::string name_;
  std::filesystem::path path_;
};

}  // namespace bench
