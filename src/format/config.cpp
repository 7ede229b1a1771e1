#include "format/config.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>

#include "base/hash.hpp"
#include "weir/error.hpp"

namespace weir::format {
namespace {

constexpr u64 kMebibyte = u64{1} << 20;
/// A ring slot has 12 bits, plus those of the ring's index, for three flags and a record's offset.
constexpr u64 kUnitsPerRingSlot = 512;

constexpr std::chrono::milliseconds kDefaultBackoff{200};
constexpr std::chrono::seconds kDefaultMaxBackoff{30};

u64 to_nanoseconds(std::chrono::nanoseconds duration) {
  return static_cast<u64>(duration.count());
}

u64 count_groups(const Config& config) {
  return config.mode == static_cast<std::uint16_t>(Mode::shared) ? 1 : config.max_peers + 1;
}

u64 hash_prefix(const Config& config, std::size_t size) {
  return base::compute_hash64({reinterpret_cast<const char*>(&config), size});
}

/// Completes the configuration of a format 1 file. Its `checksum` is valid only if the stored one
/// is.
Config upgrade_format1(const Config& stored) {
  constexpr std::size_t kChecksumOffset = offsetof(Config, requeue_log_slots);
  Config config{};
  std::memcpy(&config, &stored, kChecksumOffset);
  config.requeue_log_slots = 64;
  config.lease_count = config.failure_threshold = 1;
  config.backoff = to_nanoseconds(kDefaultBackoff);
  config.max_backoff = to_nanoseconds(kDefaultMaxBackoff);
  if (stored.requeue_log_slots == hash_prefix(stored, kChecksumOffset))
    config.checksum = compute_checksum(config);
  return config;
}

/// The first error in the options of `config`, or an empty string.
std::string find_option_error(const Config& config) {
  struct Range {
    const char* option;
    u64 value, min, max;
  };
  for (const Range& range : {
           Range{"capacity", config.capacity, 1, limits::kCapacity},
           Range{"max_message", config.max_message, 0, limits::kMessage},
           Range{"memory", config.memory, 1, limits::kMemory},
           Range{"mode", config.mode, 0, static_cast<u64>(Mode::dispatched)},
           Range{"overflow", config.overflow, 0, static_cast<u64>(Overflow::drop_oldest)},
           Range{"max_attempts", config.max_attempts, 1, limits::kAttempts},
           Range{"dedup_window", config.dedup_window, 0, limits::kDedupWindow},
           Range{"max_peers", config.max_peers, 1, limits::kPeers},
           Range{"max_held", config.max_held, 1, limits::kHeld},
           Range{"first_sequence", config.first_sequence, 0, limits::kSequence - 1},
           Range{"expected_producers", config.expected_producers, 0, limits::kSequence},
       }) {
    if (range.value < range.min || range.value > range.max) {
      return std::format("{} is {}, but must be from {} to {}", range.option, range.value,
                         range.min, range.max);
    }
  }
  for (const auto& [option, value] :
       {std::pair{"backoff", config.backoff}, {"max_backoff", config.max_backoff}}) {
    if (value > to_nanoseconds(limits::kDelay)) {
      return std::format("{} is {} ns, but must be from 0 to 30 days", option,
                         static_cast<std::int64_t>(value));
    }
  }
  if (config.backoff > config.max_backoff) {
    return std::format("backoff ({} ms) is more than max_backoff ({} ms); raise max_backoff",
                       static_cast<double>(config.backoff) / 1e6,
                       static_cast<double>(config.max_backoff) / 1e6);
  }
  if (config.memory < config.max_message) {
    return std::format(
        "memory ({} bytes) is less than max_message ({}); raise memory or lower max_message",
        config.memory, config.max_message);
  }
  if (Mode{static_cast<std::uint8_t>(config.mode)} == Mode::dispatched && config.overflow != 0) {
    return "overflow drop_oldest does not work with mode dispatched; use park, or another mode";
  }
  return {};
}

void derive_sizes(Config& config) {
  const bool dispatched = config.mode == static_cast<std::uint16_t>(Mode::dispatched);
  const u64 reserve = get_max_record_units(config);
  config.arena_units = std::max(config.memory / kUnit, reserve);
  // Idle producers keep their buffers, so all buffers together get a quarter of the
  // unreserved memory.
  config.buffer_units = std::clamp<u64>((config.arena_units - reserve) / (4 * config.max_peers), 16,
                                        kMebibyte / 16 / kUnit);
  config.buffer_count = config.max_peers + limits::kLoans;
  // The slack keeps producers and consumers of a full queue off each other's cache lines.
  config.ring_slots = std::bit_ceil(
      std::max({config.capacity + 512, u64{2048}, config.arena_units / kUnitsPerRingSlot + 1}));
  config.block_entries = std::clamp<u64>(std::bit_floor(config.max_held / 1024), 32, 128);
  // Every consumer owns a block, which may be all free.
  config.block_count =
      (config.max_held + (dispatched ? config.capacity : 0)) / config.block_entries + 1 +
      config.max_peers;
  // A consumer's demand can exceed its inbox, so with many peers it is the inboxes that shrink.
  const u64 max_inbox_slots = std::bit_floor(16 * kMebibyte / sizeof(u32) / config.max_peers);
  const u64 inbox_slots = std::clamp<u64>(std::bit_ceil(config.capacity), 4096, 16384);
  config.inbox_slots = dispatched ? std::min(inbox_slots, max_inbox_slots) : 0;
  config.requeue_log_slots =
      std::clamp<u64>(std::bit_floor(262144 / count_groups(config)), 64, 8192);
  config.lease_count =
      std::min<u64>(limits::kTimedMessages, config.block_count * config.block_entries);
  // A few consecutive bad items are not an outage, however small the capacity.
  config.failure_threshold = 8;
}

/// Bounds that keep every offset inside the file, whichever build chose the derived values.
bool are_derived_sizes_valid(const Config& config) {
  const bool dispatched = config.mode == static_cast<std::uint16_t>(Mode::dispatched);
  const auto is_in_range = [](u64 value, u64 min, u64 max) { return min <= value && value <= max; };
  // A rebuild sizes its file by `memory` and `max_held`, so this file's size must bound them.
  return config.memory / kUnit <= config.arena_units &&
         config.max_held <= config.block_count * config.block_entries &&
         is_in_range(config.arena_units, get_max_record_units(config), limits::kMemory / kUnit) &&
         is_in_range(config.buffer_units, 1, kMebibyte) &&
         is_in_range(config.buffer_count, 1, kMebibyte) && std::has_single_bit(config.ring_slots) &&
         is_in_range(config.ring_slots, config.capacity + 1, 4 * limits::kCapacity) &&
         config.arena_units <= config.ring_slots * kUnitsPerRingSlot &&
         std::has_single_bit(config.requeue_log_slots) &&
         is_in_range(config.requeue_log_slots, 16, kMebibyte) &&
         is_in_range(config.lease_count, 1, limits::kTimedMessages) &&
         config.failure_threshold != 0 && is_in_range(config.block_entries, 1, 1024) &&
         is_in_range(config.block_count, 1, 4 * limits::kHeld / config.block_entries) &&
         (dispatched ? std::has_single_bit(config.inbox_slots) && config.inbox_slots <= kMebibyte
                     : config.inbox_slots == 0);
}

}  // namespace

Units get_max_record_units(const Config& config) {
  return RecordHeader{static_cast<u32>(config.max_message), RecordHeader::kMaxLabelSizes}
      .required_units();
}

Regions::Regions(const Config& config)
    : group_count(count_groups(config)),
      group_size(sizeof(Group) + config.requeue_log_slots * sizeof(u64)),
      id_count(std::bit_ceil(config.dedup_window + 1)) {
  std::size_t end = sizeof(Config);
  const auto append = [&end](std::size_t bytes) {
    const std::size_t begin =
        (end + kFalseSharingRange - 1) / kFalseSharingRange * kFalseSharingRange;
    end = begin + bytes;
    return begin;
  };
  control = append(sizeof(Control));
  peer_table = append(config.max_peers * sizeof(PeerTableEntry));
  wait_queue = append(config.max_peers * sizeof(WaitEntry));
  peers = append(config.max_peers * sizeof(PeerSlot));
  groups = append(group_count * group_size);
  buffers = append(config.buffer_count * sizeof(AllocationBuffer));
  blocks = append(config.block_count * sizeof(Block));
  inboxes = append(config.inbox_slots == 0 ? 0 : config.max_peers * sizeof(Inbox));
  inbox_slots = append(config.max_peers * config.inbox_slots * sizeof(u32));
  id_log = append(id_count * sizeof(IdEntry));
  id_buckets = append(id_count * sizeof(u64));
  ring = append(config.ring_slots * sizeof(u64));
  exclusive_ring = append(config.ring_slots * sizeof(u64));
  entries = append(config.block_count * config.block_entries * sizeof(PendingEntry));
  append(RecordHeader::kSize);  // The first record's header lies before the arena's first offset.
  arena = append(config.arena_units * kUnit);
  format1_size = end;
  retry_times = append(config.block_count * config.block_entries * sizeof(RetryTime));
  leases = append(config.lease_count * sizeof(Lease));
  file_size = end;
}

void throw_formatted_error(std::string_view queue, ErrorCode code, std::string_view text,
                           std::format_args args) {
  throw Error{code, std::format("queue '{}': {}", queue, std::vformat(text, args))};
}

bool is_possible_file_size(std::size_t size) {
  return size > limits::kLoans * sizeof(AllocationBuffer) && size % kUnit == 0;
}

u64 compute_checksum(const Config& config) {
  return hash_prefix(config, offsetof(Config, checksum));
}

Config configure(std::string_view queue, const QueueOptions& options,
                 std::array<u64, 2> instance_id) {
  Config config{};
  config.magic = kMagic;
  config.version = kFormatVersion;
  config.mode = static_cast<std::uint16_t>(options.mode.value_or(Mode::shared));
  config.overflow = static_cast<std::uint16_t>(options.overflow.value_or(Overflow::park));
  config.capacity = options.capacity.value_or(1024);
  config.max_message =
      options.max_message.value_or(std::min(kMebibyte, options.memory.value_or(SIZE_MAX) / 4));
  config.memory = options.memory.value_or(std::max(16 * kMebibyte, 8 * config.max_message));
  config.max_attempts = options.max_attempts.value_or(5);
  config.dedup_window = options.dedup_window.value_or(4096);
  config.max_peers = options.max_peers.value_or(128);
  config.max_held = options.max_held.value_or(131072);
  config.first_sequence = options.first_sequence.value_or(0);
  const std::chrono::nanoseconds backoff =
      options.backoff.value_or(std::clamp<std::chrono::nanoseconds>(
          options.max_backoff.value_or(kDefaultBackoff), {}, kDefaultBackoff));
  config.backoff = to_nanoseconds(backoff);
  config.max_backoff = to_nanoseconds(options.max_backoff.value_or(
      std::max<std::chrono::nanoseconds>(backoff, kDefaultMaxBackoff)));
  config.expected_producers = options.expected_producers.value_or(0);
  config.instance_id = instance_id;
  if (const std::string error = find_option_error(config); !error.empty()) {
    throw_queue_error(queue, ErrorCode::invalid_argument, "{}", error);
  }
  derive_sizes(config);
  config.checksum = compute_checksum(config);
  return config;
}

QueueOptions get_options(const Config& config) {
  return {.capacity = config.capacity,
          .memory = config.memory,
          .max_message = config.max_message,
          .mode = static_cast<Mode>(config.mode),
          .overflow = static_cast<Overflow>(config.overflow),
          .max_attempts = config.max_attempts,
          .dedup_window = config.dedup_window,
          .max_peers = config.max_peers,
          .max_held = config.max_held,
          .first_sequence = config.first_sequence,
          .backoff = std::chrono::nanoseconds{config.backoff},
          .max_backoff = std::chrono::nanoseconds{config.max_backoff},
          .expected_producers = config.expected_producers};
}

Config verify(std::string_view queue, const Config& stored, std::size_t file_size) {
  const auto throw_wrong_size = [&](std::size_t expected) {
    throw_queue_error(queue, ErrorCode::corrupted,
                      "the file {}: it has {} bytes, not {}; remove the queue and create it again",
                      file_size < expected ? "is truncated" : "has grown", file_size, expected);
  };
  if (file_size < sizeof(Config)) throw_wrong_size(sizeof(Config));
  const Config config = stored.version == 1 ? upgrade_format1(stored) : stored;
  if (config.version != 1 && config.version != kFormatVersion) {
    throw_queue_error(queue, ErrorCode::version_mismatch,
                      "the file has format version {}, but this build reads version {}; use the "
                      "release of weir that created it",
                      config.version, kFormatVersion);
  }
  if (config.checksum != compute_checksum(config) || !find_option_error(config).empty() ||
      !are_derived_sizes_valid(config)) {
    throw_queue_error(queue, ErrorCode::corrupted,
                      "the file's header is corrupted; remove the queue and create it again");
  }
  if (config.reserved != decltype(config.reserved){}) {
    throw_queue_error(
        queue, ErrorCode::version_mismatch,
        "the file uses a feature that this build lacks; use the release of weir that created it");
  }
  const Regions regions{config};
  const std::size_t expected = config.version == 1 ? regions.format1_size : regions.file_size;
  if (file_size != expected) throw_wrong_size(expected);
  return config;
}

}  // namespace weir::format
