#include "inspect/metric_set.hpp"

#include <algorithm>
#include <format>

#include "common/text.hpp"

namespace weir::cli {
namespace {

const char* get_metric_type(const std::string& name) {
  return name.ends_with("_total") ? "counter" : "gauge";
}

}  // namespace

MetricSet::Family& MetricSet::get_family(const std::string& name, const std::string& help) {
  const auto family = std::ranges::find(families_, name, &Family::name);
  return family == families_.end() ? families_.emplace_back(name, help) : *family;
}

std::string MetricSet::to_text() const {
  std::string text;
  for (const Family& family : families_) {
    text += std::format("# HELP {0} {1}\n# TYPE {0} {2}\n", family.name, family.help,
                        get_metric_type(family.name));
    for (const Sample& sample : family.samples) {
      std::vector<std::string> labels;
      // The format has no \xNN, so the backslashes from `escape_text` are escaped again.
      for (const auto& [key, value] : sample.labels) {
        labels.push_back(key + "=" + quote_text(escape_text(value)));
      }
      text +=
          std::format("{}{} {}\n", family.name,
                      labels.empty() ? "" : "{" + join_strings(labels, ",") + "}", sample.value);
    }
  }
  return text;
}

Json MetricSet::to_json() const {
  Json array = Json::array();
  for (const Family& family : families_) {
    for (const Sample& sample : family.samples) {
      Json labels = Json::object();
      for (const auto& [key, value] : sample.labels) labels[key] = value;
      array.push_back({{"name", family.name},
                       {"type", get_metric_type(family.name)},
                       {"labels", labels},
                       {"value", sample.value}});
    }
  }
  return array;
}

}  // namespace weir::cli
