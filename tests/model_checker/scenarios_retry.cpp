// Scenarios for delayed retries, the failure streak and `expected_producers`.

#include "scenario_helpers.hpp"

namespace weir::model_checker {

const std::vector<Scenario> kRetryScenarios{
    {"delayed-retry", 2 * kModeCount,
     [](Plan& plan, u32 variant) {
       plan.backoff = variant < kModeCount ? kShortDelay : kLongDelay;
       prefill(plan, 1);
       plan.add_consumer(fail_one, {.name = "a"});
       plan.add_consumer(
           [](Consumer& in) {
             if (in.poll()) in.nack();
           },
           {.name = "a"});
       plan.add_consumer(consume_one, {.name = "a"});
       set_mode(plan, variant);
     }},
    {"reused-delayed-entry", 2,
     [](Plan& plan, u32 variant) {
       plan.backoff = kShortDelay;
       prefill(plan, 1);
       plan.add_consumer([=](Consumer& in) {
             fail_one(in);
             in.await_exploration();
             in.sleep_for(kShortDelay * 3 / 2);
             consume_one(in);
             if (in.pop(Wait::timed)) in.nack(variant == 0 ? kLongDelay : 4 * kShortDelay);
           })
           .run_in_setup();
       plan.add_consumer(consume_one);
       plan.add_producer([](Producer& out) {
         out.sleep_for(2 * kShortDelay);
         out.push();
       });
     }},
    {"outage", 2 * kModeCount,
     [](Plan& plan, u32 variant) {
       plan.capacity = 2;
       plan.max_attempts = 2;
       plan.backoff = kShortDelay;
       prefill(plan, 2);
       plan.add_consumer([=](Consumer& in) {
         for (int i = 0; i < 2; ++i) fail_one(in);
         in.sleep_for(2 * kShortDelay);
         variant < kModeCount ? consume_one(in) : fail_one(in);
       });
       plan.add_producer([](Producer& out) {
         out.sleep_for(kShortDelay / 2);
         out.push_many(2);
       });
       set_mode(plan, variant);
     }},
    {"failure-charge", kModeCount,
     [](Plan& plan, u32 variant) {
       plan.capacity = 3;
       plan.backoff = kLongDelay;
       prefill(plan, 3);
       plan.add_consumer([](Consumer& in) {
             for (int i = 0; i < 2; ++i) fail_one(in);
             in.pop();
             in.sleep_for(2 * kShortDelay);
             in.ack();
             in.expect(in.get_info().failure_charge == 0, "an ack does not end the failure streak");
           })
           .run_in_setup();
       plan.add_producer([](Producer& out) {
             out.sleep_for(kShortDelay);
             out.push();
             out.expect(out.get_info().failure_charge == 2, "a failure is not charged");
             out.expect(out.push_with_outcome({.wait = Wait::never}) == Outcome::full,
                        "the failure streak does not count against the capacity");
           })
           .run_in_setup();
       set_mode(plan, variant);
       plan.processes.back().run_in_setup();
     }},
    {"reused-group-streak", 2,
     [](Plan& plan, u32 variant) {
       plan.mode = Mode::broadcast;
       plan.backoff = kLongDelay;
       plan.add_consumer(consume_one).run_in_setup();
       plan.add_consumer([=](Consumer& in) {
             fail_one(in);
             if (variant == 1) in.await_exploration();
             in.schedule_detach();
           })
           .run_in_setup();
       prefill(plan, 1);
       plan.add_consumer([=](Consumer& in) {
             in.expect(variant == 1 || in.get_failure_count() == 0,
                       "a new subscription inherits a failure streak");
           })
           .start_after(1)
           .set_start(variant == 0 ? Start::setup : Start::late);
     }},
    {"expected-producers", 1,
     [](Plan& plan, u32) {
       plan.expected_producers = 2;
       for (int i = 0; i < 2; ++i) {
         plan.add_producer([](Producer& out) {
           out.push();
           out.mark_finished();
         });
       }
       plan.add_consumer(drain);
     }},
};

}  // namespace weir::model_checker
