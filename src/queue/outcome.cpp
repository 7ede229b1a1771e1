#include "weir/outcome.hpp"

#include <array>
#include <cstdint>
#include <format>
#include <ostream>

#include "weir/detail/handle.hpp"
#include "weir/options.hpp"

namespace weir {
namespace {

template <class Enum, class... Names>
std::string_view get_enum_name(Enum value, Names... names) {
  const std::array<std::string_view, sizeof...(names)> all{names...};
  const auto index = static_cast<std::size_t>(value);
  return index < all.size() ? all[index] : "unknown";
}

}  // namespace

std::string_view to_string(Outcome outcome) noexcept {
  return get_enum_name(outcome, "ok", "full", "empty", "timed_out", "duplicate", "cancelled",
                       "closed");
}

std::string_view to_string(Mode mode) noexcept {
  return get_enum_name(mode, "shared", "broadcast", "dispatched");
}

std::string_view to_string(Overflow overflow) noexcept {
  return get_enum_name(overflow, "park", "drop_oldest");
}

std::ostream& operator<<(std::ostream& out, Outcome outcome) {
  return out << to_string(outcome);
}

void detail::throw_no_value(Outcome outcome) {
  throw Error{ErrorCode::invalid_state,
              std::format("the result has no value, because the outcome was {}; test it before use",
                          to_string(outcome))};
}

void detail::check_view(const void* data, std::size_t size, std::size_t type_size,
                        std::size_t alignment) {
  if (size != type_size) {
    throw Error{ErrorCode::invalid_argument,
                std::format("an item of {} bytes cannot be viewed as a type of {} bytes; both "
                            "sides must use the same type",
                            size, type_size)};
  }
  if (reinterpret_cast<std::uintptr_t>(data) % alignment != 0) {
    throw Error{ErrorCode::invalid_argument,
                std::format("an item of {} bytes is not aligned to {}; copy it with memcpy instead",
                            size, alignment)};
  }
}

}  // namespace weir
