#include <unistd.h>

#include <algorithm>
#include <format>
#include <string>
#include <vector>

#include "queue/queue_options.hpp"
#include "stress/item.hpp"
#include "stress/rebuild_killer.hpp"
#include "stress/rebuild_round.hpp"
#include "support/shared.hpp"
#include "support/temp_directory.hpp"

namespace weir::stress {
namespace {

/// Longer than any round, so a delayed item or a lease never becomes due.
constexpr std::chrono::hours kLongDelay{1};

bool are_options_equal(const QueueOptions& left, const QueueOptions& right) {
  bool are_equal = true;
  detail::for_each_option(
      [&](std::string_view, auto member) { are_equal &= left.*member == right.*member; });
  return are_equal;
}

/// All of `info` that a resize must keep, as sorted lines.
std::vector<std::string> describe_content(const Queue& queue) {
  const QueueInfo info = queue.info({.items = SIZE_MAX / 2, .bytes = SIZE_MAX});
  std::vector<std::string> lines{std::format(
      "instance_id {}, closed {}, removed {}, pushed {}, depth {}, retrying {}, dead {}",
      info.instance_id, info.closed, info.removed, info.pushed, info.depth, info.retrying,
      info.dead_letters)};
  for (const auto& [list, items] : {std::pair{"waiting", &info.items}, {"dead", &info.dead}}) {
    for (const ItemInfo& item : *items) {
      lines.push_back(
          std::format("{} {}: item {}, attempts {}, delayed {}, labels {}", list, item.sequence,
                      Item::parse(std::as_bytes(std::span{item.bytes})).to_string(), item.attempts,
                      item.retry_in.has_value(), std::tie(item.id, item.key, item.type)));
    }
  }
  for (const SubscriptionInfo& subscription : info.subscriptions) {
    lines.push_back(std::format("subscription {:?}: lag {}, retrying {}", subscription.name,
                                subscription.lag, subscription.retrying));
  }
  std::ranges::sort(lines);
  return lines;
}

/// Alternates a workload, which exits with its peers attached, with killed resizes.
class ResizeRound {
 public:
  ResizeRound(std::uint64_t seed, EventCounts& events)
      : random_(seed),
        events_(events),
        mode_(static_cast<Mode>(seed % 3)),
        first_sequence_(random_.choose({0, (1UZ << 32) - 100})) {}

  void run() {
    killer_.run_to_completion(make_resize(choose_options()));
    for (std::size_t step = 0; step < kStepCount; ++step) {
      const std::uint64_t seed = random_.next_seed();
      run_checked_child("the workload", [&] { run_workload(RandomGenerator{seed}); });
      kill_resizes();
    }
    run_checked_child("the final drain", [&] { check_drain(); });
    events_.add(Event::item, model_->push_count);

    // Until a kill leaves the staging file, which `remove` must delete too.
    while (count_stray_files() == 0) kill_resizes();
    if (!Queue::remove(kRebuiltQueueName)) throw Violation("remove found no queue");
    require_no_stray_file("remove");
  }

 private:
  static constexpr std::size_t kStepCount = 30;
  static constexpr std::size_t kMaxPushesPerStep = 8;
  static constexpr std::size_t kMaxDepth = 40;  // Below every capacity of `choose_options`.

  enum class ItemState : std::uint8_t { unfinished, acked, delayed };
  /// What the workloads have done. Item n has sequence `first_sequence_` + n.
  struct Model {
    std::uint32_t push_count = 0;
    std::array<std::array<ItemState, kStepCount * kMaxPushesPerStep>, kGroupCount> states{};
  };

  /// Sets every option, so that the result equals `Queue::options` after the resize.
  QueueOptions choose_options() {
    return {.capacity = 64 + random_.next_below(3000),
            .memory = random_.choose({1UZ << 20, 3UZ << 19}),
            .max_message = random_.choose({16UZ << 10, 64UZ << 10}),
            .mode = mode_,
            .overflow = Overflow::park,
            .max_attempts = 2,
            .dedup_window = random_.choose({256, 1000}),
            .max_peers = random_.choose({6, 16}),
            .max_held = random_.choose({512, 2048}),
            .permissions = random_.is_one_in(2) ? 0600 : 0640,
            .first_sequence = first_sequence_,
            .backoff = std::chrono::seconds(1 + random_.next_below(9)),
            .max_backoff = kLongDelay,
            .expected_producers = random_.next_below(3)};
  }

  static Rebuild make_resize(const QueueOptions& options) {
    return [options] { Queue::resize(kRebuiltQueueName, options); };
  }

  [[nodiscard]] std::size_t get_group_count() const {
    return mode_ == Mode::broadcast ? kGroupCount : 1;
  }

  [[nodiscard]] std::optional<Dispatcher> make_dispatcher() const {
    if (mode_ != Mode::dispatched) return std::nullopt;
    return Dispatcher{queue_, policy::Demand{}};
  }

  static Outcome push_item(Producer& out, std::uint32_t index) {
    const Item item{0, index};
    std::vector<std::byte> bytes(item.size());
    item.write(bytes);
    const std::string id = item.to_string();
    return out.try_push(bytes, {.id = id, .key = index % 2 == 0 ? "key" : "", .type = "type"});
  }

  /// Verifies the message, and returns its state in the model.
  [[nodiscard]] ItemState& get_state(const Message& message, std::size_t group) const {
    const Item item = Item::parse(message.bytes());
    ItemState& state = model_->states.at(group).at(item.index);
    if (state != ItemState::unfinished || message.sequence() != first_sequence_ + item.index ||
        message.id() != item.to_string()) {
      throw Violation(std::format("item {} in state {} was delivered with sequence {} and id {:?}",
                                  item.to_string(), std::to_underlying(state), message.sequence(),
                                  message.id()));
    }
    return state;
  }

