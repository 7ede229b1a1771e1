#pragma once

#include <optional>
#include <string>
#include <thread>

#include "workers/command.hpp"
#include "workers/worker.hpp"

namespace weir::jobs {

/// The processor's handle to a worker, which is a thread or a linked process.
class WorkerHandle {
 public:
  WorkerHandle(const Pool& pool, const WorkerEndpoint& endpoint, const ChannelQueues& queues);
  WorkerHandle(const WorkerHandle&) = delete;
  WorkerHandle& operator=(const WorkerHandle&) = delete;
  ~WorkerHandle() { abort(); }

  /// Readable once the worker has exited.
  [[nodiscard]] int fd() const { return process_ ? pidfd_.get() : exit_event_->fd(); }
  /// The worker exits after its current job.
  void request_exit();
  /// Stops a job: by killing a process, or through a thread's stop token.
  void interrupt(Ticket ticket);
  void abort();
  /// Returns a description of how the worker exited.
  std::string wait_for_exit();

 private:
  std::optional<base::Subprocess> process_;
  base::FileDescriptor pidfd_;
  base::FileDescriptor stdin_;
  std::optional<base::EventFd> exit_event_;
  JobStopSource job_stop_;
  std::string exit_reason_ = "exited";
  std::jthread thread_;
};

}  // namespace weir::jobs
