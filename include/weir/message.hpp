#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "weir/detail/consumer_fast_path.hpp"
#include "weir/detail/handle.hpp"

namespace weir {

class Consumer;

namespace detail {
class ConsumerPeer;

/// Restricts the construction of a `Message` in place to consumers.
class MessageKey {
  friend class weir::Consumer;
  friend class ConsumerPeer;
  MessageKey() = default;
};
}  // namespace detail

/// An item, read in place until it is settled by `ack`, `nack` or `release`. Dropping it is a nack.
/// It may be moved to any thread and settled there, and may outlive its consumer.
class Message {
 public:
  Message(detail::MessageKey /*key*/, detail::ConsumerFastPath* peer,
          const protocol::Delivery& item) noexcept
      : peer_(peer), item_(item) {}

  Message(Message&& other) noexcept
      : peer_(std::exchange(other.peer_, nullptr)), item_(other.item_) {}
  Message& operator=(Message&& other) noexcept {
    if (this != &other) {
      if (peer_ != nullptr) abandon(peer_, item_.entry);
      peer_ = std::exchange(other.peer_, nullptr);
      item_ = other.item_;
    }
    return *this;
  }
  [[gnu::always_inline]] ~Message() {
    if (peer_ != nullptr) abandon(peer_, item_.entry);
  }

  // These views are valid until the message is settled. A call after that throws.
  [[nodiscard]] std::span<const std::byte> bytes() const& {
    if (peer_ == nullptr) throw_settled();
    return {item_.data, item_.header.size};
  }
  [[nodiscard]] std::string_view text() const& {
    return {reinterpret_cast<const char*>(bytes().data()), item_.header.size};
  }
  [[nodiscard]] std::string_view id() const&;
  [[nodiscard]] std::string_view key() const&;
  [[nodiscard]] std::string_view type() const&;
  void bytes() const&& = delete;
  void text() const&& = delete;
  void id() const&& = delete;
  void key() const&& = delete;
  void type() const&& = delete;

  /// The bytes as a `T`. Throws unless the item is of exactly that size.
  template <detail::Plain T>
  [[nodiscard]] const T& as() const& {
    detail::check_view(bytes().data(), item_.header.size, sizeof(T), alignof(T));
    return *reinterpret_cast<const T*>(item_.data);
  }
  template <class T>
  void as() const&& = delete;

  /// The item's position in the order of admission. A gap means drops, or other consumers.
  [[nodiscard]] std::uint64_t sequence() const noexcept { return item_.sequence; }
  /// Starts at 1.
  [[nodiscard]] std::uint32_t attempt() const noexcept { return item_.attempt; }
  /// Whether a consumer died during an earlier attempt. Throws once the message is settled.
  [[nodiscard]] bool follows_crash() const;
  /// The back-off that `nack()` applies to this attempt, unless it is the last. Throws once the
  /// message is settled.
  [[nodiscard]] std::chrono::nanoseconds retry_delay() const;
  [[nodiscard]] bool settled() const noexcept { return peer_ == nullptr; }

  /// Removes the item from the queue. Returns false, and changes nothing, if the consumer's
  /// `ack_timeout` had passed. A late `nack` or `release` changes nothing either.
  [[gnu::always_inline]] bool ack() {
    if (peer_ != nullptr && peer_->is_owner_thread()) [[likely]] {
      detail::ConsumerFastPath::ack(*item_.entry);
      std::exchange(peer_, nullptr)->finish_owner_acks(1);
      return true;
    }
    return settle(std::exchange(peer_, nullptr), item_.entry, Settlement::ack);
  }
  /// The attempt failed. The item is retried after the queue's back-off or, after `max_attempts`,
  /// is a dead letter.
  void nack() { settle(std::exchange(peer_, nullptr), item_.entry, Settlement::nack); }
  /// The same, with this retry's own delay. Throws if that exceeds `limits::kDelay`.
  void nack(Timeout delay);
  /// Requeues the item at once, without counting this attempt.
  void release() { settle(std::exchange(peer_, nullptr), item_.entry, Settlement::release); }

  /// Restarts the consumer's `ack_timeout` for this message, or sets it to `timeout` from now.
  /// Returns false if it had passed already, and true if the consumer has none.
  bool extend_timeout(std::optional<Timeout> timeout = {});

 private:
  friend class Batch;

  // Static, so that a message whose address is never taken can stay in registers.
  enum class Settlement : std::uint8_t { ack, nack, release };
  static bool settle(detail::ConsumerFastPath* peer, format::PendingEntry* entry,
                     Settlement settlement, std::optional<std::chrono::nanoseconds> delay = {});
  static void abandon(detail::ConsumerFastPath* peer, format::PendingEntry* entry) noexcept;
  [[noreturn, gnu::cold]] static void throw_settled();

  detail::ConsumerFastPath* peer_;
  protocol::Delivery item_;
};

/// Messages popped together. Each can be settled or moved out on its own, or all at once.
class Batch {
 public:
  Batch(Batch&& other) noexcept
      : peer_(std::exchange(other.peer_, nullptr)),
        storage_(std::move(other.storage_)),
        messages_(std::exchange(other.messages_, {})) {}
  Batch& operator=(Batch&& other) noexcept;
  ~Batch();

  [[nodiscard]] std::size_t size() const noexcept { return messages_.size(); }
  [[nodiscard]] Message& operator[](std::size_t index) { return messages_[index]; }
  [[nodiscard]] const Message& operator[](std::size_t index) const { return messages_[index]; }
  [[nodiscard]] Message* begin() noexcept { return messages_.data(); }
  [[nodiscard]] Message* end() noexcept { return begin() + size(); }
  [[nodiscard]] const Message* begin() const noexcept { return messages_.data(); }
  [[nodiscard]] const Message* end() const noexcept { return begin() + size(); }

  // Each of these applies to every message that is not settled yet.
  bool ack();  ///< False if any was late.
  void nack();
  void nack(Timeout delay);
  void release();
  bool extend_timeout(std::optional<Timeout> timeout = {});  ///< False if any was late.

 private:
  friend class detail::ConsumerPeer;
  Batch(detail::ConsumerFastPath* peer, std::vector<Message>&& storage, std::size_t size) noexcept
      : peer_(peer), storage_(std::move(storage)), messages_(storage_.data(), size) {}
  void abandon() noexcept;

  detail::ConsumerFastPath* peer_;
  std::vector<Message> storage_;  // It is reused, so any that follow `messages_` are settled.
  std::span<Message> messages_;
};

}  // namespace weir
