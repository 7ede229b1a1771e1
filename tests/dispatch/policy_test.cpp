// Unit tests of the built-in policies, without a queue.

#include <map>
#include <string>

#include "dispatch/fake_dispatcher.hpp"
#include "dispatch/fixtures.hpp"

namespace weir::test {
namespace {

using policy::Broadcast, policy::Demand, policy::Partition, policy::Scoped;

std::size_t parse_first_digit(std::string_view key) {
  return static_cast<std::size_t>(key.front() - '0');
}

TEST(DemandPolicy, ConsumerWithMostDemandGetsAWholeBatch) {
  FakeDispatcher<Demand> dispatcher;
  dispatcher.subscribe({.id = 0}, 2);
  dispatcher.subscribe({.id = 1}, 3);
  dispatcher.push(6);
  EXPECT_EQ(dispatcher.run_round(), (Routes{{0, {3, 4}}, {1, {0, 1, 2}}}));
}

TEST(DemandPolicy, TieIsBrokenByLongestWait) {
  FakeDispatcher<Demand> dispatcher;
  for (const policy::ConsumerId id : {0U, 1U, 2U}) dispatcher.subscribe({.id = id});
  dispatcher.ask(2, 1);
  dispatcher.ask(0, 2);
  dispatcher.ask(1, 2);
  dispatcher.ask(2, 1);
  dispatcher.push(6);
  EXPECT_EQ(dispatcher.run_round(), (Routes{{2, {0, 1}}, {0, {2, 3}}, {1, {4, 5}}}));
}

TEST(DemandPolicy, ReturnedItemsPrecedeTheBacklog) {
  FakeDispatcher<Demand> dispatcher;
  dispatcher.subscribe({.id = 0}, 2);
  dispatcher.push(4);
  dispatcher.run_round();
  dispatcher.cancel(0);
  dispatcher.subscribe({.id = 0}, 9);
  dispatcher.requeue({0, 1});
  dispatcher.push(1);
  EXPECT_EQ(dispatcher.run_round(), (Routes{{0, {0, 1, 2, 3, 4}}}));
}

TEST(BroadcastPolicy, SubscriberWithoutDemandBlocksOnlyAtMatchingItems) {
  FakeDispatcher<Broadcast> dispatcher;
  dispatcher.subscribe({.id = 0}, 9);
  dispatcher.subscribe({.id = 1, .type = "b"});
  dispatcher.push(2, "a");
  dispatcher.push(1, "b");
  dispatcher.push(1, "a");
  EXPECT_EQ(dispatcher.run_round(), (Routes{{0, {0, 1}}}));
  dispatcher.ask(1, 1);
  EXPECT_EQ(dispatcher.run_round(), (Routes{{0, {2, 3}}, {1, {2}}}));
}

TEST(BroadcastPolicy, FilterSelectsRecipientsAndUnmatchedItemsAreDiscarded) {
  FakeDispatcher dispatcher{
      Broadcast{[](const policy::Subscriber& subscriber, const policy::Item& item) {
        return item.sequence % std::stoul(subscriber.name) == 0;
      }}};
  dispatcher.subscribe({.id = 0, .name = "2"}, 9);
  dispatcher.subscribe({.id = 1, .name = "3"}, 9);
  dispatcher.push(5);
  EXPECT_EQ(dispatcher.run_round(), (Routes{{0, {0, 2, 4}}, {1, {0, 3}}, {kDiscarded, {1}}}));
}

TEST(BroadcastPolicy, ReturnedCopyIsDiscardedOnlyIfAnotherSubscriberReceivedIt) {
  FakeDispatcher<Broadcast> dispatcher;
  dispatcher.subscribe({.id = 0}, 9);
  dispatcher.push(2);
  dispatcher.run_round();
  dispatcher.subscribe({.id = 1}, 9);
  dispatcher.push(1);
  dispatcher.run_round();
  dispatcher.cancel(0);
  dispatcher.requeue({0, 1, 2}, "", true);
  EXPECT_EQ(dispatcher.run_round(), (Routes{{1, {0, 1}}, {kDiscarded, {2}}}));
}

TEST(BroadcastPolicy, OneCopyIsKeptWhenAllSubscribersDetachInOneRound) {
  FakeDispatcher<Broadcast> dispatcher;
  dispatcher.subscribe({.id = 0}, 9);
  dispatcher.subscribe({.id = 1}, 9);
  dispatcher.push(2);
  dispatcher.run_round();
  dispatcher.cancel(0);
  dispatcher.cancel(1);
  dispatcher.requeue({0, 0, 1, 1}, "", true);
  EXPECT_EQ(dispatcher.run_round(), Routes{});
  dispatcher.subscribe({.id = 0}, 9);
  EXPECT_EQ(dispatcher.run_round(), (Routes{{0, {0, 1}}, {kDiscarded, {0, 1}}}));
}

TEST(BroadcastPolicy, ReceivingAReturnedItemDoesNotSetServedSince) {
  FakeDispatcher<Broadcast> dispatcher;
  dispatcher.subscribe({.id = 0, .served_since = 6}, 9);
  dispatcher.subscribe({.id = 1}, 9);
  dispatcher.requeue({5});
  EXPECT_EQ(dispatcher.run_round(), (Routes{{0, {5}}, {1, {5}}}));
  dispatcher.cancel(0);
  dispatcher.requeue({6}, "", true);
  EXPECT_EQ(dispatcher.run_round(), (Routes{{1, {6}}}));
}

TEST(BroadcastPolicy, ReturnedItemWaitsForAMatchingSubscriber) {
  FakeDispatcher<Broadcast> dispatcher;
  dispatcher.subscribe({.id = 0, .type = "a"}, 9);
  dispatcher.subscribe({.id = 1, .type = "b"}, 9);
  dispatcher.push(1, "a");
  dispatcher.run_round();
  dispatcher.cancel(0);
  dispatcher.requeue({0}, "a");
  dispatcher.push(1, "b");
  EXPECT_EQ(dispatcher.run_round(), (Routes{{1, {1}}}));
  dispatcher.subscribe({.id = 0, .type = "a"}, 9);
  EXPECT_EQ(dispatcher.run_round(), (Routes{{0, {0}}}));
}

TEST(PartitionPolicy, DefaultHashIsXxh3) {
  // XXH3 of the empty string is 0x2D06800538D394C2, and of "abc" 0x78AF5F94892F3950.
  EXPECT_EQ(Partition::compute_index("", 1000), 0x2D06800538D394C2U % 1000);
  EXPECT_EQ(Partition::compute_index("abc", 1000), 0x78AF5F94892F3950U % 1000);

  FakeDispatcher dispatcher{Partition{1000}};
  dispatcher.subscribe({.id = 0, .partition = Partition::compute_index("abc", 1000)}, 9);
  dispatcher.push(1, "");
  dispatcher.push(1, "abc");
  EXPECT_EQ(dispatcher.run_round(), (Routes{{0, {1}}}));
}

TEST(PartitionPolicy, StandbysTakeOverInSubscriptionOrder) {
  FakeDispatcher dispatcher{Partition{1}};
  for (const auto id : {3U, 2U, 1U, 0U}) dispatcher.subscribe({.id = id, .partition = 0}, 2);
  dispatcher.push(3);
  EXPECT_EQ(dispatcher.run_round(), (Routes{{3, {0, 1}}}));
  dispatcher.cancel(2);
  dispatcher.cancel(3);
  dispatcher.requeue({1});
  EXPECT_EQ(dispatcher.run_round(), (Routes{{1, {1, 2}}}));
}

TEST(PartitionPolicy, ActiveConsumerOfThePreviousDispatcherStaysActive) {
  FakeDispatcher dispatcher{Partition{1}};
  dispatcher.subscribe({.id = 0, .partition = 0}, 9);
  dispatcher.subscribe({.id = 1, .partition = 0, .served = true}, 9);
  dispatcher.push(1);
  EXPECT_EQ(dispatcher.run_round(), (Routes{{1, {0}}}));
}

TEST(PartitionPolicy, OutOfRangeValuesAreReported) {
  EXPECT_THAT([] { return Partition{0}; }, throws_error(ErrorCode::invalid_argument, "count is 0"));
  EXPECT_THAT([] { return Partition{limits::kPartitions + 1}; },
              throws_error(ErrorCode::invalid_argument, "count is 1048577"));

  FakeDispatcher dispatcher{Partition{2, parse_first_digit}};
  EXPECT_THAT([&] { dispatcher.subscribe({.id = 0}); },
              throws_error<policy::Refusal>(ErrorCode::refused, "partition is not set"));
  EXPECT_THAT(([&] { dispatcher.subscribe({.id = 0, .partition = 2}); }),
              throws_error<policy::Refusal>(ErrorCode::refused, "partition is 2", "0 to 1"));
  dispatcher.push(1, "2");
  EXPECT_THAT([&] { dispatcher.run_round(); },
              throws_error(ErrorCode::policy_failed, "returned 2 for item 0"));
}

TEST(ScopedPolicy, ItemGoesToTheConsumerOfItsTypeWithMostDemand) {
  const Routes expected{{0, {0, 1, 3}}, {1, {2}}};
  for (const bool items_first : {false, true}) {
    FakeDispatcher<Scoped> dispatcher;
    dispatcher.push(5, "a");
    if (items_first) dispatcher.run_round();
    dispatcher.subscribe({.id = 0, .type = "a"}, 3);
    dispatcher.subscribe({.id = 1, .type = "a"}, 1);
    dispatcher.subscribe({.id = 2, .type = "b"}, 9);
    dispatcher.subscribe({.id = 3}, 9);
    EXPECT_EQ(dispatcher.run_round(), expected);
  }
}

TEST(ScopedPolicy, ObserverReportsAddedAndRemovedTypes) {
  using Loads = std::map<std::string, std::vector<std::size_t>>;
  Loads observed;
  FakeDispatcher dispatcher{Scoped{[&](std::string_view type, const Scoped::Load& load) {
    observed[std::string{type}] = {load.consumers, load.demand, load.waiting};
  }}};
  dispatcher.subscribe({.id = 0, .type = "a"}, 5);
  dispatcher.push(2, "b");
  dispatcher.push(1, "a");
  EXPECT_EQ(dispatcher.run_round(), (Routes{{0, {2}}}));
  EXPECT_EQ(std::exchange(observed, {}), (Loads{{"a", {1, 4, 0}}, {"b", {0, 0, 2}}}));
  EXPECT_EQ(dispatcher.get_policy().load("a").demand, 4U);

  dispatcher.cancel(0);
  dispatcher.run_round();
  EXPECT_EQ(std::exchange(observed, {}), (Loads{{"a", {0, 0, 0}}}));

  dispatcher.subscribe({.id = 0, .type = "c"}, 5);
  dispatcher.subscribe({.id = 1, .type = "b"}, 5);
  dispatcher.push(1, "a");
  dispatcher.push(1, "c");
  EXPECT_EQ(dispatcher.run_round(), (Routes{{0, {4}}, {1, {0, 1}}}));
  EXPECT_EQ(dispatcher.get_policy().load("a").waiting, 1U);
}

}  // namespace
}  // namespace weir::test
