#pragma once

#include <memory>
#include <span>
#include <vector>

#include "protocol/batch_gatherer.hpp"
#include "queue/peer.hpp"
#include "queue/poll_bridge.hpp"
#include "weir/message.hpp"

namespace weir::detail {

class ConsumerPeer final : public Peer, public ConsumerFastPath {
 public:
  ConsumerPeer(const Queue& queue, const ConsumerOptions& options);

  /// After `ok`, the cursor has at least one item.
  Outcome fetch(protocol::Deadline&& deadline);
  Result<Batch> pop_batch(std::size_t max_count, protocol::Deadline& deadline, Timeout linger);
  void ask(std::size_t count);
  std::size_t get_demand();
  int get_fd();

  // The rest is for any thread.
  /// The entry to settle for a message that has `entry`, or null if its `ack_timeout` has passed.
  format::PendingEntry* begin_settlement(format::PendingEntry& entry);
  void requeue(format::PendingEntry& entry, protocol::CountAttempt count_attempt,
               std::optional<os::Time> delay);
  bool extend_timeout(format::PendingEntry& entry, std::optional<Timeout> timeout);
  /// Swaps `storage`, which has only settled messages, with a cached vector, so that a batch does
  /// not allocate.
  void swap_spare_storage(std::vector<Message>& storage) noexcept;

 private:
  bool has_ack_timeout() { return receiver_.fetcher().ack_timeout() != os::Time{0}; }
  [[gnu::noinline]] std::size_t deliver_all(std::span<format::PendingEntry* const> entries,
                                            Message* messages);
  void disable_fast_path() override;
  void begin_draining() override;
  [[gnu::noinline]] void update_descriptor(Outcome outcome);

  protocol::Receiver receiver_;
  protocol::BatchGatherer gatherer_{receiver_};
  std::unique_ptr<PollBridge> bridge_;
  std::atomic<bool> spare_locked_{false};
  std::vector<Message> spare_storage_;
};

}  // namespace weir::detail
