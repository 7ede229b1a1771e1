#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "format/config.hpp"
#include "format/layout.hpp"
#include "format/record.hpp"
#include "os/host.hpp"

namespace weir::format {

/// One process's view of a mapped queue file. Sizes come from a verified private copy of the
/// configuration. Peers may be buggy, so an index read from the file is checked before it is used.
class Segment {
 public:
  Segment(std::string name, const Config& config, std::byte* base, const os::LivenessProbe& probe);

  /// Turns zeroed memory into an empty queue.
  void initialize() const;

  /// Throws an `Error` that starts with the queue's name.
  template <class... Args>
  [[noreturn, gnu::cold]] void throw_error(ErrorCode code, std::format_string<const Args&...> text,
                                           const Args&... args) const {
    throw_queue_error(name_, code, text, args...);
  }
  [[noreturn, gnu::cold, gnu::noinline]] void throw_corrupted(std::string_view what) const;
  template <class First, class... Rest>
  [[noreturn, gnu::cold, gnu::noinline]] void throw_corrupted(
      std::format_string<const First&, const Rest&...> text, const First& first,
      const Rest&... rest) const {
    throw_corrupted(std::format(text, first, rest...));
  }
  [[noreturn, gnu::cold]] void throw_bad_header() const {
    throw_corrupted("an item's header is not valid");
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] const os::LivenessProbe& liveness_probe() const { return liveness_probe_; }
  [[nodiscard]] Mode mode() const { return static_cast<Mode>(config_.mode); }
  [[nodiscard]] bool drops_oldest() const { return config_.overflow != 0; }

  [[nodiscard]] Control& control() const { return *control_; }
  [[nodiscard]] PeerTableEntry& peer_table(u32 slot) const { return peer_table_[slot]; }
  [[nodiscard]] Atomic<WaitEntry>& wait_entry(u32 slot) const { return wait_queue_[slot]; }
  [[nodiscard]] PeerSlot& peer(u32 slot) const { return peers_[slot]; }
  [[nodiscard]] Group& group(u32 index) const {
    return *reinterpret_cast<Group*>(groups_ + index * group_size_);
  }
  [[nodiscard]] Atomic<u64>& requeue_log(u32 index, u64 number) const {
    return reinterpret_cast<Atomic<u64>*>(&group(index) +
                                          1)[number & (config_.requeue_log_slots - 1)];
  }
  [[nodiscard]] Atomic<RetryTime>& retry_time(u32 entry_index) const {
    return retry_times_[entry_index];
  }
  [[nodiscard]] Lease& lease(u32 index) const { return leases_[index]; }
  [[nodiscard]] u32 index_of_lease(const PendingEntry& view) const {
    return static_cast<u32>(reinterpret_cast<const Lease*>(&view) - leases_);
  }
  [[nodiscard]] AllocationBuffer& buffer(u32 index) const { return buffers_[index]; }
  [[nodiscard]] Block& block(u32 index) const { return blocks_[index]; }
  [[nodiscard]] PendingEntry& entry(u32 index) const { return entries_[index]; }
  [[nodiscard]] u32 index_of(const PendingEntry& entry) const {
    return static_cast<u32>(&entry - entries_);
  }
  [[nodiscard]] Inbox& inbox(u32 slot) const { return inboxes_[slot]; }
  [[nodiscard]] Atomic<u32>& inbox_entry(u32 slot, u64 count) const {
    return inbox_slots_[slot * config_.inbox_slots + (count & (config_.inbox_slots - 1))];
  }
  [[nodiscard]] IdEntry& id_entry(u64 count) const { return id_log_[count & id_mask_]; }
  [[nodiscard]] Atomic<u64>& id_bucket(u64 hash) const { return id_buckets_[hash & id_mask_]; }
  [[nodiscard]] Atomic<u64>& ring(Position position) const { return ring_[position & ring_mask_]; }
  [[nodiscard]] Atomic<u64>& exclusive_ring(Position position) const {
    return exclusive_ring_[position & ring_mask_];
  }
  [[nodiscard]] u64 ring_mask() const { return ring_mask_; }
  [[nodiscard]] std::byte* payload(Units record) const { return records_.payload(record); }
  [[nodiscard]] const Records& records() const { return records_; }

