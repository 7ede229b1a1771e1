#include "workers/command.hpp"

#include <sysexits.h>

#include <csignal>
#include <cstdio>
#include <format>
#include <sstream>

#include "base/units.hpp"
#include "time.hpp"
#include "workers/worker.hpp"

namespace weir::jobs {
namespace {

constexpr std::size_t kMaxStderrTailSize = 2048;
/// How long a command's children may keep its stdout or stderr open after it has exited.
constexpr std::chrono::seconds kOutputDrainTimeout{1};

std::string trim_right(const std::string& text) {
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

void truncate_to_tail(std::string& text) {
  text.erase(0, text.size() - std::min(text.size(), kMaxStderrTailSize));
}

/// Parses a last line such as "rate-limited 30s slack". A bare number is seconds, as in
/// Retry-After.
std::optional<Verdict> parse_rate_limit(const std::string& output) {
  const std::string text = trim_right(output);
  std::istringstream line{text.substr(text.rfind('\n') + 1)};
  std::string word;
  if (!(line >> word) || word != "rate-limited") return std::nullopt;

  // A duration may contain spaces, so it is the longest run of words that parses as one.
  std::string first_word;
  line >> first_word;
  const bool is_number = first_word.find_first_not_of("0123456789.") == std::string::npos;
  std::optional<Duration> interval =
      base::parse_duration(is_number ? first_word + 's' : first_word);
  std::string limit;
  std::getline(line >> std::ws, limit);
  std::string candidate = first_word;
  for (std::istringstream words{limit}; words >> word;) {
    const std::optional<Duration> parsed = base::parse_duration(candidate.append(" ").append(word));
    if (!parsed) break;
    interval = parsed;
    limit.erase(0, limit.find_first_not_of(" \t", word.size()));
  }
  if (interval) return rate_limited(*interval, limit);
  return retry(std::format("rate-limited needs a duration such as 30s, not {:?}", first_word));
}

/// One run of a pool's command, for one job.
class JobCommand {
 public:
  JobCommand(const Pool& pool, const Job& job)
      : process_(make_subprocess_options(pool,
                                         {{"WEIR_JOB_ID", std::to_string(job.id)},
                                          {"WEIR_JOB_TYPE", std::string{job.type}},
                                          {"WEIR_JOB_TENANT", std::string{job.tenant}},
                                          {"WEIR_JOB_LIMIT", std::string{job.limit}},
                                          {"WEIR_JOB_ATTEMPT", std::to_string(job.attempt)}},
                                         {base::create_input_file(job.payload).get(),
                                          stdout_.write_end.get(), stderr_.write_end.get()})) {
    stdout_.write_end = {};
    stderr_.write_end = {};
  }

  Verdict wait_for_verdict(const std::stop_token& stop) {
    collect_output(stop);
    const base::ExitStatus status = process_.wait();
    if (status.is_success() || output_.size() > limits::kPayload) return ok(std::move(output_));
    std::string detail = trim_right(stderr_tail_.empty() ? output_ : stderr_tail_);
    truncate_to_tail(detail);
    const std::string reason =
        std::format("the command {}{}{}", status.to_string(), detail.empty() ? "" : ": ", detail);
    if (status.signal != 0) throw CommandKilledError{ErrorCode::other, reason};
    if (status.code != EX_TEMPFAIL) return error(reason);
    return parse_rate_limit(output_).value_or(retry(reason));
  }

 private:
  void collect_output(const std::stop_token& stop) {
    const std::stop_callback on_stop{stop, [this] { process_.signal_session(SIGKILL); }};
    std::array entries{base::make_read_poll(stdout_.read_end.get()),
                       base::make_read_poll(stderr_.read_end.get()),
                       base::make_read_poll(pidfd_.get())};
    auto& [out, err, exited] = entries;
    auto deadline = SteadyClock::time_point::max();
    while ((out.fd >= 0 || err.fd >= 0 || exited.fd >= 0) && SteadyClock::now() < deadline) {
      base::poll_until(entries, deadline);
      output_ += read_available(out);
      // The worker fails a job whose result is too large.
      if (output_.size() > limits::kPayload) return process_.signal_session(SIGKILL);
      const std::string_view chunk = read_available(err);
      if (!chunk.empty()) std::fwrite(chunk.data(), 1, chunk.size(), stderr);
      truncate_to_tail(stderr_tail_ += chunk);
      if (exited.revents != 0) {
        exited.fd = -1;
        deadline = SteadyClock::now() + kOutputDrainTimeout;
      }
    }
  }

  /// Sets `stream.fd` to -1 at end of file.
  std::string_view read_available(pollfd& stream) {
    if (stream.revents == 0) return {};
    const ssize_t size = ::read(stream.fd, buffer_.data(), buffer_.size());
    if (size > 0) return {buffer_.data(), static_cast<std::size_t>(size)};
    if (size == 0 || errno != EINTR) stream.fd = -1;
    return {};
  }

  base::Pipe stdout_;
  base::Pipe stderr_;
  base::Subprocess process_;
  base::FileDescriptor pidfd_ = process_.open_pidfd();
  std::string output_;
  std::string stderr_tail_;
  std::array<char, 65536> buffer_{};
};

}  // namespace

base::SubprocessOptions make_subprocess_options(const Pool& pool,
                                                std::map<std::string, std::string> environment,
                                                std::array<int, 3> streams) {
  environment.insert_range(pool.environment);
  return {pool.command, std::move(environment), pool.directory, streams};
}

Handler make_command_handler(const Pool& pool) {
  // The handler holds the watchdog, so that it is not restarted for each command.
  return [pool, watchdog = base::ProcessWatchdog::acquire()](const Job& job) {
    std::optional<JobCommand> command;
    try {
      command.emplace(pool, job);
    } catch (const Error& cause) {
      throw CommandStartError{cause.code(), cause.what(), cause.system_error()};
    }
    return command->wait_for_verdict(job.stop);
  };
}

}  // namespace weir::jobs
