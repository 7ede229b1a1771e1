#pragma once

// The outcome of every queue operation, in shared memory. A process may be killed at any
// instruction, so each outcome is recorded before or after its call, whichever is safe.

#include <array>
#include <atomic>
#include <cstdint>

#include "stress/item.hpp"
#include "stress/round_config.hpp"

namespace weir::stress {

/// Identifies one process in a `ProcessSlot`. Starts at 1.
using IncarnationId = std::uint32_t;

class DeliveryLog {
 public:
  static constexpr std::uint32_t kMaxItems = 1 << 21;  ///< For each producer.
  static constexpr IncarnationId kMaxIncarnations = 1 << 16;

  enum class PushStatus : std::uint8_t {
    unknown,  ///< Its producer died during the push.
    admitted,
    refused,
  };

  /// A producer's progress, from which its replacement resumes.
  struct Cursor {
    std::atomic<std::uint32_t> next{0};
    std::atomic<std::uint32_t> retry{0};  ///< 1 + the index of the unfinished push with an id.
    std::atomic<std::uint64_t> id_count_before_retry{0};
    std::atomic<std::uint64_t> retries{0};
    std::atomic<std::uint64_t> admitted{0};
  };

  void record_push(Item item, PushStatus status);
  /// The item's id may have left `dedup_window` before the retry, which is then admitted again.
  void allow_readmission(Item item, std::uint64_t retries);

  /// Called before a kill: the items that `incarnation` holds may now be redelivered.
  void mark_killed(IncarnationId incarnation) {
    std::atomic_ref(killed_.at(incarnation)).store(true);
  }

  void record_sequence(Item item, std::uint64_t sequence);
  void record_pop(Item item, std::size_t group, IncarnationId incarnation);
  void record_requeue(Item item, std::size_t group);
  /// Returns false if an earlier holder had already begun to ack `item`.
  bool begin_ack(Item item, std::size_t group, IncarnationId incarnation);
  void end_ack(Item item, std::size_t group);
  [[nodiscard]] bool is_ack_started(Item item, std::size_t group) {
    return std::atomic_ref(get_entry(item).is_ack_started.at(group)).load();
  }

  /// For a drained queue. Throws `Violation` if an item was lost, duplicated or reordered.
  void audit(const RoundConfig& config, const QueueInfo& info) const;

  std::array<Cursor, kProducerCount> cursors;
  std::atomic<std::uint64_t> id_count{0};  ///< Pushes started with an id.
  std::atomic<std::uint64_t> takeover_count{0};
  /// By producer and key: 1 plus the last index acked.
  std::array<std::array<std::atomic<std::uint32_t>, kGroupCount>, kProducerCount> key_order{};

 private:
  // A group state is the holder's `IncarnationId`, or one of these.
  static constexpr std::uint32_t kUnheld = 0;
  static constexpr std::uint32_t kAcked = kMaxIncarnations;
  static constexpr std::uint32_t kAcking = 2 * kMaxIncarnations;  // Added to the holder's id.

  // No initializers, so that construction touches no page.
  struct Entry {
    std::uint64_t sequence;  // 1 + the sequence, or 0 before the first delivery.
    std::array<std::uint32_t, kGroupCount> group_states;
    std::array<bool, kGroupCount> is_ack_started;
    bool is_readmissible;
    bool is_admitted_twice;  // Delivered with two different sequences.
    bool is_duplicated;      // Delivered after its ack, or while a live process held it.
    PushStatus status;
  };

  Entry& get_entry(Item item) { return entries_.at(item.producer).at(item.index); }
  auto get_group_state(Item item, std::size_t group) {
    return std::atomic_ref(get_entry(item).group_states.at(group));
  }

  std::atomic<std::uint64_t> readmission_limit_{0};
  std::array<bool, kMaxIncarnations> killed_;
  std::array<std::array<Entry, kMaxItems>, kProducerCount> entries_;
};

}  // namespace weir::stress
