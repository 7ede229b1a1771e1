#include "commands/item_reader.hpp"
#include "common/item_format.hpp"
#include "common/item_json.hpp"
#include "weir/weir.hpp"

namespace weir::cli {
namespace {

struct PushCommand {
  std::string name;
  std::vector<std::string> arguments;
  ItemFormatFlags format_flags;
  bool whole = false;
  bool close = false;
  Timeout timeout;
  std::optional<std::string> id;
  std::string key;
  std::string type;
  std::size_t subscriber_count = 0;

  std::size_t pushed_count = 0;
  std::size_t duplicate_count = 0;  // With --jsonl.
  std::size_t line_number = 0;      // With --jsonl, of the line being pushed.

  void declare_options(Command command) {
    command.add_queue_name(name);
    const Option items =
        command.add_list("ITEM", arguments, "With none, each line of stdin is an item");
    const auto [nul_flag, jsonl_flag] =
        format_flags.declare_options(command, "Items on stdin end with NUL, not newline");
    jsonl_flag.excludes(items);
    command.add_flag("--whole", whole, "All of stdin is one item")
        .excludes(items)
        .excludes(nul_flag)
        .excludes(jsonl_flag);
    command.add_duration("--timeout", timeout, "Timeout per item (default none)");
    command.add_id("--id", id, "Deduplication id, for a single item").excludes(jsonl_flag);
    command.add_text("--key", key, "Routing key for the partition policy");
    command.add_text("--type", type, "Item type for the scoped policy");
    command.add_count("--subscribers", subscriber_count, "First wait for this many consumers");
    command.add_flag("--close", close,
                     "Then close the queue, or count as one of its --expected-producers");
    command.set_examples({"weir push orders apple pear",
                          "find . -name '*.png' -print0 | weir push -0 images",
                          "weir push orders --id order-17 --timeout 2s --whole < order.json",
                          "weir push orders --jsonl < failed.jsonl",
                          "weir push notes -- '--an item that looks like an option'"});
  }

  ExitCode run() {
    if (id && arguments.size() > 1) throw_id_usage_error();
    const Queue queue = Queue::open(name);
    Producer producer{queue};
    try {
      if (subscriber_count > 0) {
        check_outcome(producer.wait_for_subscribers(subscriber_count, {.timeout = timeout}),
                      "subscribers");
      }
      if (format_flags.format() == ItemFormat::jsonl) {
        push_json_lines(producer, *queue.options().max_message);
      } else if (arguments.empty()) {
        push_stdin(producer, *queue.options().max_message);
      } else {
        push_items(producer, std::vector<std::string_view>{std::from_range, arguments});
      }
    } catch (const PartialBatchError& error) {
      pushed_count += error.count();
      throw_with_count(ExitCode::error, format_queue_error(error, name));
    } catch (const Error& error) {
      throw_with_count(ExitCode::error, format_queue_error(error, name));
    }
    if (close && queue.options().expected_producers > 0U) {
      producer.finish();
    } else if (close) {
      queue.close();
    }
    return ExitCode::success;
  }

  void push_json_lines(Producer& producer, std::size_t max_message) {
    const std::size_t max_line_size = get_max_line_size(max_message);
    ItemReader reader{'\n', max_line_size};
    for (auto lines = reader.read_items(); !lines.empty(); lines = reader.read_items()) {
      for (const std::string_view line : lines) {
        ++line_number;
        if (line.find_first_not_of(" \t\r") != std::string_view::npos)
          push_json_line(producer, line);
      }
    }
    if (reader.found_oversized_item()) {
      ++line_number;
      throw_with_count(ExitCode::error,
                       std::format("it has over {}, too many for the max_message of queue {}, {}",
                                   format_count(max_line_size, "byte"), quote_text(name),
                                   format_count(max_message, "byte")));
    }
    // Otherwise items that are pushed back to their own queue would vanish silently.
    if (duplicate_count > 0) {
      log_message(std::format("skipped {} whose id is in the dedup window of queue {}; pushed {}",
                              format_count(duplicate_count, "line"), quote_text(name),
                              format_count(pushed_count, "item")));
    }
  }

