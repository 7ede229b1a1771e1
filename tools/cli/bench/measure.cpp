#include "bench/measure.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/subprocess.hpp"
#include "common/command.hpp"
#include "weir/weir.hpp"

namespace weir::cli {
namespace {

using BenchClock = std::chrono::steady_clock;

constexpr std::size_t kBenchDemand = 1024;
constexpr auto kPeerTimeout = std::chrono::seconds{10};

/// Removes its queue on destruction.
struct TemporaryQueue : Queue {
  TemporaryQueue(std::string_view role, std::size_t item_size)
      : Queue(create(std::format("bench-{}-{}", ::getpid(), role),
                     {.capacity = 4096, .max_message = std::max(item_size, 1UZ)})) {}
  TemporaryQueue(const TemporaryQueue&) = delete;
  TemporaryQueue& operator=(const TemporaryQueue&) = delete;
  ~TemporaryQueue() {
    try {
      remove(name());
    } catch (const Error& error) {
      log_message(error.what());
    }
  }
};

/// Starts `weir bench-peer`. Destroying the result kills it.
base::Subprocess start_peer(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(),
                   {std::filesystem::read_symlink("/proc/self/exe"), "bench-peer"});
  return base::Subprocess{{.arguments = arguments}};
}

void throw_unless_ok(Outcome outcome) {
  if (outcome != Outcome::ok) {
    throw CommandError(ExitCode::error,
                       std::format("the measurement failed: {}", to_string(outcome)));
  }
}

/// Pushes continuously or, with --reply-to, copies each item to a second queue.
struct BenchPeerCommand {
  std::string name;
  std::string reply_to;
  std::size_t batch_size = 1;
  std::size_t size = 0;
  bool busy_poll = false;

  void declare_options(Command command) {
    command.add_queue_name(name);
    command.add_text("--reply-to", reply_to, "The queue to echo to");
    command.add_count("--batch", batch_size, "Items per push", 1);
    command.add_size("--size", size, "Item size");
    command.add_flag("--busy-poll", busy_poll, "Spin instead of sleeping");
  }

  [[nodiscard]] ExitCode run() const {
    reply_to.empty() ? run_producer() : run_echo();
    return ExitCode::success;
  }

  void run_producer() const {
    const std::string item(size, 'x');
    const std::vector<std::string_view> items(batch_size, item);
    Producer producer{Queue::open(name)};
    while ((batch_size == 1 ? producer.push(item) : producer.push_batch(items).outcome) ==
           Outcome::ok) {
    }
  }

  void run_echo() const {
    Consumer consumer{Queue::open(name), {.busy_poll = busy_poll}};
    Producer producer{Queue::open(reply_to), {.busy_poll = busy_poll}};
    while (auto message = consumer.pop()) {
      throw_unless_ok(producer.push(message->bytes()));
      message->ack();
    }
  }
};

const CommandRegistrar<BenchPeerCommand> bench_peer_command{"bench-peer", ""};

}  // namespace

double measure_throughput(const BenchOptions& options, std::size_t batch_size) {
  const TemporaryQueue queue{"stream", options.size};
  const auto peer = start_peer({queue.name(), "--size", std::to_string(options.size), "--batch",
                                std::to_string(batch_size)});
  Consumer consumer{queue, {.max_demand = kBenchDemand}};
  const WaitOptions wait_options{.timeout = kPeerTimeout};

  // Copy each payload out, to match the producer's copy in.
  std::vector<std::byte> copy(std::max<std::size_t>(options.size, 1));
  const auto copy_item = [&copy](const Message& message) {
    std::memcpy(copy.data(), message.bytes().data(), message.bytes().size());
  };
  const auto pop_items = [&]() -> std::size_t {
    if (batch_size == 1) {
      auto message = consumer.pop(wait_options);
      throw_unless_ok(message.outcome());
      copy_item(*message);
      message->ack();
      return 1;
    }
    auto messages = consumer.pop_batch(batch_size, {.timeout = wait_options.timeout});
    throw_unless_ok(messages.outcome());
    for (const Message& message : *messages) copy_item(message);
    messages->ack();
    return messages->size();
  };

  pop_items();
  const std::size_t items_per_clock_read = 1 + (std::size_t{1} << 20) / (options.size + 256);
  const auto start = BenchClock::now();
  std::size_t popped_count = 0;
  do {
    const std::size_t target_count = popped_count + items_per_clock_read;
    while (popped_count < target_count) popped_count += pop_items();
  } while (BenchClock::now() - start < options.duration && !options.stop.stop_requested());
  return static_cast<double>(popped_count) /
         std::chrono::duration<double>(BenchClock::now() - start).count();
}

std::vector<std::chrono::nanoseconds> measure_round_trips(const BenchOptions& options,
                                                          bool busy_poll) {
  constexpr std::size_t kMaxSamples = 10'000'000;
  const TemporaryQueue requests{"requests", options.size};
  const TemporaryQueue replies{"replies", options.size};
  std::vector<std::string> peer_arguments{requests.name(), "--reply-to", replies.name()};
  if (busy_poll) peer_arguments.emplace_back("--busy-poll");
  const auto peer = start_peer(peer_arguments);
  Producer producer{requests, {.busy_poll = busy_poll}};
  Consumer consumer{replies, {.busy_poll = busy_poll}};
  const WaitOptions wait_options{.timeout = kPeerTimeout};
  const std::string item(options.size, 'x');
  const auto time_round_trip = [&] {
    const auto send_time = BenchClock::now();
    throw_unless_ok(producer.push(item));
    auto reply = consumer.pop(wait_options);
    const auto elapsed = BenchClock::now() - send_time;
    throw_unless_ok(reply.outcome());
    reply->ack();
    return elapsed;
  };

  time_round_trip();  // Waits for the peer to start.
  std::vector<std::chrono::nanoseconds> latencies;
  const auto start = BenchClock::now();
  do {
    latencies.push_back(time_round_trip());
  } while (BenchClock::now() - start < options.duration && latencies.size() < kMaxSamples &&
           !options.stop.stop_requested());
  std::ranges::sort(latencies);
  return latencies;
}

}  // namespace weir::cli
