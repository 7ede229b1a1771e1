#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <stop_token>
#include <string_view>
#include <utility>

#include "weir/options.hpp"
#include "weir/outcome.hpp"
#include "weir/policy.hpp"
#include "weir/queue.hpp"

namespace weir {

namespace detail {
class PolicyRunner;
}

struct DispatcherOptions {
  bool busy_poll = false;  ///< Spin instead of sleeping. Costs a core.
  /// Called with one line for each consumer that the policy refuses. By default it goes to stderr.
  std::function<void(std::string_view line)> on_refusal{};
  InterruptCheck interrupt_check{};
};

/// Routes the items of a `Mode::dispatched` queue to its consumers, by a policy. One dispatcher is
/// active at a time. Any others stand by, and one takes over when it leaves or dies.
///
/// If the policy throws or violates a rule, the call throws `Error` and the dispatcher detaches
/// permanently. Nothing is lost: the next dispatcher gets every item that was not routed.
///
/// It belongs to one thread at a time, and may move between threads.
class Dispatcher {
 public:
  template <std::derived_from<policy::Policy> P>
  Dispatcher(const Queue& queue, P policy, DispatcherOptions options = {})
      : Dispatcher(queue, std::make_shared<P>(std::move(policy)), std::move(options)) {}
  /// For a policy chosen at run time, or one that the caller keeps a pointer to. It must be unused.
  Dispatcher(const Queue& queue, std::shared_ptr<policy::Policy> policy,
             DispatcherOptions options = {});

  Dispatcher(Dispatcher&& other) noexcept;
  Dispatcher& operator=(Dispatcher&& other) noexcept;
  ~Dispatcher();

  /// Routes until the queue is closed and drained, or until `stop`.
  void run(const std::stop_token& stop = {});

  /// Routes all that can be routed now, without waiting. Returns how many deliveries it made.
  std::size_t step();

  /// Waits until `step` may have something to do. Gives `ok`, `timed_out`, `cancelled`, or
  /// `closed` once the queue is closed and drained.
  Outcome wait(const WaitOptions& options = {});

  /// False while it stands by, and before its first `step`.
  [[nodiscard]] bool active() const noexcept;

 private:
  [[nodiscard]] detail::PolicyRunner& get_runner() const;

  std::unique_ptr<detail::PolicyRunner> runner_;
};

}  // namespace weir
