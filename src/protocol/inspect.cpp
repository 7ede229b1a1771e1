#include "protocol/inspect.hpp"

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "protocol/allocator.hpp"
#include "protocol/failure_streak.hpp"
#include "protocol/inbox_reader.hpp"
#include "protocol/leases.hpp"
#include "protocol/record_reader.hpp"
#include "protocol/ring_claimer.hpp"
#include "protocol/subscriptions.hpp"

namespace weir::protocol {
namespace {

std::chrono::milliseconds to_milliseconds(os::Time duration) {
  return std::chrono::ceil<std::chrono::milliseconds>(duration);
}

class Inspector {
 public:
  Inspector(const Segment& queue, const InfoOptions& options)
      : queue_(queue), options_(options), now_(queue.update_coarse_clock()) {}

  QueueInfo run() {
    describe_queue();
    find_peers();
    count_ring();
    for_each_entry(
        queue_, [this](u32 entry, EntryState state) { count_entry(entry, state); },
        Access::read_only);
    count_late_messages();
    describe_failures();
    list_blocked_keys();
    list_items();
    list_parked();
    list_subscriptions();
    list_peers();
    return std::move(info_);
  }

 private:
  struct PeerSummary {
    PeerStatus status;  // Free if the peer is dead.
    ConsumerInfo consumer;
    std::size_t reserved_bytes = 0;
  };
  struct ListedEntry {
    bool unrouted;
    Position position;
    u32 entry;
    u32 attempts;
    std::optional<std::chrono::milliseconds> retry_in{};
    bool blocked = false;
  };

  [[nodiscard]] std::chrono::milliseconds get_elapsed(u32 time) const {
    const auto ticks = static_cast<std::int32_t>(now_ - time);
    return std::chrono::milliseconds{Segment::Tick{1}} * std::max(ticks, 0);
  }

  PeerSummary* find_peer(PeerId id) {
    const bool present = id && id.slot() < peers_.size() && peers_[id.slot()].status.id() == id;
    return present ? &peers_[id.slot()] : nullptr;
  }

  void describe_queue() {
    const Config& config = queue_.config();
    info_.name = queue_.name();
    info_.capacity = config.capacity;
    info_.memory = config.memory;
    info_.max_message = config.max_message;
    info_.mode = queue_.mode();
    info_.overflow = static_cast<Overflow>(config.overflow);
    info_.max_attempts = config.max_attempts;
    info_.dedup_window = config.dedup_window;
    info_.max_peers = config.max_peers;
    info_.max_held = config.max_held;
    info_.instance_id = std::format("{:016x}{:016x}", config.instance_id[0], config.instance_id[1]);
    info_.backoff = to_milliseconds(os::Time{config.backoff});
    info_.max_backoff = to_milliseconds(os::Time{config.max_backoff});
    info_.expected_producers = config.expected_producers;
    info_.finished_producers = queue_.control().finished_producer_count.load();
    info_.expired_acks = queue_.control().expired_count.load();
    info_.removed = queue_.liveness_probe().is_unlinked();
    info_.dropped = queue_.control().dropped_count.load();
    LiveExtentMap extents{queue_};
    extents.scan(LiveExtentMap::kAll, Access::read_only);
    info_.used_bytes = std::min(extents.used_units() * kUnit, config.memory);
  }

  void find_peers() {
    peers_.resize(queue_.peer_high_water());
    for (u32 slot = 0; slot < peers_.size(); ++slot) {
      const PeerStatus status = queue_.peer_table(slot).status.load();
      if (status.state() >= PeerStatus::kAttached &&
          queue_.liveness_probe().is_alive(status.id().generation())) {
        peers_[slot].status = status;
      }
    }
    for (u32 index = 0, count = queue_.buffer_high_water(); index < count; ++index) {
      PeerSummary* owner = find_peer(queue_.buffer(index).owner.load());
      const Extent extent = queue_.buffer(index).extent.load();
      if (owner != nullptr && !extent.empty()) owner->reserved_bytes += extent.size() * kUnit;
    }
  }

  void count_ring() {
    // Load the tail before the head, so that the depth is never overestimated.
    tail_ = find_tail(queue_, find_oldest_position(queue_));
    info_.closed =
        tail_ > queue_.config().first_sequence && Slot{queue_, tail_ - 1}.is_close_marker();
    tail_ -= info_.closed ? 1U : 0U;
    head_ = std::min(find_oldest_position(queue_), tail_);
    info_.pushed = tail_ - queue_.config().first_sequence;
    info_.depth = std::min(tail_ - head_, queue_.config().capacity);
  }

