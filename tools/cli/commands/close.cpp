#include "common/command.hpp"
#include "weir/queue.hpp"

namespace weir::cli {
namespace {

struct CloseCommand {
  std::string name;

  void declare_options(Command command) {
    command.add_queue_name(name);
    command.set_examples({"weir close orders"});
  }

  [[nodiscard]] ExitCode run() const {
    Queue::open(name).close();
    return ExitCode::success;
  }
};

const CommandRegistrar<CloseCommand> close_command{
    "close", "Reject further pushes; consumers drain it and exit"};

}  // namespace
}  // namespace weir::cli
