#pragma once

// One worker of a stage. `Work` is `Message` or `Batch`.
//
// I1  Input is acked only after its output is pushed.
// I2  The worker returns `closed` only if a pop reports `closed` while it holds no message. Then no
//     worker in any process holds one, so by I1 all of the stage's output has been pushed. If the
//     worker closes an output, that includes messages that a handler has moved elsewhere.
// I3  A worker attaches to its input before its output, and detaches in the reverse order.
// I4  With a thread pool, the calling thread (the submitter) blocks for input and submits it to an
//     idle thread. A pool thread that finishes pops any ready input itself, which saves a wake-up.
// I5  A crash counts as an attempt of every item in flight. So from its third attempt, an item that
//     was in flight in a crash runs in isolation, and only the poison item becomes a dead letter.
// I6  An input's `ack_timeout` measures only its handler. It does not expire while an emit is
//     parked, or while the input waits for isolation.

#include <algorithm>
#include <chrono>
#include <format>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/log.hpp"
#include "stage/backoff.hpp"
#include "stage/output.hpp"
#include "stage/thread_pool.hpp"
#include "stage/work.hpp"
#include "weir/consumer.hpp"
#include "weir/stage.hpp"

namespace weir::detail {

/// The user's handler: `transform` if the stage has an output queue, and otherwise `consume`.
template <class Work>
struct StageHandler {
  const std::function<void(Work&)>* consume = nullptr;
  const std::function<void(Work&, stage::Emitter&)>* transform = nullptr;

  void operator()(Work& work, std::optional<StageOutput>& output) const {
    if (!output) return (*consume)(work);
    stage::Emitter emitter = output->make_emitter();
    (*transform)(work, emitter);
  }
};

template <class Work>
class StageWorker {
 public:
  /// `out` is null for a stage with no output queue.
  StageWorker(const Queue& in, const Queue* out, const stage::Batching& batching,
              StageHandler<Work> handler, const stage::Options& options)
      : in_(in),
        out_(out),
        options_(options),
        handler_(handler),
        batch_size_(batching.size),
        blocking_batch_options_{.linger = batching.deadline, .stop = stop_.get_token()},
        polling_batch_options_{.timeout = std::chrono::seconds{0},
                               .linger = batching.deadline,
                               .stop = stop_.get_token()},
        first_isolated_attempt_(std::min<std::size_t>(*in.options().max_attempts, 3)),
        checks_key_order_(options.threads > 1 && in.options().mode == Mode::dispatched),
        consumer_(in, options.consumer),
        contexts_(options.threads) {
    if (out == nullptr) return;
    for (ThreadContext& context : contexts_) {
      context.output.emplace(*out, stop_.get_token(), options.grace, options.consumer.ack_timeout);
    }
    // In this order, because another worker of this stage closes `out` only after `in` is closed.
    if (out->closed() && !in.closed()) throw_output_closed();
  }

  stage::Report run() {
    const std::stop_callback forward_stop{options_.stop, [this] { stop_.request_stop(); }};
    const bool closes_output = out_ != nullptr && options_.close_output;
    stage::Report report{.outcome = closes_output ? run_until_settled() : run_until_closed()};
    if (closes_output && report.outcome == Outcome::closed) {
      contexts_.front().output->finish_producer();
    }
    for (const ThreadContext& context : contexts_) {
      report.handled += context.handled_count;
      report.failed += context.failed_count;
      report.late += context.late_count;
      if (context.output) report.emitted += context.output->emitted_count();
    }
    return report;
  }

 private:
  // Aligned to a cache line, to avoid false sharing between threads.
  struct alignas(64) ThreadContext {
    std::optional<StageOutput> output;
    std::uint64_t handled_count = 0;
    std::uint64_t failed_count = 0;
    std::uint64_t late_count = 0;
  };

  enum class Blocking : bool { no, yes };

  [[nodiscard]] Timeout get_ack_timeout() const { return options_.consumer.ack_timeout; }

  Result<Work> pop(Blocking blocking) {
    Result<Work> work = pop_from_consumer(blocking);
    // A blocking pop reports `closed` without expiring this consumer's own overdue messages.
    if (!work && work.outcome() == Outcome::closed && !get_ack_timeout().forever()) [[unlikely]] {
      if (Result<Work> expired = pop_from_consumer(Blocking::no)) work = std::move(expired);
    }
    // Checked for each item, because the dispatcher may start or change after the stage.
    if (work && checks_key_order_ && in_.keeps_key_order()) [[unlikely]] {
      work->release();
      throw_key_order_violation();
    }
    return work;
  }

