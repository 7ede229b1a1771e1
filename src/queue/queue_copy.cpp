// No other thread can reach either queue, so the memory orders here do not matter.

#include "queue/queue_copy.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "protocol/ids.hpp"
#include "protocol/peer_table.hpp"
#include "protocol/ring_claimer.hpp"
#include "protocol/subscriptions.hpp"
#include "protocol/wait_queue.hpp"

namespace weir::protocol {
namespace {

class QueueCopier {
 public:
  QueueCopier(const Segment& source, const Segment& target) : source_(source), target_(target) {}

  Position run() {
    recover(source_, RecoveryScope::all);
    if (source_.mode() == Mode::broadcast) clear_vacant_subscriptions(source_);
    tail_ = acquire_tail(source_);
    min_position_ = advance_min_position(source_);
    first_unclaimed_ = find_oldest_position(source_);
    items_end_ = tail_.position - (tail_.closed ? 1 : 0);
    if (min_position_ > first_unclaimed_ || first_unclaimed_ > items_end_) {
      source_.throw_corrupted("a head is past the tail");
    }
    check_fits("capacity", items_end_ - min_position_, target_.config().capacity);
    for_each_entry(source_, [this](u32 index, EntryState) { entry_indexes_.push_back(index); });

    copy_records();
    copy_ring();
    copy_entries(copy_groups());
    copy_ids();
    copy_counters();
    close_if_producers_finished(target_);
    return items_end_;
  }

 private:
  static constexpr u32 kNoGroup = ~u32{0};

  void check_fits(std::string_view option, u64 required, u64 available) const {
    if (required <= available) return;
    source_.throw_error(ErrorCode::no_space,
                        "its content needs a {} of at least {}; raise that, or consume some items "
                        "first",
                        option, required);
  }

  [[nodiscard]] Units get_ring_record(Position position) const {
    const Slot slot{source_, position};
    if (!slot.has_item()) source_.throw_corrupted("an item is missing from the ring");
    return slot.descriptor().record();
  }

  /// Packs the records in their original order, which never needs more memory than they had.
  void copy_records() {
    for (Position position = first_unclaimed_; position < items_end_; ++position) {
      source_records_.push_back(get_ring_record(position));
    }
    for (const u32 index : entry_indexes_) {
      source_records_.push_back(source_.entry(index).record_ref.load().record);
    }
    std::ranges::sort(source_records_);
    source_records_.erase(std::ranges::unique(source_records_).begin(), source_records_.end());

    u64 end = 0;
    u64 max_size = 0;
    for (const Units record : source_records_) {
      if (end > source_.arena_units()) source_.throw_corrupted("records overlap");
      const RecordHeader header = source_.header(record);
      target_records_.push_back(header.align(static_cast<Units>(end)));
      end = u64{target_records_.back()} + header.units();
      max_size = std::max<u64>(max_size, header.size);
    }
    check_fits("max_message", max_size, target_.config().max_message);
    check_fits("memory", end * kUnit, u64{target_.arena_units()} * kUnit);
    for (std::size_t i = 0; i < source_records_.size(); ++i) {
      const RecordHeader header = source_.header(source_records_[i]);
      std::byte* const payload = target_.payload(target_records_[i]);
      std::memcpy(payload, source_.payload(source_records_[i]),
                  header.units() * kUnit - RecordHeader::kSize);
      write_header(payload, target_records_[i], header);
    }
  }

  [[nodiscard]] Units map_record(Units record) const {
    const auto found = std::ranges::lower_bound(source_records_, record);
    return target_records_[static_cast<std::size_t>(found - source_records_.begin())];
  }

  void copy_ring() const {
    // `find_tail` expects the slot before the lowest head to be filled, though nothing reads its
    // item.
    const Position begin = std::max(min_position_, source_.config().first_sequence + 1) - 1;
    for (Position position = begin; position < items_end_; ++position) {
      const Units record = position < first_unclaimed_ ? 0 : map_record(get_ring_record(position));
      Slot{target_, position}.try_fill(Descriptor::make(record, 0));
    }
    if (tail_.closed) Slot{target_, items_end_}.try_fill({Descriptor::kClose});
    target_.control().min_consumer_position.store(MinConsumerPosition::make(min_position_, 0));
  }

