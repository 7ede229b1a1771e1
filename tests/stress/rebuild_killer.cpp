#include "stress/rebuild_killer.hpp"

#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <format>
#include <vector>

#include "stress/fault_injector.hpp"
#include "support/child.hpp"
#include "support/shared.hpp"

namespace weir::stress {
namespace {

/// A rebuild is too long to single-step, and a timer rarely hits the few microseconds from the mark
/// on the old file to the rename. So some kills are relative to the `linkat` between those two.
enum class KillPoint : std::uint8_t { none, timer, before_link, after_link, steps_after_link };

KillPoint kill_point = KillPoint::none;
RandomGenerator* step_generator = nullptr;

}  // namespace

void RebuildKiller::run_to_completion(const Rebuild& rebuild) {
  const test::Shared<std::chrono::nanoseconds> duration;
  run_checked_child("a rebuild with no kill", [&] {
    const auto start = std::chrono::steady_clock::now();
    rebuild();
    *duration = std::chrono::steady_clock::now() - start;
  });
  duration_ = *duration;
  require_no_stray_file("a complete rebuild");
}

std::size_t RebuildKiller::run_with_kills(std::span<const Rebuild> rebuilds) {
  std::vector<test::Child> children;
  for (const Rebuild& rebuild : rebuilds) {
    RandomGenerator random{random_.next_seed()};
    children.push_back(test::Child::fork([&] {
      using enum KillPoint;
      constexpr std::array kPoints{
          timer, timer, timer, before_link, after_link, steps_after_link, steps_after_link};
      kill_point = kPoints.at(random.next_below(kPoints.size()));
      step_generator = &random;
      if (kill_point == timer) {
        const auto limit = static_cast<std::size_t>(duration_.count());
        start_signal_timer(SIGKILL, std::chrono::nanoseconds(1 + random.next_below(limit)));
      }
      rebuild();
      _exit(0);
    }));
  }
  std::size_t kill_count = 0;
  for (test::Child& child : children) {
    const int status = child.wait();
    if (status == 128 + SIGKILL) {
      ++kill_count;
    } else if (status != 0) {
      throw Violation(std::format("a rebuild exited with status {}", status));
    }
  }
  events_.add(Event::kill, kill_count);
  events_.add(Event::busy_kill, kill_count);
  const std::size_t stray_count = count_stray_files();
  if (stray_count > 1) throw Violation(std::format("kills left {} stray files", stray_count));
  events_.add(Event::staging_file, stray_count);
  return kill_count;
}

std::size_t count_stray_files() {
  for (const std::string& name : Queue::list()) {
    if (name != kRebuiltQueueName) throw Violation(std::format("Queue::list shows {:?}", name));
  }
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator{queue_directory()}) {
    count += entry.path().filename() != kRebuiltQueueName ? 1U : 0U;
  }
  return count;
}

void require_no_stray_file(std::string_view operation) {
  if (count_stray_files() != 0) throw Violation(std::format("{} left a stray file", operation));
}

void run_checked_child(std::string_view description, const std::function<void()>& body) {
  if (const int status = test::Child::fork(body).wait(); status != 0) {
    throw Violation(std::format("{} exited with status {}", description, status));
  }
}

Result<Message> try_pop_routed(Consumer& in, std::optional<Dispatcher>& dispatcher) {
  for (;;) {
    Result<Message> message = in.try_pop();
    if (message || !dispatcher || dispatcher->step() == 0) return message;
  }
}

}  // namespace weir::stress

extern "C" int __real_linkat(int, const char*, int, const char*, int);

extern "C" int __wrap_linkat(int old_directory, const char* old_path, int new_directory,
                             const char* new_path, int flags) {
  using namespace weir::stress;
  if (kill_point == KillPoint::before_link) raise(SIGKILL);
  const int result = __real_linkat(old_directory, old_path, new_directory, new_path, flags);
  if (result != 0) return result;
  if (kill_point == KillPoint::after_link) raise(SIGKILL);
  if (kill_point == KillPoint::steps_after_link) schedule_signal(SIGKILL, *step_generator);
  return result;
}