  Result<Work> pop_from_consumer(Blocking blocking) {
    if (stop_.stop_requested()) return Outcome::cancelled;
    if constexpr (std::is_same_v<Work, Batch>) {
      return consumer_.pop_batch(batch_size_, blocking == Blocking::yes ? blocking_batch_options_
                                                                        : polling_batch_options_);
    } else {
      return blocking == Blocking::yes ? consumer_.pop(wait_options_) : consumer_.try_pop();
    }
  }

  Outcome run_until_closed() {
    const Outcome outcome = contexts_.size() == 1 ? run_on_calling_thread() : run_on_thread_pool();
    if (fatal_error_) std::rethrow_exception(fatal_error_);
    return outcome;
  }

  // I2. Settling a consumer's own message does not wake that consumer, so this polls.
  Outcome run_until_settled() {
    using Clock = std::chrono::steady_clock;
    ExponentialBackoff backoff;
    Clock::time_point last_progress_time;
    std::optional<std::size_t> last_held_count;
    for (bool holds_messages = false;;) {
      const std::uint64_t previous_count = count_popped_items();
      if (const Outcome outcome = run_until_closed(); outcome != Outcome::closed) return outcome;
      const bool popped_any = count_popped_items() != previous_count;
      if (!holds_messages && !popped_any) return Outcome::closed;
      holds_messages = consumer_.holding();
      if (!holds_messages) continue;

      const std::size_t held_count = in_.info({.items = 0}).held;
      if (std::exchange(last_held_count, held_count) != held_count || popped_any) {
        last_progress_time = Clock::now();
      } else if (Clock::now() - last_progress_time >= options_.grace.duration()) {
        throw Error{ErrorCode::invalid_state,
                    std::format("queue '{}': a message that a handler moved is unsettled after "
                                "`grace` ({:g} s), so output queue '{}' stays open; settle it, "
                                "increase `grace`, or set `close_output` to false",
                                in_.name(),
                                std::chrono::duration<double>{options_.grace.duration()}.count(),
                                out_->name())};
      }
      if (!backoff.sleep(wait_options_.stop)) return Outcome::cancelled;
    }
  }

  [[nodiscard]] std::uint64_t count_popped_items() const {
    std::uint64_t item_count = 0;
    for (const auto& context : contexts_)
      item_count += context.handled_count + context.failed_count + context.late_count;
    return item_count;
  }

  Outcome run_on_calling_thread() {
    for (;;) {
      Result<Work> work = pop(Blocking::yes);
      if (!work) return work.outcome();
      process_work(contexts_.front(), *work);
    }
  }

  [[nodiscard]] bool needs_isolation(Work& work) const {
    const Message& message = get_messages(work).front();
    return message.attempt() >= first_isolated_attempt_ && message.follows_crash();
  }

  // The submitter owns `consumer_` from here until `release_consumer`. If this throws, it keeps
  // ownership, so the pool threads pop nothing more.
  Result<Work> pop_as_submitter() {
    {
      const std::scoped_lock lock{consumer_mutex_};
      submitter_owns_consumer_ = true;
      if (deferred_work_) return *std::exchange(deferred_work_, std::nullopt);
    }
    return pop(Blocking::yes);
  }

  void release_consumer() {
    const std::scoped_lock lock{consumer_mutex_};
    submitter_owns_consumer_ = false;
  }

  Result<Work> pop_as_pool_thread() {
    const std::scoped_lock lock{consumer_mutex_};
    if (submitter_owns_consumer_ || deferred_work_) return Outcome::empty;
    Result<Work> work = pop(Blocking::no);
    if (!work || !needs_isolation(*work)) return work;
    deferred_work_.emplace(std::move(*work));
    return Outcome::empty;
  }

  void run_pool_task(std::size_t thread_index, Work& work) try {
    process_work(contexts_[thread_index], work);
    while (Result<Work> next = pop_as_pool_thread()) process_work(contexts_[thread_index], *next);
  } catch (...) {
    const std::scoped_lock lock{failure_mutex_};
    if (!fatal_error_) fatal_error_ = std::current_exception();
    stop_.request_stop();
  }

  // I5. All threads are idle when it returns.
  void run_in_isolation(ThreadPool<Work>& pool, Work& work) {
    // I6. Another handler may be hung, so the item is released, not extended indefinitely.
    const Timeout timeout =
        get_ack_timeout().forever() ? Timeout{} : get_ack_timeout().duration() / 2;
    if (pool.wait_until_all_idle(timeout) && !stop_.stop_requested() && work.extend_timeout()) {
      pool.submit(std::move(work));
    } else {
      work.release();
    }
    pool.wait_until_all_idle();
  }

