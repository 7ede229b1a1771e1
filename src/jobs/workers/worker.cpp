#include "workers/worker.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <format>
#include <optional>
#include <sstream>
#include <thread>

#include "base/process_watchdog.hpp"
#include "error.hpp"
#include "time.hpp"
#include "weir/consumer.hpp"
#include "weir/producer.hpp"

namespace weir::jobs {
namespace {

/// A worker prefetches about this much work, so that one commit serves many short jobs.
constexpr std::chrono::milliseconds kPrefetchTarget{10};
/// If a job runs longer than this, the jobs prefetched behind it are released to other workers.
constexpr std::chrono::milliseconds kStallTimeout{50};
constexpr std::int64_t kMaxPrefetchCount = 2048;
/// Larger buffers are freed, or every worker would eventually retain space for the largest job.
constexpr std::size_t kMaxRetainedCapacity = std::size_t{64} << 10;
constexpr auto kNoTimeout = SteadyClock::time_point::max();

/// For a linked worker, which the processor starts in its own session.
void kill_own_session() {
  base::signal_session(::getsid(0), SIGKILL);
  std::raise(SIGKILL);
}

class Worker {
 public:
  Worker(const WorkerEndpoint& endpoint, const ChannelQueues& queues, const Handler& handler,
         bool prefetch, JobStopSource& job_stop)
      : endpoint_(endpoint),
        handler_(handler),
        job_stop_(job_stop),
        prefetch_(prefetch),
        requests_(queues.requests),
        reports_(queues.reports) {}

  void run(const std::stop_token& exit_token) {
    std::jthread stall_monitor;
    if (prefetch_)
      stall_monitor = std::jthread{[this](const std::stop_token& stop) { monitor_stalls(stop); }};
    std::unique_lock lock{mutex_};
    replenish_demand();
    send_report(ReportKind::demand_changed, 0);
    while (!exit_token.stop_requested()) {
      Result<Message> message = consumer_->pop({.stop = exit_token});
      if (!message) break;
      --demand_;
      // A copy, so that slow jobs hold none of the queue's memory.
      request_buffer_ = message->text();
      std::string_view body = request_buffer_;
      const auto request = read_header<JobRequest>(body);
      const bool is_redelivered = message->attempt() > 1;  // Its last consumer died.
      if (is_redelivered) replenish_demand();
      send_report(is_redelivered ? ReportKind::released : ReportKind::started, request.ticket);
      message->ack();
      if (!is_redelivered) run_job(request, body, lock, exit_token);
      for (std::string* buffer : {&request_buffer_, &report_buffer_}) {
        if (buffer->capacity() > kMaxRetainedCapacity) std::string{}.swap(*buffer);
      }
    }
  }

 private:
  void run_job(const JobRequest& request, std::string_view body, std::unique_lock<std::mutex>& lock,
               const std::stop_token& exit_token) {
    const auto read_field = [&body](std::size_t size) {
      return std::exchange(body, body.substr(size)).substr(0, size);
    };
    const Job job{request.id,
                  read_field(request.type_size),
                  read_field(request.tenant_size),
                  read_field(request.limit_size),
                  body,
                  request.attempt,
                  job_stop_.begin_job(request.ticket)};
    Verdict verdict;
    ReportKind kind = ReportKind::finished;
    const auto start_time = SteadyClock::now();
    running_ticket_ = request.ticket;
    deadline_ =
        request.timeout == 0 ? kNoTimeout : start_time + std::chrono::microseconds{request.timeout};
    if (deadline_ < timer_deadline_) arm_timer();
    lock.unlock();
    job_started_.notify_one();
    try {
      verdict = handler_(job);
    } catch (const CommandStartError&) {
      lock.lock();
      consumer_.reset();
      send_report(ReportKind::released, request.ticket);
      throw;
    } catch (const CommandKilledError& crash) {
      kind = ReportKind::crashed;
      verdict = retry(crash.what());
    } catch (const std::exception& exception) {
      verdict = retry(exception.what());
    } catch (...) {
      verdict = retry("the handler threw an exception that is not a std::exception");
    }
    lock.lock();
    running_ticket_ = 0;
    deadline_ = kNoTimeout;
    if (verdict.text.size() > limits::kPayload) {
      verdict = error(std::format("the result exceeds the maximum of {} bytes", limits::kPayload));
    }

    mean_job_time_ += (SteadyClock::now() - start_time - mean_job_time_) / 8;
    const std::int64_t target_count = kPrefetchTarget / std::max(mean_job_time_, Duration{1});
    // Demand can be withdrawn only by detaching. A halt must also release the prefetched jobs.
    if (demand_ > 8 * target_count ||
        (demand_ > 0 && verdict.kind == Verdict::Kind::rate_limited)) {
      release_prefetched();
    } else if (prefetch_) {
      prefetch_count_ = std::clamp<std::int64_t>(std::min(target_count, prefetch_count_ + 2), 1,
                                                 kMaxPrefetchCount);
    }
    if (!exit_token.stop_requested()) replenish_demand();
    send_report(kind, request.ticket, verdict);
  }

