// Scenarios for ack timeouts and evictions.

#include "scenario_helpers.hpp"

namespace weir::model_checker {

namespace {

const ConsumerOptions kTimed{.name = "a", .ack_timeout = kShortAckTimeout};

/// Acks at the deadline, so that the schedule decides between the ack and an expiry.
void ack_at_deadline(Consumer& in) {
  in.pop();
  in.sleep_for(kShortAckTimeout);
  in.ack();
}

}  // namespace

const std::vector<Scenario> kLeaseScenarios{
    {"lease-race", 2 * kModeCount,
     [](Plan& plan, u32 variant) {
       plan.max_attempts = 2;
       prefill(plan, 1);
       plan.add_consumer(
           [=](Consumer& in) {
             if (variant < kModeCount) return ack_at_deadline(in);
             in.pop();
             in.sleep_for(kShortDelay);
             in.extend_timeout();
             in.sleep_for(kShortAckTimeout - kShortDelay);
             in.nack();
           },
           kTimed);
       plan.add_consumer(consume_one, kTimed);
       plan.add_producer(monitor_leases);
       set_mode(plan, variant);
     }},
    {"late-holder-memory", kModeCount,
     [](Plan& plan, u32 variant) {
       plan.capacity = 7;
       plan.spare_units = 0;
       prefill(plan, 3, kLarge);
       plan.add_consumer(
           [](Consumer& in) {
             in.pop();
             in.sleep_for(2 * kShortAckTimeout);
             in.ack();
           },
           kTimed);
       plan.add_consumer(drain, {.name = "a"});
       plan.add_producer([](Producer& out) {
         monitor_leases(out);
         out.push_many(2, kLarge);
       });
       set_mode(plan, variant);
     }},
    {"lease-reuse", 2,
     [](Plan& plan, u32 variant) {
       plan.capacity = 2;
       plan.lease_count = 1;
       prefill(plan, 2);
       plan.add_consumer(
           [](Consumer& in) {
             for (int i = 0; i < 2; ++i) consume_one(in);
           },
           kTimed);
       plan.add_consumer(variant == 0 ? pop_and_detach : ack_at_deadline, kTimed);
       plan.add_producer(monitor_leases);
     }},
    {"timed-batch", kModeCount,
     [](Plan& plan, u32 variant) {
       plan.capacity = 3;
       plan.inbox_slots = 4;
       plan.backoff = kShortDelay;
       prefill(plan, 2);
       plan.add_consumer(fail_one, {.name = "a"});
       plan.add_consumer(
           [](Consumer& in) {
             in.pop_batch(3, Wait::forever, Wait::timed);
             in.ack_all();
           },
           kTimed);
       set_mode(plan, variant);
     }},
    {"eviction", 4,
     [](Plan& plan, u32 variant) {
       plan.mode = Mode::dispatched;
       plan.routing = variant % 2 == 0 ? Routing::demand : Routing::partition;
       plan.capacity = 2;
       prefill(plan, 2, {.key = "kk"});
       plan.add_consumer(
           [=](Consumer& in) {
             ack_at_deadline(in);
             variant < 2 ? consume_one(in) : in.schedule_detach();
           },
           {.max_demand = 2, .partition = 0, .ack_timeout = kShortAckTimeout});
       plan.add_dispatcher(route);
       plan.add_consumer(consume_one, {.partition = 0}).attach_late();
       if (variant >= 2) plan.add_dispatcher(route);
     }},
    {"idle-eviction", 2,
     [](Plan& plan, u32 variant) {
       plan.mode = Mode::dispatched;
       plan.routing = Routing::partition;
       plan.backoff = kShortDelay;
       prefill(plan, 1, {.key = "kk"});
       plan.add_consumer(
           [=](Consumer& in) {
             if (variant == 1) fail_one(in);
             in.sleep_for(kLongDelay);
             in.pop(Wait::never);
             in.ack();
           },
           {.partition = 0, .ack_timeout = kShortAckTimeout});
       plan.add_consumer(consume_one, {.partition = 0});
       plan.add_dispatcher(route);
     }},
    {"eviction-during-pop", 4,
     [](Plan& plan, u32 variant) {
       plan.mode = Mode::dispatched;
       plan.routing = variant < 2 ? Routing::partition : Routing::demand;
       plan.capacity = 2;
       plan.max_attempts = variant == 1 ? 1 : 5;
       prefill(plan, 2, {.key = "kk"});
       plan.add_consumer(
           [=](Consumer& in) {
             ack_at_deadline(in);
             variant == 3 ? in.pop_batch(2, Wait::timed) : in.pop(Wait::timed);
           },
           {.max_demand = 2, .partition = 0, .ack_timeout = kShortAckTimeout});
       plan.add_dispatcher(route);
     }},
    {"expiry-slot-reuse", kModeCount,
     [](Plan& plan, u32 variant) {
       prefill(plan, 1);
       plan.add_producer(monitor_leases);
       plan.add_consumer(
           [](Consumer& in) {
             ack_at_deadline(in);
             in.schedule_detach();
           },
           kTimed);
       plan.add_consumer(consume_one, kTimed).start_after(2);
       set_mode(plan, variant);
     }},
    {"evicted-slot-reuse", 3,
     [](Plan& plan, u32 variant) {
       plan.mode = Mode::dispatched;
       prefill(plan, 1);
       plan.add_consumer(
               [=](Consumer& in) {
                 ack_at_deadline(in);
                 if (variant != 2) in.await_exploration();
                 in.schedule_detach();
               },
               {.ack_timeout = kShortAckTimeout})
           .run_in_setup();
       plan.add_dispatcher(route).run_in_setup();
       plan.add_consumer(consume_one, {.ack_timeout = variant == 0 ? Timeout{} : kShortAckTimeout})
           .start_after(1);
     }},
    {"rejoin-before-successor", 2,
     [](Plan& plan, u32 variant) {
       plan.mode = Mode::dispatched;
       plan.routing = Routing::partition;
       prefill(plan, 1);
       plan.add_consumer(
           [](Consumer& in) {
             ack_at_deadline(in);
             in.sleep_for(kShortDelay);
             consume_one(in);
           },
           {.partition = 0, .ack_timeout = kShortAckTimeout});
       plan.add_dispatcher([=](Dispatcher& self) {
         self.run(3 + static_cast<int>(variant));
         self.schedule_detach();
       });
       plan.add_dispatcher([](Dispatcher& self) {
         self.sleep_for(2 * kShortAckTimeout);
         self.run();
       });
     }},
    {"unseen-rejoin", 1,
     [](Plan& plan, u32) {
       plan.mode = Mode::dispatched;
       plan.routing = Routing::partition;
       plan.capacity = 2;
       prefill(plan, 2);
       plan.add_consumer(
           [](Consumer& in) {
             in.pop();
             in.nack(kShortAckTimeout + 2 * kShortDelay);
             ack_at_deadline(in);
             in.sleep_for(2 * kShortDelay);
             if (in.pop(Wait::never)) in.nack();
             in.schedule_detach();
           },
           {.partition = 0, .ack_timeout = kShortAckTimeout});
       plan.add_dispatcher(route);
     }},
    {"lease-during-scan", 1,
     [](Plan& plan, u32) {
       plan.capacity = 7;
       plan.spare_units = 0;
       plan.lease_count = 1;
       prefill(plan, 3, kLarge);
       plan.add_consumer(
           [](Consumer& in) {
             for (int i = 0; i < 2; ++i) consume_one(in);
           },
           kTimed);
       plan.add_producer(push_large);
     }},
    {"delayed-lease-recovery", 1,
     [](Plan& plan, u32) {
       plan.lease_count = 1;
       prefill(plan, 1);
       plan.add_consumer(pop_one, {.ack_timeout = kLongAckTimeout});
       plan.add_consumer(pop_one, {.ack_timeout = kLongAckTimeout}).start_after(1);
     }},
    {"standby-takeover", 1,
     [](Plan& plan, u32) {
       plan.mode = Mode::dispatched;
       plan.routing = Routing::partition;
       prefill(plan, 1);
       plan.add_consumer([](Consumer& in) { in.await_exploration(); },
                         {.partition = 0, .ack_timeout = kShortAckTimeout})
           .run_in_setup();
       plan.add_consumer(
               [](Consumer& in) {
                 in.sleep_for(kLongDelay + kShortDelay);
                 in.expect(in.pop(Wait::never), "an idle consumer keeps its item from the standby");
               },
               {.partition = 0})
           .run_in_setup();
       plan.add_dispatcher(route).run_in_setup();
     }},
};

}  // namespace weir::model_checker
