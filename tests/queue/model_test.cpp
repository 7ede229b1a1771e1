// Applies the same seeded random calls to a queue and to a sequential model, and compares results.

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <random>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

/// A shared queue, or a broadcast queue with a fixed set of named subscriptions.
class Model {
 public:
  struct Item {
    std::uint64_t sequence;
    std::uint32_t attempt;
  };

  Model(const QueueOptions& options, std::size_t cursor_count)
      : options_(options), cursors_(cursor_count) {}

  Outcome push(const std::string& text, const std::string& id) {
    if (closed_) return Outcome::closed;
    if (!id.empty() && std::ranges::contains(ids_, id)) return Outcome::duplicate;
    if (payloads_.size() - get_min_head() == options_.capacity) {
      if (options_.overflow == Overflow::park) return Outcome::full;
      const std::size_t new_head = get_min_head() + 1;
      for (Cursor& cursor : cursors_) cursor.head = std::max(cursor.head, new_head);
      ++dropped_;
    }
    payloads_.push_back(text);
    if (!id.empty()) ids_.push_back(id);
    return Outcome::ok;
  }

  std::optional<Item> pop(std::size_t index) {
    Cursor& cursor = cursors_[index];
    if (const auto entry = cursor.requeued.begin(); entry != cursor.requeued.end()) {
      const Item item{entry->first, entry->second + 1};
      cursor.requeued.erase(entry);
      return item;
    }
    if (cursor.head == payloads_.size()) return std::nullopt;
    return Item{cursor.head++, 1};
  }

  void requeue(std::size_t index, std::uint64_t sequence, std::uint32_t attempts) {
    Cursor& cursor = cursors_[index];
    if (attempts == options_.max_attempts) {
      cursor.dead.push_back(sequence);
    } else {
      cursor.requeued[sequence] = attempts;
    }
  }

  std::size_t clear_dead_letters(bool requeue) {
    std::size_t count = 0;
    for (Cursor& cursor : cursors_) {
      for (const std::uint64_t sequence : std::exchange(cursor.dead, {})) {
        if (requeue) cursor.requeued[sequence] = 0;
        ++count;
      }
    }
    return count;
  }

  void close() { closed_ = true; }
  [[nodiscard]] const std::string& text(std::uint64_t sequence) const {
    return payloads_[sequence];
  }

  /// Pushed, dropped, waiting for a first delivery, and dead.
  [[nodiscard]] std::vector<std::size_t> get_counts() const {
    std::size_t dead = 0;
    for (const Cursor& cursor : cursors_) dead += cursor.dead.size();
    return {payloads_.size(), dropped_, payloads_.size() - get_min_head(), dead};
  }

 private:
  struct Cursor {
    std::size_t head = 0;
    std::map<std::uint64_t, std::uint32_t> requeued;  // Attempts so far, by sequence.
    std::vector<std::uint64_t> dead;
  };

  [[nodiscard]] std::size_t get_min_head() const {
    std::size_t head = payloads_.size();
    for (const Cursor& cursor : cursors_) head = std::min(head, cursor.head);
    return head;
  }

  QueueOptions options_;
  std::vector<Cursor> cursors_;
  Strings payloads_;
  Strings ids_;
  std::size_t dropped_ = 0;
  bool closed_ = false;
};

class ModelRun {
 public:
  ModelRun(Mode mode, unsigned seed)
      : random_(seed),
        cursor_count_(mode == Mode::broadcast ? 1 + random_below(kPeers) : 1),
        queue_(
            create_queue({.capacity = 1 + random_below(12),
                          .memory = 2 * kMiB,
                          .max_message = 4 * kKiB,
                          .mode = mode,
                          .overflow = random_below(3) == 0 ? Overflow::drop_oldest : Overflow::park,
                          .max_attempts = 1 + random_below(4),
                          .max_held = 8192,
                          .backoff = 0s})),
        model_(queue_.options(), cursor_count_) {
    for (std::size_t peer = 0; peer < kPeers; ++peer) attach(peer);
  }

