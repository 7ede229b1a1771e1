#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>

#include "weir/message.hpp"
#include "weir/options.hpp"
#include "weir/outcome.hpp"
#include "weir/queue.hpp"

namespace weir::detail {
class StageOutput;
}

// Pipeline stages. Each call runs one worker until its input is closed and drained, or until it is
// stopped. Call it in more processes to add workers.
//
// When a handler returns, its unsettled input is acked. When it throws, that input is nacked and
// retried after the queue's back-off, `Options::on_failure` is called, and the worker continues.
namespace weir::stage {

inline constexpr std::size_t kMaxThreads = 1024;

/// A handler's exception, or an `Error` for a handler that exceeded `consumer.ack_timeout`.
struct Failure {
  std::uint64_t sequence = 0;  ///< Of the item, or of a batch's first item.
  std::uint32_t attempt = 0;
  std::size_t item_count = 1;
  std::string what{};
  std::exception_ptr exception{};
};

struct Options {
  ConsumerOptions consumer{};  ///< For the input queue. `manual` must be false.
  /// The number of concurrent handler calls. With more than 1, items finish in any order, so that
  /// is refused with `consumer.partition` or a policy that keeps the order of keys.
  std::size_t threads = 1;
  /// When triggered, the worker finishes its in-flight items and returns. The output stays open.
  std::stop_token stop{};
  /// After `stop`, the timeout of emits to a full output; on expiry the input is released. At the
  /// end of the input, the timeout for the next moved message to be settled.
  Timeout grace = std::chrono::seconds{5};
  /// Whether the last producer to finish closes the output. If the output has
  /// `expected_producers`, this worker counts as one of them.
  bool close_output = true;
  /// Calls are serialized. The default logs to stderr. If it throws, the stage ends and rethrows.
  std::function<void(const Failure&)> on_failure{};
};

struct SourceOptions {
  std::stop_token stop{};                   ///< Ends the source. The output stays open.
  Timeout grace = std::chrono::seconds{5};  ///< After `stop`, the timeout of emits.
  bool close_output = true;                 ///< As in `Options`.
  std::chrono::milliseconds rest{10};  ///< The delay after a call of `produce` that emits nothing.
  /// Whether an output that is closed before `Supply::done` sets `Report::cut_short` instead of
  /// throwing. For an endless source that its consumer stops with `Queue::close`.
  bool allow_closed_output = false;
};

/// The handler is called when a batch has `size` items, or `deadline` after its first item.
struct Batching {
  std::size_t size = 100;
  Timeout deadline = std::chrono::seconds{1};
};

/// The outcome and the counters of one worker.
struct Report {
  /// `closed` if the stream ended, and `cancelled` if the worker was stopped.
  Outcome outcome = Outcome::closed;
  std::uint64_t handled = 0;  ///< Items whose handler returned in time.
  std::uint64_t failed = 0;   ///< Items whose handler threw, counted at each attempt.
  std::uint64_t emitted = 0;
  bool cut_short = false;  ///< See `SourceOptions::allow_closed_output`.
  std::uint64_t late = 0;  ///< Items whose `ack_timeout` passed first, counted at each attempt.
};

/// See `PushOptions`. An `id` derived from the input deduplicates the output of a retry.
struct Labels {
  std::string_view id{};
  std::string_view key{};
  std::string_view type{};
};

/// A stage's output. `emit` is unbuffered and parks while the queue is full, which propagates
/// back-pressure upstream. If the item cannot be pushed, it throws to unwind the handler.
///
/// An emit restarts the input's `ack_timeout`, which does not expire while the emit is parked. If
/// it has already passed, nothing is pushed.
class Emitter {
 public:
  void emit(std::span<const std::byte> bytes, const Labels& labels = {});
  void emit(std::string_view text, const Labels& labels = {}) {
    emit(std::as_bytes(std::span{text}), labels);
  }
  template <detail::Plain T>
  void emit_value(const T& value, const Labels& labels = {}) {
    emit(std::as_bytes(std::span{&value, 1}), labels);
  }

 private:
  friend class detail::StageOutput;
  explicit Emitter(detail::StageOutput& output) noexcept : output_(&output) {}

  detail::StageOutput* output_;
};

/// Whether a source may have more items later.
enum class Supply : std::uint8_t { more, done };

/// Calls `produce` whenever `out` has `count` free slots, to emit at most that many items. An
/// exception from it ends the source and leaves `out` open. Throws if `out` fails, or is closed
/// before `produce` returns `done`.
Report source(const Queue& out, const std::function<Supply(std::size_t count, Emitter&)>& produce,
              const SourceOptions& options = {});

/// A terminal stage.
Report consume(const Queue& in, const std::function<void(Message&)>& handler,
               const Options& options = {});
Report consume_batches(const Queue& in, const Batching& batching,
                       const std::function<void(Batch&)>& handler, const Options& options = {});

/// An intermediate stage, which emits any number of items per input. Throws if `out` fails, is
/// closed while input remains, or has a `max_message` below an emitted item's size. That input
/// stays queued, no attempt is counted, and `out` is not closed.
Report transform(const Queue& in, const Queue& out,
                 const std::function<void(Message&, Emitter&)>& handler,
                 const Options& options = {});
Report transform_batches(const Queue& in, const Queue& out, const Batching& batching,
                         const std::function<void(Batch&, Emitter&)>& handler,
                         const Options& options = {});

/// Intermediate stages whose output keeps the input's key and type. `filter` also keeps its id.
Report map(const Queue& in, const Queue& out,
           const std::function<std::string(const Message&)>& function, const Options& options = {});
Report filter(const Queue& in, const Queue& out,
              const std::function<bool(const Message&)>& predicate, const Options& options = {});

}  // namespace weir::stage
