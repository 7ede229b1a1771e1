// Scenarios for the accesses that exist only as optimizations. Each runs one fiber at a time, so
// its expectations do not depend on the schedule.

#include "scenario_helpers.hpp"

namespace weir::model_checker {

const std::vector<Scenario> kFastPathScenarios{
    {"fast-exclusive-ring", 1,
     [](Plan& plan, u32) {
       plan.capacity = 7;
       plan.buffer_units = 16;
       plan.add_producer([](Producer& out) {
             out.push_many(3);
             out.expect(!protocol::is_exclusive_ring_closed(out.queue()),
                        "the exclusive ring never opens");
             out.push({.id = "a"});
             out.push_many(3);
             out.expect(!protocol::is_exclusive_ring_closed(out.queue()),
                        "the exclusive ring never reopens");
           })
           .run_in_setup();
     }},
    {"fast-push-flags", 1,
     [](Plan& plan, u32) {
       plan.add_producer([](Producer& out) {
             out.push_many(2, {.wait = Wait::timed});
             out.expect(!protocol::has_parked_producers(out.queue()),
                        "an empty wait queue keeps its flag");
           })
           .run_in_setup();
     }},
    {"fast-waiter-bits", 1,
     [](Plan& plan, u32) {
       plan.add_consumer([](Consumer& in) { in.pop(Wait::timed); }).run_in_setup();
       plan.add_producer([](Producer& out) {
             out.await_process(0);
             out.push();
             out.expect(out.queue().control().not_empty_waiters.load() == 0,
                        "a stale waiter bit is never cleared");
           })
           .run_in_setup();
     }},
    {"fast-retry", 1,
     [](Plan& plan, u32) {
       plan.capacity = 7;
       prefill(plan, 7);
       plan.add_consumer([](Consumer& in) {
             const auto retry = [&in] {
               in.settle(Settlement::release);
               in.pop();
             };
             in.pop();
             const Step baseline_steps = in.count_steps(retry);
             in.pop_batch(6);
             in.expect(in.count_steps(retry) <= baseline_steps,
                       "a retry's cost grows with the items held");
           })
           .run_in_setup();
     }},
    {"fast-scan", 1,
     [](Plan& plan, u32) {
       plan.block_entries = 4;
       prefill(plan, 1);
       plan.add_consumer([](Consumer& in) {
             consume_one(in);
             in.schedule_detach();
           })
           .run_in_setup();
       plan.add_admin([](Actor& self) {
             const auto scan = [&self] { self.purge(); };
             const Step first = self.count_steps(scan);
             self.expect(self.count_steps(scan) < first, "every scan reads the empty blocks");
           })
           .run_in_setup();
     }},
};

}  // namespace weir::model_checker
