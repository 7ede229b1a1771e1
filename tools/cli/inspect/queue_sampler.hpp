#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "weir/error.hpp"
#include "weir/queue.hpp"

namespace weir::cli {

struct UnreadableQueue {
  std::string name;
  std::string error;
  ErrorCode code;  ///< `busy` if peers of an older release prevent its migration.
};

/// Takes snapshots of several queues, and keeps them open between snapshots.
class QueueSampler {
 public:
  /// If `names` is empty, each snapshot covers `Queue::list()`. Throws if a named queue cannot be
  /// opened.
  explicit QueueSampler(const std::vector<std::string>& names = {});

  std::vector<QueueInfo> take_snapshot(const InfoOptions& options = {.items = 0, .bytes = 0});

  /// The queues that the last snapshot could not read.
  [[nodiscard]] const std::vector<UnreadableQueue>& unreadable() const noexcept {
    return unreadable_;
  }
  void log_unreadable() const;

 private:
  std::vector<std::string> names_;
  std::map<std::string, Queue> open_queues_;
  std::vector<UnreadableQueue> unreadable_;
};

/// "815 (resize)": the process id, with the consumer's name or else the program's.
[[nodiscard]] std::string format_peer(const PeerInfo& peer);
[[nodiscard]] std::string format_peer(const ConsumerInfo& consumer);

/// "open", "full" or "closed".
[[nodiscard]] std::string get_queue_state(const QueueInfo& info);

/// The number of items dequeued between two snapshots, excluding dropped items.
[[nodiscard]] std::uint64_t count_dequeued(const QueueInfo& before, const QueueInfo& after);

}  // namespace weir::cli
