// Writes a fixture for migration_test.cpp. The fixtures represent existing users' files, so they
// are never regenerated. To add one, link this program with a build of commit 0f84c22, the last
// release that writes format 1:
//
//   g++ -std=c++23 -I $OLD/include write_fixture.cpp $OLD/build/src/libweir.a -o write_fixture
//   export WEIR_DIR=$(mktemp -d)
//   ./write_fixture killed shared; gzip -9n <$WEIR_DIR/q >killed_shared.gz
//
// The files of the scenario `basic` are named by their mode alone. Every scenario ends with
// SIGKILL, so the peers that are still attached are left for recovery.

#include <csignal>
#include <functional>
#include <map>
#include <optional>
#include <print>
#include <stdexcept>
#include <string>
#include <thread>

#include "weir/weir.hpp"

namespace weir {
namespace {

Queue create_fixture(Mode mode, std::size_t capacity = 200, Overflow overflow = Overflow::park) {
  return Queue::create("q", {.capacity = capacity,
                             .memory = 65536,
                             .max_message = 1000,
                             .mode = mode,
                             .overflow = overflow,
                             .max_attempts = 2,
                             .dedup_window = 7,
                             .max_peers = 6,
                             .max_held = 300,
                             .first_sequence = 5000});
}

/// A producer, a manual consumer, and a dispatcher if the queue needs one.
struct Peers {
  explicit Peers(const Queue& queue, const std::string& subscription = "ahead")
      : out(queue), in(queue, {.manual = true, .name = subscription}) {
    if (queue.options().mode == Mode::dispatched) dispatcher.emplace(queue, policy::Demand{});
  }

  void push_item(const std::string& item, const PushOptions& options = {}) {
    if (out.try_push(item, options) != Outcome::ok) throw std::runtime_error("try_push failed");
  }
  void route_items() {
    if (dispatcher) dispatcher->step();
  }
  Message pop_message() {
    in.ask(1);
    route_items();
    return *in.try_pop();
  }
  void make_dead_letter(const std::string& item, const PushOptions& options = {}) {
    push_item(item, options);
    pop_message().nack();
    pop_message().nack();
  }

  Producer out;
  Consumer in;
  std::optional<Dispatcher> dispatcher;
};

void write_basic(Mode mode) {
  const Queue queue = create_fixture(mode);
  Peers peers{queue};
  if (mode == Mode::broadcast) {
    const Consumer detached_subscriber{queue, {.name = "behind"}};
  }
  peers.push_item("acked", {.id = "id-acked"});
  peers.pop_message().ack();
  peers.make_dead_letter("dead", {.id = "id-dead"});
  peers.push_item("held");
  const Message held = peers.pop_message();
  peers.push_item("returned");
  Message returned = peers.pop_message();
  peers.push_item(std::string(300, 'x'), {.id = "id-large", .key = "a key", .type = "a type"});
  peers.route_items();  // The dispatcher now holds an unrouted item.
  returned.nack();
  // Enough pushes to open the exclusive ring.
  for (int number = 0; number < 150; ++number) peers.push_item(std::to_string(number));
  raise(SIGKILL);
}

/// The ring, the arena and the id log have all wrapped.
void write_killed(Mode mode) {
  const Queue queue = create_fixture(mode);
  Peers peers{queue};
  for (int number = 0; number < 5000; ++number) {
    peers.push_item("acked", {.id = number < 100 ? "id-" + std::to_string(number) : ""});
    peers.pop_message().ack();
  }
  peers.make_dead_letter("dead", {.key = "a key", .type = "a type"});
  peers.push_item("held on its last attempt");
  peers.pop_message().nack();
  const Message last_attempt = peers.pop_message();
  Consumer prefetching{queue, {.max_demand = 3, .name = "ahead"}};
  for (const char* item : {"held", "prefetched", "prefetched too"}) peers.push_item(item);
  peers.route_items();
  const Message held = *prefetching.try_pop();
  const Loan uncommitted = *peers.out.loan(100);
  for (int number = 0; number < 190; ++number) peers.push_item(std::to_string(number));
  raise(SIGKILL);
}

void write_parked(Mode mode) {
  const Queue queue = create_fixture(mode, 2);
  Peers peers{queue};
  peers.push_item("a");
  peers.push_item("b");
  peers.route_items();
  const std::jthread producer{[&] { (void)peers.out.push("parked", {.id = "id-parked"}); }};
  while (queue.info().parked.empty()) std::this_thread::yield();
  raise(SIGKILL);
}

void write_closed(Mode mode) {
  const Queue queue = create_fixture(mode);
  Peers peers{queue};
  peers.make_dead_letter("dead");
  peers.push_item("held");
  const Message held = peers.pop_message();
  peers.push_item("waiting");
  queue.close();
  peers.route_items();
  raise(SIGKILL);
}

/// Not for `Mode::dispatched`.
void write_drop_oldest(Mode mode) {
  const Queue queue = create_fixture(mode, 3, Overflow::drop_oldest);
  Peers peers{queue};
  peers.push_item("held");
  const Message held = peers.pop_message();
  for (int number = 0; number < 10; ++number) peers.push_item(std::to_string(number));
  raise(SIGKILL);
}

/// For `Mode::broadcast`. One unnamed subscriber has left a dead letter, and the last has detached.
void write_vacant(Mode mode) {
  {
    const Queue queue = create_fixture(mode);
    Peers last{queue, ""};
    Peers{queue, ""}.make_dead_letter("orphaned");
    last.pop_message().ack();
    last.make_dead_letter("dead");
    last.push_item("returned");
    last.push_item("waiting");
    last.pop_message().nack();
  }
  raise(SIGKILL);
}

/// For `Mode::dispatched`. One key has a held, a routed, an unrouted and an unclaimed item.
void write_partitioned(Mode mode) {
  const Queue queue = create_fixture(mode);
  Producer out{queue};
  Consumer in{queue, {.manual = true, .partition = 0}};
  Dispatcher dispatcher{queue, policy::Partition{1}};
  for (const char* item : {"held", "routed", "unrouted"}) (void)out.push(item, {.key = "k"});
  in.ask(2);
  dispatcher.step();
  const Message held = *in.try_pop();
  (void)out.push("unclaimed", {.key = "k"});
  raise(SIGKILL);
}

}  // namespace
}  // namespace weir

int main(int argc, char** argv) try {
  const std::map<std::string, std::function<void(weir::Mode)>> scenarios{
      {"basic", weir::write_basic},
      {"killed", weir::write_killed},
      {"parked", weir::write_parked},
      {"closed", weir::write_closed},
      {"drop_oldest", weir::write_drop_oldest},
      {"vacant", weir::write_vacant},
      {"partitioned", weir::write_partitioned}};
  for (const auto mode : {weir::Mode::shared, weir::Mode::broadcast, weir::Mode::dispatched}) {
    if (argc == 3 && scenarios.contains(argv[1]) && to_string(mode) == argv[2])
      scenarios.at(argv[1])(mode);
  }
  std::println(stderr, "Usage: write_fixture SCENARIO shared|broadcast|dispatched");
  return 2;
} catch (const std::exception& error) {
  std::println(stderr, "{}", error.what());
  return 1;
}
