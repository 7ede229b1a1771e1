#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weir/options.hpp"

// A new member also goes in info_fields.hpp.
namespace weir {

/// A copy of an item, taken without disturbing it.
struct ItemInfo {
  std::uint64_t sequence = 0;  ///< Meaningless for a parked item, which has none yet.
  std::size_t attempts = 0;    ///< Deliveries so far.
  std::size_t size = 0;
  std::string bytes;  ///< The first `InfoOptions::bytes` of the payload.
  std::string id;
  std::string key;
  std::string type;
  std::optional<std::chrono::milliseconds> retry_in;  ///< Set while it awaits a retry.
  bool blocked = false;  ///< It waits behind an earlier item of its key.
};

/// A key whose later items wait behind a retry, or follow a dead letter.
struct BlockedKeyInfo {
  std::string key;
  std::uint64_t sequence = 0;  ///< The earliest such item of the key.
  bool dead = false;           ///< Whether that item is a dead letter.
  std::size_t items = 0;       ///< The key's retrying, blocked and dead items.
};

struct PeerInfo {
  int pid = 0;          ///< In the peer's own PID namespace.
  std::string process;  ///< The program's name.
  bool asleep = false;  ///< Waiting inside a call on this queue.
};

struct ProducerInfo : PeerInfo {
  std::size_t reserved_bytes = 0;  ///< Memory reserved for its loans and its next pushes.
};

struct ParkedInfo : PeerInfo {
  bool needs_memory = false;  ///< Waits for bytes, not for a slot; only `item.size` is known.
  std::chrono::milliseconds waited{};
  ItemInfo item;
};

struct ConsumerInfo : PeerInfo {
  std::string name;
  std::string type;
  std::optional<std::size_t> partition;
  std::size_t demand = 0;  ///< Requested and not yet fetched.
  std::size_t held = 0;    ///< Prefetched or delivered, and not yet acked.
  std::size_t held_bytes = 0;
  std::uint64_t delivered = 0;               ///< Messages popped since it attached.
  std::size_t lag = 0;                       ///< Waiting items that it could be given.
  std::optional<std::uint64_t> oldest_held;  ///< The sequence of the item it has held longest.
  std::chrono::milliseconds held_for{};      ///< How long, to about a quarter of a second.
  std::optional<std::chrono::milliseconds> ack_timeout;
  std::size_t late = 0;  ///< Unsettled messages whose `ack_timeout` has passed; not in `held`.
  bool evicted =
      false;  ///< The dispatcher found it stuck, and sends it nothing until its next pop.
};

struct DispatcherInfo : PeerInfo {
  bool active = false;  ///< Otherwise it stands by.
};

/// A subscription to a broadcast queue.
struct SubscriptionInfo {
  std::string name;  ///< Empty if it ends with its consumer.
  std::size_t lag = 0;
  std::size_t consumers = 0;
  std::size_t keep_latest = 0;
  std::uint64_t dropped = 0;  ///< Items that it lost to `keep_latest` or `Overflow::drop_oldest`.
  std::size_t retrying = 0;
  std::optional<std::chrono::milliseconds> failing_for{};  ///< As in `QueueInfo`.
};

/// A view of a queue. It is exact when the queue is idle, and approximate while items move.
/// Dead peers are left out, and what they held is shown where recovery puts it.
struct QueueInfo {
  std::string name;
  std::string path;
  std::size_t capacity = 0;
  std::size_t memory = 0;
  std::size_t max_message = 0;
  Mode mode = Mode::shared;
  Overflow overflow = Overflow::park;
  std::size_t max_attempts = 0;
  std::size_t dedup_window = 0;
  std::size_t max_peers = 0;
  std::size_t max_held = 0;

  bool closed = false;
  bool removed = false;      ///< The file has been deleted.
  std::size_t depth = 0;     ///< Items waiting, returned ones included.
  std::size_t returned = 0;  ///< Of `depth`, those that were requeued.
  std::size_t held = 0;
  std::size_t dead_letters = 0;
  std::size_t dead_bytes = 0;
  std::size_t used_bytes = 0;  ///< Of `memory`, what items and producers occupy.
  std::uint64_t pushed = 0;    ///< Items admitted since creation.
  std::uint64_t dropped = 0;   ///< Items lost to `Overflow::drop_oldest`.

  std::vector<ItemInfo> items;     ///< The next waiting items, in delivery order.
  std::vector<ItemInfo> dead;      ///< The oldest dead letters.
  std::vector<ParkedInfo> parked;  ///< The wait queue, first to last.
  std::vector<ProducerInfo> producers;
  std::vector<ConsumerInfo> consumers;
  std::vector<DispatcherInfo> dispatchers;
  std::vector<SubscriptionInfo> subscriptions;

  std::string instance_id;  ///< 32 hex digits. A resize keeps it, and a new queue has another.
  bool temporary = false;
  std::chrono::milliseconds backoff{};  ///< Both are rounded up.
  std::chrono::milliseconds max_backoff{};
  std::size_t expected_producers = 0;
  std::size_t finished_producers = 0;

  std::size_t retrying = 0;  ///< Of `returned`, those that await a retry.
  std::optional<std::chrono::milliseconds> next_retry_in;
  /// Set while items await a retry, and every attempt since the last ack has failed: for how long.
  std::optional<std::chrono::milliseconds> failing_for;
  std::size_t failure_charge = 0;  ///< How much of `capacity` those failures occupy.
  std::uint64_t expired_acks = 0;  ///< Messages whose `ack_timeout` passed, since creation.
  std::size_t blocked = 0;         ///< Of `returned`, those that wait behind an item of their key.
  std::size_t blocked_keys = 0;
  std::vector<BlockedKeyInfo> keys;  ///< The blocked keys that have the oldest items.
};

struct InfoOptions {
  std::size_t items = 20;   ///< How many waiting items, dead letters and blocked keys to copy.
  std::size_t bytes = 256;  ///< How much of each payload to copy.
};

}  // namespace weir
