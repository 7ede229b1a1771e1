#include "stress/round.hpp"

#include <algorithm>
#include <csignal>
#include <format>
#include <optional>
#include <thread>
#include <vector>

#include "stress/leak_checks.hpp"
#include "stress/peers.hpp"
#include "support/child.hpp"
#include "support/shared.hpp"
#include "support/temp_directory.hpp"
#include "support/wait.hpp"

namespace weir::stress {
namespace {

using test::Child;

std::string describe_queue(const QueueInfo& info) {
  std::string text = std::format(
      "\ncapacity {}, depth {}, requeued {}, held {}, dead {}, bytes {} of {}, pushed {}, "
      "retrying {}, blocked {}, failure_charge {}, closed {}",
      info.capacity, info.depth, info.returned, info.held, info.dead_letters, info.used_bytes,
      info.memory, info.pushed, info.retrying, info.blocked, info.failure_charge, info.closed);
  const auto add = [&](const char* labels, const PeerInfo& peer, const auto&... values) {
    text += std::format("\npid {} in state {}: {} {}", peer.pid, test::get_process_state(peer.pid),
                        labels, std::tuple{values...});
  };
  for (const auto& peer : info.parked)
    add("needs_memory, size", peer, peer.needs_memory, peer.item.size);
  for (const auto& peer : info.producers) add("reserved_bytes", peer, peer.reserved_bytes);
  for (const auto& peer : info.consumers)
    add("demand, held, lag, late, evicted, asleep", peer, peer.demand, peer.held, peer.lag,
        peer.late, peer.evicted, peer.asleep);
  for (const auto& peer : info.dispatchers) add("active, asleep", peer, peer.active, peer.asleep);
  for (const ItemInfo& item : info.items) {
    text += std::format("\nwaiting: sequence {}, key {:?}, attempts {}, blocked {}, delayed {}",
                        item.sequence, item.key, item.attempts, item.blocked,
                        item.retry_in.has_value());
  }
  return text;
}

class Round {
 public:
  Round(Scenario scenario, std::uint64_t seed) : random_(seed), config_(scenario, seed, random_) {}

  void run(EventCounts& totals) {
    start();
    // A queue closes only once, so that scenario needs more rounds.
    const std::uint64_t kill_count = has_expected_producers() ? 25 : 100;
    for (std::size_t tick = 1; events_.get(Event::kill) < kill_count && !is_log_full(); ++tick) {
      std::this_thread::sleep_for(std::chrono::microseconds(random_.next_below(1000)));
      reap_and_restart();
      const bool targets_stream = config_.streaming && random_.is_one_in(8);
      inject_fault(slots_[targets_stream ? slots_.size() - kProducerCount
                                         : random_.next_below(slots_.size())]);
      // Recovery from the next kill could hide a deadlock, so check for progress without faults.
      if (tick % kProgressCheckInterval == 0) require_progress();
      if (config_.has_outages && tick >= kFeatureCheckTick &&
          random_.is_one_in(control_.is_outage ? 6 : 20)) {
        control_.is_outage = !control_.is_outage;
      }
      if (tick == kFeatureCheckTick - 1) check_features();
    }
    finish();
    totals.add_all(events_);
  }

 private:
  static constexpr std::size_t kProgressCheckInterval = 40;
  /// Random outages start at this tick. A streak omits the retries of an earlier one.
  static constexpr std::size_t kFeatureCheckTick = 20;
  static constexpr std::chrono::seconds kHangTimeout{10};
  static constexpr std::size_t kDrainStep = 100;  // The decrease in items that counts as progress.

  /// A role, and the process that currently runs it.
  struct ProcessSlot {
    void (*role)(Peer&);
    std::size_t number;
    FaultInjector* injector;
    IncarnationId incarnation = 0;
    bool is_killed = false;
    std::optional<Child> child{};
  };

  struct SharedState {
    RoundControl control;
    EventCounts events;
    std::array<FaultInjector, kProducerCount + kConsumerCount + 3> injectors;  // One for each slot.
  };

  void start() {
    const auto add = [&](void (*role)(Peer&), std::size_t count) {
      for (std::size_t number = 0; number < count; ++number) {
        slots_.push_back({role, number, &shared_->injectors.at(slots_.size())});
        start_process(slots_.back());
      }
    };
    add(run_consumer, kConsumerCount);
    wait_or_fail("the consumers to attach",
                 [&] { return queue_.info().consumers.size() == kConsumerCount; });
    add(run_dispatcher, config_.is_dispatched() ? 1 + random_.next_below(2) : 0);
    add(run_inspector, 1);
    add(run_producer, kProducerCount);
  }

