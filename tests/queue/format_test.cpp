// Stored files must stay readable. Once a format is released, a failure here requires a new format
// version, never new offsets.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "format/config.hpp"
#include "queue/format1/fixtures.hpp"
#include "queue/helpers.hpp"

namespace weir::test {
namespace {

using Offsets = std::vector<std::size_t>;

format::Config read_fixture_config(Mode mode) {
  const std::string bytes = read_fixture(to_string(mode));
  format::Config stored{};
  std::memcpy(&stored, bytes.data(), sizeof stored);
  return format::verify("stored", stored, bytes.size());
}

/// The regions that both formats have, and their end.
Offsets get_common_offsets(const format::Regions& regions) {
  return {regions.control,        regions.peer_table, regions.wait_queue, regions.peers,
          regions.groups,         regions.buffers,    regions.blocks,     regions.inboxes,
          regions.inbox_slots,    regions.id_log,     regions.id_buckets, regions.ring,
          regions.exclusive_ring, regions.entries,    regions.arena,      regions.format1_size};
}

TEST(Format1Layout, RegionsKeepTheirOffsetsAndSizes) {
  const auto get_offsets = [](Mode mode) {
    return get_common_offsets(format::Regions{read_fixture_config(mode)});
  };
  EXPECT_EQ(get_offsets(Mode::shared),
            (Offsets{256, 1024, 1152, 1280, 8192, 9216, 271744, 272256, 272256, 272256, 272512,
                     272640, 289024, 305408, 321920, 387456}));
  EXPECT_EQ(get_offsets(Mode::broadcast),
            (Offsets{256, 1024, 1152, 1280, 8192, 15360, 277888, 278400, 278400, 278400, 278656,
                     278784, 295168, 311552, 328064, 393600}));
  EXPECT_EQ(get_offsets(Mode::dispatched),
            (Offsets{256, 1024, 1152, 1280, 8192, 15360, 277888, 278656, 280960, 379264, 379520,
                     379648, 396032, 412416, 435072, 500608}));
}

TEST(Format2Layout, RegionsKeepTheirOffsetsAndSizes) {
  // The derived sizes are fixed here: the file stores them, so a build may choose others.
  const auto get_offsets = [](Mode mode) {
    format::Config config = read_fixture_config(mode);
    config.requeue_log_slots = 128;
    config.lease_count = 100;
    const format::Regions regions{config};
    Offsets offsets = get_common_offsets(regions);
    offsets.append_range(Offsets{regions.retry_times, regions.leases, regions.file_size});
    return offsets;
  };
  EXPECT_EQ(get_offsets(Mode::shared),
            (Offsets{256, 1024, 1152, 1280, 8192, 9728, 272256, 272768, 272768, 272768, 273024,
                     273152, 289536, 305920, 322432, 387968, 387968, 392064, 396864}));
  EXPECT_EQ(get_offsets(Mode::broadcast),
            (Offsets{256, 1024, 1152, 1280, 8192, 18944, 281472, 281984, 281984, 281984, 282240,
                     282368, 298752, 315136, 331648, 397184, 397184, 401280, 406080}));
  EXPECT_EQ(get_offsets(Mode::dispatched),
            (Offsets{256, 1024, 1152, 1280, 8192, 18944, 281472, 282240, 284544, 382848, 383104,
                     383232, 399616, 416000, 438656, 504192, 504192, 509824, 514624}));
}

// `Control` has a base class with members, so `offsetof` does not apply to it.
#define GET_OFFSET(Type, member) get_member_offset<format::Type>(&format::Type::member)

template <class Type>
std::size_t get_member_offset(auto member) {
  static const Type object{};
  return reinterpret_cast<std::uintptr_t>(&(object.*member)) -
         reinterpret_cast<std::uintptr_t>(&object);
}

TEST(Format2Layout, FieldsKeepTheirOffsets) {
  EXPECT_EQ(format::kFormatVersion, 2U);
  EXPECT_EQ((Offsets{GET_OFFSET(Config, version), GET_OFFSET(Config, inbox_slots),
                     GET_OFFSET(Config, requeue_log_slots), GET_OFFSET(Config, lease_count),
                     GET_OFFSET(Config, failure_threshold), GET_OFFSET(Config, backoff),
                     GET_OFFSET(Config, max_backoff), GET_OFFSET(Config, expected_producers),
                     GET_OFFSET(Config, instance_id), GET_OFFSET(Config, checksum)}),
            (Offsets{8, 128, 136, 144, 152, 160, 168, 176, 184, 248}));
  EXPECT_EQ(
      (Offsets{GET_OFFSET(Control, key_order), GET_OFFSET(Control, lease_high_water),
               GET_OFFSET(Control, replaced), GET_OFFSET(Control, requeue_token),
               GET_OFFSET(Control, expired_count), GET_OFFSET(Control, finished_producer_count)}),
      (Offsets{160, 168, 172, 408, 416, 424}));
  EXPECT_EQ((Offsets{GET_OFFSET(PeerSlot, timeout_count),
                     GET_OFFSET(PeerSlot, acknowledged_eviction_count),
                     GET_OFFSET(PeerSlot, ack_timeout)}),
            (Offsets{144, 152, 1072}));
  EXPECT_EQ((Offsets{GET_OFFSET(Group, dropped_count), GET_OFFSET(Group, keep_latest),
                     GET_OFFSET(Group, failure_streak), GET_OFFSET(Inbox, eviction_count)}),
            (Offsets{8, 400, 408, 304}));
  EXPECT_EQ((Offsets{GET_OFFSET(Lease, view), GET_OFFSET(Lease, deadline),
                     GET_OFFSET(Lease, entry_index), GET_OFFSET(Lease, use_count)}),
            (Offsets{0, 32, 40, 44}));
}

TEST(Format2Layout, FileWithAnUnknownFeatureIsRejected) {
  format::Config config = format::configure("q", {});
  const std::size_t file_size = format::Regions{config}.file_size;
  EXPECT_NO_THROW((void)format::verify("q", config, file_size));
  config.reserved.back() = 1;
  config.checksum = format::compute_checksum(config);
  EXPECT_ERROR(format::verify("q", config, file_size), version_mismatch, "feature");
}

}  // namespace
}  // namespace weir::test
