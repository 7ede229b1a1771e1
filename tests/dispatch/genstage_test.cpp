// genstage_traces.jsonl holds deliveries recorded from GenStage 1.3.2 on Elixir 1.14, with
// manual-demand consumers. Each line is a trace. A step's `delivered` lists the items that each
// consumer had received at quiescence. An item's partition is its value modulo `partitions`.

#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "dispatch/fixtures.hpp"

namespace weir::test {
namespace {

void replay_trace(const nlohmann::json& trace, bool restart_each_step) {
  const Queue queue = create_dispatched_queue();
  Producer out{queue};
  std::map<std::string, Consumer> consumers;
  std::optional<Dispatcher> dispatcher;

  for (const nlohmann::json& step : trace.at("steps")) {
    if (!dispatcher || restart_each_step) {
      dispatcher.emplace(queue, make_policy(trace.at("dispatcher").get<std::string>(),
                                            trace.value("partitions", std::size_t{1})));
    }
    const std::string operation = step.at("op");
    const std::string name = step.value("consumer", "");
    if (operation == "subscribe") {
      ConsumerOptions options;
      if (step.contains("partition")) options.partition = step.at("partition").get<std::size_t>();
      consumers.emplace(name, attach_and_ask(queue, 0, options));
    } else if (operation == "ask") {
      consumers.at(name).ask(step.at("n"));
    } else if (operation == "cancel") {
      consumers.erase(name);
    } else {
      for (const int item : step.at("items")) {
        ASSERT_EQ(out.try_push(std::to_string(item), {.key = std::to_string(item)}), Outcome::ok);
      }
    }
    dispatcher->step();

    nlohmann::json delivered = nlohmann::json::object();
    for (auto& [consumer_name, consumer] : consumers) {
      for (const std::string& text : drain_consumer(consumer))
        delivered[consumer_name].push_back(std::stoi(text));
    }
    ASSERT_EQ(delivered.dump(), step.at("delivered").dump()) << trace.at("name") << step;
  }
}

void replay_all_traces(bool restart_each_step) {
  std::ifstream file{WEIR_GENSTAGE_TRACES};
  int trace_count = 0;
  for (std::string line; std::getline(file, line); ++trace_count) {
    replay_trace(nlohmann::json::parse(line), restart_each_step);
    Queue::remove("q");
  }
  EXPECT_EQ(trace_count, 176);
}

TEST(GenStage, DeliveriesMatchEveryTrace) {
  replay_all_traces(false);
}

TEST(GenStage, DeliveriesMatchEveryTraceWithARestartAtEachStep) {
  replay_all_traces(true);
}

// Cases in which GenStage stalls or loses items. The traces exclude them.
using GenStageDeviation = DispatchedQueueTest;

TEST_F(GenStageDeviation, CancelledDemandDoesNotOffsetLaterDemand) {
  Dispatcher dispatcher{queue, policy::Demand{}};
  {
    const Consumer detaching = attach_and_ask(queue, 10);
    dispatcher.step();
  }
  push_all(queue, {"1", "2", "3"});
  dispatcher.step();
  Consumer in = attach_and_ask(queue, 2);
  EXPECT_EQ(dispatcher.step(), 2U);
  EXPECT_EQ(drain_consumer(in), (Payloads{"1", "2"}));
}

TEST_F(GenStageDeviation, LateBroadcastSubscriberGetsTheBacklogWhenItAsks) {
  Dispatcher dispatcher{queue, policy::Broadcast{}};
  Consumer first = attach_and_ask(queue, 1);
  push_all(queue, {"1", "2", "3"});
  dispatcher.step();
  Consumer late_subscriber = attach_and_ask(queue, 0);
  first.ask(5);
  dispatcher.step();
  late_subscriber.ask(5);
  dispatcher.step();
  EXPECT_EQ(drain_consumer(first), (Payloads{"1", "2", "3"}));
  EXPECT_EQ(drain_consumer(late_subscriber), (Payloads{"2", "3"}));
}

TEST_F(GenStageDeviation, PartitionCannotConsumeTheDemandOfAnother) {
  Dispatcher dispatcher{queue, make_numeric_partition(2)};
  Consumer idle = attach_and_ask(queue, 0, {.partition = 0});
  Consumer requesting = attach_and_ask(queue, 2, {.partition = 1});
  push_all(queue, {"a", "b", "c"}, "0");
  dispatcher.step();
  push_all(queue, {"x", "y", "z"}, "1");
  dispatcher.step();
  EXPECT_EQ(drain_consumer(idle), Payloads{});
  EXPECT_EQ(drain_consumer(requesting), (Payloads{"x", "y"}));
}

TEST_F(GenStageDeviation, CancellingAPartitionKeepsItsItems) {
  Dispatcher dispatcher{queue, make_numeric_partition(2)};
  push_all(queue, {"a", "b", "c"}, "1");
  {
    const Consumer detaching = attach_and_ask(queue, 2, {.partition = 1});
    EXPECT_EQ(dispatcher.step(), 2U);
  }
  dispatcher.step();
  Consumer in = attach_and_ask(queue, 9, {.partition = 1});
  dispatcher.step();
  EXPECT_EQ(drain_consumer(in), (Payloads{"a", "b", "c"}));
}

TEST_F(GenStageDeviation, SecondConsumerOfAPartitionIsAStandby) {
  Dispatcher dispatcher{queue, make_numeric_partition(1)};
  std::optional<Consumer> active = attach_and_ask(queue, 1, {.partition = 0});
  Consumer standby = attach_and_ask(queue, 9, {.partition = 0});
  push_all(queue, {"a", "b"}, "0");
  dispatcher.step();
  EXPECT_EQ(drain_consumer(*active), Payloads{"a"});
  EXPECT_EQ(drain_consumer(standby), Payloads{});
  active.reset();
  dispatcher.step();
  EXPECT_EQ(drain_consumer(standby), Payloads{"b"});
}

TEST(GenStageOverflow, FullQueueRejectsItemsInsteadOfDroppingThem) {
  const Queue queue = create_dispatched_queue(2);
  Dispatcher dispatcher{queue, policy::Demand{}};
  push_all(queue, {"1", "2"});
  dispatcher.step();
  Producer out{queue};
  EXPECT_EQ(out.try_push("3"), Outcome::full);
  Consumer in = attach_and_ask(queue, 1);
  dispatcher.step();
  EXPECT_EQ(out.try_push("3"), Outcome::ok);
  EXPECT_EQ(out.try_push("4"), Outcome::full);
  in.ask(9);
  dispatcher.step();
  EXPECT_EQ(drain_consumer(in), (Payloads{"1", "2", "3"}));
}

TEST_F(GenStageDeviation, TieIsBrokenByLongestWait) {
  Dispatcher dispatcher{queue, policy::Demand{}};
  Consumer late = attach_and_ask(queue, 0);
  Consumer early = attach_and_ask(queue, 1);
  dispatcher.step();
  late.ask(1);
  push_all(queue, {"1", "2"});
  dispatcher.step();
  EXPECT_EQ(drain_consumer(early), Payloads{"1"});
  EXPECT_EQ(drain_consumer(late), Payloads{"2"});
}

}  // namespace
}  // namespace weir::test
