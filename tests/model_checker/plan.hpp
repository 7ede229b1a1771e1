#pragma once

// The description of a scenario: a small queue, and the script of each process.

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "os/host.hpp"
#include "schedule.hpp"
#include "weir/options.hpp"

namespace weir::model_checker {

class Actor;
class Producer;
class Consumer;
class Dispatcher;

inline constexpr u32 kPartitions = 2;

// Values of `Plan::backoff` and `ConsumerOptions::ack_timeout`. The short ones are within
// `kShortTimeout`. The long delay is below the recheck interval, and the long ack timeout never
// passes.
inline constexpr os::Time kShortDelay = std::chrono::milliseconds{1};
inline constexpr os::Time kLongDelay = std::chrono::milliseconds{100};
inline constexpr os::Time kShortAckTimeout = std::chrono::milliseconds{3};
inline constexpr os::Time kLongAckTimeout = std::chrono::hours{10};

enum class Routing : std::uint8_t { demand, broadcast, partition };

enum class Start : std::uint8_t {
  setup,     // The whole script runs before exploration begins.
  attached,  // Only the attach runs before exploration begins.
  late,      // The attach is explored too.
};

/// One process. After its script it stays attached and idle, unless it calls `schedule_detach`.
struct ProcessSpec {
  ProcessSpec& run_in_setup() { return set_start(Start::setup); }
  ProcessSpec& attach_late() { return set_start(Start::late); }
  /// Starts it after the script of process `spec`, counted from 0, has ended or been killed.
  ProcessSpec& start_after(FiberId spec) {
    follows = spec;
    return attach_late();
  }
  ProcessSpec& set_start(Start when) {
    start = when;
    return *this;
  }
  [[nodiscard]] bool is_consumer() const { return consumer != nullptr; }

  // Exactly one of these is set.
  std::function<void(Producer&)> producer{};
  std::function<void(Consumer&)> consumer{};
  std::function<void(Dispatcher&)> dispatcher{};
  std::function<void(Actor&)> admin{};

  ConsumerOptions options{};
  Start start = Start::attached;
  std::optional<FiberId> follows{};
  /// For a dispatcher. With twice `kPartitions`, each key goes to the other of partitions 0 and 1.
  u32 partition_count = kPartitions;
};

inline constexpr u32 kMaxItemSize = 300;
inline constexpr u32 kLoanSize = 40;
inline constexpr u32 kAmpleLeaseCount = 24;  // No scenario exhausts this many.

struct Plan {
  ProcessSpec& add_producer(std::function<void(Producer&)> script) {
    return processes.emplace_back(ProcessSpec{.producer = std::move(script)});
  }
  ProcessSpec& add_consumer(std::function<void(Consumer&)> script, ConsumerOptions options = {}) {
    return processes.emplace_back(
        ProcessSpec{.consumer = std::move(script), .options = std::move(options)});
  }
  ProcessSpec& add_dispatcher(std::function<void(Dispatcher&)> script) {
    return processes.emplace_back(ProcessSpec{.dispatcher = std::move(script)});
  }
  /// A process with no peer slot.
  ProcessSpec& add_admin(std::function<void(Actor&)> script) {
    return processes.emplace_back(ProcessSpec{.admin = std::move(script)});
  }

  /// Whether each consumer, or each subscription name, receives every item.
  [[nodiscard]] bool copies_items() const {
    return mode == Mode::broadcast || (mode == Mode::dispatched && routing == Routing::broadcast);
  }
  [[nodiscard]] bool is_partitioned() const {
    return mode == Mode::dispatched && routing == Routing::partition;
  }

  [[nodiscard]] bool has_keep_latest() const {
    return std::ranges::any_of(
        processes, [](const ProcessSpec& spec) { return spec.options.keep_latest != 0; });
  }
  [[nodiscard]] os::Time get_max_backoff() const {
    return backoff == kShortDelay ? 4 * backoff : backoff;
  }

  Mode mode = Mode::shared;
  Routing routing = Routing::demand;
  bool drop_oldest = false;
  u32 capacity = 1;
  u32 max_attempts = 5;
  u32 dedup_window = 1;
  u64 first_sequence = 0;
  os::Time backoff{};
  u32 expected_producers = 0;
  u32 failure_threshold = 2;
  u32 lease_count = kAmpleLeaseCount;
  u32 requeue_log_slots = 4;
  /// The arena size below the reserve, in 16-byte units. The reserve has 72 units, which hold three
  /// items of kMaxItemSize or one loan.
  u32 spare_units = 80;
  u32 buffer_units = 2;
  u32 block_entries = 2;
  u32 inbox_slots = 2;
  bool few_entries = false;  // Makes consumers exhaust the pending entries.
  std::vector<ProcessSpec> processes;
};

inline constexpr u32 kSeedCount = 1U << 30;  // The variants of a random scenario.

struct Scenario {
  [[nodiscard]] bool is_fixed() const { return variants < 100; }

  std::string_view name;
  u32 variants;
  void (*write)(Plan& plan, u32 variant);
};

extern const std::vector<Scenario> kTinyScenarios, kPushScenarios, kPopScenarios, kRoutingScenarios,
    kFastPathScenarios, kRetryScenarios, kLeaseScenarios, kKeyOrderScenarios, kDropScenarios,
    kRandomScenarios, kRandomFailureScenarios;

}  // namespace weir::model_checker
