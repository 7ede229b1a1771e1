#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <exception>

#include "common/command.hpp"
#include "jobs/job_support.hpp"

namespace {

/// Opens /dev/null on each closed standard stream, so that no other file gets that descriptor and
/// is overwritten. The access mode is inverted, so that I/O on the stream still fails with EBADF.
void reserve_standard_descriptors() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

}  // namespace

int main(int argc, char** argv) {
  using namespace weir::cli;
  reserve_standard_descriptors();
  // A failed write must return an error: a fatal signal would count an attempt for each held item.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL);  // An inherited SIG_IGN would discard children's exit statuses.

  try {
    prepare_job_commands(argv);
    return static_cast<int>(run_command_line({argv + 1, argv + argc}));
  } catch (const CommandError& error) {
    log_message(error.what());
    return static_cast<int>(error.exit_code());
  } catch (const std::exception& error) {
    log_message(error.what());
    return static_cast<int>(ExitCode::error);
  }
}
