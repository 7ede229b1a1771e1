#include <pthread.h>

#include <csignal>
#include <format>
#include <thread>

#include "base/subprocess.hpp"
#include "common/command.hpp"
#include "common/output.hpp"
#include "common/text.hpp"
#include "jobs/config.hpp"
#include "jobs/job_support.hpp"

namespace weir::cli {
namespace {

void apply_rates(const jobs::Store& store, const RunConfig& previous, const RunConfig& config) {
  for (const auto& [name, rate] : config.rates) store.set_limit(name, rate);
  for (const auto& rate : previous.rates) {
    if (!config.rates.contains(rate.first)) store.remove_limit(rate.first);
  }
}

struct RunJobs {
  std::string path;
  bool is_check_only = false;

  void declare_options(Command command) {
    command.add_text("FILE", path, "The configuration, in TOML").required();
    command.add_flag("--check", is_check_only, "Only check the file, and list its consumers");
    command.set_examples({"weir run weir.toml", "kill -HUP $pid    # reads the file again",
                          "kill $pid         # drains; a second signal stops the running jobs"});
  }

  [[nodiscard]] ExitCode run() const {
    RunConfig config = read_config(path);
    if (is_check_only) {
      for (const jobs::Pool& pool : config.pools) {
        write_stdout(
            std::format("{}: {}\n", escape_text(pool.type), format_count(pool.count, "worker")));
      }
      return ExitCode::success;
    }

    base::raise_descriptor_limit(16384);  // Each worker needs several.
    base::start_orphan_reaper();

    const auto store = jobs::Store::open(config.store);
    apply_rates(store, {}, config);
    config.options.log = log_message;
    jobs::Processor processor{store, config.pools, config.options};

    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, signal);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    std::stop_source drain;
    std::jthread signal_thread{[&](const std::stop_token& thread_stop) {
      const std::stop_callback on_stop{thread_stop,
                                       [self = pthread_self()] { pthread_kill(self, SIGHUP); }};
      for (int signal = 0; sigwait(&signals, &signal) == 0 && !thread_stop.stop_requested();) {
        if (signal == SIGHUP) {
          reload_file(store, processor, config);
        } else if (drain.request_stop()) {
          log_message("draining; signal again to stop the running jobs");
        } else {
          processor.abort();
        }
      }
    }};
    log_message(std::format("running {} on {}", format_count(config.pools.size(), "consumer"),
                            store.name()));
    return processor.run(drain.get_token()) ? ExitCode::success : ExitCode::error;
  }

  void reload_file(const jobs::Store& store, jobs::Processor& processor, RunConfig& config) const {
    try {
      RunConfig next = read_config(path, &config);
      apply_rates(store, config, next);
      processor.configure(next.pools);
      config = std::move(next);
      log_message("reloaded " + path);
    } catch (const std::exception& error) {
      log_message(std::format("{}; the consumers are unchanged", error.what()));
    }
  }
};

const CommandRegistrar<RunJobs> run_command{"run", kRunSummary};

}  // namespace
}  // namespace weir::cli
