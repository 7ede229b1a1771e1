#include "queue/helpers.hpp"

#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <format>
#include <optional>
#include <ranges>
#include <stdexcept>

#include "base/error.hpp"

namespace weir::test {

Queue create_queue(const QueueOptions& options, const Strings& items) {
  Queue queue = Queue::create("q", options);
  if (!items.empty()) push_all(queue, items);
  return queue;
}

Queue ModeTest::create_queue(QueueOptions options, const Strings& items) {
  options.mode = GetParam();
  return test::create_queue(options, items);
}

void push_all(const Queue& queue, const Strings& items) {
  Producer out{queue};
  for (const std::string& item : items) {
    const Outcome outcome = out.try_push(item);
    if (outcome != Outcome::ok)
      throw std::runtime_error(std::format("try_push returned {}", to_string(outcome)));
  }
}

Message pop_message(Consumer& in) {
  return *in.pop({.timeout = kTestTimeout});
}

Child fork_parked_producer(const Queue& queue, const std::string& item, Outcome expected,
                           const PushOptions& options) {
  Child child = Child::fork([&] { EXPECT_EQ(Producer{queue}.push(item, options), expected); });
  wait_until_blocked(queue, child);
  return child;
}

Child fork_holder(const Queue& queue, std::size_t count, const ConsumerOptions& options) {
  return fork_until_ready([&](const auto& notify_ready) {
    Consumer in{queue, options};
    std::vector<Message> held;
    while (held.size() < count) held.push_back(pop_message(in));
    notify_ready();
  });
}

Child fork_blocked_consumer(const Queue& queue, const std::string& expected,
                            const ConsumerOptions& options) {
  Child child =
      Child::fork([&] { EXPECT_EQ(ack_result(Consumer{queue, options}.pop()), expected); });
  wait_until_blocked(queue, child);
  return child;
}

std::vector<Child> fork_children(std::size_t count, const std::function<void()>& body) {
  std::vector<Child> children;
  while (children.size() < count) children.push_back(Child::fork(body));
  return children;
}

Child fork_until_ready(const std::function<void(const std::function<void()>&)>& body) {
  const Counter ready_count;
  Child child = Child::fork([&] {
    body([&] {
      if (testing::Test::HasFailure()) throw std::runtime_error("an expectation failed");
      ++*ready_count;
      sleep_until_killed();
    });
  });
  wait_or_throw("the child is ready", [&] { return *ready_count > 0 || !child.running(); });
  if (*ready_count == 0) throw std::runtime_error("the child exited before it was ready");
  return child;
}

void wait_or_throw(const char* condition, const std::function<bool()>& predicate) {
  if (!wait_until(predicate))
    throw std::runtime_error(std::format("timed out waiting until {}", condition));
}

void wait_until_blocked(const Queue& queue, const Child& child) {
  const auto has_child = [&](const auto& peers) {
    return std::ranges::any_of(
        peers, [&](const PeerInfo& peer) { return peer.pid == child.pid() && peer.asleep; });
  };
  wait_or_throw("the child blocks on the queue", [&] {
    const QueueInfo info = queue.info();
    return (has_child(info.parked) || has_child(info.consumers) || has_child(info.producers)) &&
           is_blocked_in_futex(child.pid());
  });
}

void filter_system_calls(std::initializer_list<unsigned> system_calls, unsigned action,
                         unsigned default_action) {
  std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const unsigned call : system_calls) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, action));
  }
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, default_action));
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    base::throw_system_error("cannot install a seccomp filter");
  }
}

