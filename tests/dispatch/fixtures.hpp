#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <weir/weir.hpp>

#include "support/wait.hpp"

namespace weir::test {

using Payloads = std::vector<std::string>;

/// Matches a callable that throws an `E` with `code` and a message that contains every substring.
template <class E = Error>
auto throws_error(ErrorCode code, const auto&... substrings) {
  const auto get_code = [](const Error& error) { return to_string(error.code()); };
  return testing::Throws<E>(
      testing::AllOf(testing::ResultOf(get_code, to_string(code)),
                     testing::Property("what", &Error::what, testing::HasSubstr(substrings))...));
}

inline Queue create_dispatched_queue(std::size_t capacity = 1024, std::string_view name = "q") {
  return Queue::create(name, {.capacity = capacity, .memory = 4 << 20, .mode = Mode::dispatched});
}

inline Queue create_queue_without_backoff(std::string_view name = "q") {
  return Queue::create(
      name, {.memory = 4 << 20, .mode = Mode::dispatched, .backoff = std::chrono::seconds{0}});
}

struct DispatchedQueueTest : testing::Test {
  const Queue queue = create_dispatched_queue();
};

/// Parses each key as an integer, and takes it modulo `partition_count`.
inline policy::Partition make_numeric_partition(std::size_t partition_count) {
  return policy::Partition{partition_count, [partition_count](std::string_view key) {
                             return std::stoul(std::string{key}) % partition_count;
                           }};
}

inline std::shared_ptr<policy::Policy> make_policy(std::string_view name,
                                                   std::size_t partition_count = 1) {
  if (name == "demand") return std::make_shared<policy::Demand>();
  if (name == "broadcast") return std::make_shared<policy::Broadcast>();
  if (name == "partition")
    return std::make_shared<policy::Partition>(make_numeric_partition(partition_count));
  return std::make_shared<policy::Scoped>();
}

/// Pushes each payload, with `label` as both key and type.
inline void push_all(const Queue& queue, const Payloads& payloads, std::string_view label = "") {
  Producer out{queue};
  for (const std::string& text : payloads) {
    ASSERT_EQ(out.try_push(text, {.key = label, .type = label}), Outcome::ok) << text;
  }
}

/// Pushes each payload, with its first character as the key.
inline void push_keyed(const Queue& queue, const Payloads& payloads) {
  Producer out{queue};
  for (const std::string& text : payloads) {
    ASSERT_EQ(out.try_push(text, {.key = text.substr(0, 1)}), Outcome::ok) << text;
  }
}

/// Each item as "payload:attempts".
inline Payloads describe_items(const std::vector<ItemInfo>& items) {
  Payloads descriptions;
  for (const ItemInfo& item : items) {
    descriptions.push_back(item.bytes + ":" + std::to_string(item.attempts));
  }
  return descriptions;
}

/// "payload:attempt".
inline std::string describe_message(const Message& message) {
  return std::string{message.text()} + ":" + std::to_string(message.attempt());
}

/// Throws if no item arrives within `kTestTimeout`.
inline Message pop_message(Consumer& in) {
  return *in.pop({.timeout = kTestTimeout});
}

/// Pops and acks `count` messages, and returns their descriptions.
inline Payloads ack_messages(Consumer& in, std::size_t count) {
  Payloads descriptions;
  while (descriptions.size() < count) {
    Message message = pop_message(in);
    descriptions.push_back(describe_message(message));
    message.ack();
  }
  return descriptions;
}

/// Pops and acks until `try_pop` fails, and returns the payloads.
inline Payloads drain_consumer(Consumer& in) {
  Payloads payloads;
  while (Result<Message> message = in.try_pop()) {
    payloads.emplace_back(message->text());
    message->ack();
  }
  return payloads;
}

inline Consumer attach_and_ask(const Queue& queue, std::size_t count,
                               ConsumerOptions options = {}) {
  options.manual = true;
  Consumer in{queue, options};
  if (count > 0) in.ask(count);
  return in;
}

}  // namespace weir::test
