#include <algorithm>

#include "common/command.hpp"
#include "inspect/failure_text.hpp"
#include "inspect/metric_set.hpp"
#include "inspect/queue_sampler.hpp"
#include "jobs/job_support.hpp"

namespace weir::cli {
namespace {

// Consumers and keys are summed, because a series for each process id or key would grow without
// bound.
void add_queue_metrics(MetricSet& metrics, const QueueInfo& info) {
  using Seconds = std::chrono::duration<double>;
  std::size_t demand = 0;
  Seconds held_for{};
  for (const ConsumerInfo& consumer : info.consumers) {
    demand += consumer.demand;
    held_for = std::max<Seconds>(held_for, consumer.held_for);
  }
  const Seconds parked_for = info.parked.empty() ? Seconds{} : info.parked.front().waited;

  const auto add_metric = [&](const std::string& name, const char* help, auto value) {
    metrics.add_sample("weir_queue_" + name, help, {{"queue", info.name}}, value);
  };
  add_metric("capacity", "Items that may wait for their first delivery.", info.capacity);
  add_metric("depth", "Items waiting.", info.depth);
  add_metric("held", "Items handed to consumers and not yet acked.", info.held);
  add_metric("dead_letters", "Items set aside after their last attempt.", info.dead_letters);
  add_metric("closed", "1 if the queue is closed.", info.closed);
  add_metric("pushed_total", "Items admitted.", info.pushed);
  add_metric("dropped_total", "Items lost to drop_oldest.", info.dropped);
  add_metric("memory_bytes", "Memory for items.", info.memory);
  add_metric("used_bytes", "Memory that items and producers occupy.", info.used_bytes);
  add_metric("dead_letter_bytes", "Memory that dead letters occupy.", info.dead_bytes);
  add_metric("producers", "Producers attached.", info.producers.size());
  add_metric("parked_producers", "Producers waiting for room.", info.parked.size());
  add_metric("parked_seconds", "How long the first parked producer has waited.",
             parked_for.count());
  add_metric("consumers", "Consumers attached.", info.consumers.size());
  add_metric("demand", "Items that consumers have asked for and not yet been handed.", demand);
  add_metric("held_seconds", "The longest that an item has been held unacked.", held_for.count());
  add_metric("dispatchers", "Dispatchers attached, standbys included.", info.dispatchers.size());
  const auto to_seconds = [](std::optional<std::chrono::milliseconds> duration) {
    return duration ? Seconds{*duration}.count() : 0;
  };
  add_metric("retrying", "Waiting items that await a retry.", info.retrying);
  add_metric("failing_seconds", "How long every attempt has failed, or 0.",
             to_seconds(info.failing_for));
  add_metric("failure_charge", "Capacity that consecutive failures occupy.", info.failure_charge);
  add_metric("expired_acks_total", "Messages whose ack timeout passed.", info.expired_acks);
  add_metric("late_messages", "Unsettled messages whose ack timeout has passed.",
             count_late_messages(info));
  add_metric("evicted_consumers", "Consumers that the dispatcher has evicted as stuck.",
             count_evicted_consumers(info));
  add_metric("blocked", "Items that wait behind an earlier item of their key.", info.blocked);
  add_metric("blocked_keys", "Keys that a retry or a dead letter blocks.", info.blocked_keys);

  for (const SubscriptionInfo& subscription : info.subscriptions) {
    if (subscription.name.empty()) continue;
    const auto add_series = [&](const std::string& name, const char* help, auto value) {
      metrics.add_sample("weir_subscription_" + name, help,
                         {{"queue", info.name}, {"subscription", subscription.name}}, value);
    };
    add_series("lag", "Items that a named subscription has yet to take.", subscription.lag);
    add_series("dropped_total", "Items that it lost to keep_latest or drop_oldest.",
               subscription.dropped);
    add_series("retrying", "Its items that await a retry.", subscription.retrying);
    add_series("failing_seconds", "How long its every attempt has failed, or 0.",
               to_seconds(subscription.failing_for));
  }
}

struct MetricsCommand {
  std::vector<std::string> names;
  std::optional<std::string> store;
  bool json = false;

  void declare_options(Command command) {
    command.add_list("NAME", names, "The queues (default all)");
    command.add_text("--store", store,
                     "Also count the jobs in this SQLite file or postgres:// URL");
    command.add_json_flag(json);
    command.set_examples(
        {"weir metrics orders", "weir metrics --store jobs.db",
         "weir metrics > weir.tmp && mv weir.tmp /var/lib/node_exporter/weir.prom"});
  }

  [[nodiscard]] ExitCode run() const {
    MetricSet metrics;
    QueueSampler sampler{names};
    for (const QueueInfo& info : sampler.take_snapshot()) add_queue_metrics(metrics, info);
    metrics.add_sample("weir_unreadable_queues", "Queues that could not be read.", {},
                       sampler.unreadable().size());
    if (store) add_job_metrics(metrics, *store);
    json ? print_json(metrics.to_json()) : write_stdout(metrics.to_text());
    sampler.log_unreadable();
    return ExitCode::success;
  }
};

const CommandRegistrar<MetricsCommand> metrics_command{"metrics", "Print metrics for Prometheus"};

}  // namespace
}  // namespace weir::cli
