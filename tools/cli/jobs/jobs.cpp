#include <unistd.h>

#include <format>
#include <limits>
#include <optional>

#include "common/text.hpp"
#include "jobs/config.hpp"
#include "jobs/job_support.hpp"
#include "jobs/subcommand.hpp"

namespace weir::cli {
namespace {

double to_seconds(jobs::Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

Json to_job_json(const jobs::JobInfo& job) {
  const bool has_result = job.state == jobs::State::done || job.state == jobs::State::failed;
  return {{"id", job.id},
          {"type", job.type},
          {"state", to_string(job.state)},
          {"attempt", job.attempt},
          {"result", has_result ? Json(job.result) : Json()},
          {"error", job.error.empty() ? Json() : Json(job.error)},
          {"payload", job.payload},
          {"tenant", job.options.tenant},
          {"priority", job.options.priority},
          {"unique_id", job.options.unique_id},
          {"attempts", job.options.attempts},
          {"timeout_seconds", to_seconds(job.options.timeout)},
          {"limit", job.options.limit},
          {"created", jobs::format_time(job.created)},
          {"due", jobs::format_time(job.due)},
          {"finished", job.finished ? Json(jobs::format_time(*job.finished)) : Json()}};
}

std::string format_cell(const Json& value) {
  if (value.is_null()) return {};
  return value.is_string() ? value.get<std::string>() : value.dump();
}

/// Prints objects as JSON, or their `columns` as a table.
ExitCode print_objects(const Json& objects, bool json, const std::vector<std::string>& columns) {
  std::vector<std::vector<std::string>> rows{columns};
  for (const Json& object : objects) {
    auto& row = rows.emplace_back();
    for (const std::string& column : columns) {
      const std::string cell = format_cell(object[column]);
      row.push_back(cell.size() > 60 && column != "name" ? cell.substr(0, 57) + "..." : cell);
    }
  }
  json ? print_json(objects) : write_stdout(format_table(rows));
  return ExitCode::success;
}

struct ListingCommand : JobsSubcommand {
  bool json = false;

  virtual ~ListingCommand() = default;
  virtual void declare_options(Command command) {
    declare_store_option(command);
    command.add_json_flag(json);
  }
};

struct ListJobs : ListingCommand {
  jobs::Filter filter;
  std::size_t remaining_count = std::numeric_limits<std::size_t>::max();

  void declare_options(Command command) override {
    ListingCommand::declare_options(command);
    std::vector<std::pair<std::string, jobs::State>> states;
    states.reserve(std::size(kJobStates));
    for (const jobs::State state : kJobStates) states.emplace_back(to_string(state), state);
    command.add_choice("--state", filter.state, states, "Only jobs in this state");
    command.add_text("--type", filter.type, "Only jobs of this type");
    command.add_text("--tenant", filter.tenant, "Only this tenant's jobs");
    command.add_count("-n", remaining_count, "At most this many", 1);
    command.set_examples({"weir jobs list --store jobs.db --state failed"});
  }

  /// Prints a page at a time, so that memory use does not grow with the number of jobs.
  ExitCode run() {
    const jobs::Store store = open_store();
    filter.payloads = json;
    for (bool is_first_page = true;; is_first_page = false) {
      filter.max_count = std::min(remaining_count, filter.max_count);
      Json page = Json::array();
      for (const jobs::JobInfo& job : store.list(filter)) page.push_back(to_job_json(job));
      if (json) {
        const std::string text = page.dump(-1, ' ', true, Json::error_handler_t::replace);
        if (is_first_page || !page.empty()) write_stdout(is_first_page ? "[" : ",");
        write_stdout(text.substr(1, text.size() - 2));
      } else if (is_first_page || !page.empty()) {
        print_objects(page, false, {"id", "type", "tenant", "state", "attempt", "due", "result"});
      }
      remaining_count -= page.size();
      if (remaining_count == 0 || page.size() < filter.max_count) break;
      filter.after = page.back()["id"];
    }
    if (json) write_stdout("]\n");
    return ExitCode::success;
  }
};

struct SingleJobCommand : JobsSubcommand {
  std::size_t job_id = 0;

  virtual ~SingleJobCommand() = default;
  virtual void declare_options(Command command) {
    command.add_count("ID", job_id, "The job", 1).required();
    declare_store_option(command);
  }
  [[nodiscard]] jobs::JobId id() const { return static_cast<jobs::JobId>(job_id); }
  [[nodiscard]] jobs::JobInfo get_job(const jobs::Store& store) const {
    if (auto job = store.find(id())) return *job;
    throw CommandError(ExitCode::error,
                       std::format("job store {} has no job {}", store.name(), job_id));
  }
};

struct ShowJob : SingleJobCommand {
  bool json = false;

  void declare_options(Command command) override {
    SingleJobCommand::declare_options(command);
    command.add_json_flag(json);
  }
  [[nodiscard]] virtual ExitCode run() const {
    const Json job = to_job_json(get_job(open_store()));
    std::string text;
    for (const auto& [key, value] : job.items()) {
      text += std::format("{:16}{}\n", key, escape_text(format_cell(value)));
    }
    json ? print_json(job) : write_stdout(text);
    return ExitCode::success;
  }
};

struct WaitForJob : ShowJob {
  Timeout timeout;

  void declare_options(Command command) override {
    ShowJob::declare_options(command);
    command.add_duration("--timeout", timeout, "Time out after this long");
  }
  [[nodiscard]] ExitCode run() const override {
    const Result<jobs::JobInfo> job = open_store().wait(id(), {.timeout = timeout});
    if (!job)
      throw CommandError(ExitCode::timed_out, std::format("job {} has not finished", job_id));
    if (json) print_json(to_job_json(*job));
    if (job->state != jobs::State::done) {
      const auto cause =
          job->state == jobs::State::failed ? "failed: " + job->result : "was cancelled";
      throw CommandError(ExitCode::error, std::format("job {} {}", job_id, cause));
    }
    if (!json)
      write_stdout(::isatty(STDOUT_FILENO) == 1 ? escape_text(job->result) + '\n' : job->result);
    return ExitCode::success;
  }
};

template <auto operation>
struct ChangeJob : SingleJobCommand {
  [[nodiscard]] ExitCode run() const {
    const jobs::Store store = open_store();
    if ((store.*operation)(id())) return ExitCode::success;
    throw CommandError(ExitCode::error, std::format("job {} is already {}", job_id,
                                                    to_string(get_job(store).state)));
  }
};
using CancelJob = ChangeJob<&jobs::Store::cancel>;
using RetryJob = ChangeJob<&jobs::Store::retry>;

struct PruneJobs : JobsSubcommand {
  jobs::Duration age{};

  void declare_options(Command command) {
    declare_store_option(command);
    command.add_duration("--older-than", age, "How long ago they finished; 0 for all").required();
  }
  [[nodiscard]] ExitCode run() const {
    write_stdout(std::format("pruned {}\n", format_count(open_store().prune(age), "job")));
    return ExitCode::success;
  }
};

struct CountJobs : ListingCommand {
  [[nodiscard]] ExitCode run() const {
    Json list = Json::array();
    for (const jobs::Count& count : open_store().counts()) {
      list.push_back(
          {{"type", count.type}, {"state", to_string(count.state)}, {"jobs", count.jobs}});
    }
    return print_objects(list, json, {"type", "state", "jobs"});
  }
};

struct ListSchedules : ListingCommand {
  [[nodiscard]] ExitCode run() const {
    Json list = Json::array();
    for (const jobs::ScheduleInfo& job : open_store().schedules()) {
      const bool is_cron = job.interval == jobs::Duration{};
      list.push_back(
          {{"name", job.name},
           {"type", job.type},
           {"tenant", job.options.tenant},
           {"every", is_cron ? job.cron.expression : std::format("{}s", to_seconds(job.interval))},
           {"zone", job.cron.zone},
           {"next", jobs::format_time(job.next)},
           {"payload", job.payload}});
    }
    return print_objects(list, json,
                         {"name", "type", "tenant", "every", "zone", "next", "payload"});
  }
};

struct Unschedule : JobsSubcommand {
  std::string name;

  void declare_options(Command command) {
    command.add_text("NAME", name, "The recurring job").required();
    declare_store_option(command);
  }
  [[nodiscard]] ExitCode run() const {
    if (open_store().unschedule(name)) return ExitCode::success;
    throw CommandError(ExitCode::error, "there is no recurring job " + quote_text(name));
  }
};

struct ManageLimits : ListingCommand {
  std::optional<std::string> name;
  std::optional<jobs::Rate> rate;
  int burst = 1;
  bool remove = false;

  void declare_options(Command command) override {
    const Option limit = command.add_text("LIMIT", name, "Such as slack, slack/acme or 'slack/*'");
    const Option set = command.add_parsed("RATE", "", rate, parse_rate, "Such as 10/s or 100/5m");
    command.add_parsed("--burst", "N", burst, parse_positive_int, "Starts allowed in a burst")
        .needs(set);
    command.add_flag("--remove", remove, "Remove its rate and end its halt")
        .needs(limit)
        .excludes(set);
    ListingCommand::declare_options(command);
    command.set_examples({"weir jobs limit 'slack/*' 1/s --store jobs.db"});
  }
  [[nodiscard]] ExitCode run() const {
    if (name && rate) {
      open_store(true).set_limit(*name, {rate->count, rate->period, burst});
      return ExitCode::success;
    }
    if (remove) {
      if (open_store().remove_limit(*name)) return ExitCode::success;
      throw CommandError(ExitCode::error, "there is no limit " + quote_text(*name));
    }
    Json list = Json::array();
    for (const auto& [limit, stored] : open_store().rates()) {
      if (name && limit != *name) continue;
      const std::string text = std::format("{}/{}s", stored.count, to_seconds(stored.period));
      list.push_back({{"name", limit}, {"rate", text}, {"burst", stored.burst}});
    }
    return print_objects(list, json, {"name", "rate", "burst"});
  }
};

struct ListHalts : ListingCommand {
  [[nodiscard]] ExitCode run() const {
    Json list = Json::array();
    for (const jobs::Halt& halt : open_store().halts()) {
      list.push_back({{"limit", halt.limit},
                      {"type", halt.type},
                      {"tenant", halt.tenant},
                      {"until", jobs::format_time(halt.until)}});
    }
    return print_objects(list, json, {"limit", "type", "tenant", "until"});
  }
};

struct JobsGroup {
  static void declare_options(Command command) {
    add_enqueue(command);
    command.add_subcommand<ListJobs>("list", "List jobs, oldest first");
    command.add_subcommand<ShowJob>("show", "Show one job");
    command.add_subcommand<WaitForJob>("wait", "Wait for a job, and print its result");
    command.add_subcommand<CancelJob>("cancel", "Cancel a waiting or running job");
    command.add_subcommand<RetryJob>("retry", "Run a failed, cancelled or waiting job now");
    command.add_subcommand<PruneJobs>("prune", "Delete finished jobs");
    command.add_subcommand<CountJobs>("count", "Count jobs by type and state");
    command.add_subcommand<ListSchedules>("schedules", "List recurring jobs");
    command.add_subcommand<Unschedule>("unschedule", "Remove a recurring job");
    command.add_subcommand<ManageLimits>("limit", "List, set or remove rate limits");
    command.add_subcommand<ListHalts>("halts", "List halted limits and their expiry times");
    command.set_examples(
        {"weir jobs enqueue resize a.png --store jobs.db", "weir jobs wait 1 --store jobs.db"});
  }
};

const CommandRegistrar<JobsGroup> jobs_command{"jobs", kJobsSummary};

}  // namespace
}  // namespace weir::cli
