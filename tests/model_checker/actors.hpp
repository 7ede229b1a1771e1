#pragma once

// The operations that a script can call. An actor calls the protocol as src/queue does, and reports
// to the oracle. It is allocated outside its fiber's stack, which a kill abandons.

#include <memory>
#include <stop_token>

#include "protocol/batch_gatherer.hpp"
#include "protocol/router.hpp"
#include "protocol/sender.hpp"
#include "protocol/settlement.hpp"
#include "simulation.hpp"

namespace weir::model_checker {

enum class Wait : std::uint8_t {
  forever,
  timed,
  never,
  until_stopped,  // Until another process calls `request_stop`.
};

class Actor {
 public:
  static std::unique_ptr<Actor> create(Simulation& simulation, const ProcessSpec& spec);
  Actor(Simulation& simulation, const ProcessSpec& spec) : simulation_(simulation), spec_(spec) {}
  Actor(const Actor&) = delete;
  Actor& operator=(const Actor&) = delete;
  virtual ~Actor() = default;

  void run_process();
  [[nodiscard]] const ProcessSpec& spec() const { return spec_; }
  [[nodiscard]] format::PeerId id() const { return id_; }
  [[nodiscard]] virtual std::string_view get_role() const { return "admin"; }
  /// Whether its liveness futex is on a robust list, so that the kernel marks it at a kill.
  [[nodiscard]] bool is_watched() const { return watched_; }

  void close();
  /// Requires a queue with no producer.
  void delete_file();
  /// These act on the dead letters at `offsets` from the first sequence, or on all if it is empty.
  void requeue(std::initializer_list<u64> offsets = {});
  void purge(std::initializer_list<u64> offsets = {});
  /// Expires overdue leases, as the liveness monitor does. It requires a peer slot.
  void expire_leases();
  /// Lets `duration` pass. It returns at once when the run is draining.
  void sleep_for(os::Time duration);
  [[nodiscard]] QueueInfo get_info() const;
  void remove_subscription(std::string_view name);
  /// Cancels every wait in mode `until_stopped`.
  void request_stop();
  /// Blocks until the script of process `spec` has ended or been killed.
  void await_process(FiberId spec) { simulation_.await_script(spec); }
  /// Ends the setup part of a `run_in_setup` script. The remainder is explored.
  void await_exploration() { simulation_.await_phase(Phase::exploring); }
  /// Sleeps until the coarse clock has advanced by one tick.
  void advance_coarse_clock();
  /// Makes the process detach when its script ends.
  void schedule_detach() { detaches_ = true; }

  [[nodiscard]] const format::Segment& queue() const { return queue_; }
  void expect(bool condition, const char* message) {
    if (!condition) machine_.fail(message);
  }
  /// Returns the number of steps executed during `call`.
  Step count_steps(const std::function<void()>& call);

 protected:
  virtual void attach() {}
  virtual void run_script() { spec_.admin(*this); }
  /// Settles held messages. Unless `detaches`, it drains the queue until the run ends.
  virtual void finish(bool /*detaches*/) {}

  static bool message_contains(const Error& error, std::string_view text) {
    return std::string_view{error.what()}.contains(text);
  }
  void attach_as(protocol::Identity identity);
  [[nodiscard]] protocol::Deadline make_deadline(Wait wait, Outcome expiry_outcome) const;
  /// Once this is true, scripts no longer nack, remove subscriptions or detach early.
  [[nodiscard]] bool is_draining() const { return simulation_.phase() >= Phase::draining; }

  Simulation& simulation_;
  Machine& machine_ = simulation_.machine;
  Oracle& oracle_ = simulation_.oracle;
  const format::Segment& queue_ = simulation_.queue;
  const ProcessSpec& spec_;
  format::PeerId id_;

 private:
  std::stop_token token_ = simulation_.stop.get_token();
  bool watched_ = false;
  bool detaches_ = false;
};

struct Push {
  u32 size = 8;
  Wait wait = Wait::forever;
  std::string_view id{};
  std::string_view key{};
};

class Producer final : public Actor {
 public:
  using Actor::Actor;
  [[nodiscard]] std::string_view get_role() const override { return "producer"; }

