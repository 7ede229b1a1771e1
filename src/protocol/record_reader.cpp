#include "protocol/record_reader.hpp"

#include <cstring>
#include <string>

#include "protocol/pending_entries.hpp"

namespace weir::protocol {
namespace {

/// `offset` need not be aligned.
std::string read_bytes(const std::byte* payload, std::size_t offset, std::size_t size) {
  if (size == 0) return {};
  const std::size_t padding = offset % 8;
  std::string text((padding + size + 7) / 8 * 8, '\0');
  for (std::size_t index = 0; index < text.size(); index += 8) {
    const u64 word = os::read_once(payload + offset - padding + index);
    std::memcpy(&text[index], &word, 8);
  }
  text.resize(padding + size);
  text.erase(0, padding);
  return text;
}

}  // namespace

std::optional<ItemInfo> copy_record(const Segment& queue, Units record, std::size_t max_bytes) {
  const std::optional<RecordHeader> header = queue.find_header(record);
  if (!header) return std::nullopt;
  const std::byte* payload = queue.payload(record);
  ItemInfo item;
  item.size = header->size;
  item.bytes = read_bytes(payload, 0, std::min(item.size, max_bytes));
  item.id = read_bytes(payload, header->id_offset(), header->id_size());
  item.key = read_bytes(payload, header->key_offset(), header->key_size());
  item.type = read_bytes(payload, header->type_offset(), header->type_size());
  os::read_barrier();
  return item;
}

std::optional<ItemInfo> copy_pending_item(const Segment& queue, u32 index, Position position,
                                          std::size_t max_bytes) {
  const PendingEntry& entry = queue.entry(index);
  std::optional<ItemInfo> item = copy_record(queue, load_record(entry), max_bytes);
  const EntryState state = entry.state.load();
  if (!item || state.is_free() || load_position(entry).position() != position) return std::nullopt;
  item->sequence = position;
  item->attempts = state.attempts();
  return item;
}

}  // namespace weir::protocol
