#include "commands/command_pool.hpp"

#include <algorithm>
#include <csignal>
#include <format>
#include <thread>

#include "base/units.hpp"
#include "common/command_error.hpp"
#include "common/text.hpp"
#include "inspect/process_table.hpp"

namespace weir::cli {
namespace {

using SteadyClock = std::chrono::steady_clock;

/// Returns whether `fd` is readable by `deadline`.
bool wait_until_readable(int fd, SteadyClock::time_point deadline) {
  std::array entries{base::make_read_poll(fd)};
  do {
    base::poll_until(entries, deadline);
  } while (entries[0].revents == 0 && SteadyClock::now() < deadline);
  return entries[0].revents != 0;
}

std::string format_item_preview(const Message& message) {
  constexpr std::size_t kPreviewSize = 60;
  return std::format("item {}{}", quote_text(message.text().substr(0, kPreviewSize)),
                     message.text().size() > kPreviewSize ? "..." : "");
}

CommandPoolOptions add_ack_timeout(CommandPoolOptions options) {
  if (options.timeout) options.consumer.ack_timeout = *options.timeout + CommandPool::kAckMargin;
  return options;
}

}  // namespace

CommandPool::CommandPool(const Queue& queue, CommandPoolOptions options, SignalWatcher& signals)
    : queue_(queue),
      options_(add_ack_timeout(std::move(options))),
      consumer_(queue, options_.consumer),
      max_attempts_(*queue.options().max_attempts),
      signals_(signals) {}

std::size_t CommandPool::run() {
  const std::stop_callback on_signal{signals_.stop_token(), [this] { stop_.request_stop(); }};
  {
    std::vector<std::jthread> threads;
    stop_on_error([&] {
      while (threads.size() + 1 < options_.thread_count) {
        threads.emplace_back([this] { stop_on_error([this] { process_items(); }); });
      }
      process_items();
    });
  }
  if (error_) std::rethrow_exception(error_);
  return dead_letter_count_;
}

/// After an error no command is started, and those that are running finish.
void CommandPool::stop_on_error(const std::function<void()>& function) {
  try {
    function();
  } catch (...) {
    if (!has_failed_.exchange(true)) error_ = std::current_exception();
    stop_.request_stop();
  }
}

// A thread may exit on `closed` while others hold items: if one of those is requeued, the thread
// that held it pops again.
void CommandPool::process_items() {
  while (auto message = pop_message()) {
    try {
      process_item(*message);
    } catch (...) {
      if (!message->settled()) message->release();
      throw;
    }
  }
}

Result<Message> CommandPool::pop_message() {
  const std::lock_guard lock{consumer_mutex_};
  if (stop_.stop_requested()) return Outcome::cancelled;
  if (!has_demand_) consumer_.ask(1);
  auto message = consumer_.pop({.stop = stop_.get_token()});
  has_demand_ = !message;
  return message;
}

void CommandPool::process_item(Message& message) {
  std::optional<OutputRelay> relay;
  if (options_.thread_count > 1) relay.emplace(output_mutex_);
  const auto process = start_command(message, relay);
  if (!process) return fail_item(message, process.error());
  if (relay) relay->start();

  const bool is_in_time = wait_for_command(**process, message);
  const base::ExitStatus status = (*process)->wait();
  bool is_output_complete = false;
  try {
    is_output_complete = !relay || wait_for_relay(*relay, message);
  } catch (...) {
    (*process)->signal_session(SIGKILL);
    if (signals_.read_signals() == 0) throw;  // Ctrl-C also terminates stdout's reader.
  }
  relay.reset();  // It may hold `output_mutex_`.

  const std::string& program = options_.command.front();
  if (!is_in_time) {
    fail_item(message, std::format("{} timed out after {}", program,
                                   base::format_duration(*options_.timeout)));
  } else if (status.is_success() && is_output_complete) {
    ack_item(message);
  } else if (signals_.read_signals() != 0) {
    (*process)->signal_session(SIGKILL);  // No descendant may go on with a released item.
    message.release();
  } else if (is_stdout_hung_up()) {
    throw CommandError(ExitCode::error, "cannot write to stdout: its reader has gone");
  } else {
    fail_item(message, std::format("{} {}", program, status.to_string()));
  }
}

/// Returns the reason if the item cannot be an argument. Throws for any other failure.
std::expected<std::unique_ptr<base::Subprocess>, std::string_view> CommandPool::start_command(
    const Message& message, const std::optional<OutputRelay>& relay) const {
  const bool uses_stdin = !std::ranges::contains(options_.command, "{}");
  if (!uses_stdin && message.text().contains('\0')) {
    return std::unexpected{"an argument cannot hold a NUL byte; omit {} to pass items on stdin"};
  }
  const base::FileDescriptor input = base::create_input_file(uses_stdin ? message.text() : "");
  base::SubprocessOptions options{
      .arguments = options_.command,
      .environment = {{"WEIR_QUEUE", std::string{queue_.name()}},
                      {"WEIR_SEQUENCE", std::to_string(message.sequence())},
                      {"WEIR_ATTEMPT", std::to_string(message.attempt())},
                      {"WEIR_ID", std::string{message.id()}},
                      {"WEIR_KEY", std::string{message.key()}},
                      {"WEIR_TYPE", std::string{message.type()}}},
      .streams = {input.get(), STDOUT_FILENO, STDERR_FILENO},
      .allow_background_processes = true};
  if (relay) std::ranges::copy(relay->command_streams(), options.streams.begin() + 1);
  std::ranges::replace(options.arguments, std::string_view{"{}"}, message.text());
  try {
    return std::make_unique<base::Subprocess>(options);
  } catch (const Error& error) {
    if (uses_stdin || error.system_error() != std::errc::argument_list_too_long) throw;
    return std::unexpected{"it is too long for an argument; omit {} to pass items on stdin"};
  }
}

/// Forwards signals until the command exits. Returns false if it timed out, once its whole session
/// has exited or been killed.
bool CommandPool::wait_for_command(base::Subprocess& process, Message& message) {
  const std::stop_callback on_first_signal{
      signals_.stop_token(), [&] { process.signal_session(signals_.first_signal()); }};
  const std::stop_callback on_second_signal{signals_.force_stop_token(),
                                            [&] { process.signal_session(SIGKILL); }};
  if (!options_.timeout) {
    process.wait();
    return true;
  }
  const base::FileDescriptor pidfd = process.open_pidfd();
  const SteadyClock::time_point deadline = SteadyClock::now() + *options_.timeout;
  if (message.extend_timeout() && wait_until_readable(pidfd.get(), deadline)) return true;

  // If `ack_timeout` has passed, the next attempt may be running, so there is no SIGTERM.
  if (message.extend_timeout(options_.kill_delay + kAckMargin)) {
    constexpr std::chrono::milliseconds kSessionPollInterval{20};
    const SteadyClock::time_point kill_time = SteadyClock::now() + options_.kill_delay;
    process.signal_session(SIGTERM);
    wait_until_readable(pidfd.get(), kill_time);
    while (SteadyClock::now() < kill_time && ProcessTable{}.is_session_running(process.pid())) {
      std::this_thread::sleep_for(kSessionPollInterval);
    }
  }
  process.signal_session(SIGKILL);
  return false;
}

/// Waits until the command's output is written. Returns false if a signal ended the wait.
bool CommandPool::wait_for_relay(OutputRelay& relay, Message& message) {
  constexpr std::chrono::milliseconds kExtensionInterval{500};
  relay.finish();
  // The command has exited, so a slow reader of its output must not expire the item.
  for (bool is_last_wait = false; !is_last_wait;) {
    is_last_wait = signals_.first_signal() != 0;
    message.extend_timeout();
    if (wait_until_readable(relay.done_fd(), SteadyClock::now() + kExtensionInterval)) {
      relay.join();
      return true;
    }
  }
  return false;
}

void CommandPool::ack_item(Message& message) {
  const std::string item = options_.timeout ? format_item_preview(message) : "";
  const std::uint32_t attempt = message.attempt();
  if (message.ack()) return;
  if (attempt >= max_attempts_) ++dead_letter_count_;
  log_line(
      std::format("{} succeeded on attempt {}, but its ack timeout had passed, so the attempt "
                  "counts as failed",
                  item, attempt));
}

/// Nacks `message`, which counts an attempt, and reports `reason`.
void CommandPool::fail_item(Message& message, std::string_view reason) {
  const bool is_last_attempt = message.attempt() >= max_attempts_;
  std::string report = std::format("{} failed on attempt {} of {}{}: {}",
                                   format_item_preview(message), message.attempt(), max_attempts_,
                                   is_last_attempt ? " and is a dead letter" : "", reason);
  if (!message.extend_timeout()) {
    report += "; its ack timeout had passed";
  } else if (!is_last_attempt) {
    const auto delay = message.retry_delay();
    report += "; the next attempt is due ";
    report += delay.count() > 0 ? "in " + base::format_duration(delay) : "now";
  }
  message.nack();
  if (is_last_attempt) ++dead_letter_count_;
  log_line(report);
}

void CommandPool::log_line(std::string_view line) {
  const std::lock_guard lock{output_mutex_};
  log_message(line);
}

}  // namespace weir::cli
