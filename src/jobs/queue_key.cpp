#include "queue_key.hpp"

#include <algorithm>
#include <charconv>
#include <format>

namespace weir::jobs {

std::string QueueKey::encode() const {
  return std::format("{}\t{}\t{}\t{}", type, tenant, limit, priority);
}

QueueKey QueueKey::decode(std::string_view text) {
  QueueKey key;
  for (std::string* member : {&key.type, &key.tenant, &key.limit}) {
    *member = text.substr(0, text.find('\t'));
    text.remove_prefix(std::min(member->size() + 1, text.size()));
  }
  std::from_chars(text.begin(), text.end(), key.priority);
  return key;
}

std::vector<std::string> QueueKey::get_limiter_names() const {
  if (limit.empty()) return {type + '\t' + tenant};
  std::vector<std::string> names;
  for (auto end = limit.find('/'); end != std::string::npos; end = limit.find('/', end + 1)) {
    names.push_back(limit.substr(0, end));
  }
  names.push_back(limit);
  return names;
}

}  // namespace weir::jobs
