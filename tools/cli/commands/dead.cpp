#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <set>

#include "base/file_descriptor.hpp"
#include "commands/stdout_cursor.hpp"
#include "inspect/item_listing.hpp"
#include "weir/queue.hpp"

namespace weir::cli {
namespace {

/// Writes dead letters to stdout, and purges those that a file has stored or a pipe's reader has
/// read.
class DeadLetterDrain {
 public:
  DeadLetterDrain(const Queue& queue, const ItemListing& listing)
      : queue_(queue), listing_(listing) {}

  void run(const Queue::Sequences& sequences) {
    std::size_t drained_count = 0;
    try {
      const auto consume = [&](std::span<const ItemInfo> items) {
        write_chunk(items);
        drained_count += items.size();
      };
      queue_.drain_dead_letters(consume, sequences);
    } catch (const CommandError& error) {
      drained_count += queue_.purge_dead_letters(delivered_sequences_);
      throw CommandError(
          error.exit_code(),
          std::format("{}; drained {}", error.what(), format_count(drained_count, "dead letter")));
    }
  }

 private:
  /// If only a prefix of `items` is delivered, stores it in `delivered_sequences_` and throws.
  void write_chunk(std::span<const ItemInfo> items) {
    std::vector<std::uint64_t> end_positions;
    std::string failure = "cannot write to stdout: the reader closed it";
    try {
      for (const ItemInfo& item : items) {
        const std::string text = format_item(item);
        // Each of these writes is atomic, so the cursor is exact after a failure.
        const std::size_t step = stream_type_ == StreamType::pipe ? PIPE_BUF : text.size();
        for (std::size_t offset = 0; offset < text.size(); offset += step) {
          const std::string_view part = std::string_view{text}.substr(offset, step);
          write_stdout(part);
          cursor_.advance(part.size());
        }
        end_positions.push_back(cursor_.write_position());
      }
    } catch (const std::runtime_error& error) {
      failure = error.what();
    }
    const auto count = static_cast<std::size_t>(
        std::ranges::upper_bound(end_positions, flush_stdout()) - end_positions.begin());
    if (count == items.size()) return;
    for (const ItemInfo& item : items.first(count)) {
      // In a broadcast queue, several dead letters can have one sequence.
      if (item.sequence != items[count].sequence) delivered_sequences_.push_back(item.sequence);
    }
    throw CommandError(ExitCode::error, failure);
  }

  /// Unlike a listing, it escapes a line only for a terminal, because it is the last copy.
  [[nodiscard]] std::string format_item(const ItemInfo& item) const {
    const ItemFormat format = listing_.format_flags.format();
    if (format != ItemFormat::lines || stream_type_ == StreamType::terminal) {
      return listing_.format_item(item);
    }
    if (!item.bytes.contains('\n')) return item.bytes + '\n';
    throw CommandError(ExitCode::error, format_delimiter_error(item.sequence, format));
  }

  /// Waits until the output is stored or read, or its reader exits. Returns the delivered position.
  std::uint64_t flush_stdout() {
    if (stream_type_ == StreamType::file && ::fdatasync(STDOUT_FILENO) != 0 && errno != EINVAL) {
      base::throw_system_error("cannot flush stdout");
    }
    std::array entries{pollfd{STDOUT_FILENO, 0, 0}};
    while (cursor_.poll_read_position() < cursor_.write_position() && entries[0].revents == 0) {
      base::poll_until(entries, std::chrono::steady_clock::now() + cursor_.get_poll_delay());
    }
    return cursor_.poll_read_position();
  }

  const Queue& queue_;
  const ItemListing& listing_;
  StreamType stream_type_ = get_stream_type(STDOUT_FILENO);
  StdoutCursor cursor_{stream_type_ == StreamType::pipe};
  std::vector<std::uint64_t> delivered_sequences_;
};

struct DeadCommand {
  std::string name;
  ItemListing listing{.options = {.items = limits::kHeld, .bytes = limits::kMessage}};
  std::set<std::uint64_t> sequences;
  bool requeue = false;
  bool purge = false;
  bool drain = false;

  void declare_options(Command command) {
    command.add_queue_name(name);
    const Option requeue_flag = command.add_flag("--requeue", requeue, "Redeliver them");
    const Option purge_flag =
        command.add_flag("--purge", purge, "Discard them").excludes(requeue_flag);
    const Option drain_flag =
        command.add_flag("--drain", drain, "Print them, and discard exactly those printed");
    const auto add_sequence = [this](auto& text) { sequences.insert(parse_count(text)); };
    const Option sequence_option = command.add_values(
        "--sequence", "N", add_sequence, "Only these (default all), as info and --jsonl show them");
    const auto [count, bytes, json] = listing.declare_options(command, "Item count (default all)");
    // These two print no item, so `-n 1 --purge` would be misleading.
    count.excludes(requeue_flag).excludes(purge_flag).excludes(sequence_option);
    drain_flag.excludes(requeue_flag).excludes(purge_flag).excludes(bytes).excludes(json);
    command.set_examples({"weir dead orders", "weir dead orders --requeue",
                          "weir dead orders --purge --sequence 17 21",
                          "weir dead orders --drain --jsonl >> failed.jsonl"});
  }

  [[nodiscard]] ExitCode run() const {
    const Queue queue = Queue::open(name);
    Queue::Sequences selection;
    const std::size_t max_count = listing.options.items;
    if (!sequences.empty()) {
      check_sequences(queue);
      selection.emplace(std::from_range, sequences);
    } else if (drain && max_count < limits::kHeld) {
      selection.emplace(std::from_range, list_dead_letters(queue, max_count, 0) |
                                             std::views::transform(&ItemInfo::sequence));
    }

    if (drain) {
      DeadLetterDrain{queue, listing}.run(selection);
    } else if (requeue) {
      print_count("requeued", queue.requeue_dead_letters(selection));
    } else if (purge) {
      print_count("purged", queue.purge_dead_letters(selection));
    } else {
      std::vector<ItemInfo> items = list_dead_letters(queue, max_count, listing.options.bytes);
      std::erase_if(items,
                    [&](auto& item) { return selection && !sequences.contains(item.sequence); });
      listing.print_items(items);
    }
    return ExitCode::success;
  }

  static std::vector<ItemInfo> list_dead_letters(const Queue& queue, std::size_t max_count,
                                                 std::size_t max_bytes) {
    // `items` also bounds the waiting items that `info` copies, so minimize it.
    const std::size_t count = std::min(max_count, queue.info({.items = 0}).dead_letters);
    return queue.info({.items = count, .bytes = max_bytes}).dead;
  }

  /// Throws unless each of `sequences` is a dead letter.
  void check_sequences(const Queue& queue) const {
    std::set<std::uint64_t> unknown = sequences;
    for (const ItemInfo& item : list_dead_letters(queue, limits::kHeld, 0))
      unknown.erase(item.sequence);
    if (unknown.empty()) return;
    throw CommandError(ExitCode::error,
                       std::format("queue {} has no dead letter with sequence {:n}, so nothing was "
                                   "done; `weir dead {} --jsonl` lists them",
                                   quote_text(name), unknown, name));
  }

  void print_count(const char* verb, std::size_t count) const {
    if (listing.json || listing.format_flags.format() == ItemFormat::jsonl) {
      print_json({{verb, count}});
    } else {
      write_stdout(std::format("{} {}\n", verb, format_count(count, "dead letter")));
    }
  }
};

const CommandRegistrar<DeadCommand> dead_command{"dead",
                                                 "Show, drain, requeue or purge dead letters"};

}  // namespace
}  // namespace weir::cli
