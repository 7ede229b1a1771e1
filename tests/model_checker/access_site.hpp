#pragma once

// The source locations that access shared memory, and the mutation applied to each.

#include <string>
#include <string_view>
#include <vector>

#include "weir/detail/atomic.hpp"

namespace weir::model_checker {

enum class Mutation : std::uint8_t {
  none,
  relax,    // The access becomes relaxed.
  release,  // A seq_cst store becomes a release store.
  skip,     // The write, fence or wake-up has no effect, but reports success.
};

struct AccessSite {
  [[nodiscard]] bool is_read_only() const { return op <= Op::read_once; }
  [[nodiscard]] bool is_fence() const { return op >= Op::fence && op <= Op::read_barrier; }
  /// Sets `key` to `op:order:field:n`, for the nth site to be executed with those three. It has no
  /// source name or position, so renaming, reformatting or moving code does not change it.
  void assign_key(std::string first_field);

  Location location{};
  Op op{};
  std::memory_order order{};
  std::string field{};  // The `table+offset` of its first access.
  std::string key{};
  std::uint64_t hash = 0;        // Of `key`.
  std::string_view exemption{};  // Why the order checker exempts its current access, if it does.
  std::string_view last_exemption{};
  bool inspected = false;  // `inspect` has executed it.
  Mutation mutation = Mutation::none;
  std::uint64_t visits = 0;
  std::uint64_t fields = 0;  // A Bloom filter of the fields of its first accesses.
  int field_samples_left = 50;
};

/// Registers the site on its first use.
AccessSite& get_site(Location location, Op op, std::memory_order order);
/// The library's sites that have executed, in order of first execution.
const std::vector<AccessSite*>& get_library_sites();
/// The location of every access that was compiled from the library's sources, with repeats.
std::vector<Location> get_compiled_locations();

/// Returns `file:line:column`.
std::string format_location(Location location);
std::string_view get_name(Op op);

}  // namespace weir::model_checker