  void start_process(ProcessSlot& slot) {
    slot.incarnation = ++last_incarnation_;
    slot.is_killed = false;
    slot.injector->arm_signal(0);
    slot.injector->is_kill_injected = false;
    const RandomGenerator random{random_.next_seed()};
    slot.child = Child::fork([&] {
      Peer peer{config_,  queue_,         *log_,       *history_,        events_,
                control_, *slot.injector, slot.number, slot.incarnation, random};
      slot.role(peer);
    });
  }

  /// Reaps the processes that have exited, and restarts those whose role is still needed.
  void reap_and_restart() {
    for (ProcessSlot& slot : slots_) {
      if (!slot.child || slot.child->running()) continue;
      const int status = slot.child->wait();
      const bool is_injected = slot.injector->is_kill_injected;
      const bool killed = status == 128 + SIGKILL && (slot.is_killed || is_injected);
      if (!killed && status != 0) fail("a peer exited with status " + std::to_string(status));
      if (killed) events_.add(Event::kill);
      if (killed && is_injected) events_.add(Event::busy_kill);
      if (killed && slot.role == run_dispatcher) events_.add(Event::dispatcher_kill);
      if (slot.role == run_consumer) control_.is_settling.at(slot.number) = false;
      if (slot.role == run_producer && control_.is_in_finish.at(slot.number).exchange(false)) {
        events_.add(Event::finish_kill);
      }
      slot.child.reset();
      slot.is_killed = false;
      if (is_role_needed(slot, killed)) start_process(slot);
    }
  }

  [[nodiscard]] bool has_expected_producers() const {
    return config_.options.expected_producers != 0;
  }

  [[nodiscard]] bool is_role_needed(const ProcessSlot& slot, bool was_killed) const {
    if (slot.role == run_inspector) return !queue_.closed();
    if (slot.role != run_producer) return !is_drained_ || !queue_.closed();
    // A producer is not replaced once it is counted, so recovery alone must close the queue.
    if (has_expected_producers()) return get_summary().finished_producers <= slot.number;
    // The replacement of a killed producer may have a push to retry.
    return was_killed || slot.number >= control_.ending_producer_count;
  }

  [[nodiscard]] QueueInfo get_summary() const { return queue_.info({.items = 0}); }

  void inject_fault(ProcessSlot& slot) {
    if (!slot.child) return;
    const std::size_t choice = random_.next_below(10);
    if (choice == 0) {
      events_.add(Event::stop);
      if (!slot.is_killed && random_.is_one_in(2)) return slot.injector->arm_signal(SIGSTOP);
      return slot.child->signal(SIGSTOP);
    }
    if (choice == 1) return resume_all();
    if (slot.role == run_consumer && config_.is_kill_exempt(slot.number))
      return slot.child->resume();
    log_->mark_killed(slot.incarnation);
    history_->mark_killed(slot.incarnation);
    if (!std::exchange(slot.is_killed, true) && choice < 8)
      return slot.injector->arm_signal(SIGKILL);
    slot.child->signal(SIGKILL);
  }

  void resume_all() {
    for (const ProcessSlot& slot : slots_) {
      if (slot.child && &slot != stopped_slot_) slot.child->resume();
    }
  }

  /// Whether all other peers must make progress while this one is stopped.
  [[nodiscard]] bool is_safe_to_stop(const ProcessSlot& slot) const {
    if (!config_.has_ample_memory || slot.is_killed) return false;
    if (slot.role == run_inspector) return !config_.dead_letters;
    return slot.role == run_producer ||
           (slot.role == run_consumer &&
            (config_.options.mode == Mode::shared || config_.is_viewer(slot.number)));
  }

  /// Keeps `slot` stopped until `stopped_slot_` is reset.
  void stop_process(const ProcessSlot& slot) {
    stopped_slot_ = &slot;
    slot.child->stop();
    events_.add(Event::stop);
  }

