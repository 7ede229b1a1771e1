#include "base/hash.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace weir::base {

std::uint64_t compute_hash64(std::string_view bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

Hash128 compute_hash128(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.low64, hash.high64};
}

}  // namespace weir::base
