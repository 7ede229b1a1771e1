// Pushes ITEM to the queue NAME, for tests of a process that inherits nothing.

#include <cstdio>

#include "weir/weir.hpp"

int main(int argc, char** argv) try {
  if (argc != 3) throw weir::Error{"Usage: push_item NAME ITEM"};
  return weir::Producer{weir::Queue::open(argv[1])}.try_push(argv[2]) == weir::Outcome::ok ? 0 : 1;
} catch (const weir::Error& error) {
  std::fputs(error.what(), stderr);
  return 2;
}
