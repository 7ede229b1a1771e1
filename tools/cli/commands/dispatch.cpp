#include "common/command.hpp"
#include "common/signal_watcher.hpp"
#include "weir/dispatcher.hpp"

namespace weir::cli {
namespace {

struct DispatchCommand {
  enum class PolicyKind { demand, broadcast, partition, scoped };

  std::string name;
  PolicyKind policy_kind = PolicyKind::demand;
  std::optional<std::size_t> partitions;
  bool busy_poll = false;

  void declare_options(Command command) {
    command.add_queue_name(name);
    command
        .add_choice<PolicyKind>("--policy", policy_kind,
                                {{"demand", PolicyKind::demand},
                                 {"broadcast", PolicyKind::broadcast},
                                 {"partition", PolicyKind::partition},
                                 {"scoped", PolicyKind::scoped}},
                                "Route to the most demand, to all, by --key, or by --type")
        .required();
    command.add_count("--partitions", partitions, "Partition count, for --policy partition", 1);
    command.add_flag("--busy-poll", busy_poll, "Spin instead of sleeping. Costs a core");
    command.set_examples({"weir dispatch orders --policy demand",
                          "weir dispatch trades --policy partition --partitions 4"});
  }

  [[nodiscard]] ExitCode run() const {
    if (partitions.has_value() != (policy_kind == PolicyKind::partition)) {
      throw CommandError(ExitCode::usage,
                         "--policy partition and --partitions N require each other");
    }
    const Queue queue = Queue::open(name);
    const SignalWatcher signals;
    Dispatcher{queue, make_policy(), {.busy_poll = busy_poll, .on_refusal = log_message}}.run(
        signals.stop_token());
    return ExitCode::success;
  }

  [[nodiscard]] std::shared_ptr<policy::Policy> make_policy() const {
    if (partitions) return std::make_shared<policy::Partition>(*partitions);
    if (policy_kind == PolicyKind::broadcast) return std::make_shared<policy::Broadcast>();
    if (policy_kind == PolicyKind::scoped) return std::make_shared<policy::Scoped>();
    return std::make_shared<policy::Demand>();
  }
};

const CommandRegistrar<DispatchCommand> dispatch_command{
    "dispatch", "Route a dispatched queue's items, or stand by to take over"};

}  // namespace
}  // namespace weir::cli
