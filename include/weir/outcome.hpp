#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

#include "weir/error.hpp"

namespace weir {

/// How a push, loan or pop ended. A push is delivered if and only if it reports `ok`.
// clang-format off
enum class [[nodiscard]] Outcome : std::uint8_t {
  ok,
  full,       ///< From `try_push`, `try_loan`, or a `drop_oldest` queue whose memory is all held.
  empty,      ///< From `try_pop`.
  timed_out,  ///< The timeout passed. A timeout of zero or less tries once.
  duplicate,  ///< An item with this id was admitted before.
  cancelled,  ///< The stop token was triggered.
  closed,
};
// clang-format on

[[nodiscard]] std::string_view to_string(Outcome outcome) noexcept;
std::ostream& operator<<(std::ostream& out, Outcome outcome);

namespace detail {
[[noreturn]] void throw_no_value(Outcome outcome);
}

/// A value, or the outcome that says why there is none. Accessing a missing value throws.
template <class T>
class [[nodiscard]] Result {
  static_assert(std::is_nothrow_move_constructible_v<T>);

 public:
  // NOLINTBEGIN(google-explicit-constructor): functions return either alternative directly.
  Result(T&& value) noexcept : value_(std::move(value)), has_value_(true) {}
  Result(Outcome outcome) noexcept : outcome_(outcome) {}
  // NOLINTEND(google-explicit-constructor)

  template <class... Args>
  explicit Result(std::in_place_t /*tag*/, Args&&... args)
      : value_(std::forward<Args>(args)...), has_value_(true) {}

  // Not a std::optional, whose destructor stays out of line where an exception passes. That would
  // keep every message in memory rather than in registers.
  [[gnu::always_inline]] ~Result() {
    if (has_value_) value_.~T();
  }
  [[gnu::always_inline]] Result(Result&& other) noexcept
      : has_value_(other.has_value_), outcome_(other.outcome_) {
    if (has_value_) std::construct_at(&value_, std::move(other.value_));
  }
  Result(const Result& other)
    requires std::is_copy_constructible_v<T>
      : has_value_(other.has_value_), outcome_(other.outcome_) {
    if (has_value_) std::construct_at(&value_, other.value_);
  }
  Result& operator=(Result other) noexcept {
    std::destroy_at(this);
    return *std::construct_at(this, std::move(other));
  }

  explicit operator bool() const noexcept { return has_value_; }
  Outcome outcome() const noexcept { return outcome_; }

  T& operator*() & { return checked(value_); }
  const T& operator*() const& { return checked(value_); }
  T operator*() && { return std::move(checked(value_)); }

  T* operator->() & { return &checked(value_); }
  const T* operator->() const& { return &checked(value_); }
  /// `in.pop()->text()` would outlive its message: give the result a name first.
  const T* operator->() const&& = delete;

 private:
  template <class Value>
  [[gnu::always_inline]] Value& checked(Value& value) const {
    if (!has_value_) detail::throw_no_value(outcome_);
    return value;  // NOLINT(bugprone-return-const-ref-from-parameter): it is a member.
  }

  union {
    T value_;  // NOLINT(readability-identifier-naming): it is private.
  };
  bool has_value_ = false;
  Outcome outcome_ = Outcome::ok;
};

}  // namespace weir
