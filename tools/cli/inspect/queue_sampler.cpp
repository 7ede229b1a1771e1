#include "inspect/queue_sampler.hpp"

#include <format>

#include "common/command_error.hpp"
#include "common/output.hpp"
#include "common/text.hpp"

namespace weir::cli {

QueueSampler::QueueSampler(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    try {
      if (open_queues_.emplace(name, Queue::open(name)).second) names_.push_back(name);
    } catch (const Error& error) {
      throw CommandError(ExitCode::error, format_queue_error(error, name));
    }
  }
}

std::vector<QueueInfo> QueueSampler::take_snapshot(const InfoOptions& options) {
  std::vector<QueueInfo> infos;
  std::map<std::string, Queue> still_open;
  unreadable_.clear();
  for (const std::string& name : names_.empty() ? Queue::list() : names_) {
    try {
      const auto cached = open_queues_.find(name);
      Queue queue = cached == open_queues_.end() ? Queue::open(name) : cached->second;
      QueueInfo info = queue.info(options);
      if (info.removed) {
        queue = Queue::open(name);
        info = queue.info(options);
      }
      infos.push_back(std::move(info));
      still_open.emplace(name, queue);
    } catch (const Error& error) {
      unreadable_.push_back({name, format_queue_error(error, name), error.code()});
    }
  }
  open_queues_ = std::move(still_open);
  return infos;
}

void QueueSampler::log_unreadable() const {
  for (const UnreadableQueue& queue : unreadable_) log_message(queue.error);
}

std::string format_peer(const PeerInfo& peer) {
  return std::format("{} ({})", peer.pid, escape_text(peer.process));
}

std::string format_peer(const ConsumerInfo& consumer) {
  return format_peer(
      PeerInfo{consumer.pid, consumer.name.empty() ? consumer.process : consumer.name});
}

std::string get_queue_state(const QueueInfo& info) {
  if (info.closed) return "closed";
  return !info.parked.empty() || info.depth + info.failure_charge >= info.capacity + info.returned
             ? "full"
             : "open";
}

std::uint64_t count_dequeued(const QueueInfo& before, const QueueInfo& after) {
  const std::uint64_t inflow = after.pushed + before.depth + before.dropped;
  const std::uint64_t remainder = before.pushed + after.depth + after.dropped;
  return inflow > remainder ? inflow - remainder : 0;
}

}  // namespace weir::cli
