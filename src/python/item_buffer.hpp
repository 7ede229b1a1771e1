#pragma once

// The buffer protocol cannot revoke a view, and the queue reuses an item's memory once the item is
// settled. A view therefore never points into the library's own mapping.
//
// V1  A small item is viewed through a private copy, which costs less than a system call.
// V2  A large item is viewed in place, through an alias: a second mapping of the queue's pages.
// V3  If an alias is still referenced when its item is settled, a private copy replaces its pages
//     at the same address.
// V4  The storage lives as long as the exporting object, whatever the export count:
//     `numpy.ndarray(buffer=)` releases its `Py_buffer` at once and keeps only that object.
// V5  A fork replaces aliases in the child only, with copies made before the fork. The parent's
//     pages are not remapped, because another thread may be writing to them without the GIL.
//
// Every public function requires the GIL.

#include <memory>
#include <span>
#include <vector>

#include "python/convert.hpp"
#include "weir/queue.hpp"

namespace weir::python {

/// Items of this size or more are viewed in place, and copied without the GIL.
inline constexpr std::size_t kZeroCopyThreshold = std::size_t{64} << 10;

/// One handle's aliases. Up to `kMaxPooled` span all of the queue's memory and are reused, because
/// populating page tables for each item costs about as much as copying it.
class AliasMappingPool {
 public:
  struct Mapping {
    std::span<std::byte> pages;
    const std::byte* origin = nullptr;  ///< The first page's address in the library's mapping.
    bool pooled = false;
  };

  explicit AliasMappingPool(const Queue& queue) : queue_(queue) { idle_.reserve(kMaxPooled); }
  AliasMappingPool(const AliasMappingPool&) = delete;
  AliasMappingPool& operator=(const AliasMappingPool&) = delete;
  ~AliasMappingPool();

  /// An alias that contains `item`, for the caller's exclusive use.
  Mapping acquire(std::span<const std::byte> item);
  void release(const Mapping& mapping) noexcept;
  /// Transfers ownership of `mapping` to the caller.
  void disown(const Mapping& mapping) noexcept { pooled_count_ -= mapping.pooled ? 1 : 0; }

 private:
  static constexpr std::size_t kMaxPooled = 8;

  Queue queue_;
  std::vector<Mapping> idle_;
  std::size_t pooled_count_ = 0;
  std::byte* lowest_page_ = nullptr;  // Of any item so far. A new pooled alias starts there.
};

/// The storage behind the views of one item. It is a member of its owner, a `Message` or `Loan`.
class ItemBuffer {
 public:
  /// `pool` may be null for an item below `kZeroCopyThreshold`.
  explicit ItemBuffer(std::shared_ptr<AliasMappingPool> pool) noexcept : pool_(std::move(pool)) {}
  ItemBuffer(const ItemBuffer&) = delete;
  ItemBuffer& operator=(const ItemBuffer&) = delete;
  ~ItemBuffer() { free_storage(); }

  /// Creates the exporter type and installs the fork handlers.
  static void initialize();

  /// Implements `bf_getbuffer` for `owner`.
  void export_view(PyObject* owner, Py_buffer* view, int flags, std::span<const std::byte> item,
                   bool writable);
  /// The owner's `bf_releasebuffer`. It does nothing (V4), but if the slot is null,
  /// `numpy.frombuffer` bypasses `memoryview` and pins the buffer.
  static void release_view(PyObject* /*owner*/, Py_buffer* /*view*/) {}

  /// Copies a private copy, if there is one, to the loan's `item`.
  void write_back(std::span<std::byte> item) const noexcept;
  /// Establishes V3. Call it before settling the item, and do not settle if it throws.
  void detach();
  /// Call it after settling. Drops the pool, so that the owner does not keep the queue mapped.
  void mark_settled() noexcept {
    settled_ = true;
    pool_.reset();
    if (reference_count_ == 0) free_storage();
  }
  void free_storage() noexcept;

 private:
  struct Exporter;
  struct AliasRegistry;

  [[nodiscard]] bool is_aliased() const noexcept { return mapping_.origin != nullptr; }
  void allocate_storage(std::span<const std::byte> item);
  // These two return null or false, with `errno` set, on failure.
  [[nodiscard]] std::byte* copy_pages() const noexcept;
  bool replace_alias(std::byte* copy) noexcept;

  std::shared_ptr<AliasMappingPool> pool_;
  AliasMappingPool::Mapping mapping_;  // Empty for a heap copy. `origin` is null after V3 or V5.
  std::span<std::byte> bytes_;
  std::size_t reference_count_ = 0;  // Live exporters, plus direct exports from the owner.
  bool settled_ = false;
};

}  // namespace weir::python
