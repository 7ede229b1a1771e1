#include "format/record.hpp"

#include <algorithm>

#include "format/layout.hpp"

namespace weir::format {

void Labels::write(std::byte* payload, RecordHeader header) const {
  if (!id.empty()) std::memcpy(payload + header.hash_offset(), &hash, sizeof hash);
  char* out = reinterpret_cast<char*>(payload) + header.id_offset();
  std::ranges::copy(type, std::ranges::copy(key, std::ranges::copy(id, out).out).out);
}

// These release stores pair with the acquire loads in `load`: a reader that gets any word of a new
// text also observes the state change that preceded it, and so can detect a torn read.
void Label::store(std::string_view text) {
  std::array<u64, 32> words{};
  auto* bytes = reinterpret_cast<char*>(words.data());
  const std::size_t size = text.copy(bytes + 1, limits::kLabel);
  bytes[0] = static_cast<char>(size);
  for (std::size_t i = 0; i <= size / 8; ++i) words_[i].store(words[i], os::kRelease);
}

std::string Label::load() const {
  std::array<u64, 32> words{words_[0].load(os::kAcquire)};
  const auto* bytes = reinterpret_cast<const char*>(words.data());
  const std::size_t size = static_cast<unsigned char>(bytes[0]);
  for (std::size_t i = 1; i <= size / 8; ++i) words[i] = words_[i].load(os::kAcquire);
  return {bytes + 1, size};
}

}  // namespace weir::format
