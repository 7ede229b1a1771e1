#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/file_descriptor.hpp"
#include "store/database.hpp"
#include "weir/dispatcher.hpp"
#include "weir/weir.hpp"
#include "workers/wire.hpp"

namespace weir::jobs {

/// The processor's end of its two queues, and their dispatcher. The destructor removes the queues.
/// After a crash, the next processor that starts or learns of the takeover does.
class WorkerChannel {
 public:
  WorkerChannel() : WorkerChannel(DirectoryLock{}) {}

  [[nodiscard]] const std::string& name_prefix() const { return files_.name; }
  [[nodiscard]] ChannelQueues queues() const { return {request_queue_, report_queue_}; }
  [[nodiscard]] Consumer& reports() { return reports_; }

  /// False if the queue is full.
  bool send(const std::string& scope, Ticket ticket, const Claim& job);
  void dispatch() { dispatcher_.step(); }
  /// As of the last `dispatch`.
  [[nodiscard]] policy::Scoped::Load get_load(const std::string& scope) const {
    return policy_->load(scope);
  }
  /// Removes the requests that no worker has demand for, and returns their tickets.
  std::vector<Ticket> recall_requests(const std::string& scope);
  /// The workers that hold requests that they have not started.
  [[nodiscard]] std::set<WorkerId> get_workers_with_requests() const;
  /// Wakes every worker that is blocked on either queue.
  void close() const;
  /// Removes the queues of processors that were killed.
  static void remove_abandoned();

 private:
  struct QueueFiles {
    QueueFiles();
    QueueFiles(const QueueFiles&) = delete;
    QueueFiles& operator=(const QueueFiles&) = delete;
    ~QueueFiles();

    std::string name;
  };

  /// Held until the report consumer has attached, because queues without one count as abandoned.
  class DirectoryLock {
   public:
    DirectoryLock();
    DirectoryLock(const DirectoryLock&) = delete;
    DirectoryLock& operator=(const DirectoryLock&) = delete;
    ~DirectoryLock();

   private:
    base::FileDescriptor directory_;
  };

  explicit WorkerChannel(const DirectoryLock& lock);

  QueueFiles files_;
  Queue report_queue_;
  Consumer reports_;
  Queue request_queue_;
  Producer requests_;
  std::shared_ptr<policy::Scoped> policy_ = std::make_shared<policy::Scoped>();
  Dispatcher dispatcher_;
  std::string item_;
};

}  // namespace weir::jobs
