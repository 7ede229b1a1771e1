#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace weir::fuzz {

inline constexpr const char* kQueueName = "q";
/// The format 1 fixtures have a subscription with this name too.
inline constexpr const char* kSubscription = "ahead";
inline constexpr const char* kLatestSubscription = "latest";
inline constexpr std::size_t kKeepLatest = 2;
inline constexpr std::size_t kMaxMessage = 1000;

/// The file of a queue whose peers were killed with items waiting, parked, loaned, prefetched,
/// held, requeued and dead. Some also have items that are delayed, leased, expired and blocked.
struct SeedFile {
  std::string path;
  std::size_t length = 0;
  std::vector<std::uint64_t> words;
  /// For each region of the file, the indices of its first words, its nonzero words and the
  /// adjacent ones. Most other words are never read.
  std::vector<std::vector<std::size_t>> target_indices;
  bool is_partitioned = false;  ///< Its dispatcher had `policy::Partition{1}`.
};

/// Two for each valid combination of `Mode` and `Overflow`, and the format 1 fixtures.
std::vector<SeedFile> create_seed_files();

}  // namespace weir::fuzz
