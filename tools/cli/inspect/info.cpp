#include "common/command.hpp"
#include "inspect/failure_text.hpp"
#include "inspect/info_json.hpp"
#include "inspect/queue_sampler.hpp"

namespace weir::cli {
namespace {

std::string format_preview(const ItemInfo& item) {
  constexpr std::size_t kPreviewSize = 60;
  if (item.size <= kPreviewSize) return quote_text(item.bytes);
  return std::format("{}... ({})", quote_text(item.bytes.substr(0, kPreviewSize)),
                     base::format_size(item.size));
}

std::vector<std::string> to_row(const ItemInfo& item) {
  std::vector<std::string> notes;
  if (!item.key.empty()) notes.push_back("key " + quote_text(item.key));
  if (item.retry_in) notes.push_back("retry in " + base::format_duration(*item.retry_in));
  if (item.blocked) notes.emplace_back("blocked");
  // No digit grouping, so that it can be copied to `dead --sequence`.
  return {std::to_string(item.sequence), format_count(item.attempts), format_preview(item),
          join_strings(notes, ", ")};
}

std::vector<std::string> to_row(const BlockedKeyInfo& key) {
  return {quote_text(key.key), format_count(key.items),
          std::format("{} {}", key.dead ? "dead letter" : "retry of item", key.sequence)};
}

std::vector<std::string> to_row(const ParkedInfo& parked) {
  return {format_peer(parked), base::format_duration(parked.waited),
          parked.needs_memory
              ? std::format("needs {} of memory", base::format_size(parked.item.size))
              : format_preview(parked.item)};
}

std::vector<std::string> to_row(const ProducerInfo& producer) {
  return {format_peer(producer), base::format_size(producer.reserved_bytes)};
}

std::vector<std::string> to_row(const ConsumerInfo& consumer) {
  std::vector<std::string> notes;
  if (!consumer.type.empty()) notes.push_back("type " + quote_text(consumer.type));
  if (consumer.partition) notes.push_back(std::format("partition {}", *consumer.partition));
  if (consumer.oldest_held) {
    notes.push_back(std::format("has held item {} for {}", format_count(*consumer.oldest_held),
                                base::format_duration(consumer.held_for)));
  }
  if (consumer.ack_timeout)
    notes.push_back("ack timeout " + base::format_duration(*consumer.ack_timeout));
  notes.append_range(format_lateness(consumer));
  return {format_peer(consumer),       format_count(consumer.demand),
          format_count(consumer.held), base::format_size(consumer.held_bytes),
          format_count(consumer.lag),  format_count(consumer.delivered),
          join_strings(notes, ", ")};
}

std::vector<std::string> to_row(const DispatcherInfo& dispatcher) {
  return {format_peer(dispatcher), dispatcher.active ? "active" : "standing by"};
}

std::vector<std::string> to_row(const SubscriptionInfo& subscription) {
  std::vector<std::string> notes;
  if (subscription.keep_latest > 0)
    notes.push_back("keeps the latest " + format_count(subscription.keep_latest));
  if (subscription.failing_for) notes.push_back(format_failure_streak(*subscription.failing_for));
  return {subscription.name.empty() ? "(unnamed)" : subscription.name,
          format_count(subscription.lag),
          format_count(subscription.consumers),
          format_count(subscription.retrying),
          format_count(subscription.dropped),
          join_strings(notes, ", ")};
}

/// Formats `elements` as a table, and counts the remainder of `total`. Empty if there are none.
template <class T>
std::string format_section(const std::vector<std::string>& header, const std::vector<T>& elements,
                           std::size_t total = 0) {
  if (elements.empty()) return "";
  std::vector<std::vector<std::string>> rows{header};
  for (const T& element : elements) rows.push_back(to_row(element));
  std::string text = "\n" + format_table(rows);
  if (total > elements.size()) {
    text += std::format("and {} more\n", format_count(total - elements.size()));
  }
  return text;
}

std::string format_info(const QueueInfo& info) {
  std::vector<std::vector<std::string>> rows{
      {"queue", std::format("{} ({})", info.name, info.path)},
      {"state", get_queue_state(info)},
      {"mode", std::format("{}, overflow {}", to_string(info.mode), to_string(info.overflow))},
      {"depth", std::format("{} of {}", format_count(info.depth), format_count(info.capacity))},
      {"held", format_count(info.held)},
      {"dead letters",
       std::format("{} ({}), after {}", format_count(info.dead_letters),
                   base::format_size(info.dead_bytes), format_count(info.max_attempts, "attempt"))},
      {"memory", std::format("{} of {}, items up to {}", base::format_size(info.used_bytes),
                             base::format_size(info.memory), base::format_size(info.max_message))},
      {"pushed",
       std::format("{}, dropped {}", format_count(info.pushed), format_count(info.dropped))},
      {"back-off", info.backoff.count() == 0
                       ? "none"
                       : std::format("{} to {}", base::format_duration(info.backoff),
                                     base::format_duration(info.max_backoff))},
      {"retrying", info.retrying > 0 ? format_retries(info) : "0"},
      {"expired acks", format_count(info.expired_acks)},
  };
  if (info.failing_for) {
    rows.push_back({"failing", std::format("{}, which occupies {} of the capacity",
                                           format_failure_streak(*info.failing_for),
                                           format_count(info.failure_charge))});
  }
  if (info.expected_producers > 0) {
    rows.push_back(
        {"finished", std::format("{} of {}", format_count(info.finished_producers),
                                 format_count(info.expected_producers, "expected producer"))});
  }
  std::string text = format_table(rows);
  text += format_section({"WAITING", "ATTEMPTS", "ITEM"}, info.items, info.depth);
  text += format_section({"PARKED", "FOR", "ITEM"}, info.parked);
  text += format_section({"DEAD", "ATTEMPTS", "ITEM"}, info.dead, info.dead_letters);
  text += format_section({"BLOCKED KEY", "ITEMS", "BLOCKED BY"}, info.keys, info.blocked_keys);
  text += format_section({"PRODUCER", "RESERVED"}, info.producers);
  text += format_section({"DISPATCHER", "ROLE"}, info.dispatchers);
  text += format_section({"SUBSCRIPTION", "LAG", "CONSUMERS", "RETRYING", "DROPPED"},
                         info.subscriptions);
  return text + format_section({"CONSUMER", "DEMAND", "HELD", "BYTES", "LAG", "DELIVERED"},
                               info.consumers);
}

struct InfoCommand {
  std::string name;
  bool json = false;

  void declare_options(Command command) {
    command.add_queue_name(name);
    command.add_json_flag(json);
    command.set_examples({"weir info orders", "weir info orders --json | jq .depth"});
  }

  [[nodiscard]] ExitCode run() const {
    const QueueInfo info = Queue::open(name).info();
    json ? print_json(to_json(info)) : write_stdout(format_info(info));
    return ExitCode::success;
  }
};

const CommandRegistrar<InfoCommand> info_command{"info",
                                                 "Show a queue's items, producers and consumers"};

}  // namespace
}  // namespace weir::cli
