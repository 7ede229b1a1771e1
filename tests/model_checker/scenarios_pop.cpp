// Scenarios for delivery, recovery and subscriptions.

#include "scenario_helpers.hpp"

namespace weir::model_checker {

const std::vector<Scenario> kPopScenarios{
    {"waiters", kModeCount,
     [](Plan& plan, u32 variant) {
       plan.capacity = 3;
       plan.add_consumer(consume_one);
       plan.add_consumer([](Consumer& in) { in.pop(Wait::timed); });
       plan.add_consumer([](Consumer& in) { in.poll(); });
       plan.add_consumer(pop_one, {.manual = true});
       plan.add_producer([](Producer& out) { out.push_many(3); });
       set_mode(plan, variant);
     }},
    {"poison", 2 * kModeCount,
     [](Plan& plan, u32 variant) {
       plan.capacity = 2;
       plan.max_attempts = 2;
       plan.add_producer([](Producer& out) { out.push_many(3); });
       for (int i = 0; i < 2; ++i) {
         plan.add_consumer([](Consumer& in) {
           for (int left = 3; left != 0 && in.pop_batch(2); --left) {
             while (in.is_holding()) in.nack();
           }
         });
       }
       plan.add_admin([=](Actor& self) { variant < kModeCount ? self.requeue() : self.purge(); })
           .start_after(1);
       set_mode(plan, variant);
     }},
    {"close", kModeCount,
     [](Plan& plan, u32 variant) {
       plan.add_producer([](Producer& out) {
         out.push_many(2);
         out.close();
       });
       plan.add_producer(push_two);
       plan.add_consumer(drain, {.max_demand = 2});
       plan.add_consumer([](Consumer& in) {
         in.pop();
         in.nack();
         in.drain();
       });
       set_mode(plan, variant);
     }},
    {"slot-reuse", kModeCount,
     [](Plan& plan, u32 variant) {
       const auto push_and_detach = [](Producer& out) {
         out.push_many(2);
         out.schedule_detach();
       };
       plan.capacity = 2;
       plan.add_consumer(pop_and_detach, {.max_demand = 2});
       plan.add_producer(push_and_detach);
       plan.add_consumer(pop_and_detach, {.max_demand = 2}).start_after(0);
       plan.add_producer(push_and_detach).start_after(1);
       plan.add_consumer(drain).start_after(2);
       set_mode(plan, variant);
     }},
    {"few-entries", kModeCount,
     [](Plan& plan, u32 variant) {
       plan.few_entries = true;
       plan.block_entries = 1;
       plan.inbox_slots = 8;
       plan.capacity = 7;
       prefill(plan, 7);
       plan.add_producer([](Producer& out) { out.push_many(4); });
       plan.add_consumer(drain, {.max_demand = 8});
       plan.add_consumer(drain, {.max_demand = 8});
       set_mode(plan, variant);
     }},
    {"manual-batch", kModeCount,
     [](Plan& plan, u32 variant) {
       plan.capacity = 3;
       plan.inbox_slots = 4;
       prefill(plan, 3);
       plan.add_consumer(
           [](Consumer& in) {
             in.pop();
             in.settle(Settlement::release);
           },
           {.name = "a"});
       plan.add_consumer(
           [](Consumer& in) {
             in.ask(2);
             in.pop_batch(3, Wait::timed);
             in.ack_all();
             in.pop();
           },
           {.manual = true, .name = "a"});
       set_mode(plan, variant);
     }},
    {"polled-close", kModeCount,
     [](Plan& plan, u32 variant) {
       prefill(plan, 1);
       plan.add_admin([](Actor& self) { self.close(); });
       plan.add_consumer(consume_one, {.name = "a"});
       plan.add_consumer(
           [](Consumer& in) {
             while (in.poll()) in.ack();
           },
           {.name = "a"});
       set_mode(plan, variant);
     }},
    {"typed-consumer", 1,
     [](Plan& plan, u32) {
       prefill(plan, 1, {.id = "a", .key = "k"});
       plan.add_consumer(
           [](Consumer& in) {
             in.pop();
             in.nack();
           },
           {.manual = true, .type = "t"});
     }},
    {"deleted-file", 1,
     [](Plan& plan, u32) {
       plan.add_consumer(consume_one);
       plan.add_consumer(consume_one).attach_late();
       plan.add_admin([](Actor& self) { self.delete_file(); });
     }},
    {"slot-reinitialization", kModeCount,
     [](Plan& plan, u32 variant) {
       plan.routing = Routing::partition;
       plan.add_consumer(
               [](Consumer& in) {
                 in.watch();
                 in.schedule_detach();
               },
               {.partition = 0, .name = "first slot user"})
           .attach_late();
       plan.add_consumer([](Consumer&) {}, {.partition = 1, .name = "second slot user"})
           .start_after(0);
       set_mode(plan, variant);
     }},
    {"late-holder", kModeCount,
     [](Plan& plan, u32 variant) {
       prefill(plan, 1);
       plan.add_consumer([](Consumer& in) {
         in.pop();
         in.nack();
         in.schedule_detach();
       });
       plan.add_admin([](Actor& self) { self.advance_coarse_clock(); }).start_after(1);
       plan.add_consumer(pop_one).start_after(2);
       set_mode(plan, variant);
     }},
    {"lost-claim", 2,
     [](Plan& plan, u32 variant) {
       const auto release_one = [](Consumer& in) {
         in.pop(Wait::never);
         in.settle(Settlement::release);
       };
       prefill(plan, 1);
       plan.add_consumer([=](Consumer& in) {
         release_one(in);
         variant == 0 ? release_one(in) : in.schedule_detach();
       });
       plan.add_consumer(release_one);
       plan.add_consumer(release_one).start_after(1);
     }},
    {"reused-entry", 2,
     [](Plan& plan, u32 variant) {
       plan.mode = static_cast<Mode>(variant);
       plan.capacity = 2;
       prefill(plan, 1);
       plan.add_consumer([](Consumer& in) {
         in.pop();
         in.nack();
         consume_one(in);
         consume_one(in);
       });
       plan.add_consumer([](Consumer& in) { in.pop_batch(2); });
       plan.add_producer(push_one);
     }},
    {"failed-claim-entry", 1,
     [](Plan& plan, u32) {
       plan.capacity = 3;
       plan.spare_units = 0;
       prefill(plan, 3, kLarge);
       plan.add_consumer([](Consumer& in) { in.pop_batch(2); }).run_in_setup();
       for (int i = 0; i < 2; ++i) {
         plan.add_consumer([](Consumer& in) {
           if (in.pop(Wait::never)) in.ack();
         });
       }
       plan.add_producer(push_large);
     }},
    {"inherited-claim", 1,
     [](Plan& plan, u32) {
       prefill(plan, 1);
       plan.add_consumer(try_pop_one);
       plan.add_consumer([](Consumer& in) {
         in.await_process(1);
         in.pop(Wait::never);
         in.settle(Settlement::release);
       });
       plan.add_consumer(try_pop_one).start_after(2);
     }},
    {"late-subscriber", 4,
     [](Plan& plan, u32 variant) {
       plan.mode = Mode::broadcast;
       plan.capacity = 1 + variant % 2;
       plan.spare_units = 0;
       plan.add_consumer([=](Consumer& in) {
         consume_one(in);
         variant < 2 ? in.drain() : in.schedule_detach();
       });
       plan.add_producer([](Producer& out) { out.push_many(4, kLarge); });
       plan.add_consumer(drain).attach_late();
     }},
    {"two-late-subscribers", 2,
     [](Plan& plan, u32 variant) {
       plan.mode = Mode::broadcast;
       plan.capacity = 2;
       plan.add_consumer(try_pop_one);
       plan.add_consumer([=](Consumer& in) {
             consume_one(in);
             if (variant == 1) in.schedule_detach();
           })
           .attach_late();
       ProcessSpec& last = plan.add_consumer(drain).attach_late();
       if (variant == 1) last.start_after(1);
       plan.add_producer([](Producer& out) { out.push_many(3); });
     }},
    {"retire", kModeCount,
     [](Plan& plan, u32 variant) {
       plan.capacity = 3;
       plan.add_producer([](Producer& out) { out.push_many(4); });
       plan.add_consumer(
           [](Consumer& in) {
             in.pop();
             in.pop(Wait::timed);
             in.schedule_detach();
           },
           {.max_demand = 3});
       plan.add_consumer(drain).attach_late();
       set_mode(plan, variant);
     }},
    {"nack-in-thread", 3,
     [](Plan& plan, u32 variant) {
       plan.routing = Routing::partition;
       prefill(plan, 1);
       plan.add_consumer(
           [](Consumer& in) {
             in.pop(Wait::timed);
             in.nack_during_detach();
           },
           {.partition = 0});
       plan.add_consumer(consume_one, {.partition = 0});
       set_mode(plan, 2 * variant);
     }},
    {"dead-letter", 2 * kModeCount,
     [](Plan& plan, u32 variant) {
       plan.max_attempts = 1;
       plan.capacity = 7;
       plan.spare_units = 0;
       prefill(plan, 3, kLarge);
       plan.add_consumer([](Consumer& in) {
         in.pop();
         in.nack();
         for (int i = 0; i < 3; ++i) in.pop(Wait::timed);
       });
       plan.add_producer(push_large);
       plan.add_admin([=](Actor& self) { variant < kModeCount ? self.requeue() : self.purge(); });
       set_mode(plan, variant);
     }},
    {"subscriptions", 2,
     [](Plan& plan, u32 variant) {
       const auto consume_and_detach = [](Consumer& in) {
         consume_one(in);
         in.schedule_detach();
       };
       plan.mode = Mode::broadcast;
       plan.capacity = 2;
       plan.spare_units = 0;
       plan.add_consumer(consume_and_detach, {.max_demand = 2, .name = "a"}).attach_late();
       plan.add_consumer(consume_and_detach, {.max_demand = 2}).attach_late();
       plan.add_consumer(drain, {.name = variant == 0 ? "a" : ""}).start_after(1);
       plan.add_admin([](Actor& self) { self.remove_subscription("a"); }).start_after(0);
       plan.add_producer([](Producer& out) {
         out.wait_for_subscribers(1);
         out.push_many(5, kLarge);
       });
     }},
};

}  // namespace weir::model_checker