  void count_entry(u32 index, EntryState unresolved) {
    const EntryState stored = resolve_lease(queue_, unresolved);
    const bool leased = stored != unresolved;
    const PendingEntry& entry = queue_.entry(index);
    const EntryPosition position = entry.position.load();
    const RecordRef record_ref =
        (leased ? queue_.lease(unresolved.lease_index()).view : entry).record_ref.load();
    const bool dispatched = queue_.mode() == Mode::dispatched;
    if (position.group() >= queue_.group_count()) return;
    // Skip a claim that had not moved the head when the ring was counted.
    const Position claimed_end = queue_.mode() == Mode::broadcast
                                     ? queue_.group(position.group()).head.load().position()
                                     : head_;
    if (stored.is(EntryState::kPrefetched) && position.position() >= claimed_end) return;

    const std::size_t size = queue_.find_header(record_ref.record).value_or(RecordHeader{}).size;
    PeerSummary* holder = stored.is_held() ? find_peer(stored.holder()) : nullptr;
    const bool blocked = holder != nullptr && stored.is(EntryState::kBlocked);
    if (holder != nullptr && holder->status.role() == Role::consumer && !blocked) {
      count_held(holder->consumer, position.position(), record_ref, size);
      return;
    }
    const EntryState state =
        stored.is_held() ? get_requeued_state(queue_, stored, CountAttempt::yes) : stored;
    const bool unrouted = dispatched && entry.routing.load() == 0;
    ListedEntry listed{unrouted, position.position(), index, state.attempts()};
    if (state.is(EntryState::kDead)) {
      ++info_.dead_letters;
      info_.dead_bytes += size;
      dead_.push_back(listed);
    } else if (state.is_waiting()) {
      listed.blocked = blocked;
      info_.blocked += blocked ? 1U : 0U;
      if (state.is(EntryState::kDelayed)) {
        const os::Time now = os::now();
        listed.retry_in =
            to_milliseconds(std::max(queue_.retry_time(index).load().get(now), now) - now);
        info_.next_retry_in =
            std::min(info_.next_retry_in.value_or(*listed.retry_in), *listed.retry_in);
        ++info_.retrying;
        ++retrying_counts_[position.group()];
      }
      ++info_.depth;
      info_.returned += unrouted ? 0U : 1U;
      ++requeued_counts_[position.group()];
      waiting_.push_back(listed);
    }
  }

  void count_late_messages() {
    for_each_lease(queue_, [this](u32 index, EntryState view) {
      PeerSummary* holder = find_peer(view.holder());
      const u32 entry_index =
          std::min(queue_.lease(index).entry_index.load(), queue_.entry_count() - 1);
      const EntryState state = queue_.entry(entry_index).state.load();
      const bool current = state.is(EntryState::kLeased) && state.lease_index() == index;
      if (holder != nullptr && view.is(EntryState::kDelivered) && !current) ++holder->consumer.late;
    });
  }

  std::optional<std::chrono::milliseconds> get_failing_time(u32 group) {
    const FailureStreak streak = queue_.group(group).failure_streak.load();
    const bool charged = get_failure_charge(queue_, group) != 0;
    if (streak.count() == 0 || (retrying_counts_[group] == 0 && !charged)) return std::nullopt;
    return get_elapsed(streak.start_time());
  }

  void describe_failures() {
    const u32 group_count = queue_.mode() == Mode::broadcast ? queue_.group_high_water() : 1;
    for (u32 group = 0; group < group_count; ++group) {
      info_.failing_for = std::max(info_.failing_for, get_failing_time(group));
      info_.failure_charge = std::max(info_.failure_charge, get_failure_charge(queue_, group));
    }
  }

  void list_blocked_keys() {
    if (!is_key_ordered(queue_)) return;
    std::map<std::string, BlockedKeyInfo> keys;
    const auto add = [&](const ListedEntry& listed, bool dead) {
      const std::optional<ItemInfo> item =
          copy_pending_item(queue_, listed.entry, listed.position, 0);
      if (!item || item->key.empty()) return;
      BlockedKeyInfo& key = keys[item->key];
      if (key.items == 0 || listed.position < key.sequence)
        key = {item->key, listed.position, dead, key.items};
      ++key.items;
    };
    for (const ListedEntry& listed : dead_) add(listed, true);
    for (const ListedEntry& listed : waiting_) {
      if (listed.blocked || listed.retry_in) add(listed, false);
    }
    info_.blocked_keys = keys.size();
    for (auto& [text, key] : keys) info_.keys.push_back(std::move(key));
    std::ranges::sort(info_.keys, {}, &BlockedKeyInfo::sequence);
    info_.keys.resize(std::min(info_.keys.size(), options_.items));
  }

