// Scenarios for `keep_latest`, and for dropping pending entries.

#include "scenario_helpers.hpp"

namespace weir::model_checker {

const std::vector<Scenario> kDropScenarios{
    {"keep-latest", 2,
     [](Plan& plan, u32 variant) {
       plan.mode = Mode::broadcast;
       plan.capacity = variant == 0 ? 2 : 7;
       plan.spare_units = 0;
       plan.add_producer([](Producer& out) { out.push_many(4, kLarge); });
       plan.add_consumer(
           [](Consumer& in) {
             fail_one(in);
             consume_one(in);
           },
           {.keep_latest = 1});
       plan.add_consumer(drain);
     }},
    {"stale-retry", 1,
     [](Plan& plan, u32) {
       plan.mode = Mode::broadcast;
       plan.capacity = 2;
       plan.add_consumer(
           [](Consumer& in) {
             fail_one(in);
             in.await_process(1);
             consume_one(in);
           },
           {.keep_latest = 1});
       plan.add_producer([](Producer& out) {
         out.push();
         out.sleep_for(kShortDelay);
         out.push_many(2);
         out.close();
       });
     }},
    {"viewer-group-reuse", 4,
     [](Plan& plan, u32 variant) {
       plan.mode = Mode::broadcast;
       plan.capacity = 2;
       plan.max_attempts = 1;
       const std::size_t keep_latest = variant % 2;
       plan.add_consumer(
           [](Consumer& in) {
             fail_one(in);
             in.schedule_detach();
           },
           {.keep_latest = keep_latest});
       plan.add_producer([](Producer& out) { out.push_many(4); });
       plan.add_consumer(drain, {.name = "a", .keep_latest = 1 - keep_latest}).start_after(0);
       if (variant >= 2)
         plan.add_consumer(drain, {.name = "a", .keep_latest = 1 - keep_latest}).start_after(0);
     }},
    {"viewer-drop-count", 1,
     [](Plan& plan, u32) {
       plan.mode = Mode::broadcast;
       plan.capacity = 2;
       prefill(plan, 2);
       for (FiberId earlier = 0; earlier < 2; ++earlier) {
         plan.add_consumer(
                 [=](Consumer& in) {
                   in.pop(Wait::never);
                   in.ack();
                   in.expect(in.get_info().subscriptions.at(0).dropped == 1 - earlier,
                             "a subscription's `dropped` includes an earlier subscription's");
                   in.schedule_detach();
                 },
                 {.keep_latest = 1})
             .start_after(earlier)
             .run_in_setup();
       }
     }},
    {"drop-pending", 6,
     [](Plan& plan, u32 variant) {
       plan.mode = variant % 3 == 0 ? Mode::shared : Mode::broadcast;
       plan.drop_oldest = variant % 3 != 2;
       plan.capacity = 7;
       plan.spare_units = 0;
       plan.max_attempts = variant < 3 ? 1 : 2;
       prefill(plan, 3, kLarge);
       plan.add_consumer(
               [](Consumer& in) {
                 fail_one(in);
                 in.await_exploration();
                 in.pop(Wait::never);
               },
               {.keep_latest = plan.drop_oldest ? 0U : 3U})
           .run_in_setup();
       plan.add_producer([](Producer& out) { out.push_many(2, kLarge); });
       plan.add_admin([](Actor& self) { self.requeue(); });
     }},
    {"drop-for-entry", 1,
     [](Plan& plan, u32) {
       plan.drop_oldest = plan.few_entries = true;
       plan.block_entries = 1;
       plan.capacity = 7;
       plan.max_attempts = 1;
       prefill(plan, 7);
       plan.add_consumer([](Consumer& in) {
         for (int i = 0; i < 7; ++i) fail_one(in);
       });
     }},
};

}  // namespace weir::model_checker
