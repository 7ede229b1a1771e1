#include <poll.h>

#include <algorithm>
#include <chrono>
#include <format>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "stress/peers.hpp"

namespace weir::stress {
namespace {

using std::chrono::microseconds;

class ConsumerDriver {
 public:
  explicit ConsumerDriver(Peer& peer)
      : peer_(peer),
        is_audited_(config_.is_audited(peer.number)),
        is_viewer_(config_.is_viewer(peer.number)),
        ordered_(!is_audited_ || config_.topology == Topology::partition),
        group_(config_.audited_group_count() == kGroupCount ? peer.number % kGroupCount : 0),
        ack_timeout_(is_audited_ ? config_.ack_timeout : std::nullopt),
        manual_(random_.is_one_in(4)),
        pops_batches_(!is_viewer_ || random_.is_one_in(2)),
        in_(peer.queue, make_options()),
        fd_(random_.is_one_in(5) ? in_.fd() : -1) {}

  void run() {
    Outcome outcome = Outcome::ok;
    while (outcome != Outcome::closed &&
           (config_.is_kill_exempt(peer_.number) || !random_.is_one_in(5000))) {
      peer_.inject_if_armed();
      if (manual_ && demand_ == 0) in_.ask(demand_ = 1 + random_.next_below(40));
      outcome = pop_and_handle();
      if (outcome == Outcome::closed && is_audited_ && held_.empty()) {
        peer_.history.mark_drained(group_);
      }
      if (outcome != Outcome::ok || random_.is_one_in(200)) settle_held();
    }
    settle_held();
  }

 private:
  struct HeldMessage {
    Message message;
    Attempt* attempt;  // Null unless the round has a history and this consumer is audited.
  };

  ConsumerOptions make_options() {
    ConsumerOptions result = get_group_options(config_, peer_.number);
    result.manual = manual_;
    if (!manual_) result.max_demand = random_.choose({1, 1, 4, kMaxPrefetchCount});
    if (ack_timeout_) result.ack_timeout = *ack_timeout_;
    return result;
  }

  /// Infinite, to expose a lost wake-up, unless another peer may be waiting for `held_`.
  [[nodiscard]] Timeout get_timeout() const {
    return held_.empty() ? Timeout{} : microseconds(200);
  }

  Outcome pop_and_handle() try {
    if (config_.has_history()) pop_begin_ = get_time();
    if (is_viewer_) min_tail_before_pop_ = control_.min_tail;
    if (fd_ >= 0) return pop_when_readable();
    if (pops_batches_ && random_.is_one_in(4)) return pop_batch();
    return handle_result(in_.pop({.timeout = get_timeout()}));
  } catch (const Error& error) {
    // Dead letters reach `max_held` if the inspector is stopped during an outage.
    if (error.code() != ErrorCode::limit_exceeded || !config_.dead_letters ||
        !config_.has_outages) {
      throw;
    }
    std::this_thread::sleep_for(microseconds(200));
    return Outcome::empty;
  }

  Outcome pop_when_readable() {
    pollfd event{fd_, POLLIN, 0};
    const Outcome outcome = handle_result(in_.try_pop());
    if (outcome == Outcome::empty) {
      settle_held();
      poll(&event, 1, -1);
    }
    return outcome;
  }

  Outcome pop_batch() {
    Result<Batch> batch = in_.pop_batch(1 + random_.next_below(32), {.timeout = get_timeout()});
    if (!batch) return batch.outcome();
    std::vector<Attempt*> attempts;
    for (const Message& message : *batch) {
      if (message.attempt() > 1 && batch->size() > 1) throw Violation("batched redelivery");
      attempts.push_back(receive(message));
    }
    if (ack_timeout_) delay_randomly();
    const Settlement settlement = choose_settlement(config_.has_history());
    // `Batch::ack` does not report which messages were late.
    if (settlement != Settlement::ack || ack_timeout_) {
      for (std::size_t index = 0; index < attempts.size(); ++index) {
        settle((*batch)[index], attempts[index], settlement);
      }
    } else {
      std::vector<Item> items;
      for (const Message& message : *batch) {
        items.push_back(begin_ack(message, attempts[items.size()]));
      }
      const bool is_in_time = batch->ack();
      for (std::size_t index = 0; index < items.size(); ++index) {
        end_ack(items[index], attempts[index], is_in_time);
      }
    }
    control_.is_settling.at(peer_.number) = false;
    return Outcome::ok;
  }