  void count_held(ConsumerInfo& consumer, Position position, RecordRef record_ref,
                  std::size_t size) {
    ++info_.held;
    ++consumer.held;
    consumer.held_bytes += size;
    const std::chrono::milliseconds age = get_elapsed(record_ref.claim_time);
    if (!consumer.oldest_held || age > consumer.held_for ||
        (age == consumer.held_for && position < *consumer.oldest_held)) {
      consumer.oldest_held = position;
      consumer.held_for = age;
    }
  }

  void list_entries(std::vector<ListedEntry>& entries, std::vector<ItemInfo>& out) const {
    const std::size_t count = std::min(entries.size(), options_.items);
    std::partial_sort(entries.begin(), entries.begin() + static_cast<std::ptrdiff_t>(count),
                      entries.end(), [](const ListedEntry& a, const ListedEntry& b) {
                        return std::tie(a.unrouted, a.position) < std::tie(b.unrouted, b.position);
                      });
    for (const ListedEntry& listed : std::span{entries}.first(count)) {
      std::optional<ItemInfo> item =
          copy_pending_item(queue_, listed.entry, listed.position, options_.bytes);
      if (!item) continue;
      item->retry_in = listed.retry_in;
      item->blocked = listed.blocked;
      item->attempts = listed.attempts;
      out.push_back(std::move(*item));
    }
  }

  void list_items() {
    list_entries(dead_, info_.dead);
    list_entries(waiting_, info_.items);
    const Position end = std::min(tail_, head_ + queue_.config().capacity);
    for (Position position = head_; position < end && info_.items.size() < options_.items;
         ++position) {
      const Slot slot{queue_, position};
      std::optional<ItemInfo> item =
          copy_record(queue_, slot.descriptor().record(), options_.bytes);
      if (!slot.has_item() || !item || find_oldest_position(queue_) > position) continue;
      item->sequence = position;
      info_.items.push_back(std::move(*item));
    }
  }

  void describe_peer(u32 slot, PeerInfo& out) const {
    const PeerSlot& peer = queue_.peer(slot);
    out.pid = static_cast<int>(peer.pid.load());
    out.process = peer.process.load();
    out.asleep = (peer.futex.load() & kAllReasons) != 0;
  }

  void list_parked() {
    std::multimap<u64, ParkedInfo> by_ticket;
    for (u32 slot = 0; slot < peers_.size(); ++slot) {
      const WaitEntry entry = queue_.wait_entry(slot).load();
      const PeerSlot& peer = queue_.peer(slot);
      ParkedInfo parked;
      parked.needs_memory =
          entry.state() == WaitEntry::kWaitingForMemory || entry.state() == WaitEntry::kSkipped;
      if (!peers_[slot].status.is(Role::producer) ||
          (!parked.needs_memory && entry.state() != WaitEntry::kWaiting)) {
        continue;
      }
      describe_peer(slot, parked);
      parked.waited = get_elapsed(peer.parked_since.load());
      if (!parked.needs_memory) {
        const Units record = Descriptor{peer.descriptor.load()}.record();
        parked.item = copy_record(queue_, record, options_.bytes).value_or(ItemInfo{});
      }
      parked.item.size = peer.size.load();
      if (queue_.wait_entry(slot).load() == entry)
        by_ticket.emplace(entry.number(), std::move(parked));
    }
    for (auto& entry : by_ticket) info_.parked.push_back(std::move(entry.second));
  }

  std::size_t get_lag(u32 group) {
    if (queue_.mode() != Mode::broadcast || group >= queue_.group_count()) return info_.depth;
    const Position next = get_next_position(queue_, queue_.group(group).head.load());
    return tail_ - std::min(next, tail_) + requeued_counts_[group];
  }

