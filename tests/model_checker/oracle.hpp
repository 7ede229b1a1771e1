#pragma once

// Checks the guarantees. The oracle is notified of every call, return and shared write, tracks the
// state of each item, and fails the run at the first step that contradicts that state.

#include <bitset>
#include <map>
#include <string>
#include <vector>

#include "machine.hpp"
#include "plan.hpp"
#include "protocol/dead_letters.hpp"
#include "protocol/receiver.hpp"
#include "weir/info.hpp"

namespace weir::model_checker {

using format::Position;
using ItemId = std::size_t;

enum class Settlement : std::uint8_t { ack, nack, release };

/// Returns the index of `address` among `count` fields that start at `first`, `stride` bytes apart.
template <class T>
std::optional<u32> find_index(const void* address, const T& first, std::size_t count,
                              std::size_t stride = sizeof(T)) {
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(&first);
  if (offset >= count * stride || offset % stride != 0) return std::nullopt;
  return static_cast<u32>(offset / stride);
}

class Oracle {
 public:
  Oracle(const Plan& plan, const format::Segment& queue, Machine& machine)
      : plan_(plan),
        queue_(queue),
        machine_(machine),
        retry_windows_(queue.entry_count()),
        entry_holders_(queue.entry_count()) {}

  /// A counter that increases whenever a call makes progress.
  [[nodiscard]] u64 progress() const { return progress_; }
  void record_progress() { ++progress_; }
  [[nodiscard]] bool is_closed() const { return closed_; }
  [[nodiscard]] bool has_made_dead_letters() const { return made_dead_letters_; }

  [[nodiscard]] bool has_detached_consumer() const { return detach_count_ != 0; }
  [[nodiscard]] bool has_dead_letters() const;
  [[nodiscard]] bool is_any_waiting_for_memory() const;
  /// Whether a push waits for memory although its id has since been admitted. Only its periodic
  /// recheck detects that.
  [[nodiscard]] bool is_duplicate_waiting_for_memory() const;

  /// Whether a producer is parked by an excess of the failure streak, which F2 allows until the
  /// periodic recount.
  [[nodiscard]] bool awaits_failure_recount() const;
  [[nodiscard]] bool has_delayed_entries() const;
  /// Whether an unsettled lease that has not expired has a deadline of at most `time`.
  [[nodiscard]] bool has_lease_due_by(os::Time time) const;
  /// Whether, since the last call, a peer has counted a timeout and then lost the race to expire
  /// the lease. No wake-up announces that count, and the eviction that it causes is not needed.
  bool take_failed_expiry() { return std::exchange(failed_expiry_count_, 0) != 0; }
  /// Whether a push to a full ring drops an item instead of parking.
  [[nodiscard]] bool is_never_full() const;

  // Events from the machine and the simulated kernel.
  void on_write(const void* address, u64 before, u64 after);
  void on_sleep(FiberId fiber);
  void on_kill(FiberId fiber);
  void on_death(FiberId fiber);

  // Producer events of the current fiber (oracle_push.cpp).
  ItemId begin_push(u32 size, std::string_view id, std::string_view key, bool loaned);
  void begin_loan() {
    self().need =
        format::RecordHeader{kLoanSize, format::RecordHeader::kMaxLabelSizes}.required_units();
  }
  static void fill_payload(ItemId item, std::span<std::byte> bytes);
  void end_push(Outcome outcome);
  void end_finish(bool closed);

  // Consumer events (oracle_pop.cpp).
  void on_consumer_attach(const ConsumerOptions& options);
  void on_ask(std::size_t count) { self().asked += count; }
  void on_batch_request(std::size_t count) { self().max_batch = std::max(self().max_batch, count); }
  void begin_pop();
  void end_pop(Outcome outcome, bool holding);
  void begin_delivery() { self().delivering = true; }
  ItemId end_delivery(const protocol::Delivery& delivery, std::size_t batch_size);
  void read_message(const protocol::Delivery& delivery) {
    read_item(delivery.sequence, {delivery.data, delivery.header.size});
  }
  void begin_settling(const protocol::Delivery& delivery, Settlement settlement,
                      std::optional<os::Time> delay = {});
  void end_settling(const protocol::Delivery& delivery, Settlement settlement);
  /// `early` means before the queue has drained.
  void on_consumer_detach(bool early);

  // Around a call that extends a lease or, if it `ends` the lease, settles it (oracle_lease.cpp).
  void begin_lease_call() { self().call_time = machine_.now(); }
  void end_lease_call(const format::PendingEntry& view, bool in_time, bool ends);

