#pragma once

#include "common/command.hpp"
#include "weir/options.hpp"

namespace weir::cli {

/// Declares the options that select a consumer's items. Demand is manual, so that the command never
/// prefetches an item that it cannot process yet.
inline void declare_consumer_options(Command command, ConsumerOptions& options) {
  options.manual = true;
  command.add_text("--name", options.name,
                   "Shown by info. On a broadcast queue, a persistent subscription");
  command.add_count("--keep-latest", options.keep_latest,
                    "Broadcast queues: skip all but this many of the newest items", 1);
  command.add_text("--type", options.type, "Dispatched queues: the item type to consume");
  command.add_count("--partition", options.partition,
                    "Dispatched queues: the partition to consume");
}

}  // namespace weir::cli
