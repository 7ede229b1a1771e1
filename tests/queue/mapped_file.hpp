#pragma once

#include <fcntl.h>
#include <sys/mman.h>

#include <cstdint>
#include <filesystem>
#include <vector>

#include "base/error.hpp"
#include "base/file_descriptor.hpp"
#include "format/config.hpp"
#include "weir/weir.hpp"

namespace weir::test {

/// A second mapping of a queue's file, for state that the public interface does not expose.
class MappedFile {
 public:
  explicit MappedFile(const Queue& queue) {
    const std::filesystem::path path = queue_directory() / queue.name();
    const base::FileDescriptor file{open(path.c_str(), O_RDWR | O_CLOEXEC), "open"};
    void* address =
        mmap(nullptr, file_size(path), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (address == MAP_FAILED) base::throw_system_error("mmap");
    base_ = static_cast<std::byte*>(address);
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() { munmap(base_, regions().file_size); }

  [[nodiscard]] format::Control& control() const {
    return *reinterpret_cast<format::Control*>(base_ + regions().control);
  }
  /// A copy of the exclusive ring's slots. A slot is 0 until a push uses it.
  [[nodiscard]] std::vector<std::uint64_t> read_exclusive_ring() const {
    const auto* slots = reinterpret_cast<const std::uint64_t*>(base_ + regions().exclusive_ring);
    return {slots, slots + config().ring_slots};
  }

 private:
  [[nodiscard]] const format::Config& config() const {
    return *reinterpret_cast<format::Config*>(base_);
  }
  [[nodiscard]] format::Regions regions() const { return format::Regions{config()}; }

  std::byte* base_;
};

}  // namespace weir::test