  Outcome handle_result(Result<Message> message) {
    if (!message) return message.outcome();
    Attempt* const attempt = receive(*message);
    if (ack_timeout_) process_with_timeout(*message, *attempt);
    if (is_viewer_) std::this_thread::sleep_for(microseconds(random_.next_below(200)));
    if (!ordered_ && held_.empty() && random_.is_one_in(50)) {
      held_.push_back({*std::move(message), attempt});
    } else {
      settle_randomly(*message, attempt);
    }
    return Outcome::ok;
  }

  Attempt* receive(const Message& message) {
    if (manual_ && demand_-- == 0) throw Violation("deliveries exceed the manual demand");
    const Item item = Item::parse(message.bytes());
    const std::string_view label =
        config_.topology == Topology::scoped ? message.type() : message.key();
    const std::size_t key = label.empty() ? 0 : std::stoul(std::string{label});
    if (!label.empty() && key % kGroupCount != peer_.number % kGroupCount) {
      throw Violation("item " + item.to_string() + " reached the wrong consumer");
    }
    peer_.log.record_sequence(item, message.sequence());
    if (config_.keep_latest != 0) check_recency(message.sequence());
    if (!is_audited_) {
      check_sequence(message.sequence());
      return nullptr;
    }
    peer_.log.record_pop(item, group_, peer_.incarnation);
    return config_.has_history() ? &record_attempt(message, key) : nullptr;
  }

  Attempt& record_attempt(const Message& message, std::size_t key) {
    Attempt attempt{};
    attempt.sequence = message.sequence();
    attempt.pop_begin = pop_begin_;
    attempt.pop_end = get_time();
    attempt.min_deadline = ack_timeout_ ? attempt.pop_begin + *ack_timeout_ : Time::max();
    attempt.max_deadline = ack_timeout_ ? attempt.pop_end + *ack_timeout_ : Time::max();
    attempt.incarnation = peer_.incarnation;
    attempt.number = message.attempt();
    attempt.group = static_cast<std::uint8_t>(group_);
    attempt.key = static_cast<std::uint8_t>(key);
    return peer_.history.add(attempt);
  }

  /// An unnamed subscriber receives no sequence twice. While a named subscription exists it
  /// inherits no items, so its sequences also increase, by 1 unless it has `keep_latest`.
  void check_sequence(std::uint64_t sequence) {
    const std::optional<std::uint64_t> last = std::exchange(last_sequence_, sequence);
    if (!last) return;
    const bool is_valid = config_.topology == Topology::unnamed ? sequence != *last
                          : is_viewer_                          ? sequence > *last
                                                                : sequence == *last + 1;
    if (!is_valid) {
      throw Violation(std::format("sequence {} was delivered after {}", sequence, *last));
    }
  }

  /// A viewer receives only items that were among the newest `keep_latest` when its pop began. A
  /// batch can leave claimed items for later pops, so a viewer that pops batches is exempt.
  void check_recency(std::uint64_t sequence) {
    if (!is_viewer_) {
      control_.min_tail = sequence + 1;
    } else if (!pops_batches_ && sequence + config_.keep_latest < min_tail_before_pop_) {
      throw Violation(std::format("sequence {} was delivered with keep_latest {} and tail {}",
                                  sequence, config_.keep_latest, min_tail_before_pop_));
    }
  }

  /// Occasionally sleeps for up to twice the `ack_timeout`.
  void delay_randomly() {
    if (random_.is_one_in(100)) std::this_thread::sleep_for(choose_duration(2 * *ack_timeout_));
  }

  void process_with_timeout(Message& message, Attempt& attempt) {
    if (random_.is_one_in(10)) {
      delay_randomly();
      peer_.inject_if_armed();
      if (attempt.extend_timeout(message, Time{1} + choose_duration(2 * *ack_timeout_))) {
        peer_.events.add(Event::timeout_extension);
      }
    }
    delay_randomly();
    // Only the even consumers have another one in their group in every topology.
    const Item item = Item::parse(message.bytes());
    if (peer_.number % kGroupCount != 0 || peer_.log.is_ack_started(item, group_)) return;
    const StuckHolder self{item, peer_.incarnation, static_cast<std::uint32_t>(peer_.number)};
    if (!control_.try_become_stuck(self)) return;
    while (control_.is_stuck(self.incarnation)) std::this_thread::sleep_for(microseconds(200));
  }

  Time choose_duration(Time limit) {
    return Time{random_.next_below(static_cast<std::size_t>(limit.count()))};
  }