  void replenish_demand() {
    if (!consumer_) {
      consumer_.emplace(requests_, ConsumerOptions{.manual = true,
                                                   .type = endpoint_.scope,
                                                   .name = std::to_string(endpoint_.worker)});
    }
    if (demand_ >= prefetch_count_) return;
    consumer_->ask(static_cast<std::size_t>(prefetch_count_ - demand_));
    demand_ = prefetch_count_;
  }

  void release_prefetched() {
    consumer_.reset();
    demand_ = 0;
    prefetch_count_ = 1;
  }

  void send_report(ReportKind kind, Ticket ticket, const Verdict& verdict = {}) {
    write_header(report_buffer_,
                 WorkerReport{endpoint_.worker, ticket, kind,
                              static_cast<std::uint32_t>(verdict.kind), verdict.interval.count()});
    report_buffer_ += verdict.text;
    (void)reports_.push(report_buffer_);  // Fails only if the processor has closed the queue.
  }

  void monitor_stalls(const std::stop_token& stop) {
    std::unique_lock lock{mutex_};
    std::condition_variable_any timer;
    while (job_started_.wait(lock, stop, [this] { return running_ticket_ != 0 && demand_ > 0; })) {
      const Ticket ticket = running_ticket_;
      timer.wait_for(lock, stop, kStallTimeout, [] { return false; });
      if (stop.stop_requested()) return;
      if (running_ticket_ != ticket) continue;
      release_prefetched();
      send_report(ReportKind::demand_changed, 0);
    }
  }

  void arm_timer() {
    timer_deadline_ = deadline_;
    timer_changed_.notify_one();
    if (timer_thread_.joinable()) return;
    timer_thread_ = std::jthread{[this](const std::stop_token& stop) { enforce_timeouts(stop); }};
  }

  /// The processor also enforces timeouts, for a stopped worker, but may be blocked on its store.
  void enforce_timeouts(const std::stop_token& stop) {
    std::unique_lock lock{mutex_};
    while (!stop.stop_requested()) {
      if (SteadyClock::now() >= deadline_) {
        deadline_ = kNoTimeout;
        send_report(ReportKind::timed_out, running_ticket_);
        job_stop_.request_stop(running_ticket_);
      }
      const auto until = timer_deadline_ = deadline_;
      timer_changed_.wait_until(lock, stop, until,
                                [this, until] { return timer_deadline_ != until; });
    }
  }

  const WorkerEndpoint& endpoint_;
  const Handler& handler_;
  JobStopSource& job_stop_;
  const bool prefetch_;
  Queue requests_;

  std::mutex mutex_;  // Guards the members below. `run` unlocks it only while a handler runs.
  std::condition_variable_any job_started_;
  Producer reports_;
  std::optional<Consumer> consumer_;
  std::int64_t demand_ = 0;  // Requested and not yet popped.
  std::int64_t prefetch_count_ = 1;
  Duration mean_job_time_{};  // An exponential moving average.
  Ticket running_ticket_ = 0;
  std::string request_buffer_;
  std::string report_buffer_;
  SteadyClock::time_point deadline_ = kNoTimeout;        // The running job's.
  SteadyClock::time_point timer_deadline_ = kNoTimeout;  // Never later than `deadline_`.
  std::condition_variable_any timer_changed_;
  std::jthread timer_thread_;
};

}  // namespace

void run_worker(const WorkerEndpoint& endpoint, const ChannelQueues& queues, const Handler& handler,
                bool prefetch, JobStopSource& job_stop, const std::stop_token& exit_token) {
  Worker{endpoint, queues, handler, prefetch, job_stop}.run(exit_token);
}

void serve(const Handler& handler) {
  const char* variable = std::getenv(kEndpointVariable);
  if (variable == nullptr) {
    throw_error(ErrorCode::invalid_state,
                "{} is not set: a linked worker must be started by a processor, from a "
                "pool or consumer with linked = true",
                kEndpointVariable);
  }
  WorkerEndpoint endpoint;
  int version = 0;
  std::istringstream{variable} >> version >> endpoint.name_prefix >> endpoint.scope >>
      endpoint.worker;
  if (version != kWireVersion)
    throw_error(ErrorCode::version_mismatch,
                "wire version mismatch: processor has {}, worker has {}; build both "
                "with the same weir release",
                version, kWireVersion);

  std::stop_source exit_source;
  const std::jthread stdin_monitor{[&exit_source](const std::stop_token& stop) {
    const base::EventFd done;
    const std::stop_callback on_stop{stop, [&done] { done.notify(); }};
    std::array entries{base::make_read_poll(STDIN_FILENO), base::make_read_poll(done.fd())};
    while (::poll(entries.data(), entries.size(), -1) <= 0) {
    }
    exit_source.request_stop();
  }};
  JobStopSource job_stop;
  const std::stop_callback on_timeout{job_stop.begin_job(0), kill_own_session};
  const ChannelQueues queues{Queue::open(endpoint.name_prefix + kRequestsSuffix),
                             Queue::open(endpoint.name_prefix + kReportsSuffix)};
  run_worker(endpoint, queues, handler, true, job_stop, exit_source.get_token());
}

}  // namespace weir::jobs
