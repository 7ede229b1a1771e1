#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "dispatch/fixtures.hpp"
#include "support/child.hpp"
#include "support/wait.hpp"

namespace weir::test {

/// With one partition, any key is valid. With more, each key must be an integer.
inline Child start_dispatcher(const Queue& queue, const std::string& policy_name,
                              std::size_t partition_count = 1) {
  return Child::fork([&] {
    if (policy_name == "partition" && partition_count == 1) {
      return Dispatcher{queue, policy::Partition{1}}.run();
    }
    Dispatcher{queue, make_policy(policy_name, partition_count)}.run();
  });
}

/// Returns its PID.
inline int wait_for_active_dispatcher(const Queue& queue) {
  int pid = 0;
  EXPECT_TRUE(wait_until([&] {
    for (const DispatcherInfo& peer : queue.info().dispatchers) {
      if (peer.active) pid = peer.pid;
    }
    return pid != 0;
  }));
  return pid;
}

inline std::optional<ConsumerInfo> find_consumer(const Queue& queue, const Child& child) {
  const QueueInfo info = queue.info();
  const auto found = std::ranges::find(info.consumers, child.pid(), &PeerInfo::pid);
  return found == info.consumers.end() ? std::nullopt : std::optional{*found};
}

inline bool wait_until_attached(const Queue& queue, const Child& child) {
  return wait_until([&] { return find_consumer(queue, child).has_value(); });
}

inline bool wait_until_asleep(const Queue& queue, const Child& child) {
  return wait_until([&] { return find_consumer(queue, child).value_or(ConsumerInfo{}).asleep; });
}

/// A test whose parameter is a policy's name, for `make_policy`.
using PolicyTest = testing::TestWithParam<std::string>;

inline std::string get_parameter_name(const testing::TestParamInfo<std::string>& test) {
  return test.param;
}

}  // namespace weir::test