  Outcome run_on_thread_pool() {
    constexpr std::chrono::milliseconds kDrainPollInterval{20};
    ThreadPool<Work> pool{contexts_.size(), std::bind_front(&StageWorker::run_pool_task, this)};
    for (bool all_idle = true;;) {
      pool.wait_for_idle_thread();
      Result<Work> work = pop_as_submitter();
      if (work && needs_isolation(*work)) {
        run_in_isolation(pool, *work);
        all_idle = true;
        continue;
      }
      release_consumer();
      if (work) {
        pool.submit(std::move(*work));
        all_idle = false;
      } else if (all_idle || work.outcome() != Outcome::closed) {
        return work.outcome();
      } else {
        // I2: `closed` is not final while a message may be held. This polls, so that a delayed
        // retry or an expired item does not wait for the slowest handler.
        all_idle = pool.wait_until_all_idle(kDrainPollInterval);
      }
    }
  }

  void process_work(ThreadContext& context, Work& work) {
    // Read before the handler runs, because it may move from `work`.
    const std::uint64_t sequence = get_messages(work).front().sequence();
    const std::uint32_t attempt = get_messages(work).front().attempt();
    const std::size_t item_count = get_messages(work).size();

    std::optional<StageOutput>& output = context.output;
    const auto is_aborted = [&] { return output && output->outcome() != Outcome::ok; };
    const auto is_expired = [&] { return output && output->input_timeout().is_expired(); };
    const bool has_ack_timeout = !get_ack_timeout().forever();
    if (output && has_ack_timeout) output->input_timeout().set_input(&work);
    try {
      if (!is_aborted()) handler_(work, output);
    } catch (...) {
      if (!is_aborted() && !is_expired()) {
        if (can_settle(work)) work.nack();
        context.failed_count += item_count;
        return report_failure({sequence, attempt, item_count, base::describe_current_exception(),
                               std::current_exception()});
      }
    }

    if (is_aborted()) {
      if (can_settle(work)) work.release();
      output->rethrow_queue_error();
      if (output->outcome() == Outcome::closed) throw_output_closed();
      return;
    }
    std::size_t late_count = 0;
    if (is_expired()) {
      if (can_settle(work)) work.release();  // Part of a batch may not have expired.
      late_count = item_count;
    } else if (has_ack_timeout) {
      late_count = ack_and_count_late(get_messages(work));
    } else if (can_settle(work)) {
      work.ack();
    }
    context.handled_count += item_count - late_count;
    context.late_count += late_count;
    if (late_count != 0) report_late_work(sequence, attempt, item_count);
  }

  [[gnu::cold]] void report_late_work(std::uint64_t sequence, std::uint32_t attempt,
                                      std::size_t item_count) {
    const Error error{
        ErrorCode::limit_exceeded,
        std::format("`consumer.ack_timeout` ({:g} s) passed before the handler returned",
                    std::chrono::duration<double>{get_ack_timeout().duration()}.count())};
    report_failure({sequence, attempt, item_count, error.what(), std::make_exception_ptr(error)});
  }

  [[gnu::cold]] void report_failure(const stage::Failure& failure) {
    const std::scoped_lock lock{failure_mutex_};
    if (options_.on_failure) return options_.on_failure(failure);
    const std::string batch_prefix =
        failure.item_count == 1 ? "" : std::format("a batch of {} from ", failure.item_count);
    base::log_error(std::format("queue '{}': attempt {} at {}item {} failed: {}", in_.name(),
                                failure.attempt, batch_prefix, failure.sequence,
                                base::escape_unprintable(failure.what)));
  }

  [[noreturn]] void throw_output_closed() const {
    detail::throw_output_closed(
        *out_, std::format("before the end of its stage's input, which stays in '{}'", in_.name()));
  }

  [[noreturn]] void throw_key_order_violation() const {
    throw Error{ErrorCode::invalid_argument,
                std::format("queue '{}': `threads` is {}, which would process a key out of order "
                            "under its dispatcher's policy; use one thread and more workers",
                            in_.name(), options_.threads)};
  }

  const Queue& in_;
  const Queue* out_;
  const stage::Options& options_;
  StageHandler<Work> handler_;
  std::stop_source stop_;  // Triggered by `options_.stop`, or by a pool thread's fatal error.
  WaitOptions wait_options_{.stop = stop_.get_token()};
  std::size_t batch_size_;
  BatchOptions blocking_batch_options_;
  BatchOptions polling_batch_options_;
  std::size_t first_isolated_attempt_;  // I5.
  bool checks_key_order_;
  Consumer consumer_;  // Declared before `contexts_`, for I3.
  std::vector<ThreadContext> contexts_;
  std::mutex consumer_mutex_;  // Guards the next two, and a pool thread's use of `consumer_`.
  bool submitter_owns_consumer_ = false;
  std::optional<Work> deferred_work_;  // Popped by a pool thread, for the submitter to isolate.
  std::mutex failure_mutex_;           // Guards `fatal_error_`, and serializes `on_failure`.
  std::exception_ptr fatal_error_;
};

}  // namespace weir::detail
