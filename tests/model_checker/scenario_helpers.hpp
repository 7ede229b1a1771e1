#pragma once

// Helpers for the fixed scenarios.

#include "actors.hpp"

namespace weir::model_checker {

inline constexpr Push kLarge{.size = kMaxItemSize};

inline constexpr auto push_one = [](Producer& out) { out.push(); };
inline constexpr auto push_two = [](Producer& out) { out.push_many(2); };
inline constexpr auto pop_one = [](Consumer& in) { in.pop(); };
inline constexpr auto try_pop_one = [](Consumer& in) { in.pop(Wait::never); };
inline constexpr auto push_large = [](Producer& out) { out.push(kLarge); };
inline void consume_one(Consumer& in) {
  if (in.pop()) in.ack();
}
inline void fail_one(Consumer& in) {
  if (in.pop()) in.nack();
}
/// The liveness monitor's part in ack timeouts.
inline void monitor_leases(Producer& out) {
  out.sleep_for(kShortAckTimeout);
  out.expire_leases();
}
inline constexpr auto drain = [](Consumer& in) { in.drain(); };
inline constexpr auto route = [](Dispatcher& dispatcher) { dispatcher.run(); };

inline void pop_and_detach(Consumer& in) {
  in.pop();
  in.schedule_detach();
}
inline void route_two_rounds(Dispatcher& dispatcher) {
  dispatcher.run(2);
  dispatcher.schedule_detach();
}

inline constexpr u32 kModeCount = 3;

/// Selects the mode from `variant`. Call it last, because it may add a dispatcher.
inline void set_mode(Plan& plan, u32 variant) {
  plan.mode = static_cast<Mode>(variant % kModeCount);
  if (plan.mode == Mode::dispatched) plan.add_dispatcher(route);
}

inline void prefill(Plan& plan, int count, Push push = {}) {
  plan.add_producer([=](Producer& out) {
        out.push_many(count, push);
        out.schedule_detach();
      })
      .run_in_setup();
}

/// Adds a producer that owns the exclusive ring when `script` begins. That takes 3 `pushes`; after
/// 4, it also uses the inline fast path.
inline void add_exclusive_producer(Plan& plan, int pushes, std::function<void(Producer&)> script) {
  plan.buffer_units = 16;
  plan.add_producer([pushes, script = std::move(script)](Producer& out) {
        out.push_many(pushes);
        out.await_exploration();
        script(out);
      })
      .run_in_setup();
}

/// Adds a consumer that has consumed the 4 items of `add_exclusive_producer` when `script` begins.
inline void add_exclusive_consumer(Plan& plan, std::function<void(Consumer&)> script) {
  plan.add_consumer([script = std::move(script)](Consumer& in) {
        for (int i = 0; i < 4; ++i) consume_one(in);
        in.await_exploration();
        script(in);
      })
      .run_in_setup();
}

}  // namespace weir::model_checker