  void push(const Push& push = {}) { std::ignore = push_with_outcome(push); }
  Outcome push_with_outcome(const Push& push);
  void push_many(int count, const Push& each = {});
  void loan(Wait wait = Wait::forever);
  /// These act on the oldest open loan, if there is one.
  void commit(const Push& push = {});
  void cancel_loan();
  [[nodiscard]] bool has_loan() const { return !loans_.empty(); }
  /// `weir::Producer::finish`.
  void mark_finished();
  void wait_for_room();
  void wait_for_subscribers(std::size_t count);

 private:
  void attach() override;
  void run_script() override { spec_.producer(*this); }
  void finish(bool detaches) override;
  template <class Call>
  Outcome catch_exhaustion(Call call);

  std::optional<protocol::Sender> sender_;
  std::vector<protocol::LoanRecord> loans_;
};

class Consumer final : public Actor {
 public:
  using Actor::Actor;
  [[nodiscard]] std::string_view get_role() const override { return "consumer"; }

  // For a manual consumer with no demand, these call `ask(1)` first.
  bool pop(Wait wait = Wait::forever);
  bool pop_batch(std::size_t max_count, Wait wait = Wait::forever, Wait linger = Wait::never);
  /// Waits as the poll thread behind `Consumer::fd` does, until a `try_pop` succeeds.
  bool poll();
  /// Registers as a waiter, as `poll` does, but does not sleep.
  void watch();
  void ask(std::size_t count);

  // These act on the oldest message held. They return false if there is none, or it has expired.
  bool settle(Settlement settlement, std::optional<os::Time> delay = {});
  bool ack() { return settle(Settlement::ack); }
  bool nack(std::optional<os::Time> delay = {}) { return settle(Settlement::nack, delay); }
  bool extend_timeout();
  /// Nacks in a second thread while this thread retires the consumer. Must end the script.
  void nack_during_detach();
  /// Acks every held message, with one wake-up check as in a batch ack.
  void ack_all();
  /// Destroys the handle while messages are held. The script may then only settle them.
  void begin_draining();
  /// The length of its group's failure streak.
  [[nodiscard]] u32 get_failure_count();
  /// Pops and acks until the queue is closed or the run ends.
  void drain();
  [[nodiscard]] bool is_holding() const { return !held_.empty(); }

 private:
  void attach() override;
  void run_script() override { spec_.consumer(*this); }
  void finish(bool detaches) override;
  template <class Call>
  Outcome await_item(Call call);
  [[nodiscard]] os::Time get_ack_timeout() const {
    return protocol::get_ack_timeout(spec_.options);
  }
  [[nodiscard]] bool has_ack_timeout() const { return get_ack_timeout() != os::Time{0}; }
  void await_readable();
  Outcome fetch(protocol::Deadline& deadline);
  void receive(const protocol::Delivery& delivery, std::size_t batch_size);

  protocol::DeliveryCursor cursor_;
  std::optional<protocol::Receiver> receiver_;
  std::optional<protocol::BatchGatherer> gatherer_;
  std::vector<protocol::Delivery> held_;
  std::optional<VectorClock> thread_ended_;
  std::size_t demand_ = 0;
  bool is_handle_destroyed_ = false;
  Outcome last_ = Outcome::ok;
};

class Dispatcher final : public Actor, policy::Outbox {
 public:
  using Actor::Actor;
  [[nodiscard]] std::string_view get_role() const override { return "dispatcher"; }

  /// Routes until the queue is closed and drained, or for `rounds` rounds.
  void run(int rounds = -1);

 private:
  void attach() override;
  void run_script() override { spec_.dispatcher(*this); }
  void finish(bool detaches) override;
  void route(int rounds);
  void subscribe(const policy::Subscriber& consumer);
  /// As in src/dispatch/dispatcher.cpp. No scenario makes enough copies to exhaust the entries.
  bool update_copy_budget(const protocol::DispatchEvents& events);
  void run_policy(const protocol::DispatchEvents& events);

  std::optional<protocol::Router> router_;
  std::unique_ptr<policy::Policy> policy_;
  bool is_rejected_ = false;         // Its key order conflicts with unsettled items.
  std::bitset<kMaxFibers> refused_;  // By slot.
};

/// After every peer has detached: checks that all slots, entries, memory and capacity are free.
void check_for_leaks(Simulation& simulation);

}  // namespace weir::model_checker
