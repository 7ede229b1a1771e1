#include "commands/queue_options.hpp"
#include "weir/queue.hpp"

namespace weir::cli {
namespace {

struct ResizeCommand {
  std::string name;
  QueueOptions options;

  void declare_options(Command command) {
    command.add_queue_name(name);
    declare_queue_options(command, options, /*shows_defaults=*/false);
    command.set_examples({"weir resize orders --capacity 4096",
                          "weir resize frames --max-message 32MiB --memory 512MiB",
                          "weir resize invoices --max-attempts 10 --max-backoff 5m"});
  }

  [[nodiscard]] ExitCode run() const {
    (void)Queue::resize(name, options);
    return ExitCode::success;
  }
};

const CommandRegistrar<ResizeCommand> resize_command{
    "resize", "Change the options of a queue that has no peers, keeping its items"};

}  // namespace
}  // namespace weir::cli
