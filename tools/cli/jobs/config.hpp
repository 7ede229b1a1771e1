#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "weir/jobs.hpp"

namespace weir::cli {

/// The contents of weir.toml.
struct RunConfig {
  std::string store;
  jobs::ProcessorOptions options;
  std::vector<jobs::Pool> pools;
  std::map<std::string, jobs::Rate> rates;
};

/// Throws "FILE:LINE: KEY: reason". With `running`, it rejects changes that need a restart.
[[nodiscard]] RunConfig read_config(const std::string& path, const RunConfig* running = nullptr);

/// Parses a rate such as "10/s" or "100/5m".
[[nodiscard]] jobs::Rate parse_rate(std::string_view text);
/// Parses an `int` that is at least `minimum`.
[[nodiscard]] int parse_int(std::string_view text, int minimum);
[[nodiscard]] inline int parse_positive_int(std::string_view text) {
  return parse_int(text, 1);
}

}  // namespace weir::cli
