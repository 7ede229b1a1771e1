#include "stage/output.hpp"

#include <algorithm>
#include <format>
#include <utility>

#include "stage/backoff.hpp"

void weir::stage::Emitter::emit(std::span<const std::byte> bytes, const Labels& labels) {
  output_->emit(bytes, labels);
}

namespace weir::detail {

StageOutput::StageOutput(const Queue& queue, std::stop_token stop, Timeout grace,
                         Timeout ack_timeout)
    : queue_(queue),
      input_timeout_(ack_timeout),
      producer_(queue, {.interrupt_check = make_interrupt_check()}),
      grace_(grace),
      push_options_{.stop = std::move(stop)},
      outcome_(queue.closed() ? Outcome::closed : Outcome::ok) {}

// Unlike a push with a timeout, an interrupt check keeps the producer's position in the wait queue.
InterruptCheck StageOutput::make_interrupt_check() {
  if (!input_timeout_.is_enabled()) return {};
  return [this] {
    try {
      return !input_timeout_.extend_while_parked();
    } catch (const Error&) {
      return false;  // The input queue is corrupted, which its next pop reports.
    }
  };
}

void StageOutput::emit(std::span<const std::byte> bytes, const stage::Labels& labels) {
  if (outcome_ != Outcome::ok) throw OutputAborted{};
  if (remaining_quota_ == 0) {
    throw Error{
        ErrorCode::limit_exceeded,
        std::format("queue '{}': a source emitted more than `count` ({}) items in one call; "
                    "emit the remainder in its next call",
                    queue_.name(), quota_)};
  }
  push_options_.id = labels.id;
  push_options_.key = labels.key;
  push_options_.type = labels.type;
  Outcome outcome = Outcome::cancelled;
  try {
    outcome = input_timeout_.is_enabled() ? push_and_extend_input(bytes) : push(bytes);
  } catch (const Error&) {
    if (std::max({labels.id.size(), labels.key.size(), labels.type.size()}) > limits::kLabel) throw;
    // Another output queue would accept the item. Nacking could make every input a dead letter.
    queue_error_ = std::current_exception();
  }
  if (outcome != Outcome::ok && outcome != Outcome::duplicate) {
    if (queue_error_ || !input_timeout_.is_expired()) outcome_ = outcome;
    throw OutputAborted{};
  }
  --remaining_quota_;
  ++emitted_count_;
}

Outcome StageOutput::push(std::span<const std::byte> bytes) {
  for (ExponentialBackoff backoff;;) {
    Outcome outcome = producer_.push(bytes, push_options_);
    if (outcome == Outcome::cancelled && !input_timeout_.is_expired()) {
      outcome = push_within_grace(bytes);
    }
    if (outcome != Outcome::full) return outcome;
    // Held items fill a `drop_oldest` queue, on which a producer never parks.
    if (!backoff.sleep(push_options_.stop)) return Outcome::cancelled;
    if (input_timeout_.is_enabled() && !input_timeout_.extend_while_parked()) {
      return Outcome::cancelled;
    }
  }
}

// An expired input emits nothing more: another worker may have emitted later items of its key.
Outcome StageOutput::push_and_extend_input(std::span<const std::byte> bytes) {
  if (!input_timeout_.restart_timeout_if_due()) return Outcome::cancelled;
  Outcome outcome = producer_.try_push(bytes, push_options_);
  if (outcome != Outcome::full && outcome != Outcome::cancelled) return outcome;
  if (!input_timeout_.extend_while_parked()) return Outcome::cancelled;
  outcome = push(bytes);
  input_timeout_.restart_timeout();
  return outcome;
}

// All pushes after a stop request share one deadline: `grace_` after the first of them.
Outcome StageOutput::push_within_grace(std::span<const std::byte> bytes) {
  const auto now = std::chrono::steady_clock::now();
  if (!stop_time_) stop_time_ = now;
  PushOptions options = push_options_;
  options.stop = {};
  options.timeout = grace_.duration() - (now - *stop_time_);
  const Outcome outcome = producer_.push(bytes, options);
  return outcome == Outcome::timed_out ? Outcome::cancelled : outcome;
}

Result<std::size_t> StageOutput::acquire_emit_quota() {
  Result<std::size_t> free_slot_count = producer_.wait_for_room({.stop = push_options_.stop});
  if (free_slot_count) remaining_quota_ = quota_ = *free_slot_count;
  return free_slot_count;
}

bool expects_producers(const Queue& out) {
  return out.options().expected_producers.value_or(0) != 0;
}

void throw_output_closed(const Queue& out, std::string_view consequence) {
  throw Error{ErrorCode::invalid_state,
              std::format("queue '{}': it was closed {}; use a new output queue, whose "
                          "`expected_producers` (now {}) is the number of sources and stage "
                          "workers that push to it",
                          out.name(), consequence, out.options().expected_producers.value_or(0))};
}

bool close_if_no_producers(const Queue& out) {
  const QueueInfo info = out.info({.items = 0});
  if (!info.closed && !(info.producers.empty() && info.parked.empty())) return false;
  out.close();
  return true;
}

}  // namespace weir::detail
