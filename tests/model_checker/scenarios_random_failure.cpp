// Random scenarios in which handlers fail, stall and lag. The variant is the seed.

#include "scenario_helpers.hpp"

namespace weir::model_checker {

namespace {

void push_items(Producer& out, RandomGenerator random, u32 size) {
  for (u32 count = 1 + random.next_below(4); count != 0; --count) {
    out.push({.size = size,
              .wait = random.pick({Wait::forever, Wait::forever, Wait::timed}),
              .key = random.pick({"", "k", "kk", "kk", "kk", "kk"})});
    if (random.one_in(4)) out.sleep_for(random.pick({kShortDelay, kShortAckTimeout}));
    if (random.one_in(4)) out.expire_leases();
  }
  out.mark_finished();
  if (random.one_in(2)) out.schedule_detach();
}

void settle_some(Consumer& in, RandomGenerator& random) {
  while (in.is_holding() && !random.one_in(4)) {
    if (random.one_in(4)) in.sleep_for(random.pick({kShortDelay, kShortAckTimeout}));
    if (random.one_in(6)) in.extend_timeout();
    if (random.one_in(8)) {
      in.nack(random.pick({os::Time{0}, 3 * kShortDelay}));
    } else {
      in.settle(random.pick({Settlement::ack, Settlement::ack, Settlement::nack, Settlement::nack,
                             Settlement::nack, Settlement::release}));
    }
  }
}

void handle_items(Consumer& in, RandomGenerator random) {
  for (u32 count = random.next_below(6); count != 0; --count) {
    // A held message could occupy the memory that the next item needs.
    const Wait wait = random.pick({in.is_holding() ? Wait::timed : Wait::forever,
                                   in.is_holding() ? Wait::never : Wait::forever, Wait::timed});
    if (random.one_in(6)) {
      in.pop_batch(2, wait, random.pick({Wait::never, Wait::timed}));
    } else if (wait == Wait::forever && random.one_in(5)) {
      in.poll();
    } else {
      in.pop(wait);
    }
    settle_some(in, random);
    if (random.one_in(24)) in.sleep_for(kLongDelay);
  }
  if (random.one_in(3)) {
    if (in.is_holding()) in.begin_draining();
    settle_some(in, random);
    in.schedule_detach();
  } else if (!random.one_in(3)) {
    in.drain();
  }
}

void manage_dead_letters(Actor& self, RandomGenerator random) {
  for (u32 count = 1 + random.next_below(2); count != 0; --count) {
    self.sleep_for(random.next_below(4) * kShortDelay);
    const u64 offset = random.next_below(3);
    if (random.one_in(5)) {
      self.purge({offset});
    } else {
      random.one_in(3) ? self.requeue({offset}) : self.requeue();
    }
  }
}

ConsumerOptions choose_options(const Plan& plan, RandomGenerator& random, bool has_leases) {
  ConsumerOptions options{.max_demand = random.pick({1U, 1U, 2U, 4U}), .manual = random.one_in(6)};
  if (has_leases && !random.one_in(4))
    options.ack_timeout = random.one_in(6) ? kLongAckTimeout : kShortAckTimeout;
  if (plan.is_partitioned()) options.partition = random.one_in(4) ? 1 : 0;
  if (plan.mode == Mode::broadcast) {
    options.name = random.pick({"", "", "a", "a", "viewer"});
    if (options.name == "viewer" || (options.name.empty() && random.one_in(2)))
      options.keep_latest = options.name.empty() ? 1 : 2;
  }
  return options;
}

template <Mode kMode, bool kIsPartitioned = false>
void write_plan(Plan& plan, u32 variant) {
  RandomGenerator random{variant};
  plan.mode = kMode;
  plan.routing = kIsPartitioned
                     ? Routing::partition
                     : random.pick({Routing::demand, Routing::demand, Routing::broadcast});
  plan.drop_oldest = kMode != Mode::dispatched && random.one_in(5);
  plan.capacity = random.pick({1U, 2U, 3U, 7U});
  plan.max_attempts = random.pick({1U, 2U, 2U, 5U});
  plan.backoff = random.pick({os::Time{0}, kShortDelay, kShortDelay, kShortDelay, kLongDelay});
  plan.failure_threshold = random.pick({1U, 2U});
  plan.requeue_log_slots = random.pick({1U, 4U});
  plan.lease_count = random.one_in(8) ? 2 : kAmpleLeaseCount;
  plan.spare_units = random.pick({0U, 80U});
  plan.block_entries = random.pick({1U, 2U, 4U});
  plan.inbox_slots = random.pick({1U, 2U, 4U});
  const auto randomize_start = [&](ProcessSpec& spec) {
    const auto earlier_count = static_cast<u32>(plan.processes.size() - 1);
    if (random.one_in(6)) spec.attach_late();
    if (earlier_count != 0 && random.one_in(6)) spec.start_after(random.next_below(earlier_count));
  };

  const u32 producer_count = random.one_in(3) ? 2 : 1;
  // Outside a shared queue, two producers that scan a full arena can exceed kMaxStep.
  const u32 size = random.pick({8U, kMode != Mode::shared && producer_count == 2 ? 8U : 280U});
  plan.expected_producers = random.one_in(4) ? producer_count : 0;
  for (u32 count = producer_count; count != 0; --count) {
    plan.add_producer([size, seed = random.next()](Producer& out) {
      push_items(out, RandomGenerator{seed}, size);
    });
  }
  const bool has_leases = random.one_in(2);
  for (u32 count = random.pick({1U, 2U, 2U, 3U}); count != 0; --count) {
    const ConsumerOptions options = choose_options(plan, random, has_leases);
    randomize_start(plan.add_consumer(
        [seed = random.next()](Consumer& in) { handle_items(in, RandomGenerator{seed}); },
        options));
  }
  for (u32 count = kMode == Mode::dispatched ? random.pick({1U, 1U, 2U}) : 0; count != 0; --count) {
    ProcessSpec& spec =
        plan.add_dispatcher([rounds = random.pick({-1, -1, -1, 3, 6})](Dispatcher& self) {
          self.run(rounds);
          self.schedule_detach();
        });
    if (kIsPartitioned && random.one_in(4)) spec.partition_count = 2 * kPartitions;
    randomize_start(spec);
  }
  if (plan.processes.size() < 7 && random.one_in(2)) {
    randomize_start(plan.add_admin(
        [seed = random.next()](Actor& self) { manage_dead_letters(self, RandomGenerator{seed}); }));
  }
}

}  // namespace

const std::vector<Scenario> kRandomFailureScenarios{
    {"random-failure-shared", kSeedCount, write_plan<Mode::shared>},
    {"random-failure-broadcast", kSeedCount, write_plan<Mode::broadcast>},
    {"random-failure-dispatched", kSeedCount, write_plan<Mode::dispatched>},
    {"random-failure-partition", kSeedCount, write_plan<Mode::dispatched, true>},
};

}  // namespace weir::model_checker
