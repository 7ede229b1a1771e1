#include "workers/worker_handle.hpp"

#include <csignal>
#include <format>

namespace weir::jobs {

WorkerHandle::WorkerHandle(const Pool& pool, const WorkerEndpoint& endpoint,
                           const ChannelQueues& queues) {
  if (pool.linked) {
    base::Pipe input;
    const std::string address = std::format("{} {} {} {}", kWireVersion, endpoint.name_prefix,
                                            endpoint.scope, endpoint.worker);
    process_.emplace(make_subprocess_options(
        pool,
        {{kEndpointVariable, address},
         {"WEIR_DIR", std::filesystem::absolute(queue_directory()).string()}},
        {input.read_end.get(), STDOUT_FILENO, STDERR_FILENO}));
    pidfd_ = process_->open_pidfd();
    stdin_ = std::move(input.write_end);
    return;
  }
  exit_event_.emplace();
  // Starting a command costs more than a commit, so prefetching would gain nothing.
  const bool prefetch = pool.command.empty();
  thread_ = std::jthread{[this, endpoint, queues, prefetch,
                          handler = prefetch ? pool.handler : make_command_handler(pool)](
                             const std::stop_token& exit_token) {
    try {
      run_worker(endpoint, queues, handler, prefetch, job_stop_, exit_token);
    } catch (const std::exception& failure) {
      exit_reason_ = std::format("failed: {}", failure.what());
    }
    exit_event_->notify();
  }};
}

void WorkerHandle::request_exit() {
  stdin_ = {};
  thread_.request_stop();
}

void WorkerHandle::interrupt(Ticket ticket) {
  if (process_) process_->signal_session(SIGKILL);
  job_stop_.request_stop(ticket);
}

void WorkerHandle::abort() {
  request_exit();
  interrupt(0);
}

std::string WorkerHandle::wait_for_exit() {
  if (process_) return process_->wait().to_string();
  thread_.join();
  return exit_reason_;
}

}  // namespace weir::jobs
