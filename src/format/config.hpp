#pragma once

// Derives the file's configuration from `QueueOptions`, and the regions' offsets from that.

#include <cstddef>
#include <format>
#include <string_view>

#include "format/layout.hpp"
#include "weir/error.hpp"
#include "weir/options.hpp"

namespace weir::format {

/// Byte offsets of the file's regions, in order.
struct Regions {
  explicit Regions(const Config& config);

  std::size_t group_count;
  std::size_t group_size;  // A `Group` and its requeue log.
  std::size_t id_count;    // Entries in the id log, and buckets in its index.

  std::size_t control, peer_table, wait_queue, peers, groups, buffers, blocks, inboxes, inbox_slots;
  std::size_t id_log, id_buckets, ring, exclusive_ring, entries, arena;
  std::size_t format1_size;  // The end of the arena.
  std::size_t retry_times, leases;
  std::size_t file_size;
};

/// The units that hold any record at any offset, which is the size of the arena's reserve.
[[nodiscard]] Units get_max_record_units(const Config& config);

/// It is not inlined, because a flattened caller would absorb all of std::format.
[[noreturn, gnu::noinline]] void throw_formatted_error(std::string_view queue, ErrorCode code,
                                                       std::string_view text,
                                                       std::format_args args);

/// Throws an `Error` that starts with the queue's name.
template <class... Args>
[[noreturn, gnu::cold]] void throw_queue_error(std::string_view queue, ErrorCode code,
                                               std::format_string<const Args&...> text,
                                               const Args&... args) {
  throw_formatted_error(queue, code, text.get(), std::make_format_args(args...));
}

/// Fills in the defaults. Throws if an option is out of range.
[[nodiscard]] Config configure(std::string_view queue, const QueueOptions& options,
                               std::array<u64, 2> instance_id = {});
/// The options that `config` was made from, except `permissions`.
[[nodiscard]] QueueOptions get_options(const Config& config);
/// Throws unless `stored` starts an intact queue file that is `file_size` long. For format 1, the
/// result has the defaults of the newer fields, and keeps `version`.
[[nodiscard]] Config verify(std::string_view queue, const Config& stored, std::size_t file_size);

/// False if no intact queue file, of any format, has this size.
[[nodiscard]] bool is_possible_file_size(std::size_t size);

[[nodiscard]] u64 compute_checksum(const Config& config);

}  // namespace weir::format
