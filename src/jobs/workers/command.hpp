#pragma once

#include <array>
#include <map>
#include <string>

#include "base/subprocess.hpp"
#include "weir/jobs/processor.hpp"

namespace weir::jobs {

/// The options that start `pool.command`. `environment` overrides `pool.environment`.
[[nodiscard]] base::SubprocessOptions make_subprocess_options(
    const Pool& pool, std::map<std::string, std::string> environment, std::array<int, 3> streams);

/// A handler that runs `pool.command` once for each job.
[[nodiscard]] Handler make_command_handler(const Pool& pool);

}  // namespace weir::jobs
