// Scenarios for admission and memory allocation.

#include "scenario_helpers.hpp"

namespace weir::model_checker {

const std::vector<Scenario> kPushScenarios{
    {"wait-queue", kModeCount,
     [](Plan& plan, u32 variant) {
       plan.add_producer(push_two);
       plan.add_producer(push_two);
       plan.add_producer([](Producer& out) { out.push_many(2, {.wait = Wait::timed}); });
       plan.add_consumer(drain);
       set_mode(plan, variant);
     }},
    {"memory-wait", 2 * kModeCount,
     [](Plan& plan, u32 variant) {
       plan.capacity = 7;
       plan.spare_units = variant < kModeCount ? 0 : 4;
       prefill(plan, 3, kLarge);
       plan.add_producer([](Producer& out) { out.push_many(2, kLarge); });
       plan.add_producer([](Producer& out) { out.push_many(2, {.size = 150}); });
       plan.add_producer(
           [](Producer& out) { out.push_many(2, {.size = 200, .wait = Wait::timed}); });
       plan.add_consumer(drain);
       set_mode(plan, variant);
     }},
    {"skipped-waiter", 1,
     [](Plan& plan, u32) {
       plan.capacity = 7;
       plan.spare_units = 0;
       prefill(plan, 3, kLarge);
       for (int i = 0; i < 2; ++i)
         plan.add_producer([](Producer& out) { out.push_many(2, kLarge); });
       plan.add_consumer(consume_one);
     }},
    {"memory-reuse", 2 * kModeCount,
     [](Plan& plan, u32 variant) {
       plan.capacity = 3;
       plan.spare_units = variant < kModeCount ? 0 : 48;
       plan.buffer_units = 24;
       for (const u32 size : {180U, 300U}) {
         plan.add_producer([=](Producer& out) { out.push_many(4, {.size = size}); });
       }
       plan.add_consumer(drain, {.max_demand = 2});
       plan.add_consumer([](Consumer& in) {
         while (in.pop_batch(2)) in.ack_all();
       });
       set_mode(plan, variant);
     }},
    {"ids", 4,
     [](Plan& plan, u32 variant) {
       plan.capacity = variant % 2 == 0 ? 1 : 3;
       plan.dedup_window = variant / 2 == 0 ? 1 : 3;
       plan.spare_units = 0;
       for (const std::string_view ids : {"abca", "badb", "cde"}) {
         plan.add_producer([=](Producer& out) {
           for (const char& id : ids) out.push({.size = 150, .id = {&id, 1}});
         });
       }
       plan.add_consumer(drain);
     }},
    {"loans", 2,
     [](Plan& plan, u32 variant) {
       plan.spare_units = variant == 0 ? 40 : 110;
       plan.buffer_units = 108;
       plan.add_producer([](Producer& out) {
         out.loan();
         out.loan(Wait::timed);
         out.push({.size = kMaxItemSize, .wait = Wait::timed});
         out.commit({.wait = Wait::timed});
         out.commit({.id = "a"});
         out.cancel_loan();
       });
       plan.add_producer([](Producer& out) {
         out.loan();
         out.cancel_loan();
         out.loan();
         out.commit();
         out.push(kLarge);
       });
       plan.add_consumer(drain);
     }},
    {"drop-oldest", 4,
     [](Plan& plan, u32 variant) {
       plan.drop_oldest = true;
       plan.capacity = variant < 2 ? 1 : 7;
       plan.spare_units = 0;
       plan.mode = variant % 2 == 0 ? Mode::shared : Mode::broadcast;
       for (int i = 0; i < 2; ++i) {
         plan.add_producer([](Producer& out) { out.push_many(4, kLarge); });
         plan.add_consumer(drain).set_start(i == 0 ? Start::attached : Start::late);
       }
     }},
    {"drop-race", 2,
     [](Plan& plan, u32 variant) {
       plan.mode = static_cast<Mode>(variant);
       plan.drop_oldest = true;
       plan.capacity = 7;
       plan.spare_units = 0;
       prefill(plan, 3, kLarge);
       plan.add_consumer(consume_one);
       plan.add_producer(push_large);
     }},
    {"arena-scan-race", kModeCount,
     [](Plan& plan, u32 variant) {
       plan.capacity = 7;
       plan.spare_units = 0;
       prefill(plan, 3, kLarge);
       plan.add_consumer(pop_one);
       plan.add_producer(
           [](Producer& out) { out.push({.size = kMaxItemSize, .wait = Wait::never}); });
       plan.add_producer([](Producer& out) { out.push({.size = 40, .wait = Wait::never}); })
           .attach_late();
       set_mode(plan, variant);
     }},
    {"stale-buffer", 1,
     [](Plan& plan, u32) {
       plan.capacity = 7;
       plan.spare_units = 2;
       plan.add_producer([](Producer& out) {
             out.push();
             out.await_process(1);
             out.schedule_detach();
           })
           .run_in_setup();
       plan.add_producer([](Producer& out) { out.push_many(3, kLarge); }).run_in_setup();
       for (int i = 0; i < 2; ++i) plan.add_producer(push_large);
     }},
    {"id-race", 2,
     [](Plan& plan, u32 variant) {
       plan.capacity = variant == 0 ? 1 : 7;
       plan.dedup_window = 2;
       plan.buffer_units = 1;
       plan.spare_units = 0;
       plan.add_producer([](Producer& out) {
         out.push({.size = kMaxItemSize, .id = "a"});
         out.schedule_detach();
       });
       plan.add_producer([](Producer& out) {
         for (const char* id : {"b", "a", "c", "b"}) out.push({.size = kMaxItemSize, .id = id});
       });
       plan.add_producer([](Producer& out) {
         for (const char* id : {"a", "c"}) out.push({.size = kMaxItemSize, .id = id});
       });
       plan.add_consumer(drain);
     }},
    {"await-subscribers", kModeCount,
     [](Plan& plan, u32 variant) {
       plan.add_producer([](Producer& out) {
         out.wait_for_subscribers(2);
         out.push_many(2);
       });
       for (int i = 0; i < 2; ++i) plan.add_consumer(drain).attach_late();
       set_mode(plan, variant);
     }},
    {"cancel", 1,
     [](Plan& plan, u32) {
       plan.add_producer([](Producer& out) { out.push_many(3, {.wait = Wait::until_stopped}); });
       plan.add_producer([](Producer& out) { out.wait_for_room(); });
       plan.add_consumer(consume_one);
       plan.add_admin([](Actor& self) { self.request_stop(); });
     }},
    {"exclusive-contention", 2 * kModeCount,
     [](Plan& plan, u32 variant) {
       plan.capacity = variant < kModeCount ? 3 : 7;
       add_exclusive_producer(plan, 3, [](Producer& out) { out.push_many(6); });
       plan.add_producer([](Producer& out) {
         out.push_many(5);
         out.schedule_detach();
       });
       plan.add_producer([](Producer& out) { out.push({.id = "a"}); });
       plan.add_consumer(drain, {.max_demand = 4});
       set_mode(plan, variant);
     }},
    {"exclusive-revocation", 2,
     [](Plan& plan, u32 variant) {
       plan.capacity = 7;
       add_exclusive_producer(plan, 3, push_two);
       plan.add_producer(push_one);
       plan.add_producer([=](Producer& out) { variant == 0 ? out.push() : out.close(); });
       plan.add_consumer([](Consumer& in) { in.pop_batch(7, Wait::never); });
     }},
    {"exclusive-reader", 1,
     [](Plan& plan, u32) {
       plan.capacity = 7;
       add_exclusive_producer(plan, 4, push_one);
       plan.add_producer(push_one);
       add_exclusive_consumer(plan, [](Consumer& in) {
         for (int i = 0; i < 3; ++i) in.pop(Wait::never);
       });
     }},
    {"exclusive-waiter", 1,
     [](Plan& plan, u32) {
       plan.capacity = 7;
       add_exclusive_producer(plan, 4, [](Producer& out) {
         out.push();
         out.push({.id = "a"});
       });
       add_exclusive_consumer(plan, drain);
       plan.add_producer(push_one).attach_late();
     }},
    {"exclusive-wrap", 4,
     [](Plan& plan, u32 variant) {
       plan.capacity = 3;
       plan.mode = variant % 2 == 0 ? Mode::shared : Mode::broadcast;
       plan.drop_oldest = variant >= 2;
       add_exclusive_producer(plan, 3,
                              [](Producer& out) { out.push_many(8, {.wait = Wait::never}); });
       plan.add_producer([](Producer& out) { out.push_many(5, {.wait = Wait::never}); });
       for (int i = 0; i < 2; ++i)
         plan.add_consumer([](Consumer& in) {
           for (int left = 5; left != 0; --left) {
             in.pop(Wait::never);
             in.ack();
           }
         });
     }},
};

}  // namespace weir::model_checker
