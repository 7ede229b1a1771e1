#pragma once

#include <array>
#include <string>

#include "common/command.hpp"
#include "common/json.hpp"
#include "weir/jobs.hpp"

namespace weir::cli {

inline constexpr std::array kJobStates{jobs::State::waiting, jobs::State::running,
                                       jobs::State::done, jobs::State::failed,
                                       jobs::State::cancelled};

/// The options common to every `weir jobs` subcommand.
struct JobsSubcommand {
  std::string location;

  void declare_store_option(Command command) {
    command.add_text("--store", location, "A SQLite file, or a postgres:// URL").required();
  }
  /// Only commands that add something create a store, so a mistyped name is an error.
  [[nodiscard]] jobs::Store open_store(bool create = false) const {
    return jobs::Store::open(location, {.create = create});
  }
};

void add_enqueue(Command jobs);

}  // namespace weir::cli
