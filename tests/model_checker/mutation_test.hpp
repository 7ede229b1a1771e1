#pragma once

// Shows that the model checker can fail: each access in the library is skipped or weakened in turn,
// and some schedule must then fail. mutants.txt caches those schedules. It affects only the search
// time, because a mutant whose entry is missing or stale is searched for again.

#include <cstdint>
#include <string>

namespace weir::model_checker {

enum class MutationMode : std::uint8_t {
  check,   // Any failure detects a mutant.
  record,  // Also updates mutants.txt.
  deepen,  // Also continues to search for a guarantee violation.
};

/// Runs up to `max_schedules` for each mutant whose key or location contains `filter`. Returns
/// whether every mutant was detected and every access in the library was reached.
bool run_mutation_test(MutationMode mode, std::string_view filter, std::uint64_t max_schedules);

/// Applies the mutation with this `key` for the rest of the process.
void apply_mutant(const std::string& key);

}  // namespace weir::model_checker
