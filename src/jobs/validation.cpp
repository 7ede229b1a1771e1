#include "validation.hpp"

#include <algorithm>
#include <locale>

#include "time.hpp"

namespace weir::jobs {
namespace {

bool is_valid_utf8(std::string_view text) {
  // Every locale has this facet, and it does not depend on the locale.
  static const auto& utf8 =
      std::use_facet<std::codecvt<char16_t, char8_t, std::mbstate_t>>(std::locale::classic());
  std::mbstate_t state{};
  const auto* bytes = reinterpret_cast<const char8_t*>(text.data());
  return utf8.length(state, bytes, bytes + text.size(), text.size()) == std::ssize(text);
}

}  // namespace

void validate_name(std::string_view parameter, std::string_view name, bool is_required) {
  if (name.empty() && is_required) throw_invalid_argument("{} is empty", parameter);
  if (name.size() > limits::kName) {
    throw_invalid_argument("{} is {} bytes; the maximum is {}", parameter, name.size(),
                           limits::kName);
  }
  if (std::ranges::any_of(name, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; })) {
    throw_invalid_argument("{} {:?} contains a control character", parameter, name);
  }
  if (!name.empty() && !is_valid_utf8(name)) {
    throw_invalid_argument("{} {:?} is not UTF-8", parameter, name);
  }
}

void validate_limit(std::string_view limit, bool allow_wildcard) {
  validate_name("limit", limit, true);
  std::string segments = std::format("/{}/", limit);
  if (allow_wildcard && segments.ends_with("/*/")) segments.resize(segments.size() - 2);
  if (segments.contains("//") || segments.contains('*')) {
    throw_invalid_argument("limit {:?} must have the form slack{}", limit,
                           allow_wildcard ? ", slack/acme or slack/*" : " or slack/acme");
  }
}

void validate_duration(std::string_view parameter, Duration duration) {
  if (duration < Duration{} || duration > limits::kDuration) {
    throw_invalid_argument("{} is {}s; it must be between 0 and 100 years", parameter,
                           to_seconds(duration));
  }
}

void validate_job(std::string_view type, std::string_view payload, const JobOptions& options) {
  validate_name("job type", type, true);
  validate_name("tenant", options.tenant);
  validate_name("unique_id", options.unique_id);
  if (!options.limit.empty()) validate_limit(options.limit);
  validate_duration("timeout", options.timeout);
  if (options.attempts < 1 || options.attempts > limits::kAttempts) {
    throw_invalid_argument("attempts is {}; it must be between 1 and {}", options.attempts,
                           limits::kAttempts);
  }
  if (payload.size() > limits::kPayload) {
    throw_error(
        ErrorCode::message_too_large,
        "payload is {} bytes; the maximum is {}. Store the data elsewhere and pass its name",
        payload.size(), limits::kPayload);
  }
}

}  // namespace weir::jobs
