#pragma once

// A record in the arena:
//
//   header (8 bytes) | payload | padding to 8 | hash of the id (16, if any) | id | key | type
//
// A record is identified by its payload's offset in 16-byte units. Units begin 8 bytes before a
// multiple of 16, so the header is in the record's first unit and the payload is 16-byte aligned.

#include <cstring>
#include <span>

#include "weir/detail/packed_fields.hpp"
#include "weir/options.hpp"

namespace weir::format {

inline constexpr std::size_t kUnit = 16;

struct IdHash {
  u64 low = 0;
  u64 high = 0;
};

/// The payload's `size` in bytes. `labels` packs the sizes of the id, key and type, one byte each.
struct RecordHeader {
  static constexpr std::size_t kSize = 8;
  static constexpr u32 kMaxLabelSizes = 0xffffff;

  [[nodiscard]] std::size_t id_size() const { return labels & 0xff; }
  [[nodiscard]] std::size_t key_size() const { return (labels >> 8) & 0xff; }
  [[nodiscard]] std::size_t type_size() const { return (labels >> 16) & 0xff; }

  // Offsets from the payload.
  [[nodiscard]] std::size_t hash_offset() const {
    return (std::size_t{size} + 7) & ~std::size_t{7};
  }
  [[nodiscard]] std::size_t id_offset() const {
    return hash_offset() + (id_size() != 0 ? sizeof(IdHash) : 0);
  }
  [[nodiscard]] std::size_t key_offset() const { return id_offset() + id_size(); }
  [[nodiscard]] std::size_t type_offset() const { return key_offset() + key_size(); }

  [[nodiscard, gnu::always_inline]] Units units() const {
    const std::size_t bytes = labels == 0 ? size : type_offset() + type_size();
    return static_cast<Units>((kSize + bytes + kUnit - 1) / kUnit);
  }
  /// Rounds `offset` up to this record's alignment.
  [[nodiscard]] Units align(Units offset) const {
    constexpr Units kAlignmentMask = kLargeAlignment / kUnit - 1;
    return size < kLargeItem ? offset : (offset + kAlignmentMask) & ~kAlignmentMask;
  }
  /// The units needed at any starting offset, including worst-case alignment padding.
  [[nodiscard]] Units required_units() const { return units() + align(1) - 1; }

  /// The top byte of an encoded header. It detects most offsets that do not point at a record.
  [[nodiscard]] std::uint8_t get_check_byte(Units record) const {
    return static_cast<std::uint8_t>(record + size);
  }
  [[nodiscard]] u64 encode(Units record) const {
    return u64{get_check_byte(record)} << 56 | u64{labels} << 32 | size;
  }
  static RecordHeader decode(u64 bits) {
    return {static_cast<u32>(bits), static_cast<u32>(bits >> 32) & kMaxLabelSizes};
  }

  u32 size = 0;
  u32 labels = 0;
};

/// A view of the arena, small enough for a loop to keep in registers.
struct Records {
  [[nodiscard]] std::byte* payload(Units record) const { return base + record * kUnit; }

  [[nodiscard]] const std::byte* header_address(Units record) const {
    return payload(record) - RecordHeader::kSize;
  }

  /// Returns false if the header is invalid or the record would overrun the arena. A std::optional
  /// result would be passed through memory, which doubles the cost of a pop.
  [[gnu::always_inline]] bool try_read_header(Units record, RecordHeader& header) const {
    if (record >= reserve_offset) [[unlikely]] {
      return record < units && read_header(record, header) && header.units() <= units - record;
    }
    return read_header(record, header);
  }

  std::byte* base = nullptr;
  Units units = 0;
  Units reserve_offset = 0;  // The largest record fits at any offset below this.
  u32 max_message = 0;

 private:
  [[gnu::always_inline]] bool read_header(Units record, RecordHeader& header) const {
    const u64 bits = os::read_once(header_address(record));
    header = RecordHeader::decode(bits);
    return header.size <= max_message &&
           static_cast<std::uint8_t>(bits >> 56) == header.get_check_byte(record);
  }
};

/// Copies 16 to 64 bytes inline. At those sizes the call to memcpy and its wide stores, which
/// straddle cache lines here, cost a third of the push.
[[gnu::always_inline]] inline void copy_payload(std::byte* payload,
                                                std::span<const std::byte> bytes) {
  const std::size_t size = bytes.size();
  const std::byte* source = bytes.data();
  asm("" : "+r"(source));  // Hides the source's size, or GCC warns about branches never taken.
  const auto copy_unit = [&](std::size_t i) { std::memcpy(payload + i, source + i, kUnit); };
  if (size >= kUnit && size <= 4 * kUnit) {
    copy_unit(0);
    if (size > 2 * kUnit) {
      copy_unit(kUnit);
      copy_unit(size - 2 * kUnit);
    }
    copy_unit(size - kUnit);
  } else if (size != 0) {
    std::memcpy(payload, source, size);
  }
}

[[gnu::always_inline]] inline void write_header(std::byte* payload, Units record,
                                                RecordHeader header) {
  const u64 bits = header.encode(record);
  std::memcpy(payload - RecordHeader::kSize, &bits, sizeof bits);
}

}  // namespace weir::format
