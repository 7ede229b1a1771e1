#pragma once

#include <string_view>

#include "base/hash.hpp"
#include "weir/detail/record.hpp"

namespace weir::format {

[[nodiscard]] inline IdHash hash_id(std::string_view id) {
  const base::Hash128 hash = base::compute_hash128(id);
  return {hash.low, hash.high};
}

/// An item's id, key and type. Each is at most `limits::kLabel` bytes.
struct Labels {
  Labels() = default;
  Labels(std::string_view id_text, std::string_view key_text, std::string_view type_text)
      : id(id_text), key(key_text), type(type_text), hash(id.empty() ? IdHash{} : hash_id(id)) {}

  [[nodiscard]] u32 pack_sizes() const {
    return static_cast<u32>(id.size() | key.size() << 8 | type.size() << 16);
  }
  /// Writes the labels after `payload`, at the offsets that `header` gives.
  void write(std::byte* payload, RecordHeader header) const;
  /// Returns views into a record, which must stay live while they are used. `hash` is left zero.
  static Labels from_record(const std::byte* payload, RecordHeader header) {
    const auto* text = reinterpret_cast<const char*>(payload);
    Labels labels;
    labels.id = {text + header.id_offset(), header.id_size()};
    labels.key = {text + header.key_offset(), header.key_size()};
    labels.type = {text + header.type_offset(), header.type_size()};
    return labels;
  }

  std::string_view id;
  std::string_view key;
  std::string_view type;
  IdHash hash;
};

}  // namespace weir::format
