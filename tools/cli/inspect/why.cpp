#include <algorithm>
#include <optional>
#include <thread>

#include "common/command.hpp"
#include "common/json.hpp"
#include "inspect/diagnosis.hpp"
#include "inspect/queue_sampler.hpp"

namespace weir::cli {
namespace {

const QueueInfo* find_queue(const std::vector<QueueInfo>& infos, const std::string& name) {
  const auto found = std::ranges::find(infos, name, &QueueInfo::name);
  return found == infos.end() ? nullptr : &*found;
}

/// Takes two snapshots of every queue, and searches depth-first for the root cause of a stall.
class StallTracer {
 public:
  struct Step {
    std::string queue;
    Diagnosis diagnosis;
    std::vector<std::string> waits_on;  ///< The queues that its consumers are parked on.
  };

  explicit StallTracer(const Queue& queue) {
    constexpr InfoOptions kNextItems{.items = 20, .bytes = 0};
    QueueSampler sampler;
    const auto take_snapshot = [&] {
      std::vector<QueueInfo> snapshot = sampler.take_snapshot(kNextItems);
      // A temporary queue is not listed.
      if (QueueInfo info = queue.info(kNextItems); info.temporary) {
        snapshot.push_back(std::move(info));
      }
      return snapshot;
    };
    before_ = take_snapshot();
    std::this_thread::sleep_for(std::chrono::milliseconds{250});
    after_ = take_snapshot();
  }

  std::vector<Step> trace_stall(const std::string& name) {
    std::vector<std::string> path;
    visit_queue(name, path);
    return std::move(steps_);
  }

 private:
  void visit_queue(const std::string& name, std::vector<std::string>& path) {
    const QueueInfo* after = find_queue(after_, name);
    if (after == nullptr) {
      throw CommandError(ExitCode::error, "queue " + quote_text(name) + " has been removed");
    }
    const QueueInfo* before = find_queue(before_, name);
    Step step{name, diagnose(before != nullptr ? *before : *after, *after, processes_), {}};

    path.push_back(name);
    for (const QueueInfo& downstream : after_) {
      const std::optional<std::string> link = find_link(downstream, step.diagnosis);
      if (!link) continue;
      const bool cycle = std::ranges::contains(path, downstream.name);
      step.diagnosis.text +=
          std::format("; {} is parked on {}{}", *link, escape_text(downstream.name),
                      cycle ? ", which closes a cycle" : "");
      step.waits_on.push_back(downstream.name);
    }
    if (step.diagnosis.has_stuck_holder && step.waits_on.empty()) {
      step.diagnosis.text +=
          "; `weir work --timeout` or ack_timeout retries a stuck consumer's items";
    }
    steps_.push_back(step);
    for (const std::string& downstream : step.waits_on) {
      if (!std::ranges::contains(steps_, downstream, &Step::queue)) visit_queue(downstream, path);
    }
    path.pop_back();
  }

  /// Describes a producer that is parked on `downstream` and is, or is fed by, a blocking consumer.
  [[nodiscard]] std::optional<std::string> find_link(const QueueInfo& downstream,
                                                     const Diagnosis& diagnosis) const {
    for (const ConsumerInfo& consumer : diagnosis.consumers) {
      for (const ParkedInfo& parked : downstream.parked) {
        if (is_same_process(consumer, parked)) return std::to_string(parked.pid);
        if (processes_.is_upstream_of(consumer, parked)) {
          return std::format("{} feeds {}, which", consumer.pid, format_peer(parked));
        }
      }
    }
    return std::nullopt;
  }

  ProcessTable processes_;
  std::vector<QueueInfo> before_;
  std::vector<QueueInfo> after_;
  std::vector<Step> steps_;
};

struct WhyCommand {
  std::string name;
  bool json = false;

  void declare_options(Command command) {
    command.add_queue_name(name);
    command.add_json_flag(json);
    command.set_examples({"weir why orders", "weir why orders --json | jq -r '.[-1].cause'"});
  }

  [[nodiscard]] ExitCode run() const {
    Json array = Json::array();
    const Queue queue = Queue::open(name);
    for (const StallTracer::Step& step : StallTracer{queue}.trace_stall(queue.name())) {
      const Diagnosis& diagnosis = step.diagnosis;
      if (json) {
        array.push_back({{"queue", step.queue},
                         {"stalled", diagnosis.stalled},
                         {"cause", diagnosis.cause},
                         {"text", diagnosis.text},
                         {"waits_on", step.waits_on}});
      } else {
        write_stdout(std::format(
            "{}: {}\n",
            apply_style(diagnosis.stalled ? Style::error : Style::ok, escape_text(step.queue)),
            diagnosis.text));
      }
    }
    if (json) print_json(array);
    return ExitCode::success;
  }
};

const CommandRegistrar<WhyCommand> why_command{"why",
                                               "Trace a stalled queue downstream to its cause"};

}  // namespace
}  // namespace weir::cli
