#include "jobs/config.hpp"

#include <toml++/toml.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <format>
#include <fstream>
#include <limits>
#include <stdexcept>

#include "common/output.hpp"
#include "common/text.hpp"
#include "common/units.hpp"

namespace weir::cli {
namespace {

using Node = const toml::node&;

/// One table of the file.
class Section {
 public:
  Section(const std::string& path, const toml::table& table, const std::vector<std::string>& keys)
      : path_(path), table_(table) {
    for (const auto& entry : table) {
      if (std::ranges::contains(keys, entry.first.str())) continue;
      throw_key_error(entry.first.str(),
                      "unknown key; the valid keys are " + join_strings(keys, ", "));
    }
  }

  [[noreturn]] void throw_key_error(std::string_view key, std::string_view reason) const {
    const toml::node* node = table_.contains(key) ? table_.get(key) : &table_;
    throw Error{ErrorCode::invalid_argument,
                std::format("{}:{}: {}: {}", path_, node->source().begin.line, key, reason)};
  }

  [[nodiscard]] bool contains(std::string_view key) const { return table_.contains(key); }
  void require_keys(std::initializer_list<std::string_view> keys) const {
    for (const std::string_view key : keys)
      if (!contains(key)) throw_key_error(key, "is missing");
  }

  /// Calls `function` with the value of `key`, if present. An exception is reported against `key`.
  void read(std::string_view key, const auto& function) const {
    try {
      if (const toml::node* node = table_.get(key)) function(*node);
    } catch (const std::exception& error) {
      throw_key_error(key, error.what());
    }
  }

  [[nodiscard]] std::vector<const toml::table*> get_tables(std::string_view key) const {
    std::vector<const toml::table*> found;
    read(key, [&](Node node) {
      if (!node.is_array_of_tables()) throw std::invalid_argument(std::format("write [[{}]]", key));
      for (const toml::node& element : *node.as_array()) found.push_back(element.as_table());
    });
    return found;
  }

 private:
  const std::string& path_;
  const toml::table& table_;
};

std::string get_string(Node node) {
  const auto text = node.value_exact<std::string>();
  if (!text) throw std::invalid_argument("must be a quoted string");
  if (text->contains('\0')) throw std::invalid_argument("contains a NUL byte");
  return *text;
}

bool get_bool(Node node) {
  if (!node.is_boolean()) throw std::invalid_argument("must be true or false");
  return node.as_boolean()->get();
}

int get_int(Node node, int minimum) {
  if (!node.is_integer()) throw std::invalid_argument("must be an integer, without quotes");
  return parse_int(std::to_string(node.as_integer()->get()), minimum);
}

jobs::Duration get_duration(Node node) {
  if (!node.is_string()) throw std::invalid_argument("must be a quoted duration, such as '30s'");
  const jobs::Duration duration = parse_duration(get_string(node));
  if (duration > jobs::limits::kDuration) throw std::invalid_argument("exceeds 100 years");
  return duration;
}

/// Starts from a valid `pool` and validates it after each key, so that an error names its key.
jobs::Pool read_consumer(const Section& section, jobs::Pool pool) {
  const auto read = [&](std::string_view key, const std::function<void(Node)>& function) {
    section.read(key, [&](Node node) {
      function(node);
      jobs::validate(pool);
    });
  };
  section.require_keys({"type", "command"});
  read("type", [&](Node node) { pool.type = get_string(node); });
  read("tenant", [&](Node node) { pool.tenant = get_string(node); });
  read("count", [&](Node node) { pool.count = static_cast<std::size_t>(get_int(node, 0)); });
  read("paused", [&](Node node) { pool.paused = get_bool(node); });
  read("timeout", [&](Node node) { pool.timeout = get_duration(node); });
  read("backoff", [&](Node node) { pool.backoff = {get_duration(node)}; });
  read("max_backoff", [&](Node node) {
    pool.backoff.cap = get_duration(node);
    if (section.contains("backoff") && pool.backoff.cap < pool.backoff.first) {
      throw std::invalid_argument("is less than backoff");
    }
  });
  read("directory", [&](Node node) { pool.directory /= get_string(node); });
  read("env", [&](Node node) {
    if (!node.is_table()) throw std::invalid_argument("must be a table: { NAME = 'value' }");
    for (const auto& entry : *node.as_table()) {
      pool.environment[std::string{entry.first.str()}] = get_string(entry.second);
    }
  });
  read("command", [&](Node node) {
    if (!node.is_array() || node.as_array()->empty()) {
      throw std::invalid_argument("must be an array, such as [\"./resize.sh\", \"--fast\"]");
    }
    for (Node argument : *node.as_array()) pool.command.push_back(get_string(argument));
    pool.handler = nullptr;
  });
  read("linked", [&](Node node) { pool.linked = get_bool(node); });
  return pool;
}

toml::table parse_config(const std::string& path) {
  std::ifstream file{path, std::ios::binary};
  if (std::filesystem::is_directory(path)) errno = EISDIR;
  if (!file || std::filesystem::is_directory(path)) base::throw_system_error("cannot read " + path);
  const std::string text{std::istreambuf_iterator<char>{file}, {}};
  try {
    return toml::parse(std::string_view{text}, std::string_view{path});
  } catch (const toml::parse_error& error) {
    throw Error{ErrorCode::invalid_argument,
                std::format("{}:{}: {}", path, error.source().begin.line, error.description())};
  }
}

}  // namespace

int parse_int(std::string_view text, int minimum) {
  int number = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), number);
  if (parsed.ec != std::errc{} || parsed.ptr != text.end() || number < minimum) {
    throw std::invalid_argument(std::format("{} is not an integer from {} to {}", quote_text(text),
                                            minimum, std::numeric_limits<int>::max()));
  }
  return number;
}

