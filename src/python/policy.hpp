#pragma once

#include <functional>
#include <memory>

#include "python/waiting.hpp"
#include "weir/policy.hpp"

namespace weir::python {

/// The state of one dispatcher's calls into Python, which it makes without the GIL.
class CallbackContext {
 public:
  /// Runs `body` with the GIL. Stores a Python exception in `cause`, and throws an `Error` for it.
  void call(const std::function<void()>& body);

  /// The number of the callback in progress, from 1. It is 0 between calls and in a forked
  /// child, where any item's memory may have been reused.
  [[nodiscard]] std::uint64_t get_current_call() const {
    return calling_thread != nullptr && fork_generation_ == get_fork_generation() ? call_count_ : 0;
  }

  const void* calling_thread = nullptr;
  py::object cause;

 private:
  std::uint64_t call_count_ = 0;
  unsigned fork_generation_ = get_fork_generation();
};

/// A new C++ policy, from a built-in policy's description or a `weir.policy.Policy`.
std::shared_ptr<policy::Policy> to_policy(py::handle description,
                                          const std::shared_ptr<CallbackContext>& context);

}  // namespace weir::python
