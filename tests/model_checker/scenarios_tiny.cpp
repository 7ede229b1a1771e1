// Scenarios that are small enough for an exhaustive search at depth 2 or 3.

#include "scenario_helpers.hpp"

namespace weir::model_checker {

const std::vector<Scenario> kTinyScenarios{
    {"tiny-push-pop", kModeCount,
     [](Plan& plan, u32 variant) {
       plan.add_consumer(consume_one);
       plan.add_producer(push_one);
       set_mode(plan, variant);
     }},
    {"tiny-two-consumers", 1,
     [](Plan& plan, u32) {
       prefill(plan, 1);
       plan.add_consumer(consume_one);
       plan.add_consumer(consume_one);
     }},
    {"tiny-parked-push", 2,
     [](Plan& plan, u32 variant) {
       prefill(plan, 1);
       plan.add_producer(
           [=](Producer& out) { out.push({.wait = variant == 0 ? Wait::forever : Wait::timed}); });
       plan.add_consumer(consume_one);
     }},
    {"tiny-same-id", 1,
     [](Plan& plan, u32) {
       plan.capacity = 2;
       for (int i = 0; i < 2; ++i) plan.add_producer([](Producer& out) { out.push({.id = "a"}); });
     }},
    {"tiny-close-race", 1,
     [](Plan& plan, u32) {
       plan.add_consumer(drain);
       plan.add_producer(push_one);
       plan.add_admin([](Actor& self) { self.close(); });
     }},
    {"tiny-exclusive-ring", 3,
     [](Plan& plan, u32 variant) {
       plan.capacity = 7;
       add_exclusive_producer(plan, 4, push_one);
       if (variant == 0) plan.add_producer(push_one);
       if (variant == 1) plan.add_admin([](Actor& self) { self.close(); });
       if (variant == 2) add_exclusive_consumer(plan, [](Consumer& in) { in.poll(); });
     }},
};

}  // namespace weir::model_checker
