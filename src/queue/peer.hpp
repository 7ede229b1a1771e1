#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "protocol/peer_table.hpp"
#include "queue/queue_handle.hpp"
#include "weir/detail/consumer_fast_path.hpp"
#include "weir/detail/handle.hpp"

namespace weir::detail {

/// Counts a peer's open messages and loans. A release needs no atomic read-modify-write on the
/// thread that constructed it.
class BiasedRefCount {
 public:
  /// For the thread that is using the producer or consumer.
  void add(std::uint64_t count) { add_count_ += count; }

  /// Pairs with the loads in `is_zero`, whose caller destroys the peer.
  void release(std::uint64_t count) {
    if (get_thread_pointer() == owner_thread_) {
      owner_release_count_.store(owner_release_count_.load(std::memory_order_relaxed) + count,
                                 std::memory_order_release);
    } else {
      shared_release_count_.fetch_add(count, std::memory_order_release);
    }
  }

  /// For the owner thread to update inline.
  [[nodiscard]] std::atomic<std::uint64_t>& owner_release_count() { return owner_release_count_; }

  [[nodiscard]] bool is_zero() const {
    return add_count_ == owner_release_count_.load() + shared_release_count_.load();
  }

 private:
  const void* owner_thread_ = get_thread_pointer();
  std::uint64_t add_count_ = 0;
  std::atomic<std::uint64_t> owner_release_count_{0};
  alignas(64) std::atomic<std::uint64_t> shared_release_count_{0};
};

/// A peer slot that this process holds, with its lock and its entry in the robust futex list. It
/// lives until its handle is destroyed and its last message or loan is finished.
class Peer {
 public:
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  virtual ~Peer();

  [[nodiscard]] const format::Segment& segment() const { return queue_->segment(); }
  [[nodiscard]] format::PeerId id() const { return id_; }

  /// Whether this is a forked child's copy, which must not access the queue.
  [[nodiscard]] bool is_inherited() const { return inherited_; }
  void throw_if_inherited() const {
    if (inherited_) throw_inherited();
  }

  void add_ref(std::uint64_t count = 1) { ref_count_.add(count); }
  /// This may destroy the peer.
  void release_ref(std::uint64_t count = 1) noexcept {
    if (handle_destroyed_.load(std::memory_order_relaxed)) {
      release_ref_and_collect(count);
    } else {
      ref_count_.release(count);
    }
  }

 protected:
  Peer(const Queue& queue, protocol::Identity identity);

  [[nodiscard]] BiasedRefCount& ref_count() { return ref_count_; }

  /// Called when the handle is destroyed, and in a forked child. The inline paths bypass
  /// `throw_if_inherited` and `release_ref`.
  virtual void disable_fast_path() {}
  /// Called when the handle is destroyed while a message or loan is open.
  virtual void begin_draining() {}

 private:
  friend struct PeerDeleter;
  friend class PeerRegistry;

  [[noreturn, gnu::cold]] void throw_inherited() const;
  [[gnu::cold]] void release_ref_and_collect(std::uint64_t count) noexcept;
  void attach(const Queue& queue, const protocol::Identity& identity);
  void detach() noexcept;

  bool inherited_ = false;
  std::atomic<bool> handle_destroyed_{false};
  bool monitored_ = false;
  BiasedRefCount ref_count_;
  std::shared_ptr<MappedQueue> queue_;
  os::File lock_file_;
  format::PeerId id_;
};

[[noreturn, gnu::cold]] void throw_moved_from();

/// The peer behind a public handle. Throws if the handle is moved from or inherited.
template <class Derived>
[[gnu::always_inline]] inline Derived& get_checked_peer(const PeerHandle& handle) {
  if (!handle) throw_moved_from();
  handle->throw_if_inherited();
  return static_cast<Derived&>(*handle);
}

/// Throws if `text`, the value of `parameter`, is longer than `limits::kLabel`.
void check_label(const format::Segment& queue, std::string_view parameter, std::string_view text);

}  // namespace weir::detail
