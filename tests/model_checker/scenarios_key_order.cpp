// Scenarios for the order of each key under `policy::Partition`.

#include "scenario_helpers.hpp"

namespace weir::model_checker {

namespace {

constexpr Push kKeyed{.key = "kk"};  // Partition 0.

void prefill_key(Plan& plan, u32 count) {
  plan.mode = Mode::dispatched;
  plan.routing = Routing::partition;
  plan.capacity = count;
  plan.inbox_slots = 4;
  prefill(plan, static_cast<int>(count), kKeyed);
}

}  // namespace

const std::vector<Scenario> kKeyOrderScenarios{
    {"key-retry", 2,
     [](Plan& plan, u32 variant) {
       prefill_key(plan, 2);
       plan.backoff = variant == 0 ? kShortDelay : kLongDelay;
       plan.add_consumer(
           [](Consumer& in) {
             fail_one(in);
             in.drain();
           },
           {.max_demand = 2, .partition = 0});
       plan.add_producer([](Producer& out) { out.push({.key = "kkkk"}); });
       plan.add_dispatcher(route);
     }},
    {"key-dead-letter", 7,
     [](Plan& plan, u32 variant) {
       prefill_key(plan, 3);
       plan.max_attempts = 1;
       plan.add_consumer(
               [](Consumer& in) {
                 fail_one(in);
                 in.await_exploration();
                 in.drain();
               },
               {.partition = 0})
           .run_in_setup();
       plan.add_admin([=](Actor& self) {
         if (variant >= 4) self.sleep_for(kShortDelay);
         if (variant % 4 == 1) self.requeue({1});
         if (variant % 4 == 2) self.purge({0});
         variant == 3 ? self.requeue({0}) : self.requeue();
       });
       plan.add_dispatcher(route).run_in_setup();
     }},
    {"key-outage", 1,
     [](Plan& plan, u32) {
       prefill_key(plan, 2);
       plan.max_attempts = 2;
       plan.backoff = kShortDelay;
       plan.add_consumer(
           [](Consumer& in) {
             for (int i = 0; i < 2; ++i) fail_one(in);
             in.drain();
           },
           {.partition = 0});
       plan.add_producer([](Producer& out) {
         out.sleep_for(2 * kShortDelay);
         out.push_many(3, kKeyed);
         out.close();
       });
       plan.add_dispatcher(route);
     }},
    {"follower-charge", 1,
     [](Plan& plan, u32) {
       prefill_key(plan, 2);
       plan.max_attempts = 2;
       plan.backoff = kLongDelay;
       plan.failure_threshold = 1;
       plan.add_consumer(
               [](Consumer& in) {
                 for (int i = 0; i < 2; ++i) {
                   in.pop();
                   in.nack(os::Time{0});
                 }
                 in.pop(Wait::timed);
                 in.purge({2});  // It only recounts the failures.
                 in.expect(in.get_failure_count() == 1,
                           "a follower is not charged for a retry cycle");
                 in.sleep_for(kLongDelay + kShortDelay);
                 in.purge({2});
                 in.expect(in.get_failure_count() == 0,
                           "a follower is charged beyond a retry cycle");
               },
               {.partition = 0})
           .run_in_setup();
       plan.add_dispatcher(route).run_in_setup();
     }},
    {"interrupted-outage", 3,
     [](Plan& plan, u32 variant) {
       const bool has_two_keys = variant != 1;
       plan.mode = Mode::dispatched;
       plan.routing = Routing::partition;
       plan.capacity = 7;
       plan.backoff = kLongDelay;
       plan.add_producer([=](Producer& out) {
             const Push other{.key = has_two_keys ? "kkkk" : "kk"};
             for (const Push& push : {kKeyed, other}) out.push(push);
             if (variant != 2)
               for (const Push& push : {kKeyed, other}) out.push(push);
             for (const Push& push : {Push{}, kKeyed, other}) out.push(push);
           })
           .run_in_setup();
       plan.add_consumer(
               [=](Consumer& in) {
                 for (int i = 0; i < (has_two_keys ? 2 : 1); ++i) fail_one(in);
                 in.pop();
                 in.advance_coarse_clock();  // Streaks are told apart by their start times.
                 in.ack();
                 in.pop(Wait::timed);
                 in.expect(in.get_info().failure_charge == (has_two_keys ? 2 : 0),
                           "after an ack, the charge does not show whether two keys are blocked");
               },
               {.partition = 0})
           .run_in_setup();
       plan.add_dispatcher(route).run_in_setup();
     }},
    {"key-handover", 3,
     [](Plan& plan, u32 variant) {
       prefill_key(plan, 2);
       plan.max_attempts = variant == 2 ? 1 : 2;
       plan.add_consumer(
           [=](Consumer& in) {
             in.pop();
             in.begin_draining();
             in.sleep_for(kShortDelay);
             variant == 0 ? in.ack() : in.nack();
           },
           {.max_demand = 2, .partition = 0});
       plan.add_consumer(drain, {.partition = 0});
       plan.add_dispatcher(route);
     }},
    {"partition-count", 3,
     [](Plan& plan, u32 variant) {
       prefill_key(plan, 1);
       plan.max_attempts = 1;
       plan.add_consumer(
           [=](Consumer& in) {
             in.pop();
             if (variant != 0) variant == 1 ? in.ack() : in.nack();
           },
           {.partition = 0});
       plan.add_consumer(drain, {.partition = 1});
       plan.add_dispatcher(route_two_rounds);
       plan.add_producer([](Producer& out) { out.push(kKeyed); }).start_after(1);
       plan.add_dispatcher(route).start_after(1).partition_count = 2 * kPartitions;
     }},
};

}  // namespace weir::model_checker