  // Events of any role. `begin_attach` returns the process id to attach with.
  u32 begin_attach();
  void end_attach(u32 slot);
  ItemId read_item(Position position, std::span<const std::byte> bytes);
  void begin_close() { close_requested_ = true; }
  void begin_requeue(bool is_partial) { splits_keys_ |= is_partial; }
  void begin_purge(std::span<const protocol::DeadLetter> letters);
  void end_purge() { self().purged_positions.clear(); }
  void on_dispatcher_rejection(u32 partition_count);
  void begin_removal(std::string_view name);

  /// When no fiber is ready: a waiter must have a timer for each delayed item that it can take.
  void check_retry_timers();
  /// After every waiter has read the leases, and all short timeouts have passed.
  void check_leases_expire();
  /// When no fiber is ready and all waiters have rechecked: no waiter's condition may be true.
  void check_no_peer_is_blocked();
  /// When, in addition, no fiber is paused.
  void check_info();
  /// When consumers have drained the queue and producers have no loans.
  void check_no_item_is_lost();

 private:
  /// The consumers that share one delivery of an item: all, a subscription, or one subscriber.
  using RecipientId = std::size_t;

  struct DeliveryState {
    std::optional<FiberId> holder;  // Reset when the holder finishes settling.
    std::optional<Settlement> settlement;
    u32 deliveries = 0;
    u32 attempt = 0;
    Step returned_at = 0;
  };
  struct Item {
    u32 size;
    std::string_view id;
    std::string_view key;
    FiberId producer;
    Step began;
    bool loaned;
    Step parked_at = 0;
    Step written_at = 0;  // When it first slept with its record written.
    Step admitted_at = 0;
    Position position = ~Position{0};
    u64 ticket = 0;
    bool skipped = false;
    bool must_discard = false;  // Its producer died while the ring was full.
    bool was_dead_letter = false;
    bool was_blocked = false;
    bool is_dead = false;
    bool purged = false;
    bool dropped = false;  // From a pending entry.
    std::bitset<kMaxFibers> acked_by{};
    std::array<DeliveryState, kMaxFibers> delivery_state{};
  };
  /// The bounds on when a timer ends.
  struct TimeWindow {
    os::Time earliest{};
    os::Time latest{};
  };
  /// One delivery to a consumer that has an `ack_timeout`.
  struct Lease {
    ItemId item;
    FiberId holder;
    u32 index;
    u32 attempt;
    TimeWindow deadline{};
    Step expired_at = 0;
    bool is_current = true;  // The item's entry names it.
    bool settled = false;
  };
  struct Peer {
    std::optional<u32> slot;
    std::optional<ItemId> pushing;
    format::Units need = 0;
    const ConsumerOptions* options = nullptr;  // Null unless it is a consumer.
    RecipientId recipient = 0;
    bool dead = false;
    bool detached = false;
    bool delivering = false;
    bool is_expiring = false;  // It has counted a timeout.
    bool has_allocated = false;
    u32 attach_tick = 0;
    Step attached_at = 0;
    Step popping_since = 0;
    std::size_t max_batch = 0;
    u64 asked = 0;
    u64 received = 0;
    Position min_position_at_attach = 0;
    std::optional<Position> latest;
    std::optional<Position> subscription_start;  // The head of the subscription that it created.
    Position tail_at_pop = 0;
    os::Time call_time{};  // When its current pop, settlement or extension began.
    TimeWindow nack_delay{};
    os::Time attach_time{};
    u32 timeout_count = 0;  // How often its slot's count has grown since it began to attach.
    u32 eviction_count = 0;
    Step evicted_at = 0;
    Step rejoined_at = 0;
    std::vector<Position> purged_positions;
  };

  Peer& self() { return peers_[machine_.current()]; }
  void require(bool condition, const char* message, std::optional<ItemId> item = std::nullopt) {
    if (!condition) fail(message, item);
  }
  void fail(const char* message, std::optional<ItemId> item);
  [[nodiscard]] Position tail() const { return plan_.first_sequence + admitted_.size(); }
  ItemId get_item_at(Position position);

  [[nodiscard]] Position find_min_position() const;
  void on_ring_write();
  void on_boundary_write(format::ExclusiveBoundary boundary);
  void check_admission(ItemId id);
  ItemId identify_item(std::span<const std::byte> bytes);
  [[nodiscard]] u64 count_waiting() const;
  [[nodiscard]] bool is_id_in_window(std::string_view id, Step at) const;
  void check_no_producer_is_blocked();
  void check_idle_buffers();
  void on_min_position_write(Position min_position);
  void on_wait_entry_write(Item& item, format::WaitEntry before, format::WaitEntry after);

