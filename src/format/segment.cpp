#include "format/segment.hpp"

#include <cstring>
#include <utility>

namespace weir::format {

Segment::Segment(std::string name, const Config& config, std::byte* base,
                 const os::LivenessProbe& probe)
    : config_(config), base_(base), liveness_probe_(probe), name_(std::move(name)) {
  const Regions regions{config_};
  const auto locate = [base]<class T>(T*& pointer, std::size_t offset) {
    pointer = reinterpret_cast<T*>(base + offset);
  };
  locate(control_, regions.control);
  locate(peer_table_, regions.peer_table);
  locate(wait_queue_, regions.wait_queue);
  locate(peers_, regions.peers);
  locate(groups_, regions.groups);
  locate(buffers_, regions.buffers);
  locate(blocks_, regions.blocks);
  locate(inboxes_, regions.inboxes);
  locate(inbox_slots_, regions.inbox_slots);
  locate(id_log_, regions.id_log);
  locate(id_buckets_, regions.id_buckets);
  locate(ring_, regions.ring);
  locate(exclusive_ring_, regions.exclusive_ring);
  locate(entries_, regions.entries);
  locate(retry_times_, regions.retry_times);
  locate(leases_, regions.leases);
  group_size_ = regions.group_size;
  records_ = {base + regions.arena, arena_units(), arena_units() - get_max_record_units(config_),
              static_cast<u32>(config_.max_message)};
  ring_mask_ = config_.ring_slots - 1;
  id_mask_ = regions.id_count - 1;
  group_count_ = static_cast<u32>(regions.group_count);
  update_coarse_clock();
}

void Segment::initialize() const {
  std::memcpy(base_, &config_, sizeof config_);
  control().min_consumer_position.store(MinConsumerPosition::make(config_.first_sequence, 0),
                                        os::kRelaxed);
  control().group_high_water.store(1, os::kRelaxed);
  group(0).head.store(GroupHead::make(config_.first_sequence, GroupHead::kNoClaimer), os::kRelaxed);
  if (mode() == Mode::broadcast) {
    group(0).subscription_state.store(SubscriptionState::make(SubscriptionState::kVacant, {}),
                                      os::kRelaxed);
  }
}

void Segment::throw_corrupted(std::string_view what) const {
  throw_error(ErrorCode::corrupted,
              "the shared memory is corrupted: {}; remove the queue and create it again", what);
}

u32 Segment::update_coarse_clock() const {
  const auto ticks = static_cast<u32>(os::now() / Tick{1});
  clock_.store(ticks, std::memory_order_relaxed);
  return ticks;
}

}  // namespace weir::format