  [[nodiscard]] u32 peer_count() const { return static_cast<u32>(config_.max_peers); }
  [[nodiscard]] u32 group_count() const { return group_count_; }
  [[nodiscard]] u32 buffer_count() const { return static_cast<u32>(config_.buffer_count); }
  [[nodiscard]] u32 block_count() const { return static_cast<u32>(config_.block_count); }
  [[nodiscard]] u32 block_entries() const { return static_cast<u32>(config_.block_entries); }
  [[nodiscard]] u32 entry_count() const { return block_count() * block_entries(); }
  [[nodiscard]] u32 lease_count() const { return static_cast<u32>(config_.lease_count); }
  [[nodiscard]] Units arena_units() const { return static_cast<Units>(config_.arena_units); }

  [[nodiscard]] u32 peer_high_water() const {
    return std::min(control_->peer_high_water.load(), peer_count());
  }
  [[nodiscard]] u32 group_high_water() const {
    return std::min(control_->group_high_water.load(), group_count());
  }
  [[nodiscard]] u32 buffer_high_water() const {
    return std::min(control_->buffer_high_water.load(), buffer_count());
  }
  [[nodiscard]] u32 lease_high_water() const {
    return std::min(control_->lease_high_water.load(), lease_count());
  }
  [[nodiscard]] u32 block_high_water() const {
    return std::min(control_->block_high_water.load(), block_count());
  }

  /// The header of the record at `record`, or nothing if no record that fits the arena is there.
  [[nodiscard]] std::optional<RecordHeader> find_header(Units record) const {
    RecordHeader header;
    return records_.try_read_header(record, header) ? std::optional{header} : std::nullopt;
  }
  /// The same for a record that cannot be reclaimed meanwhile.
  [[nodiscard, gnu::always_inline]] RecordHeader header(Units record) const {
    RecordHeader header;
    if (!records_.try_read_header(record, header)) throw_bad_header();
    return header;
  }

  /// The monotonic clock in `Tick`s, as of the last `update_coarse_clock()` in this process. It
  /// costs one load.
  using Tick = std::chrono::duration<u32, std::centi>;
  [[nodiscard]] u32 coarse_clock() const { return clock_.load(std::memory_order_relaxed); }
  u32 update_coarse_clock() const;

  /// The waiter bit that this process tests first, so that wake-ups are round-robin.
  [[nodiscard]] std::atomic<u32>& next_wake_index() const { return next_wake_index_; }
  /// When this process first found the queue removed, or `os::kNever`.
  [[nodiscard]] std::atomic<os::Time>& removal_time() const { return removal_time_; }

 private:
  Config config_;
  Control* control_;
  PeerTableEntry* peer_table_;
  Atomic<WaitEntry>* wait_queue_;
  PeerSlot* peers_;
  std::byte* groups_;
  std::size_t group_size_;
  AllocationBuffer* buffers_;
  Block* blocks_;
  Inbox* inboxes_;
  Atomic<u32>* inbox_slots_;
  IdEntry* id_log_;
  Atomic<u64>* id_buckets_;
  Atomic<u64>* ring_;
  Atomic<u64>* exclusive_ring_;
  PendingEntry* entries_;
  Atomic<RetryTime>* retry_times_;
  Lease* leases_;
  Records records_;
  u64 ring_mask_;
  u64 id_mask_;
  u32 group_count_;
  mutable std::atomic<u32> clock_{0};
  mutable std::atomic<u32> next_wake_index_{0};
  mutable std::atomic<os::Time> removal_time_{os::kNever};
  std::byte* base_;
  const os::LivenessProbe& liveness_probe_;
  std::string name_;
};

/// Makes `high_water` at least `count`.
inline void raise_high_water(Atomic<u32>& high_water, u32 count) {
  u32 current = high_water.load();
  while (current < count && !high_water.compare_exchange(current, count)) {
  }
}

}  // namespace weir::format
