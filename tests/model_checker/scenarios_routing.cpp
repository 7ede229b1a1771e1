// Scenarios for the dispatcher.

#include "scenario_helpers.hpp"

namespace weir::model_checker {

const std::vector<Scenario> kRoutingScenarios{
    {"transient-consumer", 1,
     [](Plan& plan, u32) {
       plan.mode = Mode::dispatched;
       plan.routing = Routing::partition;
       plan.add_consumer([](Consumer& in) { in.schedule_detach(); }, {.partition = 0})
           .attach_late();
       plan.add_producer(push_one).start_after(0);
       plan.add_dispatcher(route);
     }},
    {"orphaned-copy", 1,
     [](Plan& plan, u32) {
       plan.mode = Mode::dispatched;
       plan.routing = Routing::broadcast;
       prefill(plan, 1);
       for (FiberId earlier = 0; earlier < 2; ++earlier) {
         plan.add_consumer([earlier](Consumer& in) {
           in.pop();
           in.await_process(earlier);
           in.schedule_detach();
         });
       }
       plan.add_dispatcher(route);
     }},
    {"refusal", 1,
     [](Plan& plan, u32) {
       plan.mode = Mode::dispatched;
       plan.routing = Routing::partition;
       plan.add_consumer(pop_and_detach, {.partition = kPartitions, .name = "a"});
       plan.add_consumer(consume_one, {.partition = 0, .name = "b"}).start_after(0);
       plan.add_producer(push_one).start_after(0);
       plan.add_dispatcher(route);
     }},
    {"inbox-reuse", 2,
     [](Plan& plan, u32 variant) {
       plan.mode = Mode::dispatched;
       plan.routing = static_cast<Routing>(variant);
       plan.add_consumer([](Consumer& in) {
         consume_one(in);
         in.schedule_detach();
       });
       plan.add_consumer(pop_one).start_after(0);
       plan.add_producer([](Producer& out) {
         out.push();
         out.await_process(0);
         out.push();
       });
       for (int i = 0; i < 3; ++i) plan.add_dispatcher(route);
     }},
    {"round-rollback", 1,
     [](Plan& plan, u32) {
       plan.mode = Mode::dispatched;
       prefill(plan, 1);
       plan.add_consumer(pop_one);

       plan.add_dispatcher(route_two_rounds);
       plan.add_consumer(try_pop_one, {.max_demand = 2}).start_after(2);
       plan.add_dispatcher(route_two_rounds).start_after(3);
     }},
    {"copy-during-scan", 1,
     [](Plan& plan, u32) {
       plan.mode = Mode::dispatched;
       plan.routing = Routing::broadcast;
       plan.capacity = 3;
       plan.spare_units = 0;
       plan.block_entries = 2;
       const auto consume_first = [](Consumer& in) {
         in.ask(1);
         consume_one(in);
         in.await_exploration();
       };
       plan.add_consumer(
               [=](Consumer& in) {
                 consume_first(in);
                 consume_one(in);
               },
               {.manual = true})
           .run_in_setup();
       plan.add_consumer(
               [=](Consumer& in) {
                 consume_first(in);
                 in.pop();
               },
               {.manual = true})
           .run_in_setup();
       plan.add_producer([](Producer& out) {
             out.push();
             out.push_many(3, kLarge);
             out.await_exploration();
             out.push({.size = kMaxItemSize, .wait = Wait::never});
           })
           .run_in_setup();
       plan.add_dispatcher(route).run_in_setup();
     }},
    {"copies", 2,
     [](Plan& plan, u32 variant) {
       plan.mode = Mode::dispatched;
       plan.routing = Routing::broadcast;
       plan.capacity = 3;
       plan.spare_units = 0;
       plan.block_entries = 4;
       plan.add_producer([](Producer& out) { out.push_many(5, kLarge); });

       plan.add_consumer([=](Consumer& in) {
         for (int i = 0; i < 3; ++i) consume_one(in);
         if (variant == 1) in.schedule_detach();
       });
       plan.add_consumer([](Consumer& in) {
         consume_one(in);
         in.pop();
         in.pop(Wait::timed);
       });
       plan.add_dispatcher(route);
       plan.add_dispatcher(route);
     }},
    {"recopy-during-scan", 1,
     [](Plan& plan, u32) {
       plan.mode = Mode::dispatched;
       plan.routing = Routing::broadcast;
       for (int i = 0; i < 2; ++i) plan.add_consumer(pop_and_detach).run_in_setup();
       prefill(plan, 1);
       plan.add_dispatcher(route_two_rounds).run_in_setup();
       for (int i = 0; i < 2; ++i) plan.add_consumer(consume_one).attach_late();
       plan.add_producer(push_one);
       plan.add_dispatcher(route);
     }},
    {"large-round", 1,
     [](Plan& plan, u32) {
       plan.mode = Mode::dispatched;
       plan.capacity = 18;  // More than the dispatcher's prefetch distance.
       prefill(plan, 18);
       plan.add_dispatcher(route);
     }},
    {"removed-without-dispatcher", 1,
     [](Plan& plan, u32) {
       plan.mode = Mode::dispatched;
       plan.routing = Routing::partition;
       plan.add_consumer(
           [](Consumer& in) {
             for (int i = 0; i < 2; ++i) in.pop(Wait::never);
           },
           {.partition = 1});
       const auto nack_and_remove = [](Consumer& in) {
         in.pop();
         in.nack();
         in.delete_file();  // First, because a closed queue has a grace period.
         in.close();
         in.await_exploration();
         in.schedule_detach();
       };
       plan.add_consumer(nack_and_remove, {.partition = 0}).run_in_setup();
       prefill(plan, 1);
       plan.add_dispatcher(route_two_rounds).run_in_setup();
     }},
    {"standby", 3,
     [](Plan& plan, u32 variant) {
       plan.mode = Mode::dispatched;
       plan.routing = static_cast<Routing>(variant);
       plan.capacity = 2;
       plan.spare_units = 0;
       plan.add_dispatcher([](Dispatcher& first) {
         first.run(3);
         first.schedule_detach();
       });
       plan.add_dispatcher(route);
       plan.add_producer([](Producer& out) {
         for (const char* key : {"", "k", "", "", "k"}) out.push({.size = 280, .key = key});
       });
       plan.add_consumer(
           [](Consumer& in) {
             in.pop();
             in.nack();
             in.pop();
             in.schedule_detach();
           },
           {.max_demand = 2, .partition = 0});
       plan.add_consumer(drain, {.partition = 0}).attach_late();
       plan.add_consumer(drain, {.max_demand = 2, .partition = 1});
     }},
};

}  // namespace weir::model_checker
