#include "commands/queue_options.hpp"
#include "weir/weir.hpp"

namespace weir::cli {
namespace {

struct CreateCommand {
  std::string name;
  QueueOptions options;
  bool if_missing = false;

  void declare_options(Command command) {
    command.add_queue_name(name, "NEW_NAME");
    command.add_choice<Mode>("--mode", options.mode,
                             {{"shared", Mode::shared},
                              {"broadcast", Mode::broadcast},
                              {"dispatched", Mode::dispatched}},
                             "Delivery mode (default shared: one consumer per item)");
    declare_queue_options(command, options, /*shows_defaults=*/true);
    command.add_flag("--if-missing", if_missing, "Accept an existing queue that has these options");
    command.set_examples({"weir create orders --capacity 100",
                          "weir create frames --max-message 6MiB --overflow drop_oldest",
                          "weir create invoices --max-attempts 10 --backoff 1s --max-backoff 5m",
                          "weir create events --mode broadcast --if-missing"});
  }

  [[nodiscard]] ExitCode run() const {
    const Queue queue =
        if_missing ? Queue::open_or_create(name, options) : Queue::create(name, options);
    if (!queue.closed()) return ExitCode::success;

    const QueueInfo info = queue.info({.items = 0});
    const std::string prefix =
        std::format("queue {} exists and is closed, so it accepts no push", quote_text(name));
    // This is not a failure, because a restarted consumer has to drain it.
    if (const std::size_t count = info.depth + info.held; count > 0) {
      log_message(std::format("{}; consume its {}, then `weir rm {}` and create it again", prefix,
                              format_count(count, "remaining item"), name));
      return ExitCode::success;
    }
    throw CommandError(
        ExitCode::closed,
        std::format("{}; `weir rm {}` and create it again{}", prefix, name,
                    info.dead_letters > 0 ? ", after `weir dead` for its dead letters" : ""));
  }
};

const CommandRegistrar<CreateCommand> create_command{"create", "Create a queue"};

}  // namespace
}  // namespace weir::cli