  /// With no new fault and at most one peer stopped, every running producer must admit items.
  void require_progress() {
    control_.is_outage = false;
    const ProcessSlot& candidate = slots_[random_.next_below(slots_.size())];
    if (is_safe_to_stop(candidate)) stop_process(candidate);
    for (const ProcessSlot& slot : slots_) {
      if (slot.role != run_producer || &slot == stopped_slot_) continue;
      const auto& admitted = log_->cursors.at(slot.number).admitted;
      const std::uint64_t target_count = admitted + 2;
      wait_or_fail(stopped_slot_ != nullptr ? "progress with a stopped peer" : "progress",
                   [&] { return admitted >= target_count || is_log_full(); });
    }
    stopped_slot_ = nullptr;
  }

  /// The checks that need a period with no new fault.
  void check_features() {
    if (config_.ack_timeout) require_stuck_holder_takeover();
    if (config_.keep_latest != 0) require_overflow_of_stopped_viewer();
    // A dead letter leaves the failure streak, and `drop_oldest` never parks. A streak needs two
    // keys that were not yet failing.
    if (config_.has_outages && !config_.dead_letters && config_.is_lossless(0) &&
        (config_.topology != Topology::partition || config_.key_count > kGroupCount)) {
      require_back_pressure();
    }
  }

  /// Another consumer must reach the ack of an item whose holder is alive but never settles it.
  void require_stuck_holder_takeover() {
    if (!config_.is_lossless(0)) return;  // The item could be dropped instead.
    control_.request_stuck_holder();
    std::optional<StuckHolder> holder;
    wait_or_fail("a delivery to hold",
                 [&] { return (holder = control_.find_stuck_holder()) || is_log_full(); });
    if (holder) {
      const ProcessSlot& slot = slots_.at(holder->consumer);
      const auto is_alive = [&] {
        return slot.incarnation == holder->incarnation && !slot.is_killed;
      };
      if (is_alive() && random_.is_one_in(2)) stop_process(slot);
      wait_or_fail("the takeover of item " + holder->item.to_string() + " from a stuck consumer",
                   [&] { return log_->is_ack_started(holder->item, 0); });
      if (is_alive()) events_.add(Event::stuck_holder_takeover);
    }
    stopped_slot_ = nullptr;
    control_.release_stuck_holder();
  }

  /// A stopped `keep_latest` consumer must not park a producer, even once the ring has wrapped.
  void require_overflow_of_stopped_viewer() {
    const ProcessSlot& viewer = slots_.at(random_.choose({1, 3}));
    if (!is_safe_to_stop(viewer)) return;
    stop_process(viewer);
    const std::uint64_t target_count = get_summary().pushed + *config_.options.capacity + 1;
    for (std::uint64_t count = 0; count < target_count && !is_log_full();) {
      const std::uint64_t previous_count = count;
      wait_or_fail("pushes past a stopped keep_latest consumer", [&] {
        return (count = get_summary().pushed) > previous_count || is_log_full();
      });
      if (count >= target_count) events_.add(Event::stopped_viewer_overflow);
    }
    stopped_slot_ = nullptr;
  }

  /// While every attempt fails, the producers must park within about one `capacity` of pushes.
  void require_back_pressure() {
    control_.is_outage = true;
    for (const std::atomic<bool>& is_settling : control_.is_settling) {
      // It may be set again, but then for a nack.
      wait_or_fail("the acks in progress to end", [&] { return !is_settling; });
    }
    // The streak omits prefetched items, and those whose first holder has a kill armed.
    constexpr std::size_t kMaxUncountedItems = 3 * kConsumerCount * kMaxPrefetchCount;
    constexpr std::uint64_t kStableNackCount = 20;
    std::uint64_t pushed = get_summary().pushed;
    const std::uint64_t max_pushed = pushed + *config_.options.capacity + kMaxUncountedItems;
    std::uint64_t nack_count = control_.nack_count;
    wait_or_fail("the producers to park during an outage", [&] {
      const QueueInfo info = get_summary();
      if (info.pushed > max_pushed) {
        fail(std::format("an outage admitted items up to {}, but the limit is {}", info.pushed,
                         max_pushed));
      }
      if (std::exchange(pushed, info.pushed) != info.pushed) nack_count = control_.nack_count;
      if (info.parked.empty() || control_.nack_count < nack_count + kStableNackCount) {
        return is_log_full();
      }
      if (info.failure_charge != 0) events_.add(Event::outage_park);
      return true;
    });
    control_.is_outage = false;
  }

  [[nodiscard]] bool is_log_full() const {
    return history_->is_full() || std::ranges::any_of(log_->cursors, [](const auto& cursor) {
             return cursor.next > DeliveryLog::kMaxItems / 10 * 9;
           });
  }

