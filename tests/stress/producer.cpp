#include <chrono>
#include <csignal>
#include <format>
#include <string>
#include <thread>
#include <vector>

#include "stress/peers.hpp"

namespace weir::stress {
namespace {

class ProducerDriver {
 public:
  explicit ProducerDriver(Peer& peer) : peer_(peer), cursor_(peer.log.cursors.at(peer.number)) {}

  void run() {
    if (cursor_.retry != 0) push_with_id(true);
    while (!is_ending() && !peer_.history.is_full() &&
           cursor_.next + kMaxBatchSize < DeliveryLog::kMaxItems &&
           !random_.is_one_in(streams_ ? 100000 : 5000)) {
      if (peer_.config.streaming && !streams_) {
        std::this_thread::sleep_for(std::chrono::microseconds(random_.next_below(4000)));
      }
      // After a stop, the streaming producer needs consecutive pushes to reopen the exclusive ring.
      if (!streams_ || random_.is_one_in(500)) peer_.inject_if_armed();
      try {
        push_randomly();
      } catch (const Error& error) {
        if (!is_dead_letter_error(error)) throw;
      }
    }
    if (is_ending() && peer_.config.options.expected_producers != 0) finish_once();
  }

 private:
  static constexpr std::size_t kMaxBatchSize = 16;

  [[nodiscard]] bool is_ending() const {
    return peer_.number < peer_.control.ending_producer_count;
  }

  /// The producers finish in order, so `finished_producers` shows whether a predecessor counted.
  void finish_once() {
    if (peer_.queue.info({.items = 0}).finished_producers != peer_.number) return;
    if (!random_.is_one_in(4)) peer_.injector.arm_signal(SIGKILL);
    peer_.inject_if_armed();
    std::atomic<bool>& is_in_finish = peer_.control.is_in_finish.at(peer_.number);
    is_in_finish = true;
    const bool is_last = out_.finish();
    is_in_finish = false;
    // The next producer may finish first, so only the last one's result is determined.
    if (peer_.number + 1 == kProducerCount && !is_last) {
      throw Violation("finish returned false for the last of expected_producers");
    }
  }

  [[nodiscard]] bool is_dead_letter_error(const Error& error) const {
    return peer_.config.dead_letters && std::string_view(error.what()).contains("dead letter");
  }

  void push_randomly() {
    const std::size_t choice = random_.next_below(6);
    if (choice == 0) return push_batch();
    if (choice == 1) return push_loan();
    if (choice == 2) return streams_ ? push_batch() : push_with_id(false);
    const Item item = allocate_item();
    log_outcome(item, out_.push(serialize_item(item, buffers_[0]), make_options()));
  }

  void push_batch() {
    const std::uint32_t first = cursor_.next;
    std::vector<std::span<const std::byte>> items(1 + random_.next_below(kMaxBatchSize));
    for (std::size_t index = 0; index < items.size(); ++index) {
      items[index] = serialize_item(allocate_item(), buffers_.at(index));
    }
    Pushed pushed;
    try {
      pushed = out_.push_batch(items, make_options());
    } catch (const PartialBatchError& error) {
      if (!is_dead_letter_error(error)) throw;
      pushed = {error.count(), Outcome::full};
    }
    for (std::uint32_t index = 0; index < items.size(); ++index) {
      log_outcome(make_item(first + index), index < pushed.count ? Outcome::ok : pushed.outcome);
    }
  }

  void push_loan() {
    const Item item = allocate_item();
    Result<Loan> loan = out_.loan(item.size(), {.timeout = choose_timeout()});
    if (!loan) return log_outcome(item, loan.outcome());
    item.write(loan->bytes());
    log_outcome(item, random_.is_one_in(8) ? Outcome::cancelled : loan->commit(make_options()));
  }

  /// If the process is killed in this call, its replacement retries with the same item and id.
  void push_with_id(bool retrying) {
    DeliveryLog& log = peer_.log;
    if (!retrying) {
      cursor_.id_count_before_retry = log.id_count.load();
      cursor_.retries = 0;
      cursor_.retry = allocate_item().index + 1;
    }
    const Item item = make_item(cursor_.retry - 1);
    const std::string id = item.to_string();
    PushOptions with_id = make_options();
    with_id.id = id;
    cursor_.retries += retrying ? 1 : 0;
    ++log.id_count;
    Outcome outcome = Outcome::full;
    try {
      outcome = out_.push(serialize_item(item, buffers_[0]), with_id);
    } catch (const Error& error) {
      if (!is_dead_letter_error(error)) throw;
    }
    if (!retrying) {
      log_outcome(item, outcome);
    } else {
      if (log.id_count - cursor_.id_count_before_retry + kProducerCount >=
          peer_.config.options.dedup_window) {
        log.allow_readmission(item, cursor_.retries);
      }
      if (outcome == Outcome::duplicate) peer_.events.add(Event::duplicate_push);
      // No other outcome shows whether the earlier attempt was admitted.
      if (outcome == Outcome::ok || outcome == Outcome::duplicate) log_outcome(item, Outcome::ok);
    }
    cursor_.retry = 0;
  }

  void log_outcome(Item item, Outcome outcome) {
    if (outcome == Outcome::duplicate || outcome == Outcome::closed) {
      throw Violation(std::format("push of {} returned {}", item.to_string(), to_string(outcome)));
    }
    using enum DeliveryLog::PushStatus;
    peer_.log.record_push(item, outcome == Outcome::ok ? admitted : refused);
  }

  [[nodiscard]] Item make_item(std::uint32_t index) const {
    return {static_cast<std::uint32_t>(peer_.number), index};
  }
  Item allocate_item() { return make_item(cursor_.next++); }

  static std::span<const std::byte> serialize_item(Item item, std::vector<std::byte>& buffer) {
    buffer.resize(item.size());
    item.write(buffer);
    return buffer;
  }

  Timeout choose_timeout() {
    return random_.is_one_in(8) ? std::chrono::microseconds(random_.next_below(100)) : Timeout{};
  }

  PushOptions make_options() {
    const Topology topology = peer_.config.topology;
    const std::size_t count =
        topology == Topology::partition ? peer_.config.key_count : kGroupCount;
    label_ = std::to_string(random_.next_below(count));
    const std::string_view label = label_;
    return {.timeout = choose_timeout(),
            .key = topology == Topology::partition ? label : "",
            .type = topology == Topology::scoped ? label : ""};
  }

  Peer& peer_;
  RandomGenerator& random_ = peer_.random;
  DeliveryLog::Cursor& cursor_;
  bool streams_ = peer_.config.streaming && peer_.number == 0;
  Producer out_{peer_.queue};
  std::array<std::vector<std::byte>, kMaxBatchSize> buffers_;
  std::string label_;  // The key or type that `make_options` last returned.
};

}  // namespace

void run_producer(Peer& peer) {
  ProducerDriver(peer).run();
}

}  // namespace weir::stress