  /// Sets `is_settling` before it reads `is_outage`. The caller clears it after the settlement.
  Settlement choose_settlement(bool may_fail) {
    control_.is_settling.at(peer_.number) = true;
    if (!is_audited_ || !may_fail) return Settlement::ack;
    if (control_.is_outage) return Settlement::nack;
    if (!random_.is_one_in(30)) return Settlement::ack;
    return random_.is_one_in(3) ? Settlement::release : Settlement::nack;
  }

  void settle_randomly(Message& message, Attempt* attempt) {
    settle(message, attempt, choose_settlement(true));
    control_.is_settling.at(peer_.number) = false;
  }

  void settle(Message& message, Attempt* attempt, Settlement settlement) {
    if (settlement == Settlement::ack) {
      const Item item = begin_ack(message, attempt);
      return end_ack(item, attempt, message.ack());
    }
    peer_.log.record_requeue(Item::parse(message.bytes()), group_);
    if (attempt == nullptr) {
      return settlement == Settlement::release ? message.release() : message.nack();
    }
    std::optional<Time> delay;
    if (random_.is_one_in(4)) delay = choose_duration(std::chrono::milliseconds(4));
    const bool is_retried =
        settlement == Settlement::nack && message.attempt() < *config_.options.max_attempts;
    attempt->begin_settlement(
        settlement, is_retried ? delay.value_or(get_min_backoff(message.attempt())) : Time{0});
    peer_.inject_if_armed();
    if (settlement == Settlement::release) {
      message.release();
    } else {
      delay ? message.nack(*delay) : message.nack();
      ++control_.nack_count;
    }
    attempt->end_settlement();
  }

  /// The documented delay after failed attempt `number`, with the most jitter.
  [[nodiscard]] Time get_min_backoff(std::uint32_t number) const {
    Time delay = *config_.options.backoff;
    for (; number > 1 && delay < *config_.options.max_backoff; --number) delay *= 6;
    return std::min(delay, *config_.options.max_backoff) * 85 / 100;
  }

  void settle_held() {
    for (auto& [message, attempt] : held_) settle_randomly(message, attempt);
    held_.clear();
  }

  /// Verifies the payload again, to detect memory that was reused while the message was held.
  Item begin_ack(const Message& message, Attempt* attempt) {
    const Item item = Item::parse(message.bytes());
    if (attempt != nullptr) attempt->begin_settlement(Settlement::ack);
    peer_.inject_if_armed();
    // With a history, its audit checks the order.
    if (is_audited_ && peer_.log.begin_ack(item, group_, peer_.incarnation) && ordered_ &&
        attempt == nullptr) {
      auto& latest = peer_.log.key_order.at(item.producer).at(peer_.number % kGroupCount);
      if (latest.exchange(item.index + 1) > item.index) {
        throw Violation("item " + item.to_string() + " was acked out of order for its key");
      }
    }
    return item;
  }

  void end_ack(Item item, Attempt* attempt, bool is_in_time) {
    if (!is_in_time && !ack_timeout_) throw Violation("ack returned false with no ack_timeout");
    if (attempt != nullptr) attempt->end_settlement(is_in_time);
    if (!is_in_time) return peer_.events.add(Event::late_ack);
    if (is_audited_) peer_.log.end_ack(item, group_);
  }

  Peer& peer_;
  const RoundConfig& config_ = peer_.config;
  RoundControl& control_ = peer_.control;
  RandomGenerator& random_ = peer_.random;
  bool is_audited_;
  bool is_viewer_;
  bool ordered_;
  std::size_t group_;
  std::optional<Time> ack_timeout_;
  bool manual_;
  bool pops_batches_;
  Consumer in_;
  int fd_;  // -1 unless this consumer uses poll().
  std::size_t demand_ = 0;
  std::vector<HeldMessage> held_;
  std::optional<std::uint64_t> last_sequence_;
  Time pop_begin_{0};
  std::uint64_t min_tail_before_pop_ = 0;
};

}  // namespace

ConsumerOptions get_group_options(const RoundConfig& config, std::size_t consumer) {
  const std::size_t group = consumer % kGroupCount;
  ConsumerOptions options;
  if (config.topology == Topology::partition) options.partition = group;
  if (config.topology == Topology::scoped) options.type = std::to_string(group);
  if (config.topology == Topology::named && config.is_audited(consumer)) {
    options.name = std::to_string(group);
  }
  if (config.is_viewer(consumer)) options.keep_latest = config.keep_latest;
  return options;
}

void run_consumer(Peer& peer) {
  ConsumerDriver(peer).run();
}

}  // namespace weir::stress
