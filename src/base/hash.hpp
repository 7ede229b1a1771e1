#pragma once

#include <cstdint>
#include <string_view>

// XXH3 with seed 0. Queue files and partition assignments depend on these values, so they must be
// the same in every build.
namespace weir::base {

struct Hash128 {
  std::uint64_t low;
  std::uint64_t high;
};

[[nodiscard]] std::uint64_t compute_hash64(std::string_view bytes);
[[nodiscard]] Hash128 compute_hash128(std::string_view bytes);

}  // namespace weir::base
