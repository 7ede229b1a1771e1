#pragma once

// A temporary queue is a memfd, which the kernel frees with its last descriptor and mapping. Its
// name is "temporary-" and its instance id. Opening it finds a process that has it, through /proc.

#include <memory>
#include <string_view>

#include "queue/mapped_queue.hpp"

namespace weir::detail {

[[nodiscard]] std::shared_ptr<MappedQueue> create_temporary_queue(const QueueOptions& options);

/// Null unless `name` is that of a temporary queue that an accessible process has open.
[[nodiscard]] std::shared_ptr<MappedQueue> open_temporary_queue(std::string_view name);

}  // namespace weir::detail
