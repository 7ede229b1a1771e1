#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weir/error.hpp"

namespace weir::policy {

/// A small integer, suitable as a vector index. It is reused after `Policy::cancel`.
using ConsumerId = std::uint32_t;
inline constexpr ConsumerId kNoConsumer = ~ConsumerId{0};

/// An item to be routed. Copying it copies no payload. Its views are valid until the end of the
/// `Policy::dispatch` call that sends or discards it.
struct Item {
  std::uint64_t sequence = 0;
  std::string_view key{};
  std::string_view type{};
  std::span<const std::byte> bytes{};
  std::uint32_t handle = 0;    ///< Opaque. It must reach the `Outbox` unchanged.
  std::uint16_t attempts = 0;  ///< The number of earlier deliveries.
  bool returned = false;       ///< It was routed before, and has been requeued.
  bool copy = false;           ///< It was sent to several consumers, and this copy's has detached.

  [[nodiscard]] std::string_view text() const noexcept {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
};

/// An attached consumer. `name`, `type` and `partition` are from its `ConsumerOptions`.
struct Subscriber {
  ConsumerId id = 0;
  int pid = 0;
  std::string name{};
  std::string type{};
  std::optional<std::size_t> partition{};
  bool served = false;  ///< Whether an earlier dispatcher has sent it any item.
  /// The sequence of the first of those items that was not `returned`.
  std::optional<std::uint64_t> served_since{};
};

/// Thrown by `Policy::subscribe` to reject a consumer, whose `pop` then throws with `reason`. The
/// policy gets no further call for that consumer. Other consumers are unaffected.
class Refusal : public Error {
 public:
  explicit Refusal(const std::string& reason) : Error(ErrorCode::refused, reason) {}
};

/// The destination of an item that its consumer nacks or releases.
enum class Retry : std::uint8_t {
  reroute,        ///< The policy, which routes it again.
  same_consumer,  ///< The same consumer, ahead of its other items once it is due.
};

/// One recorded call of `Outbox::send` or `Outbox::discard`.
struct Decision {
  std::uint64_t sequence;
  std::uint32_t handle;
  ConsumerId consumer;  ///< `kNoConsumer` for a discard.
  Retry retry;
};

/// Records a policy's decisions, and enforces each consumer's demand. The decisions of one
/// `dispatch` call are committed atomically when it returns, and rolled back if it throws.
///
/// To drive a policy without a queue, as in a unit test, derive from this class.
class Outbox {
 public:
  /// The number of items that `consumer` has requested and not been sent.
  [[nodiscard]] std::size_t demand(ConsumerId consumer) const noexcept {
    return consumer < demand_.size() ? demand_[consumer] : 0;
  }

  /// Decrements `demand(consumer)`, and throws if it is 0. An item may be sent to several
  /// consumers, but only within one `dispatch` call.
  void send(const Item& item, ConsumerId consumer, Retry retry = Retry::reroute) {
    if (demand(consumer) == 0) throw_no_demand(item, consumer);
    --demand_[consumer];
    decisions_.push_back({item.sequence, item.handle, consumer, retry});
  }

  /// Reserves capacity, within `max_held`, to send an item to `copy_count + 1` consumers. If it
  /// returns false, keep the item: `dispatch` is called again when the capacity is available.
  [[nodiscard]] bool reserve_copies(std::size_t copy_count) noexcept {
    if (copy_count > copy_budget_) {
      denied_copy_count_ = copy_count;
      return false;
    }
    copy_budget_ -= copy_count;
    return true;
  }

  /// Removes `item` from the queue without delivering it.
  void discard(const Item& item) {
    ++discard_count_;
    decisions_.push_back({item.sequence, item.handle, kNoConsumer, Retry::reroute});
  }

 protected:
  void set_demand(ConsumerId consumer, std::size_t demand) {
    if (consumer >= demand_.size()) demand_.resize(consumer + std::size_t{1});
    demand_[consumer] = demand;
  }
  /// Starts a round: resets `decisions()`, `send_count()` and `denied_copy_count()`.
  void clear_decisions() noexcept {
    decisions_.clear();
    discard_count_ = denied_copy_count_ = 0;
  }
  [[nodiscard]] std::span<const Decision> decisions() const noexcept { return decisions_; }
  [[nodiscard]] std::size_t send_count() const noexcept {
    return decisions_.size() - discard_count_;
  }
  /// How many more copies `reserve_copies` grants. Initially unlimited.
  [[nodiscard]] std::size_t copy_budget() const noexcept { return copy_budget_; }
  void set_copy_budget(std::size_t copy_count) noexcept { copy_budget_ = copy_count; }
  /// The argument of this round's last failed `reserve_copies`, or 0.
  [[nodiscard]] std::size_t denied_copy_count() const noexcept { return denied_copy_count_; }

 private:
  [[noreturn]] static void throw_no_demand(const Item& item, ConsumerId consumer);

  std::vector<std::size_t> demand_;
  std::vector<Decision> decisions_;
  std::size_t discard_count_ = 0;
  std::size_t copy_budget_ = ~std::size_t{0};
  std::size_t denied_copy_count_ = 0;
};

/// Identifies how a policy maps keys to consumers.
struct KeyOrder {
  std::uint32_t partition_count = 0;  ///< 0 if the policy does not keep the order of keys.
  std::uint16_t function_id = 0;      ///< Distinguishes mappings that have the same count.
};

/// Selects the consumer of each item. It is sequential code: one thread at a time calls it, in
/// rounds of `cancel`, `subscribe`, `ask` and then one `dispatch`.
///
/// It needs no persistent state. After a crash, every consumer, all outstanding demand and every
/// unrouted item are replayed to the next dispatcher's policy.
class Policy {
 public:
  virtual ~Policy() = default;

  /// `consumer` has attached, with no demand yet. May throw `Refusal`.
  virtual void subscribe(const Subscriber& consumer) = 0;
  /// `consumer` requests `count` more items.
  virtual void ask(ConsumerId consumer, std::size_t count) = 0;
  /// `consumer` has detached or died, which cancels its demand. Its items arrive in this round.
  virtual void cancel(ConsumerId consumer) = 0;
  /// Routes every routable item. Each item arrives once, returned ones first and each kind in
  /// sequence order: keep those that must wait in a `Backlog`. `arrived` may be empty.
  virtual void dispatch(std::span<const Item> arrived, Outbox& out) = 0;

  /// A policy that sends each key's items to one consumer, in order and with
  /// `Retry::same_consumer`, returns a nonzero count. Later items of a key then wait behind its
  /// retry, and follow its dead letter. While routed items are unsettled, a dispatcher with another
  /// value cannot take over.
  [[nodiscard]] virtual KeyOrder key_order() const { return {}; }

 protected:
  Policy() = default;
  Policy(const Policy&) = default;
  Policy(Policy&&) = default;
  Policy& operator=(const Policy&) = default;
  Policy& operator=(Policy&&) = default;
};

}  // namespace weir::policy
