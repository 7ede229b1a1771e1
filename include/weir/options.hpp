#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "weir/detail/toolchain.hpp"

namespace weir {

/// Hard limits. Anything beyond them is refused at once.
namespace limits {
inline constexpr std::size_t kName = 200;   ///< Bytes in a queue's name.
inline constexpr std::size_t kLabel = 255;  ///< Bytes in an id, key, type or consumer name.
inline constexpr std::size_t kCapacity = std::size_t{1} << 28;
inline constexpr std::size_t kMemory = std::size_t{32} << 30;
inline constexpr std::size_t kMessage = std::size_t{2} << 30;
inline constexpr std::size_t kAttempts = 500000;
inline constexpr std::size_t kDedupWindow = std::size_t{1} << 23;
inline constexpr std::size_t kPeers = 4000;
inline constexpr std::size_t kHeld = std::size_t{1} << 28;
inline constexpr std::size_t kLoans = 4096;  ///< Open loans, over all of a queue's producers.
inline constexpr std::uint64_t kSequence = std::uint64_t{1} << 51;  ///< Items in a queue's life.
/// Unsettled messages of consumers that have an `ack_timeout`, over all of a queue's consumers.
inline constexpr std::size_t kTimedMessages = 16384;
inline constexpr std::chrono::hours kDelay{30 *
                                           24};  ///< A back-off, a retry delay or an ack timeout.
}  // namespace limits

/// `bytes()` is aligned to 16, and to 64 for items of `kLargeItem` bytes or more.
inline constexpr std::size_t kAlignment = 16;
inline constexpr std::size_t kLargeAlignment = 64;
inline constexpr std::size_t kLargeItem = 256;

/// Which consumers receive an item.
enum class Mode : std::uint8_t {
  shared,      ///< One consumer: whichever has demand takes the oldest item.
  broadcast,   ///< Every subscriber.
  dispatched,  ///< Whichever consumers a `Dispatcher` routes it to.
};

/// The behaviour of a push to a full queue.
enum class Overflow : std::uint8_t {
  park,         ///< Parks until there is room.
  drop_oldest,  ///< Drops the oldest item that is not held. Not for `Mode::dispatched`.
};

[[nodiscard]] std::string_view to_string(Mode mode) noexcept;
[[nodiscard]] std::string_view to_string(Overflow overflow) noexcept;

/// Any `std::chrono` duration, on the monotonic clock. The default, and anything over a century,
/// is infinite. Zero or less tries once.
class Timeout {
 public:
  constexpr Timeout() noexcept = default;

  template <class Rep, class Period>
  // NOLINTNEXTLINE(google-explicit-constructor): so that `{.timeout = 50ms}` reads plainly.
  constexpr Timeout(std::chrono::duration<Rep, Period> duration) noexcept {
    const double seconds = std::chrono::duration<double>(duration).count();
    if (!(seconds > 0)) {
      duration_ = {};
    } else if (seconds < kCentury) {
      duration_ = std::chrono::ceil<std::chrono::nanoseconds>(duration);
    }
  }

  [[nodiscard]] constexpr bool forever() const noexcept {
    return duration_ == std::chrono::nanoseconds::max();
  }
  [[nodiscard]] constexpr std::chrono::nanoseconds duration() const noexcept { return duration_; }

