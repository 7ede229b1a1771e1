#pragma once

// Lets each example run several processes from one program. Real stages are usually separate
// programs that open their queues by name.

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <system_error>

/// Runs `body` in a child process, which cannot outlive this one.
inline void spawn(const std::function<void()>& body) {
  const pid_t pid = fork();
  if (pid < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    std::_Exit(1);
  }
  std::cout.flush();
  std::_Exit(0);
}

/// Waits for every child. Returns 0 if all succeeded, and otherwise 1.
inline int join_all() {
  bool failed = false;
  for (int status = 0; wait(&status) > 0;) failed = failed || status != 0;
  return failed ? 1 : 0;
}
