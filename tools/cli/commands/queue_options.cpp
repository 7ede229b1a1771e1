#include "commands/queue_options.hpp"

#include <charconv>

namespace weir::cli {
namespace {

unsigned parse_permissions(std::string_view text) {
  unsigned mode = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), mode, 8);
  if (parsed.ec != std::errc{} || parsed.ptr != text.end() || mode > 0777) {
    throw std::invalid_argument(quote_text(text) + " is not an octal file mode such as 660");
  }
  return mode;
}

}  // namespace

void declare_queue_options(Command command, QueueOptions& options, bool shows_defaults) {
  const auto format_help = [shows_defaults](std::string_view help, std::string_view value) {
    return shows_defaults ? std::format("{} (default {})", help, value) : std::string{help};
  };
  command.add_count("--capacity", options.capacity, format_help("Maximum waiting items", "1024"),
                    1);
  command.add_size("--memory", options.memory,
                   format_help("Bytes for all items", "16MiB, or 8 times --max-message"));
  command.add_size("--max-message", options.max_message, format_help("Maximum item size", "1MiB"));
  command.add_choice<Overflow>("--overflow", options.overflow,
                               {{"park", Overflow::park}, {"drop_oldest", Overflow::drop_oldest}},
                               format_help("Policy for a full queue", "park"));
  command.add_count("--max-attempts", options.max_attempts,
                    format_help("Deliveries before an item is a dead letter", "5"), 1);
  command.add_duration("--backoff", options.backoff,
                       format_help("First retry delay, then 6 times longer; 0 for none", "200ms"));
  command.add_duration("--max-backoff", options.max_backoff,
                       format_help("Maximum retry delay", "30s"));
  command.add_count("--expected-producers", options.expected_producers,
                    format_help("Close only on the Nth `push --close`", "0: the first"));
  command.add_count("--dedup-window", options.dedup_window, format_help("Ids to remember", "4096"));
  command.add_count("--max-peers", options.max_peers,
                    format_help("Maximum producers, consumers and dispatchers", "128"), 1);
  command.add_count("--max-held", options.max_held,
                    format_help("Maximum held, requeued and dead items", "131072"), 1);
  command.add_parsed("--permissions", "OCTAL", options.permissions, parse_permissions,
                     format_help("The file's mode", "600"));
}

}  // namespace weir::cli
