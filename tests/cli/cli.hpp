#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <format>
#include <nlohmann/json.hpp>
#include <ranges>

#include "support/child.hpp"
#include "support/temp_directory.hpp"
#include "support/wait.hpp"
#include "weir/weir.hpp"

namespace weir::test {

using Strings = std::vector<std::string>;
using Json = nlohmann::json;
using testing::HasSubstr;
using testing::Not;

inline Strings make_argv(Strings arguments) {
  arguments.insert(arguments.begin(), WEIR_BIN_DIR "/weir");
  return arguments;
}

inline ProcessResult run_weir(const Strings& arguments, std::string_view input = {}) {
  return run(make_argv(arguments), input);
}

inline Child start_weir(const Strings& arguments) {
  return Child::spawn(make_argv(arguments));
}

/// Runs `weir`, expects status 0 and an empty stderr, and returns its stdout.
inline std::string run_ok(const Strings& arguments, std::string_view input = {}) {
  const ProcessResult result = run_weir(arguments, input);
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_EQ(result.err, "");
  return result.out;
}

/// Creates the queue "q" with `options`, and pushes `items`.
inline void create_queue_with(const Strings& items, const QueueOptions& options = {}) {
  Producer producer{Queue::create("q", options)};
  for (const std::string& item : items) ASSERT_EQ(producer.try_push(item), Outcome::ok);
}

/// Starts bash in the test's directory, with `weir` on its PATH.
inline Child start_shell(const std::string& script) {
  return Child::spawn(
      {"bash", "-c", "PATH=$0:$PATH; cd \"$WEIR_DIR\"; set -o pipefail; " + script, WEIR_BIN_DIR});
}

inline ProcessResult run_shell(const std::string& script) {
  return start_shell(script).finish();
}

/// Starts a command line on a pseudoterminal, whose output is the child's stdout.
inline Child start_on_terminal(const std::string& command) {
  return start_shell("TERM=xterm NO_COLOR= SHELL=/bin/sh exec script -qec \"" + command +
                     "\" /dev/null");
}

/// Expects exit status `status`, and exactly one line on stderr, which contains `text`.
inline void expect_failure(const ProcessResult& result, int status, const std::string& text) {
  EXPECT_EQ(result.status, status) << result.err;
  EXPECT_THAT(result.err, HasSubstr(text));
  EXPECT_EQ(result.err.find('\n'), result.err.size() - 1) << result.err;
}

inline QueueInfo get_info(const std::string& name) {
  return Queue::open(name).info({.items = 1000, .bytes = 1 << 20});
}

inline Strings get_waiting_items(const std::string& name) {
  return {std::from_range, get_info(name).items | std::views::transform(&ItemInfo::bytes)};
}

/// Waits until `field` equals `expected`, or has that size if it is a vector.
template <class T>
[[nodiscard]] bool wait_for_count(const std::string& name, T QueueInfo::* field,
                                  std::size_t expected) {
  const Queue queue = Queue::open(name);
  if constexpr (std::integral<T>) {
    return wait_until([&] { return queue.info().*field == expected; });
  } else {
    return wait_until([&] { return (queue.info().*field).size() == expected; });
  }
}

[[nodiscard]] inline bool wait_for_output(Child& child, const std::string& text) {
  return wait_until([&] { return child.out().contains(text); });
}

/// The output of `weir info NAME --json`.
inline Json get_info_json(const std::string& name) {
  return Json::parse(run_ok({"info", name, "--json"}));
}

/// Runs `script`, expects status 0, and returns its stdout.
inline std::string run_shell_ok(const std::string& script) {
  const ProcessResult result = run_shell(script);
  EXPECT_EQ(result.status, 0) << result.out.substr(0, 1000) << result.err;
  return result.out;
}

/// Expects `weir why` to report `cause` for the queue `name`, with `text` in its explanation.
inline void expect_cause(const std::string& name, const std::string& cause,
                         const std::string& text) {
  const Json first = Json::parse(run_ok({"why", name, "--json"}))[0];
  EXPECT_EQ(first["cause"], cause);
  EXPECT_THAT(first["text"].get<std::string>(), HasSubstr(text));
}

inline std::string make_lines(int count) {
  std::string lines;
  for (int i = 1; i <= count; ++i) lines += std::to_string(i) + "\n";
  return lines;
}

/// Expects that no waiting item has a counted attempt, and that there are no dead letters.
inline void expect_no_attempts(const std::string& name) {
  const QueueInfo info = get_info(name);
  EXPECT_EQ(info.dead_letters, 0U);
  for (const ItemInfo& item : info.items) ASSERT_EQ(item.attempts, 0U) << item.bytes;
}

}  // namespace weir::test
