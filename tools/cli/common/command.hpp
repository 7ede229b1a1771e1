#pragma once

// The interface for declaring subcommands. It wraps CLI11, which is slow to compile and is
// therefore included only by command.cpp. commands/close.cpp is a minimal example.

#include <format>
#include <functional>
#include <memory>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include "common/command_error.hpp"
#include "common/output.hpp"
#include "common/text.hpp"
#include "common/units.hpp"

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace weir::cli {

// NOLINTBEGIN(modernize-use-nodiscard): an option is declared whether or not its handle is kept.
class Option {
 public:
  explicit Option(CLI::Option* option) : option_(option) {}
  Option required() const;
  Option excludes(Option other) const;
  Option needs(Option other) const;

 private:
  CLI::Option* option_;
};

/// In each function, `names` is "NAME" for a positional argument or "-n,--count" for an option.
/// `target` is a value or a `std::optional`, and is assigned only if the argument is present.
class Command {
 public:
  /// Receives the unparsed argument. Throws `std::invalid_argument` to reject it.
  using Setter = std::function<void(const std::string&)>;

  explicit Command(CLI::App* app) : app_(app) {}

  /// `type_name` is the value's placeholder in the help.
  Option add_option(const std::string& names, const std::string& type_name, Setter setter,
                    const std::string& help) const;
  Option add_flag(const std::string& names, bool& target, const std::string& help) const;
  /// Collects the remaining positional arguments, or every occurrence of an option.
  Option add_list(const std::string& names, std::vector<std::string>& target,
                  const std::string& help) const;
  /// An option that takes one or more values, and may be repeated. Calls `setter` for each value.
  Option add_values(const std::string& names, const std::string& type_name, Setter setter,
                    const std::string& help) const;

  Option add_parsed(const std::string& names, const std::string& type_name, auto& target,
                    auto parse, const std::string& help) const {
    return add_option(
        names, type_name, [&target, parse = std::move(parse)](auto& text) { target = parse(text); },
        help);
  }
  Option add_text(const std::string& names, auto& target, const std::string& help) const {
    return add_parsed(names, names.starts_with('-') ? "TEXT" : "", target, std::identity{}, help);
  }
  Option add_count(const std::string& names, auto& target, const std::string& help,
                   std::size_t minimum = 0) const {
    return add_parsed(names, "N", target, std::bind_back(parse_count, minimum), help);
  }
  Option add_size(const std::string& names, auto& target, const std::string& help) const {
    return add_parsed(names, "SIZE", target, parse_size, help);
  }
  Option add_duration(const std::string& names, auto& target, const std::string& help) const {
    return add_parsed(names, "DURATION", target, parse_duration, help);
  }
  template <class Value>
  Option add_choice(const std::string& names, auto& target,
                    const std::vector<std::pair<std::string, Value>>& choices,
                    const std::string& help) const {
    const std::string keys = join_strings({std::from_range, choices | std::views::keys}, "|");
    const auto parse = [=](auto& text) { return choices[parse_choice(text, keys)].second; };
    return add_parsed(names, keys, target, parse, help);
  }
  /// Rejects an empty id, because an unset shell variable would otherwise disable deduplication.
  Option add_id(const std::string& names, auto& target, const std::string& help) const {
    const auto parse = [](const std::string& text) {
      if (text.empty()) throw CommandError(ExitCode::usage, "--id is empty");
      return text;
    };
    return add_parsed(names, "TEXT", target, parse, help);
  }
  Option add_json_flag(bool& target) const { return add_flag("--json", target, "Print JSON"); }
  /// The required positional queue name. Library errors get hints for that queue. The shell
  /// completes it if `placeholder` is "NAME".
  Option add_queue_name(std::string& target, const std::string& placeholder = "NAME") const;

  /// Sets the command lines in the help's footer.
  void set_examples(const std::vector<std::string>& lines) const;

  /// `T` has `declare_options(Command)` and, unless it only groups subcommands, `ExitCode run()`.
  /// An empty `summary` hides the subcommand from the help.
  template <class T>
  void add_subcommand(const std::string& name, const std::string& summary) const {
    const auto state = std::make_shared<T>();
    std::function<ExitCode()> run;
    if constexpr (requires { state->run(); }) run = [state] { return state->run(); };
    state->declare_options(create_subcommand(name, summary, std::move(run)));
  }

 private:
  Command create_subcommand(const std::string& name, const std::string& summary,
                            std::function<ExitCode()> run) const;

  CLI::App* app_;
};
// NOLINTEND(modernize-use-nodiscard)

/// The functions that add subcommands to the root command, in registration order.
std::vector<std::function<void(Command)>>& get_command_registry();

/// A static instance registers `T` as a subcommand of `weir`.
template <class T>
struct CommandRegistrar {
  CommandRegistrar(const char* name, const char* summary) {
    get_command_registry().emplace_back(
        [=](Command root) { root.add_subcommand<T>(name, summary); });
  }
};

/// Parses `arguments`, which exclude the program name, and runs the selected subcommand.
ExitCode run_command_line(const std::vector<std::string>& arguments);

/// The shell's completion candidates for the argument after `words`.
std::vector<std::string> get_completions(const std::vector<std::string>& words);

}  // namespace weir::cli
