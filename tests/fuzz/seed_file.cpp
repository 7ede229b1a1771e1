#include "fuzz/seed_file.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <ranges>
#include <stdexcept>

#include "format/config.hpp"
#include "stress/format1_fixture.hpp"
#include "support/child.hpp"
#include "support/shared.hpp"
#include "support/wait.hpp"
#include "weir/dispatcher.hpp"
#include "weir/weir.hpp"

namespace weir::fuzz {
namespace {

using namespace std::chrono_literals;

[[noreturn]] void populate_queue(const Queue& queue, std::atomic<std::int64_t>& filled) {
  Producer out{queue};
  Consumer named{queue, {.max_demand = 3, .name = kSubscription}};
  std::optional<Dispatcher> dispatcher;
  if (queue.options().mode == Mode::dispatched) dispatcher.emplace(queue, policy::Demand{});
  std::size_t pushed = 0;
  const auto fill_queue = [&] {
    for (std::size_t count = 0; count < queue.options().capacity; ++count) {
      const std::string id = pushed % 3 == 0 ? std::to_string(pushed) : "";
      if (out.try_push(std::string(pushed * 7 % 40, 'x'), {.id = id, .key = id}) != Outcome::ok) {
        return;
      }
      ++pushed;
    }
  };
  const auto pop_message = [&] {
    fill_queue();
    (void)named.try_pop().outcome();  // Publishes a dispatched consumer's demand.
    if (dispatcher) dispatcher->step();
    return named.try_pop();
  };
  std::vector<Result<Message>> held;
  while (held.size() < 6) held.push_back(pop_message());
  held.pop_back();
  const Consumer unnamed{queue};
  const Loan loan = *out.loan(kMaxMessage);
  fill_queue();
  ++filled;
  (void)out.push("parked", {.id = "parked"});
  test::sleep_until_killed();
}

/// Fills the retry times, the leases, a failure streak and the counters of format 2.
[[noreturn]] void populate_with_failures(const Queue& queue, std::atomic<std::int64_t>& filled) {
  const Mode mode = *queue.options().mode;
  ConsumerOptions options{.name = kSubscription, .ack_timeout = 1h};
  std::optional<Dispatcher> dispatcher;
  if (mode == Mode::dispatched) {
    options.partition = 0;
    dispatcher.emplace(queue, policy::Partition{1});
  }
  Consumer in{queue, options};
  std::optional<Consumer> viewer;
  if (mode == Mode::broadcast) {
    viewer.emplace(queue, ConsumerOptions{.name = kLatestSubscription, .keep_latest = kKeepLatest});
  }
  Producer out{queue};
  out.finish();
  const auto pop_message = [&] {
    // After an expiry, the consumer is evicted and rejoins before it is sent an item.
    for (int round = 0; dispatcher && round < 4; ++round) {
      if (Result<Message> message = in.try_pop()) return message;
      dispatcher->step();
    }
    return in.try_pop();
  };
  const auto push_and_pop = [&](const std::string& key) {
    if (out.try_push("item of " + key, {.key = key}) != Outcome::ok) {
      throw std::runtime_error("the seed queue refused the item of key " + key);
    }
    return pop_message();
  };

  (*push_and_pop("dead")).nack(0s);
  (*pop_message()).nack();
  Message expired = *push_and_pop("expired");
  expired.extend_timeout(1ns);
  const Message leased = *pop_message();  // The second attempt of `expired`.
  for (int key = 0; key < 10; ++key) (*push_and_pop(std::to_string(key))).nack(1h);
  // Under `Partition`, the first is blocked and the second follows a dead letter.
  const std::array successors{push_and_pop("0"), push_and_pop("dead")};
  const Message held = *push_and_pop("held");
  if (viewer) (*viewer->try_pop()).nack(1h);
  for (const char* id : {"1", "2", "3"}) (void)out.try_push("waiting", {.id = id, .key = id});
  ++filled;
  test::sleep_until_killed();
}

/// Selects the targets by region, so that a small table gets as many mutations as the arena.
SeedFile make_seed_file(const std::string& bytes) {
  SeedFile seed;
  seed.path = queue_directory() / kQueueName;
  seed.length = bytes.size();
  seed.words.resize(bytes.size() / sizeof(std::uint64_t) + 2);
  std::memcpy(seed.words.data(), bytes.data(), bytes.size());

  format::Config stored{};
  std::memcpy(&stored, bytes.data(), sizeof stored);
  const format::Regions regions{format::verify(kQueueName, stored, bytes.size())};
  const std::array offsets{0UZ,
                           regions.control,
                           regions.peer_table,
                           regions.wait_queue,
                           regions.peers,
                           regions.groups,
                           regions.buffers,
                           regions.blocks,
                           regions.inboxes,
                           regions.inbox_slots,
                           regions.id_log,
                           regions.id_buckets,
                           regions.ring,
                           regions.exclusive_ring,
                           regions.entries,
                           regions.arena,
                           regions.retry_times,
                           regions.leases,
                           regions.file_size};
  constexpr std::size_t kLeadingWordCount = 8;
  for (const auto [begin, end] : offsets | std::views::pairwise) {
    std::vector<std::size_t> indices;
    for (std::size_t index = begin / 8; index < std::min(end, bytes.size()) / 8; ++index) {
      const std::size_t first = index - std::min(index, 2UZ);
      if (index < begin / 8 + kLeadingWordCount ||
          std::ranges::any_of(
              std::span{seed.words}.subspan(first, index + 2 - first),
              [](std::uint64_t word) { return word != 0; })) {
        indices.push_back(index);
      }
    }
    if (!indices.empty()) seed.target_indices.push_back(std::move(indices));
  }
  return seed;
}

bool has_expected_failures(const QueueInfo& info) {
  return info.retrying >= 10 && info.expired_acks == 1 && info.finished_producers == 1 &&
         (info.overflow == Overflow::drop_oldest || info.failure_charge != 0) &&
         (info.mode != Mode::dispatched || (info.blocked == 1 && info.dead_letters == 2)) &&
         (info.mode != Mode::broadcast || info.subscriptions.back().dropped != 0);
}

SeedFile create_seed_file(Mode mode, Overflow overflow, bool has_failures) {
  const Queue queue = Queue::create(kQueueName, {.capacity = has_failures ? 24 : 6,
                                                 .memory = 8192,
                                                 .max_message = kMaxMessage,
                                                 .mode = mode,
                                                 .overflow = overflow,
                                                 .max_attempts = 2,
                                                 .dedup_window = 7,
                                                 .max_peers = 6,
                                                 .max_held = 64,
                                                 .backoff = has_failures ? 1min : 0min,
                                                 .expected_producers = has_failures ? 3 : 0});
  const test::Counter filled;
  test::Child peers = test::Child::fork(
      [&] { (has_failures ? populate_with_failures : populate_queue)(queue, *filled); });
  const bool ready = test::wait_until([&] {
    if (*filled == 0) return false;
    const QueueInfo info = queue.info();
    return info.held > 0 && info.dead_letters > 0 &&
           (has_failures ? has_expected_failures(info)
                         : overflow == Overflow::drop_oldest || !info.parked.empty());
  });
  if (!ready) {
    throw std::runtime_error(std::format("timed out populating the seed queue of {}, {}",
                                         to_string(mode), to_string(overflow)));
  }
  peers.kill();

  SeedFile seed = make_seed_file(test::read_file(queue.info().path));
  seed.is_partitioned = has_failures && mode == Mode::dispatched;
  Queue::remove(kQueueName);
  return seed;
}

}  // namespace

std::vector<SeedFile> create_seed_files() {
  std::vector<SeedFile> seeds;
  for (const Mode mode : {Mode::shared, Mode::broadcast, Mode::dispatched}) {
    for (const bool has_failures : {false, true}) {
      seeds.push_back(create_seed_file(mode, Overflow::park, has_failures));
      if (mode != Mode::dispatched) {
        seeds.push_back(create_seed_file(mode, Overflow::drop_oldest, has_failures));
      }
    }
    seeds.push_back(make_seed_file(test::read_format1_fixture(mode)));
  }
  return seeds;
}

}  // namespace weir::fuzz
