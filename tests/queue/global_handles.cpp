// Uses a producer in a global's destructor, which runs after the library's statics are destroyed.

#include <cstdlib>
#include <optional>

#include "weir/weir.hpp"

namespace {

struct Global {
  std::optional<weir::Producer> out;

  ~Global() {
    if (out && out->push("past main") != weir::Outcome::ok) std::abort();
  }
} global;

}  // namespace

int main(int /*argc*/, char** argv) {
  global.out.emplace(weir::Queue::open(argv[1]));
  return global.out->push("in main") == weir::Outcome::ok ? 0 : 1;
}
