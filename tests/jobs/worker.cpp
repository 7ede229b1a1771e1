// A linked worker. It appends each job id to the file `runs`, then acts on the payload.

#include <unistd.h>

#include <csignal>
#include <fstream>

#include "weir/jobs.hpp"

int main() {
  std::ofstream runs{"runs", std::ios::app};
  weir::jobs::serve([&runs](const weir::jobs::Job& job) {
    runs << job.id << std::endl;
    if (job.payload == "crash") std::raise(SIGKILL);
    if (job.payload == "hang") ::pause();
    if (job.payload == "slow") ::usleep(2000);
    if (job.payload == "crash_once" && job.attempt == 1) std::raise(SIGKILL);
    if (job.payload == "pid") return weir::jobs::ok(std::to_string(::getpid()));
    return weir::jobs::ok(std::string{job.payload});
  });
}
