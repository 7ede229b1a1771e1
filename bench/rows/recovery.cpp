// The time from a SIGKILL until a process that the victim was blocking completes its call.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <functional>
#include <optional>

#include "workloads/single_process.hpp"

namespace bench {
namespace {

using Body = std::function<void()>;

/// One victim process and one survivor process.
class RecoveryTrial {
 public:
  explicit RecoveryTrial(const weir::Queue& queue) : queue_(queue) {}

  /// Called by the victim once it holds the resource. Never returns.
  void block_holding() const {
    state_->holding = true;
    for (;;) pause();
  }
  void start_victim(const Body& body) { victim_.emplace(body); }
  void wait_until_holding() {
    wait_until("the victim to acquire its resource",
               [&] { return victim_->try_join() || state_->holding; });
  }

  /// Called by the survivor when its call returns.
  void record_recovery() const { state_->recovery_time = Clock::now(); }
  void start_survivor(const Body& body) { survivor_.emplace(body); }

  /// Waits until `count` of the parked producers, or of the consumers, are asleep.
  template <class Peers>
  void wait_until_asleep(Peers weir::QueueInfo::* peers, std::ptrdiff_t count) const {
    wait_until("a process to sleep", [&] {
      return std::ranges::count(queue_.info({.items = 0}).*peers, true,
                                &Peers::value_type::asleep) == count;
    });
  }

  /// Kills the victim, then calls `after_kill`. Returns the recovery time in nanoseconds.
  double kill_victim(const Body& after_kill = [] {}) {
    const auto kill_time = Clock::now();
    victim_->kill();
    after_kill();
    survivor_->join();
    return nanos_between(kill_time, state_->recovery_time);
  }

 private:
  struct State {
    std::atomic<bool> holding;
    Clock::time_point recovery_time;
  };
  weir::Queue queue_;
  SharedArray<State> state_;
  std::optional<Child> victim_;
  std::optional<Child> survivor_;
};

void pop_expecting(
    const weir::Queue& queue, std::string_view text, const Body& on_receipt = [] {}) {
  weir::Consumer consumer{queue};
  auto message = consumer.pop();
  on_receipt();
  require(message->text().starts_with(text), "the delivered item is not the expected one");
  message->ack();
}

// A consumer dies holding the only item, while another sleeps in pop.
double measure_holder_kill(const weir::Queue& queue) {
  require_ok(weir::Producer{queue}.push("held"));
  RecoveryTrial trial{queue};
  trial.start_victim([&] {
    weir::Consumer consumer{queue};
    const auto message = consumer.pop();
    trial.block_holding();
  });
  trial.wait_until_holding();
  trial.start_survivor([&] { pop_expecting(queue, "held", [&] { trial.record_recovery(); }); });
  trial.wait_until_asleep(&weir::QueueInfo::consumers, 1);
  return trial.kill_victim();
}

// The first of two parked producers dies. A pop then frees one slot.
double measure_parked_producer_kill(const weir::Queue& queue) {
  require_ok(weir::Producer{queue}.push("first"));
  RecoveryTrial trial{queue};
  trial.start_victim([&] { require_ok(weir::Producer{queue}.push("dead")); });
  trial.wait_until_asleep(&weir::QueueInfo::parked, 1);
  trial.start_survivor([&] {
    weir::Producer producer{queue};
    require_ok(producer.push("alive"));
    trial.record_recovery();
  });
  trial.wait_until_asleep(&weir::QueueInfo::parked, 2);
  const double nanos = trial.kill_victim([&] { pop_expecting(queue, "first"); });
  pop_expecting(queue, "alive");
  return nanos;
}

// A producer dies with all of the memory on loan, while another is parked waiting for memory.
double measure_loan_holder_kill(const weir::Queue& queue) {
  const std::size_t size = *queue.options().max_message;
  RecoveryTrial trial{queue};
  trial.start_victim([&] {
    weir::Producer producer{queue};
    std::vector<weir::Loan> loans;
    while (auto loan = producer.try_loan(size)) loans.push_back(*std::move(loan));
    trial.block_holding();
  });
  trial.wait_until_holding();
  trial.start_survivor([&] {
    weir::Producer producer{queue};
    const auto loan = producer.loan(size);
    trial.record_recovery();
    require_ok(loan.outcome());
  });
  trial.wait_until_asleep(&weir::QueueInfo::parked, 1);
  return trial.kill_victim();
}

void add_recovery(const std::string& workload, double (*measure)(const weir::Queue&)) {
  add_row("recovery/" + workload + "/weir", [measure] {
    const TempQueue queue{{.capacity = 1}};
    return sample_rounds([&] { return measure(*queue); }, 6 * get_row_duration());
  });
}

}  // namespace

void add_recovery_rows() {
  add_recovery("holder", measure_holder_kill);
  add_recovery("parked", measure_parked_producer_kill);
  add_recovery("borrower", measure_loan_holder_kill);
}

}  // namespace bench
