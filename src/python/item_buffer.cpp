#include "python/item_buffer.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <new>
#include <unordered_map>

namespace weir::python {
namespace {

constexpr std::align_val_t kCopyAlignment{kLargeAlignment};

std::span<std::byte> get_page_range(const std::byte* data, std::size_t size) {
  static const auto page_size = static_cast<std::uintptr_t>(::sysconf(_SC_PAGESIZE));
  const auto start = reinterpret_cast<std::uintptr_t>(data);
  const std::uintptr_t first = start / page_size * page_size;
  return {reinterpret_cast<std::byte*>(first),
          (start + size - first + page_size - 1) / page_size * page_size};
}

[[noreturn]] void raise_mapping_error() {
  PyErr_SetFromErrno(PyExc_OSError);
  py::raise_from(PyExc_MemoryError, "cannot map a view of an item; keep fewer views alive");
  throw py::error_already_set{};
}

void unmap_pages(std::span<std::byte> pages) noexcept {
  if (!pages.empty()) ::munmap(pages.data(), pages.size());
}

}  // namespace

AliasMappingPool::~AliasMappingPool() {
  for (const Mapping& mapping : idle_) unmap_pages(mapping.pages);
}

AliasMappingPool::Mapping AliasMappingPool::acquire(std::span<const std::byte> item) {
  const std::byte* item_end = item.data() + item.size();
  while (!idle_.empty()) {
    const Mapping idle = idle_.back();
    idle_.pop_back();
    if (idle.origin <= item.data() && item_end <= idle.origin + idle.pages.size()) return idle;
    unmap_pages(idle.pages);
    disown(idle);
  }
  std::span<std::byte> origin = get_page_range(item.data(), item.size());
  if (lowest_page_ == nullptr || origin.data() < lowest_page_) lowest_page_ = origin.data();
  const bool pooled = pooled_count_ < kMaxPooled;
  if (pooled) {
    // A queue is one mapping of one file. Any part of the alias beyond its end is never accessed.
    const auto extent = static_cast<std::size_t>(item_end - lowest_page_);
    origin = get_page_range(lowest_page_, std::max(extent, *queue_.options().memory + 1));
  }
  // With an `old_size` of 0, mremap duplicates a shared mapping.
  void* alias = ::mremap(origin.data(), 0, origin.size(), MREMAP_MAYMOVE);
  if (alias == MAP_FAILED) raise_mapping_error();
  pooled_count_ += pooled ? 1 : 0;
  return {{static_cast<std::byte*>(alias), origin.size()}, origin.data(), pooled};
}

void AliasMappingPool::release(const Mapping& mapping) noexcept {
  if (!mapping.pooled) return unmap_pages(mapping.pages);
  idle_.push_back(mapping);
}

/// The `obj` of a memoryview: a counted reference to the storage, which also keeps the owner alive.
struct ItemBuffer::Exporter {
  static int get_buffer(PyObject* object, Py_buffer* view, int flags) {
    const auto& self = *reinterpret_cast<Exporter*>(object);
    return PyBuffer_FillInfo(view, object, self.buffer->bytes_.data(), self.size, self.readonly,
                             flags);
  }

  static void deallocate(PyObject* object) {
    const Exporter self = *reinterpret_cast<Exporter*>(object);
    PyObject_Free(object);
    // An open item keeps its private copy, which may hold writes for `write_back`.
    ItemBuffer& storage = *self.buffer;
    if (--storage.reference_count_ == 0 && (storage.settled_ || storage.is_aliased())) {
      storage.free_storage();
    }
    Py_DECREF(self.owner);
    Py_DECREF(type);
  }

  static constinit inline PyTypeObject* type = nullptr;

  PyObject base;
  PyObject* owner;
  ItemBuffer* buffer;
  Py_ssize_t size;
  int readonly;
};

/// The aliased buffers, for V5. It has a mutex because C code may fork without the GIL.
struct ItemBuffer::AliasRegistry {
  static AliasRegistry& get() {
    static auto& registry = *new AliasRegistry;  // Leaked: a view may outlive static objects.
    return registry;
  }

  static void prepare_fork() {
    get().mutex.lock();
    for (auto& [buffer, copy] : get().copies) copy = buffer->copy_pages();
  }

  static void resume_parent() {
    for (const auto& [buffer, copy] : get().copies) {
      if (copy != nullptr) ::munmap(copy, get_pages(*buffer).size());
    }
    get().mutex.unlock();
  }

  static void resume_child() {
    for (const auto& [buffer, copy] : get().copies) {
      if (copy != nullptr && buffer->replace_alias(copy)) continue;
      // Out of memory, and a fork handler cannot fail. A fault is safer than access to other items.
      ::mprotect(buffer->mapping_.pages.data(), buffer->mapping_.pages.size(), PROT_NONE);
      buffer->mapping_.origin = nullptr;
    }
    get().copies.clear();
    get().mutex.unlock();
  }

