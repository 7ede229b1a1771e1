#include "protocol/waiter.hpp"

namespace weir::protocol {

Waiter::WaitScope::WaitScope(Waiter& waiter, Deadline& deadline)
    : waiter_(waiter), deadline_(deadline), recheck_time_(os::now() + kRecheckInterval) {
  if (const auto* token = deadline.stop_token())
    stop_callback_.emplace(*token, Interrupter{&waiter});
}

void Waiter::WaitScope::Interrupter::operator()() const {
  interrupt_wait(waiter->queue_, waiter->slot_);
}

void Waiter::WaitScope::prepare_wait(WaitReasons reasons) {
  cancel_wait();
  expected_futex_ = arm_waiter(waiter_.queue_, waiter_.slot_, reasons);
  armed_reasons_ = reasons;
  store_delay_end_ = can_miss_wakeup(armed_reasons_) ? os::now() + kStoreDelay : os::kNever;
}

void Waiter::WaitScope::commit_wait(os::Time retry_time) {
  const Segment& queue = waiter_.queue_;
  recover(queue, RecoveryScope::exiting);
  const Atomic<u32>& futex = queue.peer(waiter_.slot_).futex;
  interrupted_ = os::futex_wait(
      futex, expected_futex_,
      std::min({deadline_.get_expiry_time(), retry_time, recheck_time_, store_delay_end_}));
  if (futex.load() != expected_futex_) {
    cancel_wait();
  } else if (os::now() >= store_delay_end_) {
    store_delay_end_ = os::kNever;  // Still armed, so every later ack observes the bit.
  }
}

void Waiter::WaitScope::run_maintenance_if_due() {
  const os::Time now = os::now();
  if (now < recheck_time_) return;
  recheck_time_ = now + kRecheckInterval;
  interrupted_ = true;  // A signal delivered outside futex_wait causes no EINTR.
  run_maintenance(waiter_.queue_);
}

void Waiter::WaitScope::cancel_wait() {
  if (std::exchange(armed_reasons_, 0) == 0) return;
  waiter_.must_propagate_ |= disarm_waiter(waiter_.queue_, waiter_.slot_);
}

}  // namespace weir::protocol
