#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <format>
#include <string_view>
#include <system_error>

#include "common/command.hpp"
#include "jobs/job_support.hpp"

namespace weir::cli {
namespace {

char** command_line = nullptr;

/// Replaces this process with `weir-jobs`, with the same arguments.
[[noreturn]] void exec_weir_jobs() {
  const auto program =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("weir-jobs");
  ::execv(program.c_str(), command_line);
  const std::error_code error{errno, std::generic_category()};
  throw CommandError(ExitCode::error, std::format("jobs need {}: {}; build with WEIR_BUILD_JOBS, "
                                                  "and install it in the same directory as weir",
                                                  program.string(), error.message()));
}

/// Only lists a subcommand in the help.
struct HelpOnlyCommand {
  static void declare_options(Command /*command*/) {}
};

}  // namespace

void prepare_job_commands(char** argv) {
  command_line = argv;
  for (char** next = argv + 1; *next != nullptr; ++next) {
    const std::string_view argument = *next;
    if (argument == "jobs" || argument == "run") exec_weir_jobs();
    if (argument != "complete" && !argument.starts_with('-')) break;
  }
  const CommandRegistrar<HelpOnlyCommand> jobs{"jobs", kJobsSummary};
  const CommandRegistrar<HelpOnlyCommand> run{"run", kRunSummary};
}

void add_job_metrics(MetricSet& /*metrics*/, const std::string& /*location*/) {
  exec_weir_jobs();
}

}  // namespace weir::cli
