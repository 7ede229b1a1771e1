#include <algorithm>
#include <limits>

#include "commands/consumer_options.hpp"
#include "commands/item_writer.hpp"
#include "weir/weir.hpp"

namespace weir::cli {
namespace {

struct PopCommand {
  static constexpr std::size_t kMaxBatchSize = 1024;
  /// How long a pipe's reader has, after a signal, to read the items that are already written.
  static constexpr std::chrono::seconds kDrainTimeout{1};

  std::string name;
  std::size_t count = 1;
  bool follow = false;
  bool ack_on_write = false;
  ItemFormatFlags format_flags;
  Timeout timeout;
  ConsumerOptions consumer_options;

  std::size_t popped_count = 0;

  void declare_options(Command command) {
    command.add_queue_name(name);
    const Option count_option = command.add_count("-n,--count", count, "Item count (default 1)");
    command.add_flag("-f,--follow", follow, "Continue until the queue is closed and drained")
        .excludes(count_option);
    format_flags.declare_options(command, "End each item with NUL, not newline");
    command.add_flag("--ack-on-write", ack_on_write,
                     "Do not wait for a pipe's reader to read the items");
    command.add_duration("--timeout", timeout, "Timeout per item (default none)");
    declare_consumer_options(command, consumer_options);
    command.set_examples({"weir pop orders", "weir pop orders -n 10 --timeout 2s",
                          "weir pop lines --follow | grep ERROR | weir push errors",
                          "weir pop old --follow --jsonl | weir push new --jsonl",
                          "weir pop events --follow --name audit"});
  }

  ExitCode run() {
    const Queue queue = Queue::open(name);
    if (follow) count = std::numeric_limits<std::size_t>::max();
    SignalWatcher signals{/*watch_stdout=*/true};
    const Outcome outcome = copy_items(queue, signals);
    signals.reraise_signal();

    if (outcome == Outcome::ok || (outcome == Outcome::closed && follow)) return ExitCode::success;
    if (outcome == Outcome::closed) {
      throw_with_count(ExitCode::closed,
                       std::format("queue {} is closed and empty", quote_text(name)));
    }
    if (outcome == Outcome::timed_out) {
      throw_with_count(ExitCode::timed_out, "timed out waiting on queue " + quote_text(name));
    }
    throw_with_count(ExitCode::error, "cannot write to stdout: the reader closed it");
  }

  [[noreturn]] void throw_with_count(ExitCode code, const std::string& message) const {
    throw CommandError(code, message + "; popped " + format_count(popped_count, "item"));
  }

  Outcome copy_items(const Queue& queue, const SignalWatcher& signals) {
    Consumer consumer{queue, consumer_options};
    ItemWriter writer{format_flags.format(), ack_on_write, signals};
    Outcome outcome = write_items(consumer, writer, get_max_held(queue), signals.stop_token());
    if (!writer.wait_for_reader(0)) {
      writer.drain(kDrainTimeout);
      if (writer.unread_count() > 0) outcome = Outcome::cancelled;
    }
    popped_count = writer.acked_count();
    if (const auto sequence = writer.refused_sequence(); sequence && outcome == Outcome::ok) {
      throw_with_count(ExitCode::error, format_delimiter_error(*sequence, format_flags.format()));
    }
    return outcome;
  }

  /// A kill counts an attempt for every held item, so with `max_attempts` 1 they would all become
  /// dead letters. With `keep_latest`, the items that wait in a pipe would be stale.
  [[nodiscard]] std::size_t get_max_held(const Queue& queue) const {
    const QueueOptions options = queue.options();
    if (options.max_attempts == 1U) return 1;
    const std::size_t share = std::max(*options.max_held / 4, 1UZ);
    return consumer_options.keep_latest > 0 ? std::min(share, consumer_options.keep_latest) : share;
  }

  Outcome write_items(Consumer& consumer, ItemWriter& writer, std::size_t max_held,
                      const std::stop_token& stop) const {
    std::size_t window = 1;  // Grows only on a full batch, so an idle consumer has little demand.
    std::size_t demand = 0;
    while (writer.written_count() < count && !writer.refused_sequence()) {
      if (!writer.wait_for_reader(max_held - 1) || !writer.wait_until_writable()) {
        return Outcome::cancelled;
      }
      const std::size_t batch_size =
          std::min({window, writer.max_batch_size(), count - writer.written_count(),
                    max_held - writer.unread_count()});
      if (demand < batch_size) {
        consumer.ask(batch_size - demand);
        demand = batch_size;
      }
      auto batch = pop_batch(consumer, writer, batch_size, stop);
      if (!batch) return batch.outcome();
      demand -= batch->size();
      if (batch->size() == window) window = std::min(2 * window, kMaxBatchSize);
      writer.write_batch(std::move(*batch));
    }
    return Outcome::ok;
  }

  /// Waits up to `timeout` for a batch, and meanwhile acks the items that the reader reads.
  Result<Batch> pop_batch(Consumer& consumer, ItemWriter& writer, std::size_t batch_size,
                          const std::stop_token& stop) const {
    const auto start_time = std::chrono::steady_clock::now();
    for (std::chrono::nanoseconds remaining = timeout.duration();;) {
      const auto poll_delay = writer.get_poll_delay();
      const bool is_last_wait = !poll_delay || remaining <= *poll_delay;
      auto batch = consumer.pop_batch(
          batch_size, {.timeout = is_last_wait ? remaining : *poll_delay, .stop = stop});
      if (batch.outcome() == Outcome::closed && poll_delay) {
        // A consumer that holds messages gets `closed` even if another may yet requeue its items.
        if (!writer.wait_for_reader(0)) return Outcome::cancelled;
      } else if (batch.outcome() != Outcome::timed_out || is_last_wait) {
        return batch;
      }
      writer.ack_read_items();
      remaining = timeout.duration() - (std::chrono::steady_clock::now() - start_time);
    }
  }
};

const CommandRegistrar<PopCommand> pop_command{"pop", "Pop items and print them, one per line"};

}  // namespace
}  // namespace weir::cli
