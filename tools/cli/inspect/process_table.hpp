#pragma once

#include <map>
#include <set>
#include <string>

#include "weir/info.hpp"

namespace weir::cli {

/// A snapshot of /proc. The PID of a peer in another PID namespace may identify an unrelated
/// process here, so a peer matches an entry only if the process name is also equal.
class ProcessTable {
 public:
  ProcessTable();

  /// Whether a signal or a debugger has stopped the peer.
  [[nodiscard]] bool is_stopped(const PeerInfo& peer) const;

  /// Whether any process of `session` has not exited.
  [[nodiscard]] bool is_session_running(int session) const;

  /// Whether items can flow from `consumer` to `producer`: they are the same process, or `producer`
  /// is later in the consumer's shell pipeline, or is a descendant of the consumer.
  [[nodiscard]] bool is_upstream_of(const PeerInfo& consumer, const PeerInfo& producer) const;

 private:
  struct Entry {
    std::string name;
    char state = '?';
    int parent = 0;
    int session = 0;
    std::string stdin_pipe;  // "pipe:[INODE]", or empty if it is not a pipe.
    std::string stdout_pipe;
  };

  [[nodiscard]] const Entry* find_entry(const PeerInfo& peer) const;
  [[nodiscard]] const std::set<int>& find_downstream_pids(int pid) const;

  std::map<int, Entry> entries_;
  mutable std::map<int, std::set<int>> downstream_cache_;
};

[[nodiscard]] inline bool is_same_process(const PeerInfo& left, const PeerInfo& right) {
  return left.pid == right.pid && left.process == right.process;
}

}  // namespace weir::cli
