#pragma once

// Attachment, detachment and recovery of peers. Detachment and recovery run the same code.
//
// V1  A peer locks the byte numbered by its generation before its id is stored anywhere. The
//     release of that lock is the only proof of its death; `liveness_futex` is a hint.
// V2  Any number of peers may recover a dead one concurrently, and may stop or crash doing so. Each
//     write is a compare-and-swap from a value that names the dead peer, or that cannot recur.
// V3  The slot is freed last, so an unfinished recovery is always restarted.

#include <optional>
#include <string_view>

#include "protocol/common.hpp"

namespace weir::protocol {

/// A generation that no peer has. Whoever requeues dead letters holds its lock.
inline constexpr u32 kMaintenanceGeneration = 0;

/// A generation that no recent peer has had. The caller locks it, and then attaches.
[[nodiscard]] u32 allocate_generation(const Segment& queue);

struct Identity {
  Role role = Role::producer;
  u32 pid = 0;
  std::string_view process{};
  std::string_view name{};
  std::string_view type{};
  std::optional<u64> partition{};
  os::Time ack_timeout{};  // 0 if there is none.
  u64 keep_latest = 0;
};

/// Recovers dead peers, takes a slot and, for a broadcast consumer, calls `subscribe`.
[[nodiscard]] PeerId attach(const Segment& queue, u32 generation, const Identity& identity);

/// Cancels a consumer's demand and requeues its prefetched entries. It keeps its messages.
void begin_draining(const Segment& queue, PeerId self);

/// Releases everything that `self` holds, and frees its slot.
void detach(const Segment& queue, PeerId self);

/// Ends a named subscription. The caller holds the name's lock. False if there is none.
bool remove_subscription(const Segment& queue, std::string_view name);

/// The peers whose locks `recover` tests.
enum class RecoveryScope : std::uint8_t {
  exiting,      // Those that the kernel has marked with `kOwnerDied`.
  unmonitored,  // Those, and any that are on no robust futex list.
  all,
};
/// Recovers dead peers. Returns whether any peer is marked as exiting but still holds its lock.
[[gnu::noinline]] bool recover(const Segment& queue, RecoveryScope scope);

/// Whether the kernel has marked any of the first `slot_count` peers.
[[nodiscard]] inline bool is_any_peer_exiting(const Segment& queue, u32 slot_count) {
  u32 bits = 0;
  for (u32 slot = 0; slot < slot_count; ++slot) {
    bits |= queue.peer_table(slot).liveness_futex.load(kRelaxed);
  }
  return (bits & PeerTableEntry::kOwnerDied) != 0;
}

/// The periodic work of waiters and liveness monitors: it detects a deleted file, completes the
/// operations of crashed callers that had no slot, and returns the result of `recover`.
bool run_maintenance(const Segment& queue);

[[nodiscard]] u32 count_peers(const Segment& queue, Role role);

/// Whether the file is known to be deleted, so that no new peer is expected.
[[nodiscard]] bool is_unlinked(const Segment& queue);
/// Throws if the file is known to have been deleted without a close.
void throw_if_unlinked(const Segment& queue);

}  // namespace weir::protocol