  /// Returns the new index of each group.
  [[nodiscard]] std::vector<u32> copy_groups() const {
    std::vector<u32> indexes(source_.group_count(), kNoGroup);
    const bool broadcast = source_.mode() == Mode::broadcast;
    u32 count = 0;
    for (u32 index = 0; index < (broadcast ? source_.group_high_water() : 1); ++index) {
      if (!broadcast || source_.group(index).subscription_state.load() != SubscriptionState{}) {
        indexes[index] = count++;
      }
    }
    check_fits("max_peers", std::max(count, 1U) - 1, target_.group_count() - 1);
    for (u32 index = 0; index < indexes.size(); ++index) {
      if (indexes[index] == kNoGroup) continue;
      const Group& from = source_.group(index);
      Group& to = target_.group(indexes[index]);
      to.head.store(GroupHead::make(from.head.load().position(), GroupHead::kNoClaimer));
      to.dropped_count.store(from.dropped_count.load());
      to.subscription_state.store(from.subscription_state.load());
      to.name.store(from.name.load());
      to.keep_latest.store(from.keep_latest.load());
      to.failure_streak.store(from.failure_streak.load());
    }
    raise_high_water(target_.control().group_high_water, count);
    return indexes;
  }

  void copy_entries(const std::vector<u32>& group_indexes) const {
    // The table has spare entries beyond `max_held`, which an unchanged queue may be using.
    if (entry_indexes_.size() > target_.entry_count())
      check_fits("max_held", entry_indexes_.size(), 0);
    u32 count = 0;
    for (const u32 index : entry_indexes_) {
      const PendingEntry& from = source_.entry(index);
      PendingEntry& to = target_.entry(count);
      const EntryPosition position = from.position.load();
      // An orphaned dead letter's group no longer exists.
      const u32 group =
          position.group() < group_indexes.size() ? group_indexes[position.group()] : 0;
      const RecordRef record_ref = from.record_ref.load();
      to.position.store(EntryPosition::make(position.position(), group == kNoGroup ? 0 : group));
      to.record_ref.store({map_record(record_ref.record), record_ref.claim_time});
      to.routing.store(from.routing.load());
      to.state.store(from.state.load());
      target_.retry_time(count).store(source_.retry_time(index).load());
      target_.block(count / target_.block_entries()).version.store(1);
      target_.control().block_high_water.store(count++ / target_.block_entries() + 1);
    }
  }

  void copy_ids() const {
    const u64 count = source_.control().id_count.load();
    const u64 window = std::min(source_.config().dedup_window, target_.config().dedup_window);
    for (u64 number = count - std::min(count, window); number < count; ++number) {
      const IdEntry& entry = source_.id_entry(number);
      index_id(target_, entry.next_position.load() - 1, 0,
               IdHash{entry.low.load() - number, entry.high.load() - number});
    }
  }

  void copy_counters() const {
    const Control& from = source_.control();
    Control& to = target_.control();
    for (const auto member : {&Control::round, &Control::dropped_count, &Control::generation_count,
                              &Control::expired_count, &Control::finished_producer_count}) {
      (to.*member).store((from.*member).load());
    }
    to.key_order.store(from.key_order.load());
  }

  const Segment& source_;
  const Segment& target_;
  Tail tail_{};
  Position min_position_ = 0;     // The lowest that counts against the capacity.
  Position first_unclaimed_ = 0;  // It is higher only by the items that a dispatcher had claimed.
  Position items_end_ = 0;
  std::vector<u32> entry_indexes_;
  std::vector<Units> source_records_;  // Sorted.
  std::vector<Units> target_records_;  // The new offset of each.
};

}  // namespace
}  // namespace weir::protocol

weir::format::Position weir::detail::copy_queue(const format::Segment& source,
                                                const format::Segment& target) {
  return protocol::QueueCopier{source, target}.run();
}
