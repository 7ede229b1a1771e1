#include "common/command.hpp"
#include "inspect/failure_text.hpp"
#include "inspect/info_json.hpp"
#include "inspect/queue_sampler.hpp"

namespace weir::cli {
namespace {

struct ListCommand {
  bool json = false;

  void declare_options(Command command) {
    command.add_json_flag(json);
    command.set_examples({"weir ls", "weir ls --json | jq -r '.[].name'"});
  }

  [[nodiscard]] ExitCode run() const {
    QueueSampler sampler;
    const std::vector<QueueInfo> infos = sampler.take_snapshot();
    if (json) {
      Json array = Json::array();
      for (const QueueInfo& info : infos) array.push_back(to_summary_json(info));
      for (const UnreadableQueue& queue : sampler.unreadable()) {
        array.push_back(
            {{"name", queue.name}, {"error", queue.error}, {"code", to_string(queue.code)}});
      }
      print_json(array);
      return ExitCode::success;
    }

    std::vector<std::vector<std::string>> rows{{"NAME", "MODE", "STATE", "DEPTH", "CAPACITY",
                                                "HELD", "DEAD", "PARKED", "CONSUMERS", "RETRYING",
                                                "BLOCKED_KEYS", "EXPIRED", "LATE"}};
    for (const QueueInfo& info : infos) {
      auto& row = rows.emplace_back();
      row = {info.name, std::string{to_string(info.mode)}, get_queue_state(info)};
      for (const std::size_t count :
           {info.depth, info.capacity, info.held, info.dead_letters, info.parked.size(),
            info.consumers.size(), info.retrying, info.blocked_keys, std::size_t{info.expired_acks},
            count_late_messages(info)}) {
        row.push_back(std::to_string(count));
      }
    }
    for (const UnreadableQueue& queue : sampler.unreadable()) {
      rows.push_back(
          {queue.name, "-", queue.code == ErrorCode::busy ? "old-format" : "unreadable"});
    }
    if (rows.size() > 1) write_stdout(format_table(rows));
    sampler.log_unreadable();
    return ExitCode::success;
  }
};

const CommandRegistrar<ListCommand> ls_command{"ls", "List the queues"};

}  // namespace
}  // namespace weir::cli
