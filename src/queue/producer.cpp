#include "weir/producer.hpp"

#include <format>

#include "protocol/sender.hpp"
#include "queue/peer.hpp"

namespace weir {
namespace detail {

using protocol::Deadline;

class ProducerPeer final : public Peer {
 public:
  ProducerPeer(const Queue& queue, const ProducerOptions& options)
      : Peer(queue, {.role = format::Role::producer}),
        sender(segment(), id(), {options.busy_poll, options.interrupt_check}) {}

  [[gnu::always_inline]] Outcome push(std::span<const std::byte> bytes, const PushOptions& options,
                                      Deadline&& deadline) {
    const format::Labels labels = get_checked_labels(options);
    return deadline.is_cancelled() ? Outcome::cancelled : sender.push(bytes, labels, deadline);
  }

  template <class Item>
  Pushed push_batch(std::span<const Item> items, const PushOptions& options) {
    if (!options.id.empty()) {
      segment().throw_error(ErrorCode::invalid_argument,
                            "a batch cannot have an id; push such items one by one");
    }
    const format::Labels labels = get_checked_labels(options);
    std::size_t size_bound =
        0;  // An upper size_bound, which is faster to compute than the maximum.
    for (const Item& item : items) size_bound |= item.size();
    if (size_bound > segment().config().max_message) {
      for (const Item& item : items) sender.check_size(item.size());
    }
    Deadline deadline{options.timeout, options.stop};
    if (deadline.is_cancelled()) return {0, Outcome::cancelled};
    Pushed pushed;
    try {
      while (pushed.count != items.size()) {
        if (labels.pack_sizes() == 0) pushed.count += sender.push_run(items.subspan(pushed.count));
        if (pushed.count == items.size()) break;
        pushed.outcome =
            sender.push_slow_path(std::as_bytes(std::span{items[pushed.count]}), labels, deadline);
        if (pushed.outcome != Outcome::ok) break;
        ++pushed.count;
      }
    } catch (const Error& error) {
      if (pushed.count == 0) throw;
      throw PartialBatchError{error, pushed.count};
    }
    return pushed;
  }

  Result<Loan> loan(std::size_t size, Deadline&& deadline) {
    if (deadline.is_cancelled()) return Outcome::cancelled;
    const Result<protocol::LoanRecord> record = sender.loan(size, deadline);
    if (!record) return record.outcome();
    add_ref();
    return Loan{this, {segment().payload(record->record), size}, record->buffer};
  }

  static Outcome commit(Loan& loan, const PushOptions& options, Deadline&& deadline) {
    if (loan.peer_ == nullptr)
      throw Error{ErrorCode::invalid_state, "a loan was used after it was committed or moved from"};
    ProducerPeer& self = *loan.peer_;
    self.throw_if_inherited();
    const format::Labels labels = self.get_checked_labels(options);
    if (deadline.is_cancelled()) return Outcome::cancelled;
    const Outcome outcome =
        self.sender.commit(self.get_record(loan), loan.bytes_.size(), labels, deadline);
    if (protocol::Sender::ends_loan(outcome)) {
      loan.peer_ = nullptr;
      loan.bytes_ = {};
      self.release_ref();
    }
    return outcome;
  }

  [[nodiscard]] protocol::LoanRecord get_record(const Loan& loan) const {
    const auto offset = static_cast<std::size_t>(loan.bytes_.data() - segment().payload(0));
    return {static_cast<format::Units>(offset / format::kUnit),
            static_cast<std::uint32_t>(loan.reserved_size_), loan.buffer_};
  }

  bool finish() {
    return std::exchange(finished_, true) ? protocol::close_if_producers_finished(segment())
                                          : protocol::finish_producer(segment());
  }

  protocol::Sender sender;

 private:
  bool finished_ = false;

  void disable_fast_path() override { sender.fast_path().exclusive_limit = 0; }

