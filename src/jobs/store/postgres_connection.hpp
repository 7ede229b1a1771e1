#pragma once

#include <libpq-fe.h>

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "store/database.hpp"

namespace weir::jobs {

enum class PgType : Oid { bytea = 17, bigint = 20, text = 25 };

/// An array in PostgreSQL's binary format, so that a whole batch is a few bound values.
class PgArray {
 public:
  /// Has the element `std::invoke(projection, row)` for each of `rows`.
  PgArray(PgType type, const auto& rows, const auto& projection) : PgArray(type, rows.size()) {
    for (const auto& row : rows) append(std::invoke(projection, row));
  }
  /// The value for a parameter such as `$1::bigint[]`.
  [[nodiscard]] Blob blob() const { return {bytes_}; }

 private:
  PgArray(PgType type, std::size_t size);
  void append(std::int64_t number);
  void append(std::string_view bytes);

  std::string bytes_;
};

/// A libpq connection with its prepared statements. Errors name the store, and hold no password.
class PgConnection {
 public:
  /// The URL without its password or options. Throws if it is malformed.
  [[nodiscard]] static std::string get_display_name(const std::string& url);

  explicit PgConnection(const std::string& url);

  /// Returns the changed row count. The server infers the type of a `Blob` from the statement.
  std::int64_t execute(std::string_view sql, Values values = {}, const RowCallback& on_row = {});

  void execute_script(const std::string& sql);

  /// Pipelines COMMIT and `sql`, so the server executes both even if this process dies. Throws only
  /// if the COMMIT fails.
  void commit_and_execute(std::string_view sql, Values values);

  /// The payloads of the notifications that have arrived.
  std::vector<std::string> read_notifications();
  [[nodiscard]] bool is_broken();

  [[nodiscard]] PGconn* handle() const { return handle_.get(); }
  [[nodiscard]] const std::string& name() const { return name_; }

 private:
  struct Free {
    void operator()(PGconn* handle) const { PQfinish(handle); }
    void operator()(PGresult* result) const { PQclear(result); }
  };
  using ResultPtr = std::unique_ptr<PGresult, Free>;
  struct Parameters;

  const char* prepare(std::string_view sql, const Parameters& parameters);
  ResultPtr check_result(ResultPtr result) const;
  [[noreturn]] void throw_last_error(const PGresult* result = nullptr) const;

  std::string name_;
  std::unique_ptr<PGconn, Free> handle_;
  std::map<std::string, std::string, std::less<>> statements_;  // Statement names, by SQL text.
};

}  // namespace weir::jobs
