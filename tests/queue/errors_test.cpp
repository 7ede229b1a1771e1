#include <filesystem>
#include <system_error>

#include "queue/helpers.hpp"

namespace weir::test {
namespace {

/// The exception that `action` throws, which must have type `E`.
template <class E>
E catch_error(const std::function<void()>& action) {
  try {
    action();
  } catch (const E& error) {
    return error;
  }
  throw std::runtime_error("no exception was thrown");
}

TEST(Errors, PushBatchThrowsWithTheAdmittedCountWhenDeadLettersExhaustMemory) {
  const Queue queue = create_queue({.memory = kMiB, .max_attempts = 1});
  Producer out{queue};
  Consumer in{queue};
  const std::string large = make_payload(kMiB / 4);
  const auto make_dead_letters = [&] {
    while (out.try_push(large) == Outcome::ok) pop_message(in).nack();
  };
  ASSERT_TRUE(throws_error(make_dead_letters, no_space, {"dead letter"}));

  const std::vector<std::string_view> items{"a", large, "b"};
  for (const Timeout timeout : {Timeout{0s}, Timeout{kTestTimeout}}) {
    const auto error =
        catch_error<PartialBatchError>([&] { (void)out.push_batch(items, {.timeout = timeout}); });
    EXPECT_EQ(error.count(), 1U);
    EXPECT_TRUE(throws_error([&] { throw auto(error); }, no_space, {"dead letter", "262144"}));
    EXPECT_EQ(drain(in), Strings{"a"});
  }
}

TEST(Errors, PushBatchThrowsPartialBatchErrorOnlyAfterItsFirstItem) {
  const Queue queue = create_queue({.first_sequence = limits::kSequence - 2});
  Producer out{queue};
  const std::vector<std::string_view> items{"a", "b", "c"};
  const auto push_batch = [&] { (void)out.push_batch(items); };
  const auto error = catch_error<PartialBatchError>(push_batch);
  EXPECT_EQ(error.count(), 2U);
  EXPECT_EQ(error.code(), limit_exceeded);
  try {
    push_batch();
    ADD_FAILURE() << "no exception was thrown";
  } catch (const Error& first_item_error) {
    EXPECT_EQ(dynamic_cast<const PartialBatchError*>(&first_item_error), nullptr);
  }
  EXPECT_EQ(drain(queue), (Strings{"a", "b"}));
}

TEST(Errors, TryPushThrowsLikePushWhenDeadLettersReachMaxHeld) {
  const Queue queue =
      create_queue({.capacity = 1, .max_attempts = 1, .max_peers = 2, .max_held = 40});
  Producer out{queue};
  Consumer in{queue};
  const auto make_dead_letters = [&] {
    while (out.push("x") == Outcome::ok) pop_message(in).nack();
  };
  ASSERT_TRUE(throws_error(make_dead_letters, limit_exceeded, {"max_held", "40"}));

  // A large item checks for a free slot before its copy, and a small one after.
  for (const std::string& item : {make_payload(1), make_payload(kLargeItem)}) {
    EXPECT_ERROR(out.push(item, {.timeout = kTestTimeout}), limit_exceeded, "max_held", "40");
    EXPECT_ERROR(out.try_push(item), limit_exceeded, "max_held", "40");
  }
  queue.purge_dead_letters();
  EXPECT_EQ(out.try_push("y"), Outcome::full);
  EXPECT_EQ(drain(in), Strings{"x"});
}

TEST(Errors, SystemErrorIsSetOnlyForAFailedSystemCall) {
  EXPECT_FALSE(catch_error<Error>([] { create_queue({.capacity = 0}); }).system_error());
  std::filesystem::remove(get_temp_directory());
  const auto error = catch_error<Error>([] { create_queue(); });
  EXPECT_EQ(error.system_error(), std::errc::no_such_file_or_directory);
  EXPECT_TRUE(throws_error([&] { throw auto(error); }, not_found, {get_temp_directory()}));
}

}  // namespace
}  // namespace weir::test