void set_descriptor_limit(std::size_t count) {
  rlimit limit{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
  limit.rlim_cur = count;
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

void switch_to_nobody() {
  if (setgroups(0, nullptr) != 0 || setgid(kNobody) != 0 || setuid(kNobody) != 0)
    base::throw_system_error(std::format("cannot switch to user {}", kNobody));
}

Child fork_failing_consumer(const Queue& queue, std::size_t count, const ConsumerOptions& options) {
  return fork_until_ready([&](const auto& notify_ready) {
    Consumer in{queue, options};
    for (std::size_t index = 0; index < count; ++index) pop_message(in).nack();
    notify_ready();
  });
}

std::string ack_result(Result<Message> result) {
  if (!result) return std::format("<{}>", to_string(result.outcome()));
  std::string text{result->text()};
  result->ack();
  return text;
}

Strings drain(Consumer& in) {
  Strings items;
  while (Result<Message> result = in.try_pop()) items.push_back(ack_result(std::move(result)));
  return items;
}

Strings drain(const Queue& queue) {
  Consumer in{queue};
  return drain(in);
}

std::string ack_attempt(Result<Message> result) {
  const std::string suffix = result ? std::format("#{}", result->attempt()) : "";
  return ack_result(std::move(result)) + suffix;
}

Strings drain_attempts(Consumer& in) {
  Strings items;
  while (Result<Message> result = in.try_pop()) items.push_back(ack_attempt(std::move(result)));
  return items;
}

Strings drain_attempts(const Queue& queue) {
  Consumer in{queue};
  return drain_attempts(in);
}

Strings drain_deliveries(const Queue& queue, const std::string& subscription) {
  Consumer in{queue, {.name = subscription}};
  std::optional<Dispatcher> dispatcher;
  if (queue.options().mode == Mode::dispatched) dispatcher.emplace(queue, policy::Demand{});
  Strings delivered;
  for (;;) {
    Result<Message> item = in.try_pop();
    if (!item && dispatcher && dispatcher->step() != 0) continue;
    if (!item) return delivered;
    delivered.push_back(std::format("{}/{}/{}/{}/{}/{}", item->sequence(), item->attempt(),
                                    item->id(), item->key(), item->type(), item->text()));
    item->ack();
  }
}

Strings consume_items(Consumer& in, std::size_t count) {
  Strings items;
  while (items.size() < count) items.push_back(ack_result(pop_message(in)));
  return items;
}

Strings get_payloads(const Batch& batch) {
  Strings items;
  for (const Message& message : batch) items.emplace_back(message.text());
  return items;
}

Strings get_payloads(const std::vector<ItemInfo>& items) {
  return items | std::views::transform(&ItemInfo::bytes) | std::ranges::to<Strings>();
}

Strings peek_waiting(const Queue& queue) {
  return get_payloads(queue.info().items);
}

Strings peek_parked(const Queue& queue) {
  Strings items;
  for (const ParkedInfo& entry : queue.info().parked) items.push_back(entry.item.bytes);
  return items;
}

SubscriptionInfo get_subscription(const Queue& queue, const std::string& name) {
  for (const SubscriptionInfo& subscription : queue.info().subscriptions) {
    if (subscription.name == name) return subscription;
  }
  throw std::runtime_error(std::format("no subscription is called {:?}", name));
}

std::size_t count_free_slots(const Queue& queue) {
  const Result<std::size_t> count = Producer{queue}.wait_for_room({.timeout = 0s});
  return count.outcome() == Outcome::timed_out ? 0 : *count;
}

bool is_readable(int fd, std::chrono::milliseconds timeout) {
  pollfd entry = base::make_read_poll(fd);
  return poll(&entry, 1, static_cast<int>(timeout.count())) == 1;
}

testing::AssertionResult throws_error(const std::function<void()>& action, ErrorCode code,
                                      const Strings& terms) try {
  action();
  return testing::AssertionFailure() << "no weir::Error was thrown";
} catch (const Error& error) {
  const std::string_view message = error.what();
  const std::size_t cause_offset = message.starts_with("queue '") ? message.find("': ") + 1 : 0;
  const auto is_named = [&](const std::string& term) {
    return message.substr(term.starts_with('\'') ? 0 : cause_offset).contains(term);
  };
  if (error.code() == code && !terms.empty() && std::ranges::all_of(terms, is_named))
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << std::format("expected {} with {}, got {}: {}", to_string(code), terms,
                        to_string(error.code()), message);
}

Strings make_numbers(std::size_t count) {
  Strings items;
  while (items.size() < count) items.push_back(std::to_string(items.size()));
  return items;
}

std::string make_payload(std::size_t size, std::size_t seed) {
  std::string bytes(size, '\0');
  char* const data = bytes.data();
  for (std::size_t offset = 0; offset < size; offset += sizeof(std::uint64_t)) {
    const std::uint64_t word = (offset + 1) * 0x9e3779b97f4a7c15 + seed * 0xc2b2ae3d27d4eb4f;
    std::memcpy(data + offset, &word, std::min(sizeof word, size - offset));
  }
  return bytes;
}

std::string get_temp_path(std::string_view name) {
  return std::format("{}/{}", get_temp_directory(), name);
}

std::int64_t count_voluntary_switches(const std::string& task_directory) {
  const std::string status = read_file(task_directory + "/status");
  constexpr std::string_view kField = "\nvoluntary_ctxt_switches:";
  return std::stoll(status.substr(status.find(kField) + kField.size()));
}

std::size_t count_directory_entries(const std::string& directory) {
  using Entries = std::filesystem::directory_iterator;
  return static_cast<std::size_t>(std::distance(Entries(directory), Entries()));
}

}  // namespace weir::test
