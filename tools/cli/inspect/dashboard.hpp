#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "common/json.hpp"
#include "inspect/queue_sampler.hpp"

namespace weir::cli {

/// The model and layout of `weir top`, independent of the terminal.
class Dashboard {
 public:
  struct Span {
    std::string text;
    Style style = Style::plain;
  };
  using Line = std::vector<Span>;

  explicit Dashboard(const std::vector<std::string>& names) : sampler_(names) {}

  /// Takes a snapshot of the queues, and computes rates since the previous call.
  void take_sample();

  /// The first line is the header. Without `unicode`, bars and sparklines are drawn in ASCII.
  [[nodiscard]] std::vector<Line> render_lines(std::size_t width, bool unicode) const;
  [[nodiscard]] Json to_json() const;

  /// Rates are in items per second.
  struct QueueStats {
    QueueInfo info;
    double in_rate = 0;
    double out_rate = 0;
    std::deque<double> history;  ///< Of `in_rate`, oldest first.
  };

 private:
  QueueSampler sampler_;
  std::map<std::string, QueueStats> queues_;
  std::chrono::steady_clock::time_point last_sample_time_;
};

}  // namespace weir::cli
