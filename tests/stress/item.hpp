#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace weir::stress {

/// An item whose size and payload derive from `producer` and `index`, so corruption is detectable.
struct Item {
  /// Throws `Violation` unless `bytes` is exactly what `write` produces.
  static Item parse(std::span<const std::byte> bytes);

  /// Usually tens of bytes, and occasionally up to 16 KiB.
  [[nodiscard]] std::size_t size() const;
  void write(std::span<std::byte> bytes) const;
  [[nodiscard]] std::string to_string() const;

  std::uint32_t producer = 0;
  std::uint32_t index = 0;
};

}  // namespace weir::stress
