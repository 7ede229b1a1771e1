#pragma once

// Replaces a queue's file by a copy of its content, which is how both a resize and the migration
// from format 1 work.
//
// Z1  A rebuild holds `kOperationByte` exclusively and every generation's lock. So no peer is
//     attached, and none can attach or change the queue until it has ended.
// Z2  It reads the old file through a private mapping, and builds the new one unnamed. One rename
//     replaces the file, so a crash at any point leaves the old queue or the new one.
// Z3  It marks the old file before the rename. A handle that finds the mark opens the new file, and
//     a format 1 process that still has the old one mapped gets an error. It empties the old file
//     after the rename, so that no item is delivered from both.

#include <memory>

#include "queue/queue_file.hpp"

namespace weir::detail {

/// Rebuilds `file`, which has the verified `config`, with the options in `changes` replaced. Null
/// if another file has taken its name meanwhile.
[[nodiscard]] std::shared_ptr<MappedQueue> rebuild_queue(const QueueFile& location,
                                                         const os::File& file,
                                                         const format::Config& config,
                                                         const QueueOptions& changes);

}  // namespace weir::detail
