#include "stress/delivery_log.hpp"

#include <format>
#include <string>

namespace weir::stress {
namespace {

[[noreturn]] void fail(Item item, const std::string& description) {
  throw Violation("item " + item.to_string() + ' ' + description);
}

}  // namespace

void DeliveryLog::record_push(Item item, PushStatus status) {
  get_entry(item).status = status;
  if (status == PushStatus::admitted) ++cursors.at(item.producer).admitted;
}

void DeliveryLog::allow_readmission(Item item, std::uint64_t retries) {
  readmission_limit_ += retries;
  get_entry(item).is_readmissible = true;
}

void DeliveryLog::record_sequence(Item item, std::uint64_t sequence) {
  const std::uint64_t previous = std::atomic_ref(get_entry(item).sequence).exchange(sequence + 1);
  if (previous != 0 && previous != sequence + 1)
    std::atomic_ref(get_entry(item).is_admitted_twice).store(true);
}

void DeliveryLog::record_pop(Item item, std::size_t group, IncarnationId incarnation) {
  const std::uint32_t previous = get_group_state(item, group).exchange(incarnation);
  if (previous == kUnheld) return;
  if (previous != kAcked && std::atomic_ref(killed_.at(previous % kMaxIncarnations)).load()) {
    ++takeover_count;
  } else {
    std::atomic_ref(get_entry(item).is_duplicated).store(true);
  }
}

void DeliveryLog::record_requeue(Item item, std::size_t group) {
  get_group_state(item, group).store(kUnheld);
}

bool DeliveryLog::begin_ack(Item item, std::size_t group, IncarnationId incarnation) {
  get_group_state(item, group).store(kAcking + incarnation);
  return !std::atomic_ref(get_entry(item).is_ack_started.at(group)).exchange(true);
}

void DeliveryLog::end_ack(Item item, std::size_t group) {
  get_group_state(item, group).store(kAcked);
}

void DeliveryLog::audit(const RoundConfig& config, const QueueInfo& info) const {
  const std::size_t group_count = config.audited_group_count();
  const bool lossless = config.options.overflow == Overflow::park && group_count > 0;
  std::uint64_t delivered_count = 0;
  for (std::uint32_t producer = 0; producer < kProducerCount; ++producer) {
    std::uint64_t latest = 0;
    for (Item item{producer, 0}; item.index < cursors.at(producer).next; ++item.index) {
      const Entry& logged = entries_.at(producer).at(item.index);
      if (logged.sequence == 0) {
        if (logged.status == PushStatus::admitted && lossless) fail(item, "was lost");
        continue;
      }
      ++delivered_count;
      if (logged.is_readmissible) continue;
      if (logged.status == PushStatus::refused) fail(item, "was refused but delivered");
      if (logged.is_admitted_twice) fail(item, "was admitted twice");
      // With an `ack_timeout`, holders overlap, so only `AttemptHistory` can order their records.
      if (logged.is_duplicated && !config.ack_timeout)
        fail(item, "was redelivered without a nack or a crash");
      if (logged.sequence <= latest) fail(item, "was admitted out of order");
      latest = logged.sequence;
      for (std::size_t group = 0; group < group_count; ++group) {
        if (logged.group_states.at(group) < kAcked && !config.ack_timeout &&
            config.is_lossless(group)) {
          fail(item, "was removed without an ack");
        }
      }
    }
  }
  // `info.pushed` includes items whose producer was killed before the push returned. The drops are
  // audited by `AttemptHistory`.
  if (group_count > 0 && (info.pushed < delivered_count ||
                          (lossless && info.pushed > delivered_count + readmission_limit_))) {
    throw Violation(
        std::format("{} items were admitted, but {} were delivered", info.pushed, delivered_count));
  }
}

}  // namespace weir::stress
