#include "inspect/item_listing.hpp"
#include "weir/queue.hpp"

namespace weir::cli {
namespace {

struct PeekCommand {
  std::string name;
  ItemListing listing;

  void declare_options(Command command) {
    command.add_queue_name(name);
    listing.declare_options(command, "Item count (default 20)");
    command.set_examples({"weir peek orders", "weir peek orders -n 1000 --jsonl",
                          "weir peek frames -n 3 --bytes 64 --json"});
  }

  [[nodiscard]] ExitCode run() const {
    listing.print_items(Queue::open(name).info(listing.options).items);
    return ExitCode::success;
  }
};

const CommandRegistrar<PeekCommand> peek_command{"peek",
                                                 "Show the next items without popping them"};

}  // namespace
}  // namespace weir::cli
