#include "queue/peer.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <optional>
#include <vector>

namespace weir::detail {

/// This process's peers, so that a forked child can close their locks. It is never destroyed,
/// because a handle in a global variable may outlive every other static object.
class PeerRegistry {
 public:
  static PeerRegistry& get() {
    static PeerRegistry& registry = *new PeerRegistry;
    return registry;
  }

  /// Removes the draining peers that have no references. Destroy them after releasing `mutex`.
  std::vector<std::unique_ptr<Peer>> extract_unreferenced() {
    std::vector<std::unique_ptr<Peer>> unreferenced;
    std::erase_if(draining, [&](Peer* peer) {
      if (!peer->ref_count_.is_zero()) return false;
      unreferenced.emplace_back(peer);
      return true;
    });
    return unreferenced;
  }

  std::mutex mutex;
  std::vector<Peer*> peers;
  std::vector<Peer*> draining;  // Those whose handle is destroyed.

 private:
  PeerRegistry() {
    ::pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); },
                     [] { get().reset_in_child(); });
  }

  void reset_in_child() {
    for (Peer* peer : peers) {
      peer->inherited_ = true;
      peer->disable_fast_path();
      peer->lock_file_ = {};  // Otherwise the parent would appear alive for as long as this child.
      if (auto monitor = peer->queue_->disown_monitor()) monitors_.push_back(std::move(monitor));
      inherited_.push_back(peer);
    }
    peers.clear();
    draining.clear();
    mutex.unlock();
  }

  // These own threads that a child does not have, so they are never destroyed.
  std::vector<Peer*> inherited_;
  std::vector<std::unique_ptr<LivenessMonitor>> monitors_;
};

std::mutex& get_process_mutex() {
  return PeerRegistry::get().mutex;
}

Peer::Peer(const Queue& queue, protocol::Identity identity)
    : queue_(QueueHandle::get_mapping(queue)) {
  identity.pid = static_cast<std::uint32_t>(::getpid());
  identity.process = program_invocation_short_name;
  try {
    with_error_context(segment().name(), "attach", [&] { attach(queue, identity); });
  } catch (...) {
    detach();
    throw;
  }
}

Peer::~Peer() {
  detach();
}

void Peer::attach(const Queue& queue, const protocol::Identity& identity) {
  PeerRegistry& registry = PeerRegistry::get();
  {
    const std::lock_guard guard{registry.mutex};
    registry.peers.push_back(this);
  }
  // A resize may replace the file until this lock is held.
  std::optional<os::ByteLock> operation_lock;
  for (auto current = queue_; !operation_lock || current != queue_;
       current = QueueHandle::get_mapping(queue)) {
    operation_lock.reset();
    {
      const std::lock_guard guard{registry.mutex};
      queue_ = current;
      lock_file_ = queue_->file().reopen();
    }
    operation_lock.emplace(lock_file_, kOperationByte, os::LockType::shared);
  }
  // After a reboot, no kernel marks the liveness futexes that a file on disk still has.
  if (!queue_->has_peers()) protocol::recover(segment(), protocol::RecoveryScope::all);
  protocol::run_maintenance(segment());
  protocol::throw_if_unlinked(segment());
  std::uint32_t generation = protocol::allocate_generation(segment());
  while (!lock_file_.try_lock(generation)) generation = protocol::allocate_generation(segment());

  std::optional<os::ByteLock> name_lock;
  if (segment().mode() == Mode::broadcast && !identity.name.empty()) {
    name_lock.emplace(lock_file_, MappedQueue::get_subscription_lock_byte(identity.name));
  }
  id_ = protocol::attach(segment(), generation, identity);

  const std::lock_guard guard{registry.mutex};
  queue_->add_monitored_slot(id_.slot());
  monitored_ = true;
}

void Peer::detach() noexcept {
  PeerRegistry& registry = PeerRegistry::get();
  // First, so that this process's exit cannot mark a slot that another peer has taken.
  if (monitored_) {
    const std::lock_guard guard{registry.mutex};
    queue_->remove_monitored_slot(id_.slot());
  }
  try {
    if (id_) protocol::detach(segment(), id_);
  } catch (const std::exception&) {
    // The queue is corrupted. Once the lock is released, this peer counts as dead.
  }
  const std::lock_guard guard{registry.mutex};
  lock_file_ = {};
  std::erase(registry.peers, this);
}

void Peer::throw_inherited() const {
  segment().throw_error(ErrorCode::invalid_state,
                        "this handle was inherited through fork and belongs to the parent; create "
                        "a new producer or consumer in the child");
}

void Peer::release_ref_and_collect(std::uint64_t count) noexcept {
  PeerRegistry& registry = PeerRegistry::get();
  std::vector<std::unique_ptr<Peer>> unreferenced;
  const std::lock_guard guard{registry.mutex};
  ref_count_.release(count);
  unreferenced = registry.extract_unreferenced();
}

void PeerDeleter::operator()(Peer* peer) const noexcept {
  if (peer->inherited_) return;
  peer->disable_fast_path();
  try {
    if (!peer->ref_count_.is_zero()) peer->begin_draining();
  } catch (const std::exception&) {  // As in `Peer::detach`.
  }
  // Another thread may release the last reference now, without seeing `handle_destroyed_`. The peer
  // then holds nothing, and is collected when this process next destroys a handle.
  PeerRegistry& registry = PeerRegistry::get();
  std::vector<std::unique_ptr<Peer>> unreferenced;
  const std::lock_guard guard{registry.mutex};
  peer->handle_destroyed_.store(true);
  registry.draining.push_back(peer);
  unreferenced = registry.extract_unreferenced();
}

void throw_moved_from() {
  throw Error{ErrorCode::invalid_state,
              "a producer, consumer or dispatcher was used after it was moved from"};
}

void check_label(const format::Segment& queue, std::string_view parameter, std::string_view text) {
  if (text.size() <= limits::kLabel) return;
  queue.throw_error(ErrorCode::invalid_argument, "the {} has {} bytes, and the limit is {}",
                    parameter, text.size(), limits::kLabel);
}

}  // namespace weir::detail
