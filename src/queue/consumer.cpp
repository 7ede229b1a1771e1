#include "weir/consumer.hpp"

#include "protocol/settlement.hpp"
#include "queue/consumer_peer.hpp"

namespace weir {
namespace detail {
namespace {

protocol::Identity make_checked_identity(const Queue& queue, const ConsumerOptions& options) {
  const auto mapped = QueueHandle::get_mapping(queue);
  const format::Segment& segment = mapped->segment();
  protocol::check_options(segment, options);
  check_label(segment, "consumer's name", options.name);
  check_label(segment, "consumer's type", options.type);
  return {.role = format::Role::consumer,
          .name = options.name,
          .type = options.type,
          .partition = options.partition,
          .ack_timeout = protocol::get_ack_timeout(options),
          .keep_latest = options.keep_latest};
}

}  // namespace

ConsumerPeer::ConsumerPeer(const Queue& queue, const ConsumerOptions& options)
    : Peer(queue, make_checked_identity(queue, options)),
      receiver_(segment(), id(), options, *this) {
  owner_release_count = &ref_count().owner_release_count();
  // The inline ack does not end a lease.
  if (!has_ack_timeout()) owner_thread = get_thread_pointer();
}

void ConsumerPeer::disable_fast_path() {
  owner_thread = nullptr;
  // A forked child's copy may be in an inconsistent state.
  if (is_inherited()) return invalidate();
  receiver_.close_cursor();
  add_ref(receiver_.delivered_count());
}

void ConsumerPeer::begin_draining() {
  bridge_.reset();
  protocol::begin_draining(segment(), id());
}

void ConsumerPeer::update_descriptor(Outcome outcome) {
  // No event can be missed while the futex is armed or the descriptor is readable.
  if (outcome != Outcome::ok || !receiver_.watcher().is_armed()) bridge_->refresh();
}

// Flattened, because at the default demand every pop calls it.
[[gnu::flatten, gnu::noinline]] Outcome ConsumerPeer::fetch(protocol::Deadline&& deadline) {
  const Outcome outcome = receiver_.await_item(deadline);
  if (bridge_) update_descriptor(outcome);
  if (outcome == Outcome::ok) receiver_.open_cursor();
  return outcome;
}

Result<Batch> ConsumerPeer::pop_batch(std::size_t max_count, protocol::Deadline& deadline,
                                      Timeout linger) {
  if (deadline.is_cancelled()) return Outcome::cancelled;
  // Leases run while the batch lingers.
  const os::Time ack_timeout = receiver_.fetcher().ack_timeout();
  if (has_ack_timeout()) linger = std::min(linger.duration(), ack_timeout / 2);
  protocol::Deadline linger_deadline = deadline.with_timeout(linger);
  const Outcome outcome = gatherer_.gather(max_count, deadline, linger_deadline);
  if (bridge_) update_descriptor(outcome);
  if (outcome != Outcome::ok) return outcome;

  std::vector<format::PendingEntry*>& entries = gatherer_.entries();
  if (has_ack_timeout() && linger.duration() != os::Time{0}) {
    for (format::PendingEntry* view : entries)
      protocol::extend_lease(segment(), *view, ack_timeout);
  }
  std::vector<Message> messages;
  swap_spare_storage(messages);
  messages.reserve(entries.size());
  while (messages.size() < entries.size()) {
    messages.emplace_back(MessageKey{}, nullptr, protocol::Delivery{});
  }
  const std::size_t count = deliver_all(entries, messages.data());
  entries.erase(entries.begin(), entries.begin() + static_cast<std::ptrdiff_t>(count));
  add_delivered_count(count);
  add_ref(count + 1);  // The batch itself has one reference.
  return Batch{this, std::move(messages), count};
}

/// Overwrites settled `messages`. Stops before a corrupted item, or throws if that is the first.
std::size_t ConsumerPeer::deliver_all(std::span<format::PendingEntry* const> entries,
                                      Message* messages) {
  const DeliveryCursor cursor = *this;  // A copy stays in registers.
  Message* next = messages;
  try {
    for (format::PendingEntry* entry : entries) {
      std::construct_at(next, MessageKey{}, this, cursor.deliver(*entry));
      ++next;
    }
  } catch (const Error&) {
    if (next == messages) throw;
  }
  return static_cast<std::size_t>(next - messages);
}

format::PendingEntry* ConsumerPeer::begin_settlement(format::PendingEntry& entry) {
  return has_ack_timeout() ? protocol::end_lease(segment(), entry) : &entry;
}

void ConsumerPeer::requeue(format::PendingEntry& entry, protocol::CountAttempt count_attempt,
                           std::optional<os::Time> delay) {
  protocol::requeue_entry(segment(), id(), receiver_.fetcher().group(), entry, count_attempt,
                          delay);
}

bool ConsumerPeer::extend_timeout(format::PendingEntry& entry, std::optional<Timeout> timeout) {
  const os::Time duration = timeout ? protocol::check_delay(segment(), "timeout", *timeout)
                                    : receiver_.fetcher().ack_timeout();
  return !has_ack_timeout() || protocol::extend_lease(segment(), entry, duration);
}

void ConsumerPeer::swap_spare_storage(std::vector<Message>& storage) noexcept {
  // A try-lock: the exchange pairs with the store below.
  if (spare_locked_.exchange(true, std::memory_order_acquire)) return;
  spare_storage_.swap(storage);
  spare_locked_.store(false, std::memory_order_release);
}

void ConsumerPeer::ask(std::size_t count) {
  receiver_.close_cursor();
  receiver_.fetcher().ask(count);
  if (bridge_) bridge_->refresh();
}

std::size_t ConsumerPeer::get_demand() {
  receiver_.close_cursor();
  return receiver_.fetcher().outstanding_count();
}

int ConsumerPeer::get_fd() {
  if (!bridge_) {
    receiver_.close_cursor();
    bridge_ = with_error_context(segment().name(), "create a descriptor to poll", [this] {
      return std::make_unique<PollBridge>(receiver_.watcher(), segment().peer(id().slot()).futex);
    });
    bridge_->refresh();
  }
  return bridge_->fd();
}

}  // namespace detail

Consumer::Consumer(const Queue& queue, const ConsumerOptions& options)
    : peer_(new detail::ConsumerPeer{queue, options}),
      fast_path_(static_cast<detail::ConsumerPeer*>(peer_.get())) {}

[[gnu::always_inline]] inline detail::ConsumerPeer& Consumer::peer() const {
  return detail::get_checked_peer<detail::ConsumerPeer>(peer_);
}

Outcome Consumer::fetch() {
  return peer().fetch({});
}

Outcome Consumer::fetch(const WaitOptions& options) {
  return peer().fetch({options.timeout, options.stop});
}

Outcome Consumer::try_fetch() {
  return peer().fetch(protocol::Deadline{Outcome::empty});
}

Result<Batch> Consumer::pop_batch(std::size_t max_count, const BatchOptions& options) {
  protocol::Deadline deadline{options.timeout, options.stop};
  return peer().pop_batch(max_count, deadline, options.linger);
}

Result<Batch> Consumer::try_pop_batch(std::size_t max_count) {
  protocol::Deadline deadline{Outcome::empty};
  return peer().pop_batch(max_count, deadline, os::Time{0});
}

void Consumer::ask(std::size_t count) {
  peer().ask(count);
}

std::size_t Consumer::demand() const {
  return peer().get_demand();
}

bool Consumer::holding() const {
  return protocol::has_unsettled_messages(peer().segment(), peer().id());
}

int Consumer::fd() {
  return peer().get_fd();
}

}  // namespace weir
