#pragma once

#include <cstdint>
#include <future>

#include "format/segment.hpp"
#include "os/futex_thread.hpp"
#include "os/robust_futex_list.hpp"

namespace weir::detail {

/// The background thread that a process runs for a queue while it has peers there. Its robust futex
/// list announces this process's exit, independently of the application's threads. It also recovers
/// the peers of other processes that exit, and expires leases.
class LivenessMonitor {
 public:
  explicit LivenessMonitor(const format::Segment& queue);

  // Any thread may call these, but not concurrently.
  void add_slot(std::uint32_t slot);
  void remove_slot(std::uint32_t slot);

 private:
  void run(os::FutexThread& thread) noexcept;

  const format::Segment& queue_;
  os::RobustFutexList robust_list_;
  std::promise<std::uint32_t> thread_id_promise_;
  std::shared_future<std::uint32_t> thread_id_{thread_id_promise_.get_future()};
  os::FutexThread thread_;
};

}  // namespace weir::detail
