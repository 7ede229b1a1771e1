#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "weir/detail/handle.hpp"
#include "weir/detail/producer_fast_path.hpp"
#include "weir/options.hpp"
#include "weir/outcome.hpp"
#include "weir/queue.hpp"

namespace weir {

namespace detail {
class ProducerPeer;
}

/// A region of the queue's memory, to be filled in place. Destroyed without a commit, it sends
/// nothing. It belongs to the same thread as its producer, and may outlive it.
class Loan {
 public:
  Loan(Loan&& other) noexcept;
  Loan& operator=(Loan&& other) noexcept;
  ~Loan();

  /// Not zeroed. Empty once the loan is committed.
  [[nodiscard]] std::span<std::byte> bytes() const& noexcept { return bytes_; }
  void bytes() const&& = delete;

  /// The bytes as a `T`. Throws unless the loan is of exactly that size.
  template <detail::Plain T>
  [[nodiscard]] T& as() const& {
    detail::check_view(bytes_.data(), bytes_.size(), sizeof(T), alignof(T));
    return *reinterpret_cast<T*>(bytes_.data());
  }

  /// Keeps only the first `size` bytes.
  void shrink(std::size_t size);

  /// The push, which may park. After `full`, `timed_out` or `cancelled` the loan is still open and
  /// can be committed again; any other outcome ends it.
  Outcome commit(const PushOptions& options = {});
  Outcome try_commit(const PushOptions& options = {});

 private:
  friend class detail::ProducerPeer;
  Loan(detail::ProducerPeer* peer, std::span<std::byte> bytes, std::uint32_t buffer) noexcept
      : peer_(peer), bytes_(bytes), reserved_size_(bytes.size()), buffer_(buffer) {}
  void drop() noexcept;

  detail::ProducerPeer* peer_;
  std::span<std::byte> bytes_;
  std::size_t reserved_size_;  // The size before any shrink.
  std::uint32_t buffer_;
};

/// A batch push admits a prefix of its items.
struct [[nodiscard]] Pushed {
  std::size_t count = 0;
  Outcome outcome = Outcome::ok;  ///< `ok` if all were admitted, or else why the next was not.
};

/// Pushes items. It belongs to one thread at a time, and may move between threads.
class Producer {
 public:
  explicit Producer(const Queue& queue, const ProducerOptions& options = {});

  /// Copies the item into the queue, parking while the queue is full.
  [[gnu::always_inline]] Outcome push(std::span<const std::byte> bytes) {
    return peer_ && fast_path_->try_push(bytes, [this] { return finish_fast_push(); })
               ? Outcome::ok
               : push_slow_path(bytes);
  }
  Outcome push(std::span<const std::byte> bytes, const PushOptions& options);
  Outcome push(std::string_view text) { return push(std::as_bytes(std::span{text})); }
  Outcome push(std::string_view text, const PushOptions& options) {
    return push(std::as_bytes(std::span{text}), options);
  }

  /// Never waits, so the timeout is ignored.
  Outcome try_push(std::span<const std::byte> bytes, const PushOptions& options = {});
  Outcome try_push(std::string_view text, const PushOptions& options = {}) {
    return try_push(std::as_bytes(std::span{text}), options);
  }

  /// Pushes an object's bytes, for `Message::as<T>()` to read.
  template <detail::Plain T>
  Outcome push_value(const T& value, const PushOptions& options = {}) {
    return push(std::as_bytes(std::span{&value, 1}), options);
  }

  /// Pushes in order until one fails. The key and type apply to every item and the timeout to the
  /// whole batch. An id, or an item that is too large, throws before anything is pushed. Any other
  /// error after the first item is a `PartialBatchError`, which has the admitted count.
  Pushed push_batch(std::span<const std::span<const std::byte>> items,
                    const PushOptions& options = {});
  Pushed push_batch(std::span<const std::string_view> items, const PushOptions& options = {});

  /// Waits for memory, but not for a slot: the commit does that.
  Result<Loan> loan(std::size_t size, const WaitOptions& options = {});
  Result<Loan> try_loan(std::size_t size);

  /// Waits until a push would not park for a slot, then returns how many slots are free. Another
  /// producer may fill them first.
  Result<std::size_t> wait_for_room(const WaitOptions& options = {});

  /// Waits until the queue has `count` consumers or, if it is a broadcast queue, subscriptions.
  Outcome wait_for_subscribers(std::size_t count, const WaitOptions& options = {});

  /// Counts this producer, once, towards the queue's `expected_producers`, and closes the queue if
  /// it is the last. Returns whether that many have finished: never, if the queue expects none.
  bool finish();

 private:
  [[nodiscard]] detail::ProducerPeer& peer() const;
  [[gnu::cold]] bool finish_fast_push();
  Outcome push_slow_path(std::span<const std::byte> bytes);

  detail::PeerHandle peer_;
  protocol::ProducerFastPath* fast_path_;
};

}  // namespace weir
