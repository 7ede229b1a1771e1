#pragma once

#include "common/command.hpp"
#include "weir/options.hpp"

namespace weir::cli {

/// Declares the options that both `create` and `resize` have. The help omits the defaults unless
/// `shows_defaults` is set.
void declare_queue_options(Command command, QueueOptions& options, bool shows_defaults);

}  // namespace weir::cli
