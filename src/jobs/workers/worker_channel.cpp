#include "workers/worker_channel.hpp"

#include <unistd.h>

#include <fcntl.h>
#include <sys/file.h>

#include <cstdlib>
#include <format>
#include <random>

namespace weir::jobs {
namespace {

constexpr std::string_view kQueuePrefix = "weir-jobs.";

/// Both queues and a default one fit in a container's default 64 MB /dev/shm.
QueueOptions make_queue_options(Mode mode) {
  return {.capacity = 16384,
          .memory = 9 * limits::kPayload / 4,
          .max_message = limits::kPayload + 4096,
          .mode = mode,
          .max_attempts = weir::limits::kAttempts,
          .dedup_window = 0,
          .max_peers = limits::kWorkers + 128,
          .max_held = mode == Mode::dispatched ? 32768 : 4096,
          .backoff = std::chrono::nanoseconds{0}};  // The store schedules a job's retries.
}

void remove_queues(const std::string& name) noexcept {
  try {
    Queue::remove(name + kRequestsSuffix);
    Queue::remove(name + kReportsSuffix);
  } catch (const Error&) {  // The next processor to start tries again.
  }
}

void remove_abandoned_queues() {
  for (const std::string& name : Queue::list()) {
    if (!name.starts_with(kQueuePrefix) || !name.ends_with(kReportsSuffix)) continue;
    try {
      if (Queue::open(name).info({.items = 0}).consumers.empty()) {
        remove_queues(name.substr(0, name.rfind('.')));
      }
    } catch (const Error&) {  // It belongs to another user, or was just removed.
    }
  }
}

}  // namespace

WorkerChannel::QueueFiles::QueueFiles()
    : name(std::format("{}{}.{}", kQueuePrefix, ::getpid(), std::random_device{}())) {
  remove_abandoned_queues();
}

WorkerChannel::QueueFiles::~QueueFiles() {
  remove_queues(name);
}

WorkerChannel::DirectoryLock::DirectoryLock() {
  const std::string operation = "cannot open the queue directory " + queue_directory().string();
  directory_ = base::FileDescriptor{::open(queue_directory().c_str(), O_RDONLY | O_CLOEXEC),
                                    operation.c_str()};
  while (::flock(directory_.get(), LOCK_EX) != 0 && errno == EINTR) {
  }
}

WorkerChannel::DirectoryLock::~DirectoryLock() {
  ::flock(directory_.get(), LOCK_UN);  // A forked child may share the descriptor.
}

WorkerChannel::WorkerChannel(const DirectoryLock& /*lock*/)
    : report_queue_(
          Queue::create(name_prefix() + kReportsSuffix, make_queue_options(Mode::shared))),
      reports_(report_queue_, {.max_demand = 1024}),
      request_queue_(
          Queue::create(name_prefix() + kRequestsSuffix, make_queue_options(Mode::dispatched))),
      requests_(request_queue_),
      dispatcher_(request_queue_, policy_) {}

bool WorkerChannel::send(const std::string& scope, Ticket ticket, const Claim& job) {
  const QueueKey& key = *job.key;
  write_header(item_, JobRequest{ticket, job.id, job.timeout, job.attempt,
                                 static_cast<std::uint8_t>(key.type.size()),
                                 static_cast<std::uint8_t>(key.tenant.size()),
                                 static_cast<std::uint16_t>(key.limit.size())});
  item_.append(key.type).append(key.tenant).append(key.limit).append(*job.payload);
  return requests_.try_push(item_, {.type = scope}) == Outcome::ok;
}

std::vector<Ticket> WorkerChannel::recall_requests(const std::string& scope) {
  std::vector<Ticket> tickets;
  {
    Consumer consumer{request_queue_, {.manual = true, .type = scope}};
    consumer.ask(get_load(scope).waiting);
    dispatch();
    while (Result<Message> message = consumer.try_pop()) {
      std::string_view item = message->text();
      tickets.push_back(read_header<JobRequest>(item).ticket);
      message->ack();
    }
  }
  dispatch();
  return tickets;
}

std::set<WorkerId> WorkerChannel::get_workers_with_requests() const {
  std::set<WorkerId> workers;
  for (const ConsumerInfo& consumer : request_queue_.info({.items = 0}).consumers) {
    if (consumer.held != 0) workers.insert(std::strtoull(consumer.name.c_str(), nullptr, 10));
  }
  return workers;
}

void WorkerChannel::remove_abandoned() {
  const DirectoryLock lock;
  remove_abandoned_queues();
}

void WorkerChannel::close() const {
  request_queue_.close();
  report_queue_.close();
}

}  // namespace weir::jobs
