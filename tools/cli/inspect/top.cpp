#include <unistd.h>

#include <array>
#include <thread>

#include "common/command.hpp"
#include "common/signal_watcher.hpp"
#include "inspect/dashboard.hpp"
#include "inspect/screen.hpp"

namespace weir::cli {
namespace {

struct TopCommand {
  static constexpr std::size_t kOutputWidth = 100;

  std::vector<std::string> names;
  std::chrono::nanoseconds interval = std::chrono::seconds{1};
  std::optional<std::size_t> count;
  bool json = false;

  void declare_options(Command command) {
    command.add_list("NAME", names, "The queues (default all)");
    command.add_duration("-i,--interval", interval, "Time between samples (default 1s)");
    command.add_count("-n,--count", count, "Samples to print (default 1 without a terminal)", 1);
    command.add_json_flag(json);
    command.set_examples(
        {"weir top", "weir top orders -i 200ms", "weir top --json -n 60 > minute.jsonl"});
  }

  [[nodiscard]] ExitCode run() const {
    if (interval < std::chrono::milliseconds{1} || interval > std::chrono::hours{24}) {
      throw CommandError(ExitCode::usage,
                         std::format("--interval is {}, but must be from 1ms to 1d",
                                     base::format_duration(interval)));
    }
    Dashboard dashboard{names};
    dashboard.take_sample();
    if (json || count || ::isatty(STDOUT_FILENO) == 0 || ::isatty(STDIN_FILENO) == 0) {
      print_samples(dashboard);
    } else {
      SignalWatcher signals;
      run_interactive(dashboard, signals);
      signals.reraise_signal();
    }
    return ExitCode::success;
  }

  void print_samples(Dashboard& dashboard) const {
    for (std::size_t i = 0; i < count.value_or(1); ++i) {
      std::this_thread::sleep_for(interval);
      dashboard.take_sample();
      if (json) {
        print_json(dashboard.to_json());
        continue;
      }
      for (const Dashboard::Line& line : dashboard.render_lines(kOutputWidth, false)) {
        std::string text;
        for (const Dashboard::Span& span : line) text += apply_style(span.style, span.text);
        write_stdout(text.erase(text.find_last_not_of(' ') + 1) + "\n");
      }
    }
  }

  void run_interactive(Dashboard& dashboard, const SignalWatcher& signals) const {
    using Clock = std::chrono::steady_clock;
    Screen screen;
    std::array<pollfd, 2> entries{{{STDIN_FILENO, POLLIN, 0}, {signals.fd(), POLLIN, 0}}};
    auto next_sample_time = Clock::now() + interval;
    do {
      if (Clock::now() >= next_sample_time) {
        dashboard.take_sample();
        next_sample_time = Clock::now() + interval;
      }
      screen.draw(dashboard);
      base::poll_until(entries, next_sample_time);
    } while ((entries[0].revents & POLLHUP) == 0 && entries[1].revents == 0 && screen.read_keys());
  }
};

const CommandRegistrar<TopCommand> top_command{"top", "Watch every queue live"};

}  // namespace
}  // namespace weir::cli
