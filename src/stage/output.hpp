#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <optional>
#include <string_view>

#include "stage/input_timeout.hpp"
#include "weir/producer.hpp"
#include "weir/stage.hpp"

namespace weir::detail {

/// Unwinds a handler whose output cannot be pushed. It is not a `std::exception`, so that the
/// handler's own `catch` does not treat it as a failure of the input item.
struct OutputAborted {};

/// One thread's producer on a stage's output queue.
class StageOutput {
 public:
  StageOutput(const Queue& queue, std::stop_token stop, Timeout grace, Timeout ack_timeout = {});
  StageOutput(const StageOutput&) = delete;
  StageOutput& operator=(const StageOutput&) = delete;
  ~StageOutput() = default;

  [[nodiscard]] stage::Emitter make_emitter() noexcept { return stage::Emitter{*this}; }
  void emit(std::span<const std::byte> bytes, const stage::Labels& labels);
  /// Waits until the queue has free slots, and limits further emits to their count.
  Result<std::size_t> acquire_emit_quota();
  /// Counts this producer towards the queue's `expected_producers`.
  void finish_producer() { producer_.finish(); }
  [[nodiscard]] InputTimeout& input_timeout() noexcept { return input_timeout_; }

  /// `ok`, or why every emit throws `OutputAborted`, even if the handler catches that. An expired
  /// input also aborts an emit, but does not change this.
  Outcome outcome() const noexcept { return outcome_; }
  /// Rethrows the output queue's `Error`, if one caused the abort.
  void rethrow_queue_error() const {
    if (queue_error_) std::rethrow_exception(queue_error_);
  }
  [[nodiscard]] std::uint64_t emitted_count() const noexcept { return emitted_count_; }

 private:
  Outcome push(std::span<const std::byte> bytes);
  Outcome push_and_extend_input(std::span<const std::byte> bytes);
  Outcome push_within_grace(std::span<const std::byte> bytes);
  [[nodiscard]] InterruptCheck make_interrupt_check();

  Queue queue_;
  InputTimeout input_timeout_;
  Producer producer_;
  Timeout grace_;
  PushOptions push_options_;  // Reused, because copying a stop token per item is slow.
  std::optional<std::chrono::steady_clock::time_point> stop_time_;
  std::size_t quota_ = SIZE_MAX;
  std::size_t remaining_quota_ = SIZE_MAX;
  std::uint64_t emitted_count_ = 0;
  Outcome outcome_;
  std::exception_ptr queue_error_;
};

/// Whether `out` closes by `Producer::finish`, and not when its last producer has detached.
[[nodiscard]] bool expects_producers(const Queue& out);

/// Throws for an output that was closed early. `consequence` completes "it was closed ...".
[[noreturn]] void throw_output_closed(const Queue& out, std::string_view consequence);

/// Closes `out` unless a producer is attached, and returns whether it is closed. Each caller
/// detaches first, so of several that finish concurrently, at least one observes no producer.
bool close_if_no_producers(const Queue& out);

}  // namespace weir::detail
