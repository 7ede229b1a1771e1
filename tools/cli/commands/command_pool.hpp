#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <expected>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/subprocess.hpp"
#include "commands/output_relay.hpp"
#include "common/signal_watcher.hpp"
#include "weir/consumer.hpp"

namespace weir::cli {

struct CommandPoolOptions {
  std::vector<std::string> command;
  std::size_t thread_count = 1;
  std::optional<std::chrono::nanoseconds> timeout;  ///< From a command's start to SIGTERM.
  std::chrono::nanoseconds kill_delay = std::chrono::seconds{2};  ///< From SIGTERM to SIGKILL.
  ConsumerOptions consumer;
};

/// Runs a command for each item, on threads that share one consumer.
///
/// With a timeout, the pool kills a command's session and nacks its item before the consumer's
/// `ack_timeout` passes, so two attempts never overlap. That expires only if the pool is stopped.
class CommandPool {
 public:
  /// How far `ack_timeout` extends beyond the pool's next action on an item.
  static constexpr std::chrono::seconds kAckMargin{2};

  CommandPool(const Queue& queue, CommandPoolOptions options, SignalWatcher& signals);

  /// Returns the number of items that became dead letters.
  std::size_t run();

 private:
  void stop_on_error(const std::function<void()>& function);
  void process_items();
  Result<Message> pop_message();
  void process_item(Message& message);
  [[nodiscard]] std::expected<std::unique_ptr<base::Subprocess>, std::string_view> start_command(
      const Message& message, const std::optional<OutputRelay>& relay) const;
  bool wait_for_command(base::Subprocess& process, Message& message);
  bool wait_for_relay(OutputRelay& relay, Message& message);
  void ack_item(Message& message);
  void fail_item(Message& message, std::string_view reason);
  void log_line(std::string_view line);

  Queue queue_;
  CommandPoolOptions options_;
  std::mutex consumer_mutex_;  // Guards `consumer_` and `has_demand_`.
  Consumer consumer_;
  bool has_demand_ = false;
  std::size_t max_attempts_;  // Read after `consumer_` has attached, which prevents a resize.
  std::mutex output_mutex_;   // Serializes writes to stdout and stderr.
  SignalWatcher& signals_;
  std::stop_source stop_;
  std::atomic<std::size_t> dead_letter_count_ = 0;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr error_;  // Written by the thread that set `has_failed_`.
};

}  // namespace weir::cli
