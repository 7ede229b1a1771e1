#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "queue_key.hpp"

namespace weir::jobs {

/// When each limiter that is known to be blocked unblocks. A cache: the store is authoritative.
using BlockedLimiters = std::unordered_map<std::string, Micros>;

/// Selects the job queues that one pool claims from next. It has an entry for each job queue, never
/// for a job, and does not access the store.
///
/// A1  An entry's `head` is at or before its first waiting job.
/// A2  Between picks, an entry is in `delayed_`, in `ready_`, or in `parked_` under one limiter.
/// A3  An entry keeps its tenant's sequence number from list to list, until it starts a job.
class FairQueue {
 public:
  class RoundRobinQueue;
  /// Orders tenants, lowest first. No two tenants ever get the same number.
  using Sequence = std::uint64_t;
  struct Entry {
    std::shared_ptr<const QueueKey> key;
    std::string name;
    Position head;
    Micros wake_time = 0;             ///< While it is in `delayed_`.
    RoundRobinQueue* list = nullptr;  ///< Null while it is in `delayed_`.
    Sequence sequence = 0;  ///< Its tenant's number in its last or next list. Zero is the back.
  };
  struct Pick {
    Entry* entry;
    std::size_t max_count;
  };

  /// Entries in round-robin order of tenant, and within a tenant by priority and then by age.
  class RoundRobinQueue {
   public:
    void add(Entry& entry);
    void remove(Entry& entry);
    /// Removes the front entry, and moves its tenant to `new_sequence`.
    Entry& pop(Sequence new_sequence);
    [[nodiscard]] Entry& front() const { return **rotation_.begin()->second->entries.begin(); }
    [[nodiscard]] std::size_t tenant_count() const { return rotation_.size(); }

   private:
    struct ByPriority {
      bool operator()(const Entry* a, const Entry* b) const {
        return std::tie(b->key->priority, a->head, a->name) <
               std::tie(a->key->priority, b->head, b->name);
      }
    };
    struct Tenant {
      std::set<Entry*, ByPriority> entries;
      Sequence sequence = 0;
    };

    std::map<std::string, Tenant> tenants_;
    std::map<Sequence, Tenant*> rotation_;
  };

  /// Records that job queue `name` has a job at `position`.
  void add_job(const std::string& name, Position position);

  /// Divides up to `max_count` jobs among the front tenants. Only the last pick can be under a rate
  /// limit, for up to `max_limited_count`. Pass each pick to `restore` or `erase`.
  [[nodiscard]] std::vector<Pick> pick(std::size_t max_count, std::size_t max_limited_count,
                                       Micros now, const BlockedLimiters& blocked);
  void restore(Entry& entry, Position head, bool has_started, Micros not_before, Micros now,
               const BlockedLimiters& blocked);
  void erase(const Entry& entry) { entries_.erase(entries_.find(entry.name)); }

  /// The first time after the last `pick` at which another may find more.
  [[nodiscard]] Micros get_next_wake_time() const;
  /// Call it when a limiter may unblock earlier than recorded.
  void recheck_limiters();

 private:
  struct ByWakeTime {
    bool operator()(const Entry* a, const Entry* b) const {
      return std::tie(a->wake_time, a->head, a->name) < std::tie(b->wake_time, b->head, b->name);
    }
  };

  void delay(Entry& entry, Micros until);
  /// Adds a due entry to `ready_` or `parked_`.
  void enqueue(Entry& entry, Micros now, const BlockedLimiters& blocked);
  bool park_if_blocked(Entry& entry, Micros now, const BlockedLimiters& blocked);
  void unpark_entries(Micros now, const BlockedLimiters& blocked);

  std::unordered_map<std::string, Entry> entries_;
  std::set<Entry*, ByWakeTime> delayed_;
  RoundRobinQueue ready_;
  std::map<std::string, RoundRobinQueue> parked_;
  std::set<std::pair<Micros, std::string>> unblock_times_;  // One for each key of `parked_`.
  Micros last_pick_time_ = 0;
  Sequence last_sequence_ = 0;
};

}  // namespace weir::jobs
