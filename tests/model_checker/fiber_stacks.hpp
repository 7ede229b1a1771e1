#pragma once

// Context switching between fibers. A fiber that is never resumed runs no destructors.

#include <functional>

#include "memory_model.hpp"

namespace weir::model_checker::fiber_stacks {

/// Resets the stack of `fiber` without unwinding it. `body` must outlive the fiber.
void prepare(FiberId fiber, const std::function<void()>& body);
/// Runs `fiber`. Returns false when it calls `leave`, and true when its body returns.
bool enter(FiberId fiber);
void schedule_detach();

}  // namespace weir::model_checker::fiber_stacks
