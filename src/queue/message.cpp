#include "weir/message.hpp"

#include "protocol/retry_schedule.hpp"
#include "queue/consumer_peer.hpp"

namespace weir {
namespace {

detail::ConsumerPeer& get_consumer(detail::ConsumerFastPath* fast_path) {
  return static_cast<detail::ConsumerPeer&>(*fast_path);
}

}  // namespace

void Message::throw_settled() {
  throw Error{ErrorCode::invalid_state,
              "a message was used after it was acked, nacked, released or moved from"};
}

std::string_view Message::id() const& {
  return format::Labels::from_record(bytes().data(), item_.header).id;
}

std::string_view Message::key() const& {
  return format::Labels::from_record(bytes().data(), item_.header).key;
}

std::string_view Message::type() const& {
  return format::Labels::from_record(bytes().data(), item_.header).type;
}

bool Message::follows_crash() const {
  if (peer_ == nullptr) throw_settled();
  return item_.entry->state.load(os::kRelaxed).has(format::EntryState::kCrashed);
}

std::chrono::nanoseconds Message::retry_delay() const {
  if (peer_ == nullptr) throw_settled();
  return protocol::compute_retry_delay(get_consumer(peer_).segment().config(), item_.attempt,
                                       item_.entry->position.load_unsynchronized().position());
}

bool Message::settle(detail::ConsumerFastPath* peer, format::PendingEntry* entry,
                     Settlement settlement, std::optional<std::chrono::nanoseconds> delay) {
  if (peer == nullptr) throw_settled();
  detail::ConsumerPeer& consumer = get_consumer(peer);
  consumer.throw_if_inherited();
  bool in_time = true;
  try {
    entry = consumer.begin_settlement(*entry);
    in_time = entry != nullptr;
    if (in_time && settlement == Settlement::ack) {
      detail::ConsumerFastPath::ack(*entry);
      consumer.finish_acks();
    } else if (in_time) {
      consumer.requeue(*entry, protocol::CountAttempt{settlement == Settlement::nack}, delay);
    }
  } catch (const Error&) {
    // The queue is corrupted, which the next pop reports. A destructor may be the caller.
  }
  consumer.release_ref();
  return in_time;
}

void Message::nack(Timeout delay) {
  if (peer_ == nullptr) throw_settled();
  const os::Time duration = protocol::check_delay(get_consumer(peer_).segment(), "delay", delay);
  settle(std::exchange(peer_, nullptr), item_.entry, Settlement::nack, duration);
}

bool Message::extend_timeout(std::optional<Timeout> timeout) {
  if (peer_ == nullptr) throw_settled();
  get_consumer(peer_).throw_if_inherited();
  return get_consumer(peer_).extend_timeout(*item_.entry, timeout);
}

void Message::abandon(detail::ConsumerFastPath* peer, format::PendingEntry* entry) noexcept {
  if (!get_consumer(peer).is_inherited()) settle(peer, entry, Settlement::nack);
}

Batch& Batch::operator=(Batch&& other) noexcept {
  if (this != &other) {
    abandon();
    peer_ = std::exchange(other.peer_, nullptr);
    storage_ = std::move(other.storage_);
    messages_ = std::exchange(other.messages_, {});
  }
  return *this;
}

Batch::~Batch() {
  abandon();
}

void Batch::abandon() noexcept {
  for (Message& message : messages_) {
    if (!message.settled()) [[unlikely]] {
      Message::abandon(std::exchange(message.peer_, nullptr), message.item_.entry);
    }
  }
  if (peer_ == nullptr || get_consumer(peer_).is_inherited()) return;
  get_consumer(peer_).swap_spare_storage(storage_);
  get_consumer(peer_).release_ref();
}

bool Batch::ack() {
  if (detail::ConsumerFastPath* const peer = peer_; peer != nullptr && peer->is_owner_thread()) {
    std::size_t count = 0;
    for (Message& message : messages_) {
      if (message.peer_ != peer) continue;
      detail::ConsumerFastPath::ack(*message.item_.entry);
      message.peer_ = nullptr;
      ++count;
    }
    if (count != 0) peer->finish_owner_acks(count);  // Only a real ack ends a failure streak.
    if (count == messages_.size()) return true;
  }
  bool in_time = true;
  for (Message& message : messages_) {
    if (!message.settled()) in_time &= message.ack();
  }
  return in_time;
}

void Batch::nack() {
  for (Message& message : messages_) {
    if (!message.settled()) message.nack();
  }
}

void Batch::nack(Timeout delay) {
  for (Message& message : messages_) {
    if (!message.settled()) message.nack(delay);
  }
}

bool Batch::extend_timeout(std::optional<Timeout> timeout) {
  bool in_time = true;
  for (Message& message : messages_) {
    if (!message.settled()) in_time &= message.extend_timeout(timeout);
  }
  return in_time;
}

void Batch::release() {
  for (Message& message : messages_) {
    if (!message.settled()) message.release();
  }
}

}  // namespace weir
