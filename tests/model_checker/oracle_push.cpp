// The admission guarantees.

#include <algorithm>

#include "oracle.hpp"
#include "protocol/allocator.hpp"
#include "protocol/failure_streak.hpp"
#include "protocol/subscriptions.hpp"

namespace weir::model_checker {

using format::WaitEntry;

void Oracle::fail(const char* message, std::optional<ItemId> item) {
  machine_.fail(item ? std::format("{} (item {})", message, *item) : message);
}

void Oracle::on_write(const void* address, u64 before, u64 after) {
  if (find_index(address, queue_.ring(0), queue_.config().ring_slots)) {
    on_ring_write();
  } else if (find_index(address, queue_.exclusive_ring(0), queue_.config().ring_slots)) {
    // While the exclusive ring is closing, an entry is admitted when the boundary passes it.
    if (queue_.control().exclusive_state.load().state() == format::ExclusiveState::open)
      on_ring_write();
  } else if (address == &queue_.control().exclusive_state) {
    on_boundary_write({{after}});
  } else if (address == &queue_.control().min_consumer_position) {
    on_min_position_write(format::MinConsumerPosition{{after}}.position());
  } else if (const auto entry = find_index(address, queue_.entry(0), queue_.entry_count())) {
    on_entry_write(*entry, {before}, {after});
  } else if (const auto slot = find_index(address, queue_.wait_entry(0), queue_.peer_count())) {
    for (const Peer& peer : peers_) {
      if (peer.slot == slot && peer.pushing && !peer.dead) {
        on_wait_entry_write(items_[*peer.pushing], {before}, {after});
      }
    }
  } else if (const auto group =
                 find_index(address, queue_.group(0).subscription_state, queue_.group_count(),
                            sizeof(format::Group) + plan_.requeue_log_slots * sizeof(u64))) {
    on_subscription_write(*group, {before}, {after});
  } else if (find_index(address, queue_.buffer(0).extent, queue_.buffer_count(),
                        sizeof(format::AllocationBuffer))) {
    self().has_allocated |= after != 0;
  } else if (address == &queue_.control().finished_producer_count) {
    ++finished_count_;
  } else if (address == &queue_.control().key_order) {
    check_key_order_change({before});
  } else if (plan_.mode == Mode::dispatched && after != 0) {
    if (const auto evicted = find_index(address, queue_.inbox(0).eviction_count,
                                        queue_.peer_count(), sizeof(format::Inbox))) {
      on_eviction_write(*evicted, false);
    } else if (const auto rejoined = find_index(address, queue_.peer(0).acknowledged_eviction_count,
                                                queue_.peer_count(), sizeof(format::PeerSlot))) {
      on_eviction_write(*rejoined, true);
    } else if (const auto late = find_index(address, queue_.peer(0).timeout_count,
                                            queue_.peer_count(), sizeof(format::PeerSlot))) {
      on_timeout_count_write(*late);
    }
  }
}

void Oracle::on_boundary_write(format::ExclusiveBoundary boundary) {
  while (boundary.position() > tail() + (closed_ ? 1 : 0)) on_ring_write();
  if (boundary.state() != format::ExclusiveState::closed) return;
  // Closing the exclusive ring invalidates its entries from the boundary on.
  for (Position position = boundary.position(); position < tail(); ++position) {
    const ItemId id = get_item_at(position);
    require(peers_[items_[id].producer].pushing == id || !protocol::Slot{queue_, position}.empty(),
            "an item is lost after its push returned ok", id);
  }
}

void Oracle::on_wait_entry_write(Item& item, WaitEntry before, WaitEntry after) {
  item.skipped |= after.state() == WaitEntry::kSkipped;
  if (after.state() != WaitEntry::kWaiting) return;
  require(before.state() != WaitEntry::kAdmitting || after.number() == item.ticket,
          "a parked push changes its ticket");
  item.ticket = after.number();
}

void Oracle::on_sleep(FiberId fiber) {
  if (!peers_[fiber].pushing) return;
  Item& item = items_[*peers_[fiber].pushing];
  require(!plan_.drop_oldest, "a push to a drop_oldest queue parks");
  if (item.parked_at == 0) item.parked_at = machine_.memory().now();
  const bool needs_memory =
      queue_.wait_entry(*peers_[fiber].slot).load().state() != WaitEntry::kWaiting;
  if (item.written_at == 0 && !needs_memory) item.written_at = machine_.memory().now();
}

void Oracle::on_kill(FiberId fiber) {
  ++kill_count_;
  undelivered_attempts_ += peers_[fiber].delivering ? 1U : 0U;
  if (peers_[fiber].options != nullptr) record_detach(fiber);
}

Position Oracle::find_min_position() const {
  const Position known = protocol::load_min_position(queue_);
  return plan_.mode == Mode::broadcast ? protocol::find_slowest_head(queue_, known) : known;
}

void Oracle::on_death(FiberId fiber) {
  const Machine::DirectAccess direct{machine_};
  Peer& peer = peers_[fiber];
  peer.dead = true;
  if (peer.pushing && queue_.wait_entry(*peer.slot).load().state() == WaitEntry::kWaiting) {
    items_[*peer.pushing].must_discard = tail() >= find_lossless_position() + plan_.capacity;
  }
}

ItemId Oracle::begin_push(u32 size, std::string_view id, std::string_view key, bool loaned) {
  machine_.memory().serialize(machine_.current());
  items_.push_back({size, id, key, machine_.current(), machine_.memory().now(), loaned});
  self().pushing = items_.size() - 1;
  self().need =
      format::RecordHeader{size, format::Labels{id, key, {}}.pack_sizes()}.required_units();
  machine_.log("pushes item {}", items_.size() - 1);
  return items_.size() - 1;
}

void Oracle::fill_payload(ItemId item, std::span<std::byte> bytes) {
  std::ranges::fill(bytes, std::byte{0});
  bytes.front() = bytes.back() = static_cast<std::byte>(item + 1);
}

ItemId Oracle::identify_item(std::span<const std::byte> bytes) {
  const ItemId id = bytes.empty() ? items_.size() : std::to_integer<ItemId>(bytes.front()) - 1;
  require(id < items_.size() && bytes.size() == items_[id].size, "an item is torn");
  std::array<std::byte, kMaxItemSize> whole;
  fill_payload(id, {whole.data(), bytes.size()});
  require(std::memcmp(whole.data(), bytes.data(), bytes.size()) == 0, "an item is torn", id);
  return id;
}

ItemId Oracle::get_item_at(Position position) {
  require(position >= plan_.first_sequence && position < tail(), "an item was never admitted");
  return admitted_[position - plan_.first_sequence];
}

ItemId Oracle::read_item(Position position, std::span<const std::byte> bytes) {
  const ItemId id = get_item_at(position);
  require(identify_item(bytes) == id, "an item's record is overwritten by another", id);
  machine_.read_plain(bytes);
  return id;
}

void Oracle::end_push(Outcome outcome) {
  const Machine::DirectAccess direct{machine_};
  // If the owner did not observe the revocation, the revoker must admit its entry.
  if (outcome == Outcome::ok && items_[*self().pushing].admitted_at == 0 &&
      !protocol::is_exclusive_ring_closed(queue_) && protocol::Slot{queue_, tail()}.has_item())
    on_ring_write();
  const ItemId id = *std::exchange(self().pushing, std::nullopt);
  const Item& item = items_[id];
  ++progress_;
  machine_.log("reports {}", to_string(outcome));
  require((outcome == Outcome::ok) == (item.admitted_at != 0),
          "a push's outcome contradicts its item's admission", id);
  require(outcome != Outcome::closed || closed_, "a push to an open queue reports closed", id);
  if (outcome == Outcome::duplicate) {
    const bool since = std::ranges::any_of(items_, [&](const Item& other) {
      return other.id == item.id && other.admitted_at > item.began;
    });
    require(!item.id.empty() && (since || is_id_in_window(item.id, item.began)),
            "a new id is reported as a duplicate", id);
  }
}

void Oracle::end_finish(bool closed) {
  ++progress_;
  require(plan_.expected_producers == 0 || ++finish_call_count_ <= finished_count_,
          "a finished producer is not counted");
  require(!closed || closed_, "finish reports that it closed an open queue");
}

bool Oracle::is_id_in_window(std::string_view id, Step at) const {
  u32 left = plan_.dedup_window;
  for (auto each = admitted_.rbegin(); each != admitted_.rend() && left != 0; ++each) {
    const Item& item = items_[*each];
    if (item.id.empty() || item.admitted_at > at) continue;
    if (item.id == id) return true;
    --left;
  }
  return false;
}

u64 Oracle::count_waiting() const {
  if (plan_.mode == Mode::broadcast) {
    Position slowest = tail();
    for (const Peer& peer : peers_) {
      if (peer.options == nullptr || peer.detached) continue;
      const format::Group& group = queue_.group(queue_.peer(*peer.slot).group.load());
      slowest = std::min(slowest, protocol::get_next_position(queue_, group.head.load()));
    }
    return tail() - slowest;
  }
  const Position head = queue_.group(0).head.load().position();
  std::bitset<256> unrouted;
  std::bitset<256> routed;
  for (u32 index = 0; plan_.mode == Mode::dispatched && index < queue_.entry_count(); ++index) {
    const format::PendingEntry& entry = queue_.entry(index);
    const Position position = entry.position.load().position();
    if (entry.state.load().is_free() || position >= head) continue;
    (entry.routing.load() == 0 ? unrouted : routed).set(position % 256);
  }
  return tail() - head + (unrouted & ~routed).count();
}

void Oracle::on_min_position_write(Position min_position) {
  if (plan_.mode != Mode::broadcast || plan_.drop_oldest || removing_) return;
  for (const Peer& peer : peers_) {
    if (peer.options == nullptr || peer.detached) continue;
    const Position head = queue_.group(queue_.peer(*peer.slot).group.load()).head.load().position();
    require(min_position <= std::max(head, peer.min_position_at_attach),
            "the minimum consumer position passes a subscriber");
  }
}

void Oracle::on_ring_write() {
  const protocol::Slot slot{queue_, tail()};
  require(slot.is_current_lap(), "the ring is written out of order");
  require(!closed_, "an item is admitted after the close");
  ++progress_;
  if (slot.is_close_marker()) {
    require(close_requested_ ||
                (plan_.expected_producers != 0 && finished_count_ >= plan_.expected_producers),
            "the queue closes before `expected_producers` have finished");
    closed_ = true;
    return;
  }
  const format::Units record = slot.descriptor().record();
  const std::optional<format::RecordHeader> header = queue_.find_header(record);
  require(header.has_value(), "a torn item is admitted");
  const ItemId id = identify_item({queue_.payload(record), header->size});
  check_admission(id);
  items_[id].admitted_at = machine_.memory().now();
  items_[id].position = tail();
  admitted_.push_back(id);
  machine_.log("admits item {}", id);
  require(count_waiting() <= plan_.capacity, "the waiting items exceed capacity", id);
}

void Oracle::check_admission(ItemId id) {
  const Item& item = items_[id];
  require(item.admitted_at == 0, "an item is admitted twice", id);
  require(peers_[item.producer].pushing == id, "an item is admitted after its push returned", id);
  require(!item.must_discard, "the parked item of a dead producer is admitted", id);
  require(item.id.empty() || !is_id_in_window(item.id, kMaxStep), "a duplicate is admitted", id);
  if (item.parked_at == 0 || item.skipped) return;
  for (const ItemId earlier : admitted_) {
    // A loan already has its memory, so it does not wait behind a push that waits for memory.
    const Step since = items_[earlier].loaned ? item.written_at : item.parked_at;
    require(since == 0 || items_[earlier].began < since, "a later push overtakes a parked push",
            id);
  }
}

void Oracle::check_idle_buffers() {
  std::bitset<kMaxFibers> owners;
  for (u32 index = 0; index < queue_.buffer_count(); ++index) {
    const format::AllocationBuffer& buffer = queue_.buffer(index);
    if (!buffer.owner.load()) continue;
    const u32 slot = buffer.owner.load().slot();
    require(!owners[slot] && buffer.loan_count.load() == 0 &&
                buffer.extent.load().size() <= plan_.buffer_units,
            "an idle producer reserves more than one allocation buffer");
    owners.set(slot);
  }
}

bool Oracle::is_any_waiting_for_memory() const {
  for (u32 slot = 0; slot < queue_.peer_count(); ++slot) {
    if (queue_.wait_entry(slot).load().state() == WaitEntry::kWaitingForMemory) return true;
  }
  return false;
}

bool Oracle::is_duplicate_waiting_for_memory() const {
  return std::ranges::any_of(peers_, [this](const Peer& peer) {
    return peer.pushing && !peer.dead &&
           queue_.wait_entry(*peer.slot).load().state() == WaitEntry::kWaitingForMemory &&
           is_id_in_window(items_[*peer.pushing].id, kMaxStep);
  });
}

void Oracle::check_no_producer_is_blocked() {
  const Position min_position = find_min_position();
  const Position limit_position =
      protocol::apply_failure_charges(queue_, find_lossless_position() + plan_.capacity);
  format::Units max_needed = 0;
  bool all_large = true;

  for (FiberId fiber = 0; fiber < machine_.fiber_count(); ++fiber) {
    const Peer& peer = peers_[fiber];
    if (machine_.state(fiber) != Machine::State::asleep || !peer.slot) continue;
    const WaitEntry::State state = queue_.wait_entry(*peer.slot).load().state();
    if (state == WaitEntry::kWaitingForMemory) {
      max_needed = std::max(max_needed, peer.need);
      all_large &= peer.need >= format::get_max_record_units(queue_.config()) / 8;
    } else if (peer.pushing) {
      require(!closed_ && tail() >= limit_position, "a push waits although a slot is free",
              peer.pushing);
      require(machine_.has_fiber(Machine::State::paused) || !has_excess_failure_charge(),
              "a push waits for more failures than are unfinished", peer.pushing);
    }
  }
  if (max_needed == 0) return;
  if (!machine_.has_fiber(Machine::State::paused)) check_nothing_is_droppable();
  protocol::LiveExtentMap live_extents{queue_};
  live_extents.scan(protocol::LiveExtentMap::kPermanent, protocol::Access::read_only);
  const u64 permanent = live_extents.used_units();
  live_extents.scan(protocol::LiveExtentMap::kAll, protocol::Access::read_only);
  // See invariant A4 of the allocator.
  const bool anywhere =
      min_position == tail() && (all_large || live_extents.used_units() == permanent);
  const format::Units limit = anywhere ? queue_.arena_units() : plan_.spare_units;
  require(!live_extents.find(0, max_needed, limit), "a push waits although memory is free");
}

}  // namespace weir::model_checker