  /// Leaves waiting, prefetched, held, leased, delayed and dead items, and an open loan.
  [[noreturn]] void run_workload(RandomGenerator random) const {
    std::vector<Consumer> consumers;
    consumers.reserve(get_group_count());
    for (std::size_t group = 0; group < get_group_count(); ++group) {
      consumers.emplace_back(
          queue_, ConsumerOptions{.max_demand = random.choose({1, 4}),
                                  .name = std::to_string(group),
                                  .ack_timeout = random.is_one_in(2) ? kLongDelay : Timeout{}});
    }
    std::optional<Dispatcher> dispatcher = make_dispatcher();
    Producer out{queue_};
    const Result<Loan> loan = out.try_loan(100);
    const QueueInfo info = queue_.info({.items = 0});
    if (info.depth - info.returned + kMaxPushesPerStep <= kMaxDepth) {
      // A failure streak can make the queue full.
      for (std::size_t count = 1 + random.next_below(kMaxPushesPerStep);
           count != 0 && push_item(out, model_->push_count) == Outcome::ok; --count) {
        ++model_->push_count;
      }
    }
    std::vector<Message> held;
    for (std::size_t count = random.next_below(10 * consumers.size()); count != 0; --count) {
      const std::size_t group = random.next_below(consumers.size());
      Result<Message> message = try_pop_routed(consumers[group], dispatcher);
      if (!message) continue;
      ItemState& state = get_state(*message, group);
      const std::size_t choice = random.next_below(8);
      if (choice == 0) {
        held.push_back(*std::move(message));
      } else if (choice == 1 && message->attempt() == 1) {
        state = ItemState::delayed;
        message->nack(kLongDelay);
      } else if (choice <= 3) {
        message->nack(std::chrono::seconds(0));
      } else {
        state = ItemState::acked;
        message->ack();
      }
    }
    _exit(0);
  }

  void kill_resizes() {
    const std::vector<std::string> content = describe_content(queue_);
    const QueueOptions old_options = queue_.options();
    std::vector<QueueOptions> new_options(random_.choose({1, 1, 1, 2}));
    std::vector<Rebuild> resizes;
    resizes.reserve(new_options.size());
    for (QueueOptions& options : new_options) {
      resizes.push_back(make_resize(options = choose_options()));
    }
    const bool are_all_killed = killer_.run_with_kills(resizes) == resizes.size();

    const QueueOptions actual = Queue::open(kRebuiltQueueName).options();
    const auto is_actual = std::bind_front(are_options_equal, actual);
    const bool is_new = std::ranges::any_of(new_options, is_actual);
    if (!is_new && !(are_all_killed && is_actual(old_options))) {
      throw Violation("the queue has neither the old options nor those of a resize");
    }
    if (!is_actual(queue_.options())) throw Violation("an earlier handle has stale options");
    if (are_all_killed) events_.add(is_new ? Event::new_file : Event::old_file);
    require_content(content);

    if (random_.is_one_in(5)) {
      killer_.run_to_completion(make_resize(choose_options()));
      require_content(content);
    }
  }

  void require_content(const std::vector<std::string>& expected) const {
    const std::vector<std::string> actual = describe_content(queue_);
    if (actual == expected) return;
    std::vector<std::string> lost;
    std::vector<std::string> gained;
    std::ranges::set_difference(expected, actual, std::back_inserter(lost));
    std::ranges::set_difference(actual, expected, std::back_inserter(gained));
    throw Violation(std::format("a resize replaced {} by {}", lost, gained));
  }

  /// Compares the queue with the model, which does not depend on `Queue::info`.
  void check_drain() const {
    queue_.requeue_dead_letters();
    std::optional<Dispatcher> dispatcher = make_dispatcher();
    std::size_t delayed_count = 0;
    for (std::size_t group = 0; group < get_group_count(); ++group) {
      Consumer in{queue_, {.name = std::to_string(group)}};
      while (Result<Message> message = try_pop_routed(in, dispatcher)) {
        get_state(*message, group) = ItemState::acked;
        message->ack();
      }
      for (std::uint32_t index = 0; index < model_->push_count; ++index) {
        const ItemState state = model_->states.at(group).at(index);
        if (state == ItemState::unfinished) {
          throw Violation(std::format("group {} lost item {}", group, index));
        }
        delayed_count += state == ItemState::delayed ? 1U : 0U;
      }
    }
    if (const std::size_t retrying = queue_.info().retrying; retrying != delayed_count) {
      throw Violation(
          std::format("retrying is {}, but {} items were delayed", retrying, delayed_count));
    }
    Producer out{queue_};
    for (std::uint32_t index = 0; index < model_->push_count; ++index) {
      if (push_item(out, index) != Outcome::duplicate) {
        throw Violation(std::format("the id of item {} was lost", index));
      }
    }
  }

  test::TempDirectory directory_;
  RandomGenerator random_;
  EventCounts& events_;
  Mode mode_;
  std::uint64_t first_sequence_;
  RebuildKiller killer_{random_, events_};
  Queue queue_ = Queue::create(kRebuiltQueueName, choose_options());  // It follows every resize.
  test::Shared<Model> model_;
};

}  // namespace

void run_resize_round(std::uint64_t seed, EventCounts& totals) {
  ResizeRound{seed, totals}.run();
}

}  // namespace weir::stress
