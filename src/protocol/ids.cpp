#include "protocol/ids.hpp"

namespace weir::protocol {
namespace {

using Distance = Field<0, 24>;  // In IdEntry::link. The maximum exceeds any dedup_window.
static_assert(Distance::kMax > limits::kDedupWindow);

}  // namespace

bool is_duplicate_id(const Segment& queue, IdHash hash) {
  const u64 count = queue.control().id_count.load();
  const u64 oldest = count - std::min(count, queue.config().dedup_window);
  // A bucket holds its newest entry's number plus one.
  u64 next = queue.id_bucket(hash.low).load();
  for (u64 steps = count - oldest + 1; next > oldest && steps != 0; --steps) {
    const u64 number = next - 1;
    const IdEntry& entry = queue.id_entry(number);
    if (entry.low.load() == hash.low + number && entry.high.load() == hash.high + number) {
      return true;
    }
    next -= std::min(next, Distance::get(entry.link.load()));
  }
  return false;
}

IdHash read_id_hash(const Segment& queue, Units record) {
  const std::optional<RecordHeader> header = queue.find_header(record);
  IdHash result;
  if (header && header->id_size() != 0) {
    const std::byte* hash = queue.payload(record) + header->hash_offset();
    result = {os::read_once(hash), os::read_once(hash + sizeof(u64))};
  }
  os::read_barrier();
  return result;
}

void index_id(const Segment& queue, Position position, Units record,
              std::optional<IdHash> known_hash) {
  Atomic<u64>& count = queue.control().id_count;
  const u64 number = count.load();
  if (number != 0 && queue.id_entry(number - 1).next_position.load() > position) return;

  // Until `count` is incremented, the producer's allocation buffer keeps the record live.
  const IdHash hash = known_hash ? *known_hash : read_id_hash(queue, record);
  Atomic<u64>& bucket = queue.id_bucket(hash.low);
  const u64 newest = bucket.load();
  const auto store_if_current = [&](Atomic<u64>& word, u64 value) {
    const u64 previous = word.load();
    if (count.load() == number) word.compare_and_set(previous, value);
  };
  if (newest <= number) {  // Otherwise another helper has completed these writes.
    IdEntry& entry = queue.id_entry(number);
    store_if_current(entry.low, hash.low + number);
    store_if_current(entry.high, hash.high + number);
    store_if_current(entry.link, number << 24 | std::min(number + 1 - newest, Distance::kMax));
    store_if_current(entry.next_position, position + 1);
    store_if_current(bucket, number + 1);
  }
  // Crash before this write: the next push repeats the steps above. Crash after it: indexed.
  count.compare_and_set(number, number + 1);
}

}  // namespace weir::protocol
