#include "common/command.hpp"

namespace weir::cli {
namespace {

/// Called by weir.bash. Prints the candidates for the argument after `words`, one per line.
struct CompleteCommand {
  std::vector<std::string> words;

  void declare_options(Command command) {
    command.add_list("WORD", words, "The words after `weir`");
  }

  [[nodiscard]] ExitCode run() const {
    for (const std::string& word : get_completions(words)) write_stdout(word + "\n");
    return ExitCode::success;
  }
};

const CommandRegistrar<CompleteCommand> complete_command{"complete", ""};

}  // namespace
}  // namespace weir::cli