 private:
  static constexpr double kCentury = 100 * 365.25 * 86400;
  std::chrono::nanoseconds duration_ = std::chrono::nanoseconds::max();
};

/// Set when a queue is created or resized. An option left out takes its default, or with
/// `open_or_create`, whatever the existing queue has.
struct QueueOptions {
  /// Items that may wait for their first delivery. Default 1,024.
  std::optional<std::size_t> capacity{};
  /// Bytes for all waiting, parked, loaned, held and dead items. Default 16 MiB or 8 times
  /// `max_message`, whichever is more.
  std::optional<std::size_t> memory{};
  /// The largest item. Default 1 MiB, or a quarter of `memory` if that is less.
  std::optional<std::size_t> max_message{};
  std::optional<Mode> mode{};          ///< Default `shared`.
  std::optional<Overflow> overflow{};  ///< Default `park`.
  /// Deliveries before an item becomes a dead letter. Default 5.
  std::optional<std::size_t> max_attempts{};
  /// How many of the latest ids are remembered. Default 4,096; 0 remembers none.
  std::optional<std::size_t> dedup_window{};
  /// Producers, consumers and dispatchers attached at once. Default 128.
  std::optional<std::size_t> max_peers{};
  /// At least this many items can be held, returned or dead at once, over all consumers. Default
  /// 131,072.
  std::optional<std::size_t> max_held{};
  /// The file's mode, whatever the umask. Default 0600.
  std::optional<unsigned> permissions{};
  /// The first item's `sequence()`. Default 0.
  std::optional<std::uint64_t> first_sequence{};
  /// The delay before a nacked item's first retry. Each later one is 6 times as long, and jitter
  /// takes up to 15% off. Default 200 ms; 0 retries at once.
  std::optional<std::chrono::nanoseconds> backoff{};
  /// The longest delay before a retry. Default 30 s, or `backoff` if that is more.
  std::optional<std::chrono::nanoseconds> max_backoff{};
  /// The queue closes once this many producers have called `Producer::finish`. Default 0: never.
  std::optional<std::size_t> expected_producers{};
};

struct PushOptions {
  Timeout timeout{};
  std::string_view id{};    ///< Makes the push safe to retry. Empty means none.
  std::string_view key{};   ///< What `policy::Partition` routes by.
  std::string_view type{};  ///< What `policy::Scoped` routes by.
  std::stop_token stop{};
};

/// For a pop, a loan, or any other wait.
struct WaitOptions {
  Timeout timeout{};
  std::stop_token stop{};
};

struct BatchOptions {
  Timeout timeout{};  ///< How long to wait for the first item.
  /// How long to wait for the batch to fill once it has an item. By default, not at all.
  Timeout linger = std::chrono::nanoseconds{0};
  std::stop_token stop{};
};

/// Lets a signal handler or an interpreter end a wait. The waiting thread calls it when a signal
/// interrupts its sleep, and at least every 200 ms. True ends the call with `cancelled`. After
/// false the wait continues, and a parked push keeps its position. It must not throw or use the
/// handle.
using InterruptCheck = std::function<bool()>;

struct ProducerOptions {
  bool busy_poll = false;  ///< Spin instead of sleeping. Costs a core.
  InterruptCheck interrupt_check{};
};

struct ConsumerOptions {
  /// The most items fetched ahead of `pop`. Prefetch strands work behind a slow consumer.
  std::size_t max_demand = 1;
  /// Demand is renewed once it has fallen to this. Default half of `max_demand`.
  std::optional<std::size_t> min_demand{};
  bool manual = false;                     ///< Demand comes only from `Consumer::ask`.
  std::string type{};                      ///< Dispatched queues: the type of item to receive.
  std::optional<std::size_t> partition{};  ///< Dispatched queues: the partition to receive.
  /// Shown by `info`. On a broadcast queue it names a subscription that outlives its consumers,
  /// who share its items.
  std::string name{};
  bool busy_poll = false;  ///< Spin instead of sleeping. Costs a core.
  InterruptCheck interrupt_check{};
  /// A message that is unsettled for this long counts as a failed attempt, and its item goes to
  /// another consumer. Such a consumer prefetches only through a dispatcher. Default none.
  Timeout ack_timeout{};
  /// Broadcast queues: if not 0, the subscription skips all but this many of the newest items, and
  /// never holds up a producer. Other subscriptions lose nothing.
  std::size_t keep_latest = 0;
};

/// The directory of the queue files: `$WEIR_DIR`, or `/dev/shm`.
[[nodiscard]] std::filesystem::path queue_directory();

}  // namespace weir