  [[nodiscard]] format::Labels get_checked_labels(const PushOptions& options) const {
    if ((options.id.size() | options.key.size() | options.type.size()) > limits::kLabel) {
      check_label(segment(), "id", options.id);
      check_label(segment(), "key", options.key);
      check_label(segment(), "type", options.type);
    }
    return {options.id, options.key, options.type};
  }
};

}  // namespace detail

using detail::ProducerPeer;
using protocol::Deadline;

Loan::Loan(Loan&& other) noexcept
    : peer_(std::exchange(other.peer_, nullptr)),
      bytes_(std::exchange(other.bytes_, {})),
      reserved_size_(other.reserved_size_),
      buffer_(other.buffer_) {}

Loan& Loan::operator=(Loan&& other) noexcept {
  if (this != &other) {
    drop();
    peer_ = std::exchange(other.peer_, nullptr);
    bytes_ = std::exchange(other.bytes_, {});
    reserved_size_ = other.reserved_size_;
    buffer_ = other.buffer_;
  }
  return *this;
}

Loan::~Loan() {
  drop();
}

void Loan::drop() noexcept {
  if (peer_ == nullptr || peer_->is_inherited()) return;
  peer_->sender.drop_loan(peer_->get_record(*this));
  peer_->release_ref();
}

void Loan::shrink(std::size_t size) {
  if (size > bytes_.size()) {
    throw Error{ErrorCode::invalid_argument,
                std::format("a loan of {} bytes cannot shrink to {}; request a larger loan",
                            bytes_.size(), size)};
  }
  bytes_ = bytes_.first(size);
}

Outcome Loan::commit(const PushOptions& options) {
  return ProducerPeer::commit(*this, options, {options.timeout, options.stop});
}

Outcome Loan::try_commit(const PushOptions& options) {
  return ProducerPeer::commit(*this, options, {Outcome::full, options.stop});
}

Producer::Producer(const Queue& queue, const ProducerOptions& options)
    : peer_(new ProducerPeer{queue, options}),
      fast_path_(&static_cast<ProducerPeer&>(*peer_).sender.fast_path()) {}

[[gnu::always_inline]] inline ProducerPeer& Producer::peer() const {
  return detail::get_checked_peer<ProducerPeer>(peer_);
}

bool Producer::finish_fast_push() {
  return peer().sender.finish_fast_push();
}

Outcome Producer::push_slow_path(std::span<const std::byte> bytes) {
  static constexpr format::Labels kNone;
  Deadline deadline;
  return peer().sender.push_slow_path(bytes, kNone, deadline);
}

Outcome Producer::push(std::span<const std::byte> bytes, const PushOptions& options) {
  return peer().push(bytes, options, {options.timeout, options.stop});
}

Outcome Producer::try_push(std::span<const std::byte> bytes, const PushOptions& options) {
  return peer().push(bytes, options, {Outcome::full, options.stop});
}

Pushed Producer::push_batch(std::span<const std::span<const std::byte>> items,
                            const PushOptions& options) {
  return peer().push_batch(items, options);
}

Pushed Producer::push_batch(std::span<const std::string_view> items, const PushOptions& options) {
  return peer().push_batch(items, options);
}

Result<Loan> Producer::loan(std::size_t size, const WaitOptions& options) {
  return peer().loan(size, {options.timeout, options.stop});
}

Result<Loan> Producer::try_loan(std::size_t size) {
  return peer().loan(size, Deadline{Outcome::full});
}

Result<std::size_t> Producer::wait_for_room(const WaitOptions& options) {
  Deadline deadline{options.timeout, options.stop};
  if (deadline.is_cancelled()) return Outcome::cancelled;
  return peer().sender.wait_for_room(deadline);
}

bool Producer::finish() {
  return peer().finish();
}

Outcome Producer::wait_for_subscribers(std::size_t count, const WaitOptions& options) {
  Deadline deadline{options.timeout, options.stop};
  return peer().sender.wait_for_subscribers(count, deadline);
}

}  // namespace weir
