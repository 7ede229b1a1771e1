#include "inspect/dashboard.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <format>
#include <ranges>

#include "common/text.hpp"
#include "common/units.hpp"
#include "inspect/failure_text.hpp"
#include "inspect/info_json.hpp"
#include "inspect/process_table.hpp"

namespace weir::cli {
namespace {

constexpr std::size_t kHistoryLength = 60;
constexpr std::size_t kMaxBlockedKeys = 3;  // Listed for each queue.

std::string render_fill_bar(const QueueInfo& info, std::size_t width, bool unicode) {
  const std::size_t filled = (info.depth * width + info.capacity - 1) / info.capacity;
  std::string bar;
  for (std::size_t i = 0; i < width; ++i) {
    bar += i < filled ? (unicode ? "█" : "#") : (unicode ? "·" : ".");
  }
  return bar;
}

std::string render_sparkline(const std::deque<double>& history, std::size_t width, bool unicode) {
  constexpr std::array kUnicodeLevels{"_", "▁", "▂", "▃", "▄", "▅", "▆", "▇"};
  constexpr std::array kAsciiLevels{"_", ".", ",", "-", "=", "+", "*", "#"};
  const std::size_t sample_count = std::min(width, history.size());
  const auto first = history.end() - static_cast<std::ptrdiff_t>(sample_count);
  const double peak = sample_count == 0 ? 0 : *std::max_element(first, history.end());
  std::string line;
  for (auto rate = first; rate != history.end(); ++rate) {
    const auto level = static_cast<std::size_t>(peak > 0 ? std::ceil(*rate / peak * 7) : 0);
    line += (unicode ? kUnicodeLevels : kAsciiLevels).at(level);
  }
  return line;
}

std::string truncate_name(const std::string& name, std::size_t width) {
  return get_display_width(name) <= width || width == 0 ? name
                                                        : fit_to_width(name, width - 1) + "~";
}

/// The layout of the queue table. Columns that exceed `width` are omitted, rightmost first.
class QueueColumns {
 public:
  QueueColumns(const std::map<std::string, Dashboard::QueueStats>& queues, std::size_t width,
               bool unicode)
      : unicode_(unicode) {
    std::size_t name = 5;
    std::size_t depth = 5;
    for (const auto& [key, queue] : queues) {
      name = std::max(name, get_display_width(escape_text(key)));
      depth = std::max(depth, 2 * std::to_string(queue.info.capacity).size() + 1);
    }
    widths_ = {
        std::min(name, width / 4), std::clamp<std::size_t>(width / 8, 4, 24), depth, 6, 6, 6, 6, 5};
    std::size_t used = 0;
    std::size_t count = 0;
    while (count < widths_.size() && used + widths_[count] <= width) used += widths_[count++] + 1;
    if (count == widths_.size() && used + 8 <= width) {
      widths_.push_back(std::min(width - used, kHistoryLength));
    } else {
      widths_.resize(count);
    }
  }

  [[nodiscard]] Dashboard::Line render_header() const {
    Dashboard::Line line;
    for (const char* title :
         {"QUEUE", "FILL", "DEPTH", "STATE", "IN", "OUT", "HELD", "DEAD", "IN HISTORY"}) {
      line.push_back({title, Style::heading});
    }
    return align_cells(line);
  }

  [[nodiscard]] Dashboard::Line render_row(const Dashboard::QueueStats& queue) const {
    const QueueInfo& info = queue.info;
    const std::string state = get_queue_state(info);
    const Style fill_style = state == "full"                  ? Style::error
                             : 2 * info.depth > info.capacity ? Style::warning
                                                              : Style::ok;
    return align_cells(
        {{truncate_name(escape_text(info.name), get_width(0)), Style::heading},
         {render_fill_bar(info, get_width(1), unicode_), fill_style},
         {std::format("{}/{}", info.depth, info.capacity)},
         {state, state == "full" ? Style::error : Style::plain},
         {base::format_rate(queue.in_rate)},
         {base::format_rate(queue.out_rate)},
         {std::to_string(info.held)},
         {std::to_string(info.dead_letters), info.dead_letters > 0 ? Style::error : Style::plain},
         {render_sparkline(queue.history, get_width(8), unicode_), Style::ok}});
  }

 private:
  [[nodiscard]] std::size_t get_width(std::size_t column) const {
    return column < widths_.size() ? widths_[column] : 0;
  }

  /// A cell wider than its column is not truncated; it shifts the following cells.
  [[nodiscard]] Dashboard::Line align_cells(Dashboard::Line line) const {
    line.resize(widths_.size());
    for (std::size_t i = 0; i < line.size(); ++i) {
      line[i].text =
          fit_to_width(line[i].text, std::max(widths_[i], get_display_width(line[i].text))) + " ";
    }
    return line;
  }

