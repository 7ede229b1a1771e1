// Random scenarios: the variant seeds the queue's sizes, the processes and their calls.

#include "actors.hpp"

namespace weir::model_checker {
namespace {

Wait pick_wait(RandomGenerator& random, bool may_block) {
  const Wait wait = random.pick({Wait::forever, Wait::forever, Wait::timed, Wait::never});
  return wait == Wait::forever && !may_block ? Wait::timed : wait;
}

void produce(Producer& out, RandomGenerator random) {
  const u32 default_size = random.pick({8U, 8U, 100U, 200U, kMaxItemSize});
  const bool ids = random.one_in(3);
  const bool loans = random.one_in(4);
  if (out.spec().start == Start::setup) {
    out.push_many(3, {.wait = Wait::never});  // Opens the exclusive ring.
    out.await_exploration();
  }
  for (u32 calls = 1 + random.next_below(random.pick({5U, 5U, 9U})); calls != 0; --calls) {
    // A producer that holds a loan could deadlock on its own memory.
    const Push push{
        .size = random.one_in(4) ? 1 + random.next_below(kMaxItemSize) : default_size,
        .wait = pick_wait(random, !out.has_loan()),
        .id = ids ? random.pick({"", "a", "b", "c"}) : "",
        .key = random.pick({"", "k"}),
    };
    if (loans && random.one_in(2)) {
      out.loan(push.wait);
      if (random.one_in(2)) out.commit(push);
    } else if (out.has_loan() && random.one_in(2)) {
      random.one_in(3) ? out.cancel_loan() : out.commit(push);
    } else if (random.one_in(16) && !out.has_loan()) {
      out.wait_for_room();
    } else {
      out.push(push);
    }
  }
  if (random.one_in(8)) out.close();
  if (random.one_in(2)) out.schedule_detach();
}

void consume(Consumer& in, RandomGenerator random) {
  for (u32 calls = random.next_below(5); calls != 0; --calls) {
    // A held message could occupy the memory that the next item needs.
    const Wait wait = pick_wait(random, !in.is_holding());
    if (in.spec().options.manual && random.one_in(2)) in.ask(1 + random.next_below(2));
    if (random.one_in(4)) {
      in.pop_batch(2 + random.next_below(2), wait, random.pick({Wait::never, Wait::timed}));
    } else if (wait == Wait::forever && random.one_in(5)) {
      in.poll();
    } else {
      in.pop(wait);
    }
    if (random.one_in(5)) in.ack_all();
    while (in.is_holding() && !random.one_in(4)) {
      in.settle(
          random.pick({Settlement::ack, Settlement::ack, Settlement::nack, Settlement::release}));
    }
  }
  if (random.one_in(3)) {
    in.schedule_detach();
  } else if (!random.one_in(3)) {
    in.drain();
  }
}

void administer(Actor& self, RandomGenerator random, Mode mode) {
  if (random.one_in(2)) self.requeue();
  if (random.one_in(4)) self.purge();
  if (mode == Mode::broadcast && random.one_in(2)) self.remove_subscription("a");
  if (random.one_in(3)) self.close();
}

void choose_sizes(Plan& plan, RandomGenerator& random) {
  plan.drop_oldest = plan.mode != Mode::dispatched && random.one_in(5);
  plan.routing = random.pick({Routing::demand, Routing::broadcast, Routing::partition});
  plan.capacity = random.pick({1U, 1U, 2U, 3U, 3U, 7U, 7U});
  plan.max_attempts = random.pick({1U, 2U, 5U});
  plan.dedup_window = random.pick({1U, 2U, 3U});
  plan.first_sequence = random.pick<u64>({0, 0, (u64{1} << 32) - 2, (u64{1} << 40) - 2});
  plan.spare_units = random.pick({0U, 4U, 30U, 80U});
  plan.buffer_units = random.pick({1U, 2U, 16U, 30U, 60U});
  plan.block_entries = random.pick({1U, 2U, 4U});
  plan.inbox_slots = random.pick({1U, 2U, 4U});
}

template <Mode kMode>
void write_random_plan(Plan& plan, u32 variant) {
  RandomGenerator random{variant};
  plan.mode = kMode;
  choose_sizes(plan, random);
  const auto randomize_start = [&](ProcessSpec& spec) {
    const auto earlier = static_cast<u32>(plan.processes.size() - 1);
    if (random.one_in(4)) spec.attach_late();
    if (earlier != 0 && random.one_in(5)) spec.start_after(random.next_below(earlier));
  };
  const u32 max_count = kMode == Mode::dispatched ? 2 : 3;
  for (u32 left = 1 + random.next_below(max_count); left != 0; --left) {
    randomize_start(plan.add_producer(
        [seed = random.next()](Producer& out) { produce(out, RandomGenerator{seed}); }));
  }
  if (plan.capacity >= 3 && !plan.processes[0].follows && random.one_in(2))
    plan.processes[0].run_in_setup();
  for (u32 left = 1 + random.next_below(3); left != 0; --left) {
    ConsumerOptions options{.max_demand = random.pick({1U, 1U, 2U, 4U}),
                            .manual = random.one_in(5)};
    if (kMode == Mode::broadcast) options.name = random.pick({"", "", "a", "a", "b"});
    if (plan.is_partitioned()) options.partition = random.next_below(kPartitions);
    randomize_start(plan.add_consumer(
        [seed = random.next()](Consumer& in) { consume(in, RandomGenerator{seed}); }, options));
  }
  for (u32 left = kMode == Mode::dispatched ? 1 + random.next_below(2) : 0; left != 0; --left) {
    randomize_start(plan.add_dispatcher([rounds = random.pick({-1, -1, 2, 4})](Dispatcher& self) {
      self.run(rounds);
      self.schedule_detach();
    }));
  }
  if (plan.processes.size() < 7 && random.one_in(3)) {
    randomize_start(plan.add_admin(
        [seed = random.next()](Actor& self) { administer(self, RandomGenerator{seed}, kMode); }));
  }
}

}  // namespace

const std::vector<Scenario> kRandomScenarios{
    {"random-shared", kSeedCount, write_random_plan<Mode::shared>},
    {"random-broadcast", kSeedCount, write_random_plan<Mode::broadcast>},
    {"random-dispatched", kSeedCount, write_random_plan<Mode::dispatched>},
};

}  // namespace weir::model_checker
