#pragma once

#include <string>
#include <utility>
#include <vector>

#include "common/json.hpp"

namespace weir::cli {

/// Samples, grouped by metric as Prometheus requires.
class MetricSet {
 public:
  using Labels = std::vector<std::pair<std::string, std::string>>;

  /// A name that ends in _total is a counter, and any other a gauge.
  void add_sample(const std::string& name, const std::string& help, const Labels& labels,
                  auto value) {
    get_family(name, help).samples.emplace_back(labels, static_cast<double>(value));
  }

  /// The Prometheus text exposition format.
  [[nodiscard]] std::string to_text() const;
  [[nodiscard]] Json to_json() const;

 private:
  struct Sample {
    Labels labels;
    double value = 0;
  };
  struct Family {
    std::string name;
    std::string help;
    std::vector<Sample> samples;
  };

  Family& get_family(const std::string& name, const std::string& help);

  std::vector<Family> families_;
};

}  // namespace weir::cli
