#pragma once

#include <string>
#include <string_view>

namespace weir::jobs {

/// A backend's spelling of the column types.
struct Dialect {
  std::string_view serial;   ///< An auto-incrementing primary key that is never reused.
  std::string_view integer;  ///< 64 bits.
  std::string_view name;     ///< Text that sorts by its bytes.
  std::string_view blob;
  std::string_view clustered;  ///< The clause for a clustered primary index, if any.
};

/// The statements that create the tables which both stores have.
[[nodiscard]] std::string get_shared_schema(const Dialect& dialect);

/// Throws unless `version` is `kSchemaVersion`.
void validate_schema_version(const std::string& store_name, long long version);

/// For a database that has no tables, when `StoreOptions::create` is false.
[[noreturn]] void throw_empty_store(const std::string& store_name);

}  // namespace weir::jobs
