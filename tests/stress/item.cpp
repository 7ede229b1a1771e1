#include "stress/item.hpp"

#include <bit>
#include <cstring>
#include <format>

#include "stress/round_config.hpp"

namespace weir::stress {
namespace {

constexpr std::size_t kWordSize = sizeof(std::uint64_t);

std::uint64_t compute_checksum(Item item) {
  const std::uint64_t mixed = (std::bit_cast<std::uint64_t>(item) + 1) * 0x9e3779b97f4a7c15;
  return (mixed ^ mixed >> 29) * 0xbf58476d1ce4e5b9;
}

}  // namespace

Item Item::parse(std::span<const std::byte> bytes) {
  Item item;
  if (bytes.size() >= sizeof item) std::memcpy(&item, bytes.data(), sizeof item);
  const std::uint64_t sum = compute_checksum(item);
  bool is_intact = item.producer < kProducerCount && bytes.size() == item.size();
  for (std::size_t offset = sizeof item; is_intact && offset < bytes.size(); offset += kWordSize) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[offset], kWordSize);
    is_intact = word == sum + offset;
  }
  if (!is_intact)
    throw Violation(
        std::format("item {} of {} bytes is corrupted", item.to_string(), bytes.size()));
  return item;
}

std::size_t Item::size() const {
  const std::uint64_t sum = compute_checksum(*this);
  const std::uint64_t size_class = sum >> 56;
  const std::size_t max_word_count = size_class < 4 ? 2047 : size_class < 32 ? 128 : 12;
  return (2 + (sum >> 24) % max_word_count) * kWordSize;
}

void Item::write(std::span<std::byte> bytes) const {
  std::memcpy(bytes.data(), this, sizeof *this);
  const std::uint64_t sum = compute_checksum(*this);
  for (std::size_t offset = sizeof *this; offset < bytes.size(); offset += kWordSize) {
    const std::uint64_t word = sum + offset;
    std::memcpy(&bytes[offset], &word, kWordSize);
  }
}

std::string Item::to_string() const {
  return std::format("{}.{}", producer, index);
}

}  // namespace weir::stress