  /// Ends the producers in order. The queue must close after the last one, and not before.
  void finish_expected_producers() {
    for (std::size_t count = 1; count <= kProducerCount; ++count) {
      if (queue_.closed()) fail(std::format("the queue closed after {} producers", count - 1));
      control_.ending_producer_count = count;
      wait_or_fail(std::format("finished_producers to be {}", count),
                   [&] { return get_summary().finished_producers == count; });
    }
    wait_or_fail("expected_producers to close the queue", [&] { return queue_.closed(); });
    events_.add(Event::automatic_close);
  }

  void finish() {
    control_.is_outage = false;
    if (has_expected_producers()) finish_expected_producers();
    control_.ending_producer_count = kProducerCount;
    for (const ProcessSlot& slot : slots_) {
      if (slot.is_killed) slot.child->signal(SIGKILL);
    }
    wait_or_fail("the producers to finish", [&] {
      return std::ranges::none_of(slots_, [](const ProcessSlot& slot) {
        return slot.child && (slot.role == run_producer || slot.is_killed);
      });
    });
    wait_for_drain();
    is_drained_ = true;
    if (!has_expected_producers()) {
      run_in_child("memory or capacity has leaked", [&] {
        check_memory_is_free(queue_, kHangTimeout);
        check_capacity_is_free(queue_, kHangTimeout);
      });
      queue_.close();
    }
    wait_or_fail("all peers to exit after close", [&] {
      return std::ranges::none_of(slots_, [](const auto& slot) { return slot.child.has_value(); });
    });
    run_in_child("a peer slot has leaked", [&] { check_peer_slots_are_free(queue_); });

    const QueueInfo info = queue_.info();
    if (info.depth + info.held + info.dead_letters + info.used_bytes + info.parked.size() +
            info.failure_charge !=
        0) {
      fail("the drained queue is not empty");
    }
    check_tables_are_free(info.path);
    log_->audit(config_, info);
    if (config_.has_history()) history_->audit(config_, info, events_);
    events_.add(Event::item, info.pushed);
    events_.add(Event::drop, info.dropped);
    events_.add(Event::takeover, log_->takeover_count);
  }

  /// The timeout applies to each `kDrainStep` items, because the backlog may be long.
  void wait_for_drain() {
    // `info()` is not an atomic snapshot, so require several consecutive empty ones.
    constexpr int kEmptySnapshotCount = 3;
    int empty_count = 0;
    for (std::size_t min_remaining = SIZE_MAX; empty_count < kEmptySnapshotCount;) {
      wait_or_fail("the queue to drain", [&] {
        const QueueInfo info = queue_.info();
        const std::size_t remaining = info.depth + info.held + info.dead_letters;
        empty_count = remaining == 0 ? empty_count + 1 : 0;
        const bool shrank = remaining + kDrainStep <= min_remaining;
        if (shrank) min_remaining = remaining;
        return shrank || empty_count == kEmptySnapshotCount;
      });
    }
  }

  /// Keeps the library's thread out of the supervisor, so that its forks stay cheap.
  void run_in_child(const char* failure, const std::function<void()>& body) const {
    if (Child::fork(body).wait() != 0) fail(failure);
  }

  void wait_or_fail(const std::string& description, const std::function<bool()>& predicate) {
    const auto poll = [&] {
      reap_and_restart();
      resume_all();
      return predicate();
    };
    if (!test::wait_until(poll, kHangTimeout)) fail("timed out waiting for " + description);
  }

  [[noreturn]] void fail(const std::string& description) const {
    throw Violation(description + describe_queue(queue_.info()));
  }

  test::TempDirectory directory_;
  RandomGenerator random_;
  RoundConfig config_;
  Queue queue_ = Queue::create("stress", config_.options);
  test::Shared<DeliveryLog> log_;
  test::Shared<AttemptHistory> history_;
  test::Shared<SharedState> shared_;
  RoundControl& control_ = shared_->control;
  EventCounts& events_ = shared_->events;
  std::vector<ProcessSlot> slots_;
  const ProcessSlot* stopped_slot_ = nullptr;
  IncarnationId last_incarnation_ = 0;
  bool is_drained_ = false;
};

}  // namespace

void run_round(Scenario scenario, std::uint64_t seed, EventCounts& totals) {
  Round(scenario, seed).run(totals);
}

}  // namespace weir::stress
