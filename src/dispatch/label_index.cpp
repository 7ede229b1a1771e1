#include "weir/detail/label_index.hpp"

#include <cstring>
#include <utility>

#include "base/hash.hpp"

namespace weir::detail {
namespace {

template <class Word>
std::uint64_t load_unaligned(const char* bytes) {
  Word word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

}  // namespace

std::uint32_t LabelIndex::find(std::string_view label) const {
  return entries_[find_index(make_key(label))].value;
}

void LabelIndex::insert(std::string_view label, std::uint32_t value) {
  if (4 * (size_ + 1) > entries_.size()) {
    const auto old_entries = std::exchange(entries_, std::vector<Entry>(2 * entries_.size()));
    mask_ = entries_.size() - 1;
    for (const Entry& entry : old_entries) {
      if (entry.value != kNotFound) entries_[find_index(entry)] = entry;
    }
  }
  Entry entry = make_key(label);
  entry.value = value;
  entries_[find_index(entry)] = entry;
  ++size_;
}

void LabelIndex::erase(std::string_view label) {
  std::size_t index = find_index(make_key(label));
  entries_[index] = {};
  --size_;
  // Reinserts the rest of the cluster, because the empty entry would end their probe sequences.
  while (entries_[index = (index + 1) & mask_].value != kNotFound) {
    const Entry entry = std::exchange(entries_[index], {});
    entries_[find_index(entry)] = entry;
  }
}

inline LabelIndex::Entry LabelIndex::make_key(std::string_view label) {
  const char* const data = label.data();
  const auto size = static_cast<std::uint32_t>(label.size());
  if (size > 16) {
    const base::Hash128 hash = base::compute_hash128(label);
    return {hash.low, hash.high, size};
  }
  // Two words, which may overlap, cover the whole label.
  const auto load_ends = [&]<class Word>(Word) -> Entry {
    return {load_unaligned<Word>(data), load_unaligned<Word>(data + size - sizeof(Word)), size};
  };
  if (size >= 8) return load_ends(std::uint64_t{});
  if (size >= 4) return load_ends(std::uint32_t{});
  if (size >= 2) return load_ends(std::uint16_t{});
  return {size == 0 ? 0 : load_unaligned<std::uint8_t>(data), 0, size};
}

inline std::size_t LabelIndex::get_bucket_index(const Entry& key) const {
  __extension__ using Uint128 = unsigned __int128;
  const Uint128 product =
      Uint128{key.head ^ 0x9e3779b97f4a7c15} * ((key.tail ^ 0xc2b2ae3d27d4eb4f) + key.size);
  const std::uint64_t folded =
      static_cast<std::uint64_t>(product >> 64) ^ static_cast<std::uint64_t>(product);
  return (folded ^ folded >> 32) & mask_;
}

inline std::size_t LabelIndex::find_index(const Entry& key) const {
  for (std::size_t index = get_bucket_index(key);; index = (index + 1) & mask_) {
    const Entry& entry = entries_[index];
    if (entry.head == key.head && entry.tail == key.tail && entry.size == key.size) return index;
    if (entry.value == kNotFound) return index;
  }
}

}  // namespace weir::detail
