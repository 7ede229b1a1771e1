#include <cstddef>
#include <cstring>
#include <format>
#include <fstream>
#include <string>
#include <vector>

#include "format/config.hpp"
#include "stress/format1_fixture.hpp"
#include "stress/rebuild_killer.hpp"
#include "stress/rebuild_round.hpp"
#include "support/temp_directory.hpp"
#include "support/wait.hpp"

namespace weir::stress {
namespace {

/// Each item as "sequence/attempt/id/key/type/payload".
using Deliveries = std::vector<std::string>;

Deliveries append_undelivered_items(Deliveries deliveries) {
  deliveries.push_back("5004/1/id-large/a key/a type/" + std::string(300, 'x'));
  for (int number = 0; number < 150; ++number) {
    deliveries.push_back(std::format("{}/1////{}", 5005 + number, number));
  }
  return deliveries;
}

void require_deliveries(const Queue& queue, const std::string& subscription,
                        const Deliveries& expected) {
  Consumer in{queue, {.name = subscription}};
  std::optional<Dispatcher> dispatcher;
  if (queue.options().mode == Mode::dispatched) dispatcher.emplace(queue, policy::Demand{});
  Deliveries actual;
  while (Result<Message> message = try_pop_routed(in, dispatcher)) {
    actual.push_back(std::format("{}/{}/{}/{}/{}/{}", message->sequence(), message->attempt(),
                                 message->id(), message->key(), message->type(), message->text()));
    message->ack();
  }
  if (actual != expected) {
    throw Violation(std::format("subscription {:?} received {}, but the fixture has {}",
                                subscription, actual, expected));
  }
}

/// Consumes every item, dead letter, id and subscription of the fixture.
void check_fixture_content() {
  const Queue queue = Queue::open(kRebuiltQueueName);
  require_deliveries(queue, "ahead",
                     append_undelivered_items({"5002/2////held", "5003/2////returned"}));
  queue.requeue_dead_letters();
  require_deliveries(queue, "ahead", {"5001/1/id-dead///dead"});
  if (queue.options().mode == Mode::broadcast) {
    require_deliveries(queue, "behind",
                       append_undelivered_items({"5000/1/id-acked///acked", "5001/1/id-dead///dead",
                                                 "5002/1////held", "5003/1////returned"}));
  }
  Producer out{queue};
  for (const char* id : {"id-acked", "id-dead", "id-large"}) {
    if (out.try_push("again", {.id = id}) != Outcome::duplicate) {
      throw Violation(std::format("id {:?} was lost", id));
    }
  }
  if (out.try_push("new") != Outcome::ok) throw Violation("the migrated queue refuses a push");
}

/// Whether the file at `path` still has format 1. If so, it must equal `fixture`, except for the
/// mark that a migration sets before its rename.
bool is_unmigrated(const std::string& path, const std::string& fixture) {
  std::string bytes = test::read_file(path);
  format::Config config{};
  if (bytes.size() < sizeof config) throw Violation("the queue file is missing or truncated");
  std::memcpy(&config, bytes.data(), sizeof config);
  if (config.version == format::kFormatVersion) return false;
  char& flags =
      bytes.at(format::Regions{config}.control + offsetof(format::FastPathFlags, push_flags));
  flags = static_cast<char>(flags & ~int{format::Control::kUnlinked});
  if (bytes != fixture) throw Violation("a killed migration changed the format 1 file");
  return true;
}

}  // namespace

void run_migration_round(std::uint64_t seed, EventCounts& totals) {
  constexpr int kTrialCount = 20;
  const test::TempDirectory directory;
  RandomGenerator random{seed};
  RebuildKiller killer{random, totals};
  const std::string fixture = test::read_format1_fixture(static_cast<Mode>(seed % 3));
  const std::string path = queue_directory() / kRebuiltQueueName;
  const Rebuild migrate = [] { Queue::open(kRebuiltQueueName); };

  for (int trial = 0; trial < kTrialCount; ++trial) {
    std::ofstream{path, std::ios::binary} << fixture;
    if (trial == 0) killer.run_to_completion(migrate);
    // A later migration starts from whatever the earlier kills left.
    for (bool repeats = trial != 0; repeats;) {
      const std::size_t process_count = random.choose({1, 1, 1, 2});
      const std::size_t kill_count = killer.run_with_kills(std::vector(process_count, migrate));
      const bool is_old = is_unmigrated(path, fixture);
      if (is_old && kill_count < process_count) throw Violation("open returned with format 1");
      if (kill_count == process_count) totals.add(is_old ? Event::old_file : Event::new_file);
      repeats = is_old && !random.is_one_in(3);
    }
    if (!random.is_one_in(5)) {
      run_checked_child("the check of the migrated queue", check_fixture_content);
      require_no_stray_file("a migration");
      totals.add(Event::item, append_undelivered_items({"dead", "held", "returned"}).size());
    }
    if (!Queue::remove(kRebuiltQueueName)) throw Violation("remove found no queue");
    require_no_stray_file("remove");
  }
}

}  // namespace weir::stress
