#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "support/child.hpp"
#include "support/shared.hpp"
#include "support/temp_directory.hpp"
#include "support/wait.hpp"
#include "weir/weir.hpp"

namespace weir::test {

using namespace std::chrono_literals;
using enum ErrorCode;
using Clock = std::chrono::steady_clock;
using Strings = std::vector<std::string>;

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;
inline constexpr uid_t kNobody = 65534;

/// Consumers with these options share their items, in a broadcast queue too.
inline const ConsumerOptions kWorker{.name = "workers"};

/// A suite that runs once for each of its modes.
class ModeTest : public testing::TestWithParam<Mode> {
 protected:
  /// As the free function, in the test's mode.
  static Queue create_queue(QueueOptions options = {}, const Strings& items = {});
};
#define INSTANTIATE_MODES(suite, ...)                             \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(__VA_ARGS__), \
                           [](const auto& mode) { return std::string{to_string(mode.param)}; })

// Set-up functions. Each throws if it cannot establish its state.

/// Creates the queue "q" and pushes `items`.
Queue create_queue(const QueueOptions& options = {}, const Strings& items = {});
void push_all(const Queue& queue, const Strings& items);
/// Waits for a message.
Message pop_message(Consumer& in);
/// Returns once the child's push of `item` is parked. The push must return `expected`.
Child fork_parked_producer(const Queue& queue, const std::string& item,
                           Outcome expected = Outcome::ok, const PushOptions& options = {});
/// Returns once the child has popped `count` messages, which it never settles.
Child fork_holder(const Queue& queue, std::size_t count, const ConsumerOptions& options = {});
/// Returns once the child is blocked in `pop`. `ack_result` of that pop must equal `expected`.
Child fork_blocked_consumer(const Queue& queue, const std::string& expected,
                            const ConsumerOptions& options = {});
std::vector<Child> fork_children(std::size_t count, const std::function<void()>& body);
/// Runs `body` in a child, and returns once it calls `notify_ready`, which blocks until killed.
Child fork_until_ready(const std::function<void(const std::function<void()>& notify_ready)>& body);
void wait_or_throw(const char* condition, const std::function<bool()>& predicate);
void wait_until_blocked(const Queue& queue, const Child& child);
/// Installs a seccomp filter on this thread.
void filter_system_calls(std::initializer_list<unsigned> system_calls, unsigned action,
                         unsigned default_action);
void set_descriptor_limit(std::size_t count);
/// Drops root's privileges, for the user and group `kNobody`.
void switch_to_nobody();
/// Returns once the child has popped `count` messages and nacked each.
Child fork_failing_consumer(const Queue& queue, std::size_t count, const ConsumerOptions& options);

// Functions for assertions.

/// Acks the message and returns its payload, or returns the outcome, such as "<empty>".
std::string ack_result(Result<Message> result);
/// Pops and acks until `try_pop` fails.
Strings drain(Consumer& in);
Strings drain(const Queue& queue);
/// As `ack_result`, but returns "payload#attempt".
std::string ack_attempt(Result<Message> result);
/// As `drain`, but returns each item as "payload#attempt".
Strings drain_attempts(Consumer& in);
Strings drain_attempts(const Queue& queue);
/// Drains `subscription` in any mode, and returns each item as
/// "sequence/attempt/id/key/type/payload".
Strings drain_deliveries(const Queue& queue, const std::string& subscription);
/// Waits for `count` items, and acks them.
Strings consume_items(Consumer& in, std::size_t count);
Strings get_payloads(const Batch& batch);
Strings get_payloads(const std::vector<ItemInfo>& items);
Strings peek_waiting(const Queue& queue);
Strings peek_parked(const Queue& queue);
/// Throws if `queue` has no subscription called `name`.
SubscriptionInfo get_subscription(const Queue& queue, const std::string& name);
/// How many items a new producer could push without parking.
std::size_t count_free_slots(const Queue& queue);
bool is_readable(int fd, std::chrono::milliseconds timeout = kTestTimeout);
/// Whether `action` throws an `Error` with `code`, whose message contains each of `terms`. The
/// "queue 'NAME': " prefix is not searched, unless the term is the whole quoted name.
testing::AssertionResult throws_error(const std::function<void()>& action, ErrorCode code,
                                      const Strings& terms);
#define EXPECT_ERROR(expression, code, ...) \
  EXPECT_TRUE(throws_error([&] { (void)(expression); }, code, {__VA_ARGS__}))

/// "0", "1" and so on.
Strings make_numbers(std::size_t count);
/// Bytes that depend on `seed` and on their offset.
std::string make_payload(std::size_t size, std::size_t seed = 0);
std::string get_temp_path(std::string_view name);
/// `task_directory` is a thread's directory in /proc.
std::int64_t count_voluntary_switches(const std::string& task_directory);
std::size_t count_directory_entries(const std::string& directory);

}  // namespace weir::test