  static std::span<std::byte> get_pages(const ItemBuffer& buffer) {
    return get_page_range(buffer.bytes_.data(), buffer.bytes_.size());
  }

  std::mutex mutex;
  std::unordered_map<ItemBuffer*, std::byte*> copies;  // The values are valid only during a fork.
};

void ItemBuffer::initialize() {
  auto slots =
      std::to_array<PyType_Slot>({{Py_tp_dealloc, reinterpret_cast<void*>(Exporter::deallocate)},
                                  {Py_bf_getbuffer, reinterpret_cast<void*>(Exporter::get_buffer)},
                                  {}});
  Exporter::type = create_type("weir._weir.BufferExporter", sizeof(Exporter), slots.data());
  AliasRegistry::get();
  ::pthread_atfork(AliasRegistry::prepare_fork, AliasRegistry::resume_parent,
                   AliasRegistry::resume_child);
}

void ItemBuffer::export_view(PyObject* owner, Py_buffer* view, int flags,
                             std::span<const std::byte> item, bool writable) {
  if (!writable && (flags & PyBUF_WRITABLE) != 0) throw py::buffer_error{"a message is read-only"};
  const py::object object = steal_result(PyObject_New(PyObject, Exporter::type));
  *reinterpret_cast<Exporter*>(object.ptr()) = {*object.ptr(), Py_NewRef(owner), this,
                                                std::ssize(item), writable ? 0 : 1};
  ++reference_count_;
  if (bytes_.data() == nullptr) allocate_storage(item);
  if (Exporter::get_buffer(object.ptr(), view, flags) != 0) throw py::error_already_set{};
  // `memoryview` and `PickleBuffer` pass exactly these flags, and keep `view->obj`. Any other
  // caller may keep the pointer and only `owner`, so the storage is pinned for the owner's
  // lifetime.
  if (flags != PyBUF_FULL_RO) ++reference_count_;
}

void ItemBuffer::allocate_storage(std::span<const std::byte> item) {
  if (item.size() < kZeroCopyThreshold) {
    bytes_ = {static_cast<std::byte*>(::operator new(item.size(), kCopyAlignment)), item.size()};
    std::ranges::copy(item, bytes_.begin());
    return;
  }
  mapping_ = pool_->acquire(item);
  bytes_ = {mapping_.pages.data() + (item.data() - mapping_.origin), item.size()};
  const std::lock_guard lock{AliasRegistry::get().mutex};
  AliasRegistry::get().copies.emplace(this, nullptr);
}

void ItemBuffer::free_storage() noexcept {
  if (bytes_.data() == nullptr) return;
  if (is_aliased()) {
    const std::lock_guard lock{AliasRegistry::get().mutex};
    AliasRegistry::get().copies.erase(this);
    pool_->release(mapping_);
  } else if (mapping_.pages.empty()) {
    ::operator delete(bytes_.data(), kCopyAlignment);
  } else {
    unmap_pages(mapping_.pages);
  }
  mapping_ = {};
  bytes_ = {};
}

void ItemBuffer::write_back(std::span<std::byte> item) const noexcept {
  if (!is_aliased()) std::copy_n(bytes_.data(), std::min(bytes_.size(), item.size()), item.data());
}

void ItemBuffer::detach() {
  if (!is_aliased()) return;
  std::unique_lock lock{AliasRegistry::get().mutex};
  if (std::byte* copy = copy_pages(); copy == nullptr || !replace_alias(copy)) {
    lock.unlock();  // Raising can run the garbage collector, and so `free_storage`.
    raise_mapping_error();
  }
  AliasRegistry::get().copies.erase(this);
}

std::byte* ItemBuffer::copy_pages() const noexcept {
  const std::span<std::byte> pages = AliasRegistry::get_pages(*this);
  void* copy = ::mmap(nullptr, pages.size(), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (copy == MAP_FAILED) return nullptr;
  std::ranges::copy(bytes_, static_cast<std::byte*>(copy) + (bytes_.data() - pages.data()));
  return static_cast<std::byte*>(copy);
}

bool ItemBuffer::replace_alias(std::byte* copy) noexcept {
  const std::span<std::byte> pages = AliasRegistry::get_pages(*this);
  // One atomic remapping, so a thread that reads without the GIL sees the same bytes throughout.
  if (::mremap(copy, pages.size(), pages.size(), MREMAP_MAYMOVE | MREMAP_FIXED, pages.data()) ==
      MAP_FAILED) {
    unmap_pages({copy, pages.size()});
    return false;
  }
  unmap_pages({mapping_.pages.begin(), pages.begin()});
  unmap_pages({pages.end(), mapping_.pages.end()});
  pool_->disown(mapping_);
  mapping_ = {.pages = pages};
  return true;
}

}  // namespace weir::python
