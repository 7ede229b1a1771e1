#include "common/command.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "weir/queue.hpp"

namespace weir::cli {
namespace {

// CLI11 interprets some values: it splits "[a,b]", ends a subcommand at "++", drops "%%", and lets
// "--id=" consume the next argument. Items must be byte-exact, so such values are prefixed with a
// NUL, which no argument can contain.
constexpr char kEscapePrefix = '\0';

/// Tracks the subcommand and pending option while scanning a command line.
struct ArgumentScanner {
  void advance(const std::string& word) {
    if (std::exchange(pending_option, nullptr) != nullptr) return;
    const auto matches =
        app->get_subcommands([&word](const CLI::App* child) { return child->check_name(word); });
    if (!matches.empty()) {
      app = matches.front();
    } else if (!word.starts_with('-')) {
      ++positional_count;
    } else if (const auto* option = app->get_option_no_throw(word);
               option != nullptr && option->get_items_expected_min() > 0) {
      pending_option = option;
    }
  }

  const CLI::App* app;
  const CLI::Option* pending_option = nullptr;  // The option whose value is the next word.
  std::size_t positional_count = 0;
};

/// Also removes the "--" that terminates the options, at which CLI11 would end the subcommand.
std::vector<std::string> escape_arguments(const CLI::App& app,
                                          const std::vector<std::string>& arguments) {
  std::vector<std::string> result;
  ArgumentScanner scanner{&app};
  bool literal = false;
  for (std::string argument : arguments) {
    if (!literal && argument == "--" && scanner.pending_option == nullptr) {
      literal = true;
      continue;
    }
    if (!literal) scanner.advance(argument);
    if (literal || argument.empty() || argument.starts_with('[') || argument == "--" ||
        argument == "++" || argument == "%%" || argument == "{}") {
      argument.insert(argument.begin(), kEscapePrefix);
    } else if (argument.starts_with("--") && argument.contains('=')) {
      argument.insert(argument.find('=') + 1, 1, kEscapePrefix);
    }
    result.push_back(std::move(argument));
  }
  return result;
}

std::string unescape_argument(std::string text) {
  std::erase(text, kEscapePrefix);
  return text;
}

// Set by the parser's callbacks.
std::function<ExitCode()> selected_command;
std::optional<std::string> selected_queue;

std::unique_ptr<CLI::App> build_parser() {
  auto app = std::make_unique<CLI::App>("Bounded, crash-safe queues between processes", "weir");
  app->set_version_flag("--version", "weir " WEIR_VERSION);
  app->require_subcommand(0, 1);
  app->get_formatter()->column_width(32);
  app->get_formatter()->label("REQUIRED", "");
  for (const auto& add_subcommand : get_command_registry()) add_subcommand(Command{app.get()});
  app->footer(
      "Queues are files in $WEIR_DIR (default /dev/shm). `weir SUBCOMMAND --help` has examples.\n"
      "Exit status: 0 success, 1 error, 2 usage, 3 timed out, 4 closed.");
  return app;
}

/// The message refers to the help of the innermost parsed subcommand, such as "weir jobs list".
[[noreturn]] void throw_usage_error(const CLI::App* app, std::string_view message) {
  std::string path = app->get_name();
  while (!app->get_subcommands().empty()) {
    app = app->get_subcommands().front();
    path += " " + app->get_name();
  }
  throw CommandError(ExitCode::usage, std::format("{} (see `{} --help`)", message, path));
}

}  // namespace

Option Option::required() const {
  return Option{option_->required()};
}

Option Option::excludes(Option other) const {
  return Option{option_->excludes(other.option_)};
}

Option Option::needs(Option other) const {
  return Option{option_->needs(other.option_)};
}

Option Command::add_option(const std::string& names, const std::string& type_name, Setter setter,
                           const std::string& help) const {
  const auto callback = [setter = std::move(setter), names](const CLI::results_t& values) {
    try {
      for (const std::string& value : values) setter(unescape_argument(value));
    } catch (const std::invalid_argument& error) {
      throw CLI::ValidationError(names.substr(names.rfind(',') + 1), error.what());
    }
    return true;
  };
  return Option{app_->add_option(names, callback, help)->type_name(type_name)};
}

Option Command::add_values(const std::string& names, const std::string& type_name, Setter setter,
                           const std::string& help) const {
  add_option(names, type_name, std::move(setter), help);
  return Option{app_->get_options().back()->take_all()->expected(1, -1)->allow_extra_args()};
}

Option Command::add_flag(const std::string& names, bool& target, const std::string& help) const {
  const auto callback = [&target] { target = true; };
  return Option{app_->add_flag_callback(names, callback, help)->disable_flag_override()};
}

Option Command::add_list(const std::string& names, std::vector<std::string>& target,
                         const std::string& help) const {
  const auto callback = [&target](const CLI::results_t& values) {
    target.append_range(values | std::views::transform(unescape_argument));
    return true;
  };
  CLI::Option* option = app_->add_option(names, callback, help)->take_all();
  if (option->get_positional()) return Option{option->expected(1, -1)->allow_extra_args()};
  return Option{option->type_name("TEXT")};
}

Option Command::add_queue_name(std::string& target, const std::string& placeholder) const {
  const auto setter = [&target](const std::string& name) { selected_queue = target = name; };
  return add_option(placeholder, "", setter, "The queue's name").required();
}

void Command::set_examples(const std::vector<std::string>& lines) const {
  app_->footer("Examples:\n  " + join_strings(lines, "\n  "));
}

Command Command::create_subcommand(const std::string& name, const std::string& summary,
                                   std::function<ExitCode()> run) const {
  CLI::App* app = app_->add_subcommand(name, summary)->require_subcommand(0, 1);
  if (summary.empty()) app->group("");
  if (run) app->callback([run = std::move(run)] { selected_command = run; });
  return Command{app};
}

std::vector<std::function<void(Command)>>& get_command_registry() {
  static std::vector<std::function<void(Command)>> registry;
  return registry;
}

ExitCode run_command_line(const std::vector<std::string>& arguments) {
  const auto app = build_parser();
  std::vector<std::string> stack = escape_arguments(*app, arguments);
  std::ranges::reverse(stack);
  try {
    app->parse(stack);
  } catch (const CLI::CallForVersion& version) {
    write_stdout(std::format("{}\n", version.what()));
    return ExitCode::success;
  } catch (const CLI::CallForHelp&) {
    write_stdout(app->help());
    return ExitCode::success;
  } catch (const CLI::ExtrasError&) {
    const std::vector<std::string> extras = app->remaining(true);
    const std::string first_extra = extras.empty() ? "" : unescape_argument(extras.front());
    throw_usage_error(app.get(), "unexpected argument " + quote_text(first_extra));
  } catch (const CLI::ParseError& error) {
    throw_usage_error(app.get(), error.what());
  }
  if (!selected_command) throw_usage_error(app.get(), "a subcommand is required");
  try {
    return selected_command();
  } catch (const Error& error) {
    if (!selected_queue) throw;
    throw CommandError(ExitCode::error, format_queue_error(error, *selected_queue));
  }
}

std::vector<std::string> get_completions(const std::vector<std::string>& words) {
  const auto root = build_parser();
  ArgumentScanner scanner{root.get()};
  for (const std::string& word : words) {
    if (word == "--") return {};
    // Bash splits "--a=b" into three words.
    if (word != "=" || scanner.pending_option == nullptr) scanner.advance(word);
  }
  std::vector<std::string> candidates;
  if (scanner.pending_option != nullptr) {
    const std::string type_name = scanner.pending_option->get_type_name();
    return type_name.contains('|') ? CLI::detail::split(type_name, '|') : candidates;
  }
  for (const CLI::App* child : scanner.app->get_subcommands({})) {
    if (!child->get_group().empty()) candidates.push_back(child->get_name());
  }
  for (const CLI::Option* option : scanner.app->get_options()) {
    for (const std::string& name : option->get_lnames()) candidates.push_back("--" + name);
    if (option->get_positional() && option->get_name() == "NAME" &&
        (scanner.positional_count == 0 || option->get_allow_extra_args())) {
      candidates.append_range(Queue::list());
    }
  }
  return candidates;
}

}  // namespace weir::cli
