#pragma once

#include <cstddef>

#include "weir/detail/handle.hpp"
#include "weir/message.hpp"
#include "weir/options.hpp"
#include "weir/outcome.hpp"
#include "weir/queue.hpp"

namespace weir {

/// Pops items. It belongs to one thread at a time, and may move between threads. When it is
/// destroyed or its process dies, its prefetched items are requeued with no attempt counted.
class Consumer {
 public:
  explicit Consumer(const Queue& queue, const ConsumerOptions& options = {});

  /// Waits for an item. With a closed queue and nothing left to deliver, it reports `closed`: at
  /// once if this consumer holds messages, and otherwise when no other consumer holds any.
  [[gnu::always_inline]] Result<Message> pop() {
    return make_result(has_prefetched() ? Outcome::ok : fetch());
  }
  [[gnu::always_inline]] Result<Message> pop(const WaitOptions& options) {
    if (options.stop.stop_requested()) return Outcome::cancelled;
    return make_result(has_prefetched() ? Outcome::ok : fetch(options));
  }
  [[gnu::always_inline]] Result<Message> try_pop() {
    return make_result(has_prefetched() ? Outcome::ok : try_fetch());
  }

  /// Pops between 1 and `max_count` items, whatever `max_demand` is. A retried item comes alone. On
  /// a dispatched queue this is demand for `max_count`, and what is not met remains for later pops.
  Result<Batch> pop_batch(std::size_t max_count, const BatchOptions& options = {});
  Result<Batch> try_pop_batch(std::size_t max_count);

  /// Adds to a manual consumer's demand. Each delivery uses one.
  void ask(std::size_t count);
  /// How many more items a manual consumer can pop before it has to `ask` again. Otherwise, how
  /// many are prefetched or requested.
  [[nodiscard]] std::size_t demand() const;

  /// Whether a message that it has popped is still unsettled. It scans the queue.
  [[nodiscard]] bool holding() const;

  /// A descriptor for poll or epoll, owned by the consumer. It turns readable when `try_pop` may
  /// have an item or report `closed`, and stays so until `try_pop` reports `empty`.
  [[nodiscard]] int fd();

 private:
  [[nodiscard]] detail::ConsumerPeer& peer() const;
  [[nodiscard]] bool has_prefetched() const noexcept { return peer_ && fast_path_->has_next(); }
  // After `ok`, the cursor has an item.
  Outcome fetch();
  Outcome fetch(const WaitOptions& options);
  Outcome try_fetch();
  [[gnu::always_inline]] Result<Message> make_result(Outcome outcome) {
    if (outcome != Outcome::ok) return outcome;
    detail::ConsumerFastPath* const fast_path = fast_path_;
    return Result<Message>{std::in_place, detail::MessageKey{}, fast_path,
                           fast_path->deliver_next()};
  }

  detail::PeerHandle peer_;
  detail::ConsumerFastPath* fast_path_;
};

}  // namespace weir
