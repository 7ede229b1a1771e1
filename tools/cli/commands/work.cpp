#include <format>

#include "commands/command_pool.hpp"
#include "commands/consumer_options.hpp"

namespace weir::cli {
namespace {

struct WorkCommand {
  static constexpr std::size_t kMaxJobs = 4096;
  static constexpr std::size_t kDescriptorsPerCommand = 13;  // While it starts.

  std::string name;
  CommandPoolOptions options;

  void declare_options(Command command) {
    command.add_queue_name(name);
    command
        .add_list(
            "COMMAND", options.command,
            "After --. The item replaces a {} argument, or else goes to stdin. Exit 0 acks it")
        .required();
    command.add_count("-j,--jobs", options.thread_count, "Commands to run at once (default 1)", 1);
    const Option timeout = command.add_duration(
        "--timeout", options.timeout, "Terminate a command after this long, as a failed attempt");
    command
        .add_duration("--kill-after", options.kill_delay,
                      "From a timeout's SIGTERM to SIGKILL (default 2s)")
        .needs(timeout);
    declare_consumer_options(command, options.consumer);
    command.set_examples({"weir work images -j 4 -- optipng {}",
                          "weir work orders --timeout 30s -- ./bill.sh",
                          "weir work frames --keep-latest 1 -- ./show-frame",
                          R"(weir work logs -- sh -c 'gzip -c "$1" > "$1.gz"' sh {})"});
  }

  void check_options() const {
    if (options.thread_count > kMaxJobs) {
      throw CommandError(ExitCode::usage,
                         std::format("-j is at most {}, not {}", kMaxJobs, options.thread_count));
    }
    if (options.thread_count > 1 && options.consumer.partition) {
      throw CommandError(ExitCode::usage,
                         std::format("-j {} with --partition would reorder the items of a key; run "
                                     "one `weir work` for each partition, with more partitions for "
                                     "more concurrency",
                                     options.thread_count));
    }
    if (!options.timeout) return;
    check_duration("--timeout", *options.timeout, std::chrono::milliseconds{1});
    check_duration("--kill-after", options.kill_delay, {});
  }

  static void check_duration(std::string_view option, std::chrono::nanoseconds value,
                             std::chrono::nanoseconds minimum) {
    // `CommandPool::kAckMargin` is added to it.
    constexpr auto kMaximum = limits::kDelay - std::chrono::days{1};
    if (value >= minimum && value <= kMaximum) return;
    throw CommandError(
        ExitCode::usage,
        std::format("{} is {}, but must be from {} to {}", option, base::format_duration(value),
                    base::format_duration(minimum), base::format_duration(kMaximum)));
  }

  [[nodiscard]] ExitCode run() const {
    check_options();
    base::raise_descriptor_limit(kDescriptorsPerCommand * options.thread_count + 64);
    // Held here so that it is not restarted for each command.
    const auto watchdog = base::ProcessWatchdog::acquire();
    base::start_orphan_reaper();
    const Queue queue = Queue::open(name);
    SignalWatcher signals;
    const std::size_t dead_letter_count = CommandPool{queue, options, signals}.run();
    signals.reraise_signal();
    if (dead_letter_count == 0) return ExitCode::success;
    throw CommandError(ExitCode::error,
                       std::format("made {}; see `weir dead {}`",
                                   format_count(dead_letter_count, "dead letter"), name));
  }
};

const CommandRegistrar<WorkCommand> work_command{"work", "Run a command for each item"};

}  // namespace
}  // namespace weir::cli