  void push_json_line(Producer& producer, std::string_view line) {
    ItemInfo item;
    try {
      item = parse_item_line(line);
    } catch (const std::invalid_argument& error) {
      throw_with_count(ExitCode::error, std::format("it {}", error.what()));
    }
    const Outcome outcome =
        producer.push(item.bytes, {.timeout = timeout,
                                   .id = item.id,
                                   .key = item.key.empty() ? key : item.key,
                                   .type = item.type.empty() ? type : item.type});
    check_outcome(outcome, "space");
    ++(outcome == Outcome::duplicate ? duplicate_count : pushed_count);
  }

  void push_stdin(Producer& producer, std::size_t max_message) {
    const bool nul_delimited = format_flags.format() == ItemFormat::nul_delimited;
    ItemReader reader{whole ? std::nullopt : std::optional{get_delimiter(format_flags.format())},
                      max_message};
    auto items = reader.read_items();
    if (!id) {
      for (; !items.empty(); items = reader.read_items()) push_items(producer, items);
    } else if (!items.empty() || !reader.found_oversized_item()) {
      if (items.size() != 1) throw_id_usage_error();
      const std::string item{items.front()};
      if (!reader.read_items().empty() || reader.found_oversized_item()) throw_id_usage_error();
      push_item(producer, item);
    }
    if (!reader.found_oversized_item()) return;
    const std::string source =
        whole ? "stdin"
              : std::format("{} {} of stdin", nul_delimited ? "item" : "line", pushed_count + 1);
    throw_with_count(ExitCode::error,
                     std::format("{} is longer than the max_message of queue {}, {}", source,
                                 quote_text(name), format_count(max_message, "byte")));
  }

  void push_items(Producer& producer, std::span<const std::string_view> items) {
    if (id) return push_item(producer, items.front());
    // `push_batch` has one timeout for the whole batch. To apply `timeout` per item, the batch does
    // not wait, and the first item that does not fit is pushed singly.
    const Timeout batch_timeout = timeout.forever() ? timeout : std::chrono::seconds{0};
    while (!items.empty()) {
      const Pushed batch =
          producer.push_batch(items, {.timeout = batch_timeout, .key = key, .type = type});
      pushed_count += batch.count;
      if (batch.outcome == Outcome::ok) return;
      push_item(producer, items[batch.count]);
      items = items.subspan(batch.count + 1);
    }
  }

  void push_item(Producer& producer, std::string_view item) {
    const std::string item_id = id.value_or("");
    check_outcome(
        producer.push(item, {.timeout = timeout, .id = item_id, .key = key, .type = type}),
        "space");
    ++pushed_count;
  }

  void check_outcome(Outcome outcome, std::string_view awaited) const {
    if (outcome == Outcome::ok || outcome == Outcome::duplicate) return;
    const std::string queue = "queue " + quote_text(name);
    if (outcome == Outcome::closed) throw_with_count(ExitCode::closed, queue + " is closed");
    if (outcome == Outcome::timed_out) {
      throw_with_count(ExitCode::timed_out,
                       std::format("timed out waiting for {} in {}", awaited, queue));
    }
    // The remaining outcome is `full`: `drop_oldest` found no waiting item to drop.
    throw_with_count(ExitCode::error, queue + " is full of held items");
  }

  /// Appends the admitted count, so that the user can resume the push.
  [[noreturn]] void throw_with_count(ExitCode code, const std::string& message) const {
    const std::string location =
        line_number > 0 ? std::format("line {} of stdin: ", line_number) : "";
    throw CommandError(code, location + message + "; pushed " + format_count(pushed_count, "item"));
  }

  [[noreturn]] static void throw_id_usage_error() {
    throw CommandError(ExitCode::usage, "--id needs exactly one item");
  }
};

const CommandRegistrar<PushCommand> push_command{"push", "Push items, blocking on a full queue"};

}  // namespace
}  // namespace weir::cli
