#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <format>
#include <iostream>
#include <optional>

#include "common/text.hpp"
#include "jobs/config.hpp"
#include "jobs/subcommand.hpp"

namespace weir::cli {
namespace {

/// Reports an exception from `parse` as a usage error.
auto parse_option(const auto& parse) try { return parse(); } catch (const std::exception& error) {
  throw CommandError(ExitCode::usage, error.what());
}

struct EnqueueJobs : JobsSubcommand {
  std::string type;
  std::vector<std::string> payloads;
  jobs::JobOptions options;
  jobs::Duration delay{};
  std::optional<std::string> at;
  std::optional<std::string> every;
  std::optional<std::string> zone;
  bool is_nul_delimited = false;
  bool json = false;

  void declare_options(Command command) {
    const auto parse_priority = [](std::string_view text) { return parse_int(text, INT_MIN); };
    command.add_text("TYPE", type, "The job type").required();
    command.add_list("PAYLOAD", payloads, "One job each; default: the lines of stdin");
    declare_store_option(command);
    const Option in = command.add_duration("--in", delay, "Run after this long");
    const Option time = command.add_text("--at", at, "Run at a time, such as 2030-01-31T09:00Z");
    const Option repeat = command.add_text("--every", every, "Run at an interval, or by cron");
    repeat.excludes(in).excludes(time);
    time.excludes(in);
    command.add_text("--zone", zone, "The time zone of --at (default local) or cron (default UTC)");
    command.add_text("--tenant", options.tenant, "The tenant that owns the job");
    command.add_parsed("--priority", "N", options.priority, parse_priority,
                       "Higher runs first (default 0)");
    command.add_id("--id,--unique-id", options.unique_id, "Makes it safe to repeat this command");
    command.add_parsed("--attempts", "N", options.attempts, parse_positive_int,
                       "Maximum attempts (default 20)");
    command.add_duration("--timeout", options.timeout, "The timeout for each attempt");
    command.add_text("--limit", options.limit, "Its rate-limit key, such as slack/acme");
    command.add_flag("-0", is_nul_delimited, "Payloads on stdin end with NUL, not newline");
    command.add_json_flag(json);
    command.set_examples(
        {"weir jobs enqueue resize a.png b.png --store jobs.db",
         "weir jobs enqueue report --every '0 9 * * mon' --zone Europe/Berlin --store jobs.db"});
  }

  ExitCode run() {
    // Payloads are not read from a terminal or /dev/null.
    struct stat input{};
    const bool is_device = ::fstat(STDIN_FILENO, &input) == 0 && S_ISCHR(input.st_mode);
    if (payloads.empty() && !is_device) {
      std::ios::sync_with_stdio(false);
      for (std::string line; std::getline(std::cin, line, is_nul_delimited ? '\0' : '\n');) {
        payloads.push_back(std::move(line));
      }
      if (std::cin.bad()) base::throw_system_error("cannot read stdin");
    }
    if (payloads.empty() && (is_device || every)) payloads.emplace_back();
    if (payloads.empty())
      log_message("stdin was empty, so no job was added; for no payload, give ''");
    if (!options.unique_id.empty() && payloads.size() != 1) {
      throw CommandError(ExitCode::usage,
                         std::format("--id needs exactly one payload, not {}", payloads.size()));
    }
    const bool is_cron = every && (every->starts_with('@') || every->contains('*') ||
                                   std::ranges::count(*every, ' ') >= 4);
    if (zone && !at && !is_cron)
      throw CommandError(ExitCode::usage, "--zone needs --at, or --every with cron");
    return every ? schedule_jobs(is_cron) : enqueue_jobs();
  }

  ExitCode enqueue_jobs() {
    std::optional<jobs::Time> time;
    if (at) time = parse_option([this] { return jobs::parse_time(*at, zone.value_or("")); });
    std::vector<jobs::NewJob> batch;
    batch.reserve(payloads.size());
    for (std::string& payload : payloads) {
      batch.push_back({type, std::move(payload), options, time, delay});
    }
    Json list = Json::array();
    std::string lines;
    for (const jobs::Enqueued& job : open_store(true).enqueue(batch)) {
      if (job.duplicate) log_message(std::format("duplicate of job {}; nothing was added", job.id));
      if (json) list.push_back({{"id", job.id}, {"duplicate", job.duplicate}});
      lines += std::format("{}\n", job.id);
    }
    json ? print_json(list) : write_stdout(lines);
    return ExitCode::success;
  }

  [[nodiscard]] ExitCode schedule_jobs(bool is_cron) const {
    const jobs::Cron cron{*every, zone.value_or("UTC")};
    const jobs::Duration interval = parse_option([&] {
      if (is_cron) (void)jobs::get_next_firing(cron, std::chrono::system_clock::now());
      return is_cron ? jobs::Duration{} : parse_duration(*every);
    });
    const jobs::Store store = open_store(true);
    Json list = Json::array();
    for (const std::string& payload : payloads) {
      const auto added = is_cron ? store.enqueue_every(cron, type, payload, options)
                                 : store.enqueue_every(interval, type, payload, options);
      list.push_back({{"name", added.name}, {"next", jobs::format_time(added.next)}});
      if (!json) write_stdout(escape_text(added.name) + '\n');
    }
    if (json) print_json(list);
    return ExitCode::success;
  }
};

}  // namespace

void add_enqueue(Command jobs) {
  jobs.add_subcommand<EnqueueJobs>("enqueue", "Add jobs, all or none, and print their ids");
}

}  // namespace weir::cli