jobs::Rate parse_rate(std::string_view text) {
  const auto slash = text.find('/');
  try {
    std::string period{text.substr(slash + 1)};
    if (period.find_first_of("0123456789") != 0) period.insert(0, 1, '1');
    const jobs::Rate rate{parse_positive_int(text.substr(0, slash)), parse_duration(period)};
    if (slash != std::string_view::npos && rate.period > jobs::Duration{}) return rate;
  } catch (const std::exception&) {  // Replaced by the message below.
  }
  throw std::invalid_argument(
      std::format("{} is not a rate such as 10/s or 100/5m", quote_text(text)));
}

RunConfig read_config(const std::string& path, const RunConfig* running) {
  const toml::table file = parse_config(path);
  const Section root{
      path, file, {"store", "tenant", "keep_done", "keep_failed", "consumer", "limit"}};
  RunConfig config;
  jobs::Pool defaults{.type = "type",
                      .handler = [](const jobs::Job&) { return jobs::ok(); },
                      .directory = std::filesystem::absolute(path).parent_path()};

  root.require_keys({"store"});
  root.read("store", [&](Node node) {
    config.store = get_string(node);
    if (config.store.empty()) throw std::invalid_argument("is empty");
    if (!config.store.contains("://")) config.store = defaults.directory / config.store;
  });
  root.read("tenant", [&](Node node) {
    defaults.tenant = get_string(node);
    jobs::validate(defaults);
  });
  root.read("keep_done", [&](Node node) { config.options.keep_done = get_duration(node); });
  root.read("keep_failed", [&](Node node) { config.options.keep_failed = get_duration(node); });
  const auto require_unchanged = [&](std::string_view key, bool is_unchanged) {
    if (!is_unchanged) root.throw_key_error(key, "can change only at a restart");
  };
  const RunConfig& previous = running != nullptr ? *running : config;
  require_unchanged("store", config.store == previous.store);
  require_unchanged("keep_done", config.options.keep_done == previous.options.keep_done);
  require_unchanged("keep_failed", config.options.keep_failed == previous.options.keep_failed);

  root.require_keys({"consumer"});
  const std::vector<std::string> consumer_keys{"type",        "command",   "count",   "linked",
                                               "tenant",      "paused",    "timeout", "backoff",
                                               "max_backoff", "directory", "env"};
  std::size_t worker_count = 0;
  for (const toml::table* table : root.get_tables("consumer")) {
    const Section section{path, *table, consumer_keys};
    jobs::Pool pool = read_consumer(section, defaults);
    for (const jobs::Pool& existing : config.pools) {
      if (existing.type == pool.type && existing.tenant == pool.tenant) {
        section.throw_key_error("type", "an earlier consumer has the same type and tenant");
      }
    }
    worker_count += pool.count;
    if (worker_count > jobs::limits::kWorkers) {
      section.throw_key_error("count", std::format("makes {} workers in total; the maximum is {}",
                                                   worker_count, jobs::limits::kWorkers));
    }
    config.pools.push_back(std::move(pool));
  }

  for (const toml::table* table : root.get_tables("limit")) {
    const Section section{path, *table, {"name", "rate", "burst"}};
    section.require_keys({"name", "rate"});
    jobs::Rate rate;
    section.read("rate", [&](Node node) { rate = parse_rate(get_string(node)); });
    section.read("burst", [&](Node node) { rate.burst = get_int(node, 1); });
    section.read("name", [&](Node node) {
      jobs::validate(get_string(node), rate);
      if (!config.rates.emplace(get_string(node), rate).second) {
        throw std::invalid_argument("an earlier limit has the same name");
      }
    });
  }
  return config;
}

}  // namespace weir::cli