  void on_entry_write(u32 entry, format::EntryState before, format::EntryState after);
  void on_dead_letter_write(u32 entry, format::EntryState before, format::EntryState after);
  void record_detach(FiberId fiber);
  void record_delivery(ItemId id, Position position, u32 attempt);
  void check_delivery_state(ItemId id, u32 attempt);
  void check_order(ItemId id, Position position);
  void check_demand(std::size_t batch_size);
  void check_quiescent_entries();
  [[nodiscard]] bool is_blocked_in_pop(FiberId fiber) const;
  void check_finished(RecipientId recipient, const char* message);
  void on_subscription_write(u32 group, format::SubscriptionState before,
                             format::SubscriptionState after);

  [[nodiscard]] ItemId get_entry_item(u32 entry) {
    return get_item_at(queue_.entry(entry).position.load().position());
  }
  [[nodiscard]] u32 get_group(const Peer& peer) const {
    return queue_.peer(*peer.slot).group.load();
  }
  /// The live process that has the peer id `id`.
  [[nodiscard]] std::optional<FiberId> find_fiber(format::PeerId id) const;

  // In oracle_retry.cpp.
  void begin_nack(u32 attempt, std::optional<os::Time> delay);
  void track_retry(u32 entry, format::EntryState before, format::EntryState after);
  [[nodiscard]] bool has_excess_failure_charge() const;
  void check_key_order(ItemId id);
  [[nodiscard]] bool has_earlier_dead_letter(ItemId id, bool is_still_dead);
  [[nodiscard]] bool is_behind_dead_letter(ItemId id);
  void check_followers();
  void check_key_order_change(format::KeyOrderWord previous);

  // In oracle_lease.cpp.
  void track_lease(u32 entry, format::EntryState before, format::EntryState after);
  [[nodiscard]] Lease& get_lease(FiberId holder, const format::PendingEntry& view);
  [[nodiscard]] bool holds_expired_lease(ItemId id);
  void on_timeout_count_write(u32 slot);
  void on_eviction_write(u32 slot, bool is_rejoin);
  void check_lease_count();
  void check_evictions();

  // In oracle_drop.cpp.
  [[nodiscard]] bool may_drop(u32 entry, format::EntryState state) const;
  [[nodiscard]] Position find_lossless_position() const;
  void check_nothing_is_droppable();
  void check_drop_counts();

  // In oracle_info.cpp.
  void check_failure_info(const QueueInfo& info);
  void check_subscription_info(const QueueInfo& info);
  const Peer& find_peer(const PeerInfo& info);
  [[nodiscard]] std::chrono::milliseconds get_age(const Peer& peer) const;
  void check_consumer_info(const ConsumerInfo& consumer);
  void check_item_info(const ItemInfo& info, ItemId id);

  const Plan& plan_;
  const format::Segment& queue_;
  Machine& machine_;
  std::vector<TimeWindow> retry_windows_;  // By entry index.
  std::vector<FiberId> entry_holders_;     // The last to prefetch each entry, in a broadcast queue.
  std::vector<Lease> leases_;
  std::array<format::PeerId, kAmpleLeaseCount> lease_tags_{};  // The last use count of each lease.
  std::vector<Item> items_;
  std::vector<ItemId> admitted_;
  std::array<Peer, kMaxFibers> peers_{};
  std::array<std::optional<Position>, kMaxFibers> first_expected_{};  // By RecipientId.
  std::map<std::string_view, RecipientId> names_;
  u64 progress_ = 0;
  u32 kill_count_ = 0;
  u32 undelivered_attempts_ = 0;  // Kills between counting an attempt and delivery.
  u32 detach_count_ = 0;
  u32 expiry_count_ = 0;
  u32 failed_expiry_count_ = 0;
  u32 eviction_count_ = 0;
  u32 finished_count_ = 0;
  u32 finish_call_count_ = 0;
  bool closed_ = false;
  bool close_requested_ = false;
  bool has_repartitioned_ = false;
  bool splits_keys_ = false;  // A purge or a partial requeue may separate a follower from its head.
  bool purging_ = false;
  bool removing_ = false;
  bool made_dead_letters_ = false;
};

}  // namespace weir::model_checker