  /// How many of the items that the dispatcher holds are of each type.
  [[nodiscard]] std::map<std::string, std::size_t> count_waiting_by_type() const {
    std::map<std::string, std::size_t> counts;
    for (const ListedEntry& listed : waiting_) {
      const auto item = copy_record(queue_, queue_.entry(listed.entry).record_ref.load().record, 0);
      if (item) ++counts[item->type];
    }
    return counts;
  }

  void list_subscriptions() {
    if (queue_.mode() != Mode::broadcast) return;
    for (u32 group = 0, count = queue_.group_high_water(); group < count; ++group) {
      const SubscriptionState subscription_state = queue_.group(group).subscription_state.load();
      SubscriptionInfo subscription{.name = queue_.group(group).name.load(), .lag = get_lag(group)};
      for (u32 slot = 0; slot < peers_.size(); ++slot) {
        if (peers_[slot].status.is(Role::consumer) && queue_.peer(slot).group.load() == group) {
          ++subscription.consumers;
        }
      }
      const GroupHead head = queue_.group(group).head.load();
      subscription.keep_latest = queue_.group(group).keep_latest.load();
      // Its next claim counts the items that were dropped ahead of its head. A queue that parks can
      // have dropped items before a resize.
      if (queue_.drops_oldest() || info_.dropped != 0 || subscription.keep_latest != 0) {
        subscription.dropped = queue_.group(group).dropped_count.load() +
                               get_next_position(queue_, head) - head.position();
      }
      subscription.retrying = retrying_counts_[group];
      subscription.failing_for = get_failing_time(group);
      if (subscription_state.state() == SubscriptionState::kNamed ||
          (subscription_state.is_live() && subscription.consumers != 0)) {
        info_.subscriptions.push_back(std::move(subscription));
      }
    }
  }

  void list_consumer(u32 slot) {
    const PeerSlot& peer = queue_.peer(slot);
    ConsumerInfo& consumer = info_.consumers.emplace_back(std::move(peers_[slot].consumer));
    describe_peer(slot, consumer);
    consumer.name = peer.name.load();
    consumer.type = peer.type.load();
    if (const u64 partition = peer.partition.load(); partition != PeerSlot::kNoPartition) {
      consumer.partition = partition;
    }
    consumer.delivered = peer.delivered_count.load();
    if (const u64 timeout = peer.ack_timeout.load())
      consumer.ack_timeout = to_milliseconds(os::Time{timeout});
    if (!peers_[slot].status.is(Role::consumer)) return;
    consumer.evicted =
        queue_.mode() == Mode::dispatched && is_evicted(queue_, peers_[slot].status.id());

    const u64 requested = peer.requested_count.load();
    u64 fetched = peer.fetched_count.load();
    if (queue_.mode() == Mode::dispatched &&
        queue_.inbox(slot).owner.load() == peers_[slot].status.id()) {
      fetched = queue_.inbox(slot).filled.load();
    }
    consumer.demand = requested - std::min(requested, fetched);
    consumer.lag = get_lag(peer.group.load());
    if (consumer.type.empty()) return;
    if (!type_counts_) type_counts_ = count_waiting_by_type();
    consumer.lag = (*type_counts_)[consumer.type] + (tail_ - head_);
  }

  void list_peers() {
    for (u32 slot = 0; slot < peers_.size(); ++slot) {
      const PeerStatus status = peers_[slot].status;
      if (status.is(Role::producer)) {
        describe_peer(slot, info_.producers.emplace_back());
        info_.producers.back().reserved_bytes = peers_[slot].reserved_bytes;
      } else if (status.is(Role::dispatcher)) {
        describe_peer(slot, info_.dispatchers.emplace_back());
        info_.dispatchers.back().active = queue_.control().dispatcher.load() == status.id();
      } else if (status.role() == Role::consumer) {
        list_consumer(slot);
      }
    }
  }

  const Segment& queue_;
  const InfoOptions& options_;
  u32 now_;
  Position head_ = 0;
  Position tail_ = 0;
  std::vector<PeerSummary> peers_;  // Indexed by slot.
  std::vector<ListedEntry> waiting_;
  std::vector<ListedEntry> dead_;
  std::map<u32, std::size_t> requeued_counts_;  // By group.
  std::map<u32, std::size_t> retrying_counts_;
  std::optional<std::map<std::string, std::size_t>> type_counts_;
  QueueInfo info_;
};

}  // namespace

QueueInfo inspect(const Segment& queue, const InfoOptions& options) {
  return Inspector{queue, options}.run();
}

}  // namespace weir::protocol