  void step() {
    const std::size_t peer = random_below(kPeers);
    const std::size_t choice = random_below(100);
    if (choice < 30) return push(*producers_.at(peer));
    if (choice < 62) return pop(peer);
    if (choice < 94) return settle();
    if (choice < 95) return attach(peer);
    if (choice < 96) return clear_dead_letters();
    compare_info();
  }

  void close() {
    queue_.close();
    model_.close();
  }

 private:
  static constexpr std::size_t kPeers = 3;

  struct HeldMessage {
    std::size_t cursor;
    Message message;
  };

  std::size_t random_below(std::size_t limit) { return random_() % limit; }

  void attach(std::size_t peer) {
    producers_.at(peer).emplace(queue_);
    consumers_.at(peer).emplace(queue_,
                                ConsumerOptions{.name = std::to_string(peer % cursor_count_)});
  }

  void push(Producer& out) {
    const std::string text =
        make_payload(random_below(std::size_t{2} << random_below(12)), random_());
    const std::string id = random_below(3) == 0 ? std::to_string(random_below(500)) : "";
    Outcome outcome = Outcome::ok;
    if (random_below(3) > 0) {
      outcome = out.try_push(text, {.id = id});
    } else if (Result<Loan> loan = out.try_loan(text.size() + random_below(2))) {
      loan->shrink(text.size());
      std::copy(text.begin(), text.end(), reinterpret_cast<char*>(loan->bytes().data()));
      outcome = loan->try_commit({.id = id});
    } else {
      outcome = loan.outcome();
    }
    const Outcome expected = model_.push(text, id);
    // On a closed queue, a duplicate id may return either `closed` or `duplicate`.
    if (expected == Outcome::closed && !id.empty() && outcome == Outcome::duplicate) return;
    ASSERT_EQ(outcome, expected);
  }

  void pop(std::size_t peer) {
    Result<Message> message = consumers_.at(peer)->try_pop();
    const std::optional<Model::Item> expected = model_.pop(peer % cursor_count_);
    ASSERT_EQ(static_cast<bool>(message), expected.has_value());
    if (!expected) return;
    ASSERT_EQ(message->sequence(), expected->sequence);
    ASSERT_EQ(message->attempt(), expected->attempt);
    held_.push_back({peer % cursor_count_, *std::move(message)});
  }

  void settle() {
    if (held_.empty()) return;
    std::swap(held_[random_below(held_.size())], held_.back());
    auto [cursor, message] = std::move(held_.back());
    held_.pop_back();
    ASSERT_TRUE(message.text() == model_.text(message.sequence()));
    const std::size_t choice = random_below(5);
    if (choice < 3) {
      ASSERT_TRUE(message.ack());
      return;
    }
    const bool counts_attempt = choice == 3;
    model_.requeue(cursor, message.sequence(), message.attempt() - (counts_attempt ? 0 : 1));
    counts_attempt ? message.nack() : message.release();
  }

  void clear_dead_letters() {
    const bool requeue = random_below(2) == 0;
    ASSERT_EQ(requeue ? queue_.requeue_dead_letters() : queue_.purge_dead_letters(),
              model_.clear_dead_letters(requeue));
  }

  void compare_info() {
    const QueueInfo info = queue_.info();
    ASSERT_EQ((std::vector<std::size_t>{info.pushed, info.dropped, info.depth - info.returned,
                                        info.dead_letters}),
              model_.get_counts());
    ASSERT_EQ(info.held, held_.size());
  }

  std::mt19937 random_;
  std::size_t cursor_count_;
  Queue queue_;
  Model model_;
  std::array<std::optional<Producer>, kPeers> producers_;
  std::array<std::optional<Consumer>, kPeers> consumers_;
  std::vector<HeldMessage> held_;
};

void compare_with_model(Mode mode) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    ModelRun run(mode, seed);
    for (int step = 0; step < 3000; ++step) {
      if (step == 2900) run.close();
      run.step();
      ASSERT_FALSE(testing::Test::HasFailure()) << "seed " << seed << ", step " << step;
    }
    Queue::remove("q");
  }
}

TEST(SequentialModel, MatchesASharedQueue) {
  compare_with_model(Mode::shared);
}

TEST(SequentialModel, MatchesABroadcastQueue) {
  compare_with_model(Mode::broadcast);
}

}  // namespace
}  // namespace weir::test
