#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weir/info.hpp"
#include "weir/options.hpp"

namespace weir {

namespace detail {
class MappedQueue;
class QueueHandle;
}  // namespace detail

/// A handle to a queue file. Copies share one mapping; it may be used from any thread, and a
/// forked child may attach its own producers and consumers through it. It takes no peer slot,
/// and stays valid across a resize.
class Queue {
 public:
  /// Throws if the queue exists.
  static Queue create(std::string_view name, const QueueOptions& options = {});
  /// A queue with no file, which is freed when the last process that has it ends, even by SIGKILL.
  /// A forked child inherits it. While any process has it, others of that user can `open` its
  /// `name`.
  static Queue create_temporary(const QueueOptions& options = {});
  /// Throws if the queue does not exist. A file of format 1 is migrated, as by `resize`.
  static Queue open(std::string_view name);
  /// Throws if the queue exists and an option that was given differs.
  static Queue open_or_create(std::string_view name, const QueueOptions& options = {});
  /// Changes the options that are given, other than `mode` and `first_sequence`. It keeps every
  /// item, attempt, dead letter, id and subscription. Throws, and changes nothing, while peers are
  /// attached or if the content would not fit. It needs space for a second file.
  static Queue resize(std::string_view name, const QueueOptions& options);
  /// Closes the queue and deletes it with all that it holds. False if there is none. A file that
  /// is not a weir queue is refused; one that is corrupted or of another version is deleted.
  static bool remove(std::string_view name);
  /// The names of the queues in `queue_directory()`, sorted.
  [[nodiscard]] static std::vector<std::string> list();

  [[nodiscard]] const std::string& name() const noexcept;
  /// The queue's options, every one filled in.
  [[nodiscard]] QueueOptions options() const;
  /// Takes no peer slot. In a process with no producer or consumer there, it changes no item.
  QueueInfo info(const InfoOptions& options = {}) const;

  /// Permanently ends all pushes. It waits only for a resize. Items already admitted are still
  /// delivered.
  void close() const;
  [[nodiscard]] bool closed() const;
  /// Whether the policy of the current or last dispatcher keeps the order of keys.
  [[nodiscard]] bool keeps_key_order() const;

  /// Selects dead letters by `sequence`. No value selects all, and an unknown sequence none.
  using Sequences = std::optional<std::vector<std::uint64_t>>;
  using DeadLetterSink = std::function<void(std::span<const ItemInfo> items)>;

  // These three return how many dead letters they changed. Concurrent calls run one at a time.

  /// Requeues dead letters with an attempt count of 0. Under a policy that keeps the order of keys,
  /// it throws if one would overtake an unselected dead letter of its key.
  std::size_t requeue_dead_letters(const Sequences& sequences = {}) const;
  std::size_t purge_dead_letters(const Sequences& sequences = {}) const;
  /// Passes whole dead letters to `consume`, oldest first and several at a time, and purges exactly
  /// those for which it has returned. `consume` must not call any of these three.
  std::size_t drain_dead_letters(const DeadLetterSink& consume,
                                 const Sequences& sequences = {}) const;

  /// Ends a named subscription to a broadcast queue. False if there is none. Throws while a
  /// consumer is attached to it.
  bool remove_subscription(std::string_view subscription) const;

  // A move copies, so that no handle is ever empty.
  Queue(const Queue&) = default;
  Queue& operator=(const Queue&) = default;
  ~Queue() = default;

 private:
  friend class detail::QueueHandle;
  explicit Queue(std::shared_ptr<detail::MappedQueue> mapped);

  std::shared_ptr<detail::QueueHandle> handle_;
};

}  // namespace weir