  bool unicode_;
  std::vector<std::size_t> widths_;
};

Dashboard::Span render_consumer(const ConsumerInfo& consumer, const ProcessTable& processes,
                                bool narrow) {
  const bool stopped = processes.is_stopped(consumer);
  std::string text = narrow ? std::format("  {}", consumer.pid)
                            : std::format("  consumer {}", format_peer(consumer));
  text += std::format("{} demand {} held {} lag {}", stopped ? " stopped," : ":", consumer.demand,
                      consumer.held, consumer.lag);
  if (consumer.oldest_held && consumer.held_for >= std::chrono::seconds{1}) {
    text += std::format(", item {} for {}", format_count(*consumer.oldest_held),
                        base::format_duration(consumer.held_for));
  }
  const std::vector<std::string> lateness = format_lateness(consumer);
  if (!lateness.empty()) text += ", " + join_strings(lateness, " and ");
  return {text, stopped || !lateness.empty() ? Style::error : Style::plain};
}

std::vector<Dashboard::Span> render_failures(const QueueInfo& info) {
  std::vector<Dashboard::Span> spans;
  if (info.failing_for)
    spans.push_back({"  " + format_failure_streak(*info.failing_for), Style::error});
  if (info.retrying > 0) spans.push_back({"  " + format_retries(info), Style::warning});
  if (info.expired_acks > 0) {
    spans.push_back({"  " + format_count(info.expired_acks, "expired ack"), Style::warning});
  }
  for (const BlockedKeyInfo& key : info.keys) {
    spans.push_back({"  " + format_blocked_key(key), key.dead ? Style::error : Style::warning});
  }
  if (const std::size_t count = info.blocked_keys - info.keys.size(); count > 0) {
    spans.push_back({"  and " + format_count(count, "more blocked key"), Style::warning});
  }
  return spans;
}

std::vector<Dashboard::Span> render_peers(const QueueInfo& info, const ProcessTable& processes,
                                          bool narrow) {
  std::vector<Dashboard::Span> spans = render_failures(info);
  if (!info.parked.empty()) {
    const auto labels =
        info.parked | std::views::transform([](auto& peer) { return format_peer(peer); });
    spans.push_back({std::format("  {} parked for {}: {}", info.parked.size(),
                                 base::format_duration(info.parked.front().waited),
                                 join_strings({std::from_range, labels}, ", ")),
                     Style::warning});
  }
  if (info.mode == Mode::dispatched && info.dispatchers.empty()) {
    spans.push_back({"  no dispatcher", Style::warning});
  }
  for (const SubscriptionInfo& subscription : info.subscriptions) {
    if (subscription.consumers > 0 && subscription.dropped == 0) continue;
    std::string text = std::format(
        "  subscription {}: lag {}",
        subscription.name.empty() ? "(unnamed)" : quote_text(subscription.name), subscription.lag);
    if (subscription.dropped > 0) text += ", dropped " + format_count(subscription.dropped);
    if (subscription.consumers == 0) text += ", no consumer";
    spans.push_back({text, subscription.consumers == 0 ? Style::warning : Style::plain});
  }
  for (const ConsumerInfo& consumer : info.consumers) {
    spans.push_back(render_consumer(consumer, processes, narrow));
  }
  return spans;
}

Dashboard::Line clip_line(Dashboard::Line line, std::size_t width) {
  for (Dashboard::Span& span : line) {
    span.text = fit_to_width(span.text, std::min(width, get_display_width(span.text)));
    width -= get_display_width(span.text);
  }
  return line;
}

}  // namespace

void Dashboard::take_sample() {
  const auto now = std::chrono::steady_clock::now();
  const double seconds =
      std::chrono::duration<double>(now - std::exchange(last_sample_time_, now)).count();
  std::map<std::string, QueueStats> next;
  for (QueueInfo& info : sampler_.take_snapshot({.items = kMaxBlockedKeys, .bytes = 0})) {
    QueueStats& queue = next[info.name];
    if (const auto old = queues_.find(info.name);
        old != queues_.end() && old->second.info.instance_id == info.instance_id &&
        old->second.info.pushed <= info.pushed) {
      queue = std::move(old->second);
      queue.in_rate = static_cast<double>(info.pushed - queue.info.pushed) / seconds;
      queue.out_rate = static_cast<double>(count_dequeued(queue.info, info)) / seconds;
      queue.history.push_back(queue.in_rate);
      if (queue.history.size() > kHistoryLength) queue.history.pop_front();
    }
    queue.info = std::move(info);
  }
  queues_ = std::move(next);
}

std::vector<Dashboard::Line> Dashboard::render_lines(std::size_t width, bool unicode) const {
  const ProcessTable processes;
  const QueueColumns columns{queues_, width, unicode};
  std::vector<Line> lines{columns.render_header()};
  for (const auto& [name, queue] : queues_) {
    lines.push_back(columns.render_row(queue));
    for (const Span& span : render_peers(queue.info, processes, width < 64))
      lines.push_back({span});
  }
  for (const UnreadableQueue& queue : sampler_.unreadable()) {
    lines.push_back({{escape_text(queue.error), Style::dim}});
  }
  if (lines.size() == 1) {
    lines.push_back({{"no queues in " + escape_text(queue_directory().string()), Style::dim}});
  }
  for (Line& line : lines) line = clip_line(std::move(line), width);
  return lines;
}

Json Dashboard::to_json() const {
  Json array = Json::array();
  for (const auto& [name, queue] : queues_) {
    Json json = cli::to_json(queue.info);
    json.erase("items");
    json.erase("dead");
    json["in_per_second"] = queue.in_rate;
    json["out_per_second"] = queue.out_rate;
    array.push_back(std::move(json));
  }
  return array;
}

}  // namespace weir::cli
