#include "inspect/process_table.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

namespace weir::cli {
namespace {

std::string read_pipe_id(const std::filesystem::path& descriptor) {
  std::error_code ignored;
  std::string target = std::filesystem::read_symlink(descriptor, ignored);
  return target.starts_with("pipe:") ? target : "";
}

}  // namespace

ProcessTable::ProcessTable() {
  std::error_code ignored;
  for (const auto& directory : std::filesystem::directory_iterator{"/proc", ignored}) {
    const std::string name = directory.path().filename();
    int pid = 0;
    if (std::from_chars(name.data(), name.data() + name.size(), pid).ec != std::errc{}) continue;
    // "PID (NAME) STATE PARENT GROUP SESSION ...", where NAME may hold any character.
    std::string stat;
    std::getline(std::ifstream{directory.path() / "stat"}, stat, '\0');
    const std::size_t open = stat.find('(');
    const std::size_t close = stat.rfind(") ");
    if (close == std::string::npos || close + 4 > stat.size()) continue;
    int parent = 0;
    int group = 0;
    int session = 0;
    std::istringstream{stat.substr(close + 4)} >> parent >> group >> session;
    entries_[pid] = {.name = stat.substr(open + 1, close - open - 1),
                     .state = stat[close + 2],
                     .parent = parent,
                     .session = session,
                     .stdin_pipe = read_pipe_id(directory.path() / "fd/0"),
                     .stdout_pipe = read_pipe_id(directory.path() / "fd/1")};
  }
}

bool ProcessTable::is_stopped(const PeerInfo& peer) const {
  const Entry* entry = find_entry(peer);
  return entry != nullptr && (entry->state == 'T' || entry->state == 't');
}

bool ProcessTable::is_session_running(int session) const {
  return std::ranges::any_of(entries_, [session](const auto& entry) {
    return entry.second.session == session && entry.second.state != 'Z';
  });
}

bool ProcessTable::is_upstream_of(const PeerInfo& consumer, const PeerInfo& producer) const {
  return is_same_process(consumer, producer) ||
         (find_entry(consumer) != nullptr && find_entry(producer) != nullptr &&
          find_downstream_pids(consumer.pid).contains(producer.pid));
}

const ProcessTable::Entry* ProcessTable::find_entry(const PeerInfo& peer) const {
  constexpr std::size_t kMaxCommLength = 15;
  const auto found = entries_.find(peer.pid);
  if (found == entries_.end() || found->second.name != peer.process.substr(0, kMaxCommLength)) {
    return nullptr;
  }
  return &found->second;
}

const std::set<int>& ProcessTable::find_downstream_pids(int pid) const {
  std::set<int>& visited = downstream_cache_[pid];
  if (!visited.empty()) return visited;
  // Exclude ancestors: they may read the output of `pid`, but their other children are unrelated.
  std::set<int> ancestors;
  for (auto ancestor = entries_.find(pid);
       ancestor != entries_.end() && ancestors.insert(ancestor->first).second;) {
    ancestor = entries_.find(ancestor->second.parent);
  }

  visited.insert(pid);
  for (std::vector<int> frontier{pid}; !frontier.empty();) {
    const int from = frontier.back();
    frontier.pop_back();
    const std::string& pipe = entries_.at(from).stdout_pipe;
    for (const auto& [candidate, entry] : entries_) {
      const bool is_downstream =
          entry.parent == from || (!pipe.empty() && entry.stdin_pipe == pipe);
      if (is_downstream && !ancestors.contains(candidate) && visited.insert(candidate).second) {
        frontier.push_back(candidate);
      }
    }
  }
  return visited;
}

}  // namespace weir::cli
