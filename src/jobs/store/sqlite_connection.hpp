#pragma once

#include <sqlite3.h>

#include <map>
#include <memory>
#include <string>

#include "store/database.hpp"

namespace weir::jobs {

/// A SQLite connection with its prepared statements. Errors name the store.
class SqliteConnection {
 public:
  /// Iterates over a statement's rows, and resets the statement when destroyed.
  class Cursor final : public Row {
   public:
    Cursor(SqliteConnection& connection, sqlite3_stmt* statement, Values values);
    Cursor(const Cursor&) = delete;
    Cursor& operator=(const Cursor&) = delete;
    ~Cursor() { sqlite3_reset(statement_); }

    bool next();
    std::int64_t read_int64() override { return sqlite3_column_int64(statement_, column_++); }
    std::string_view read_view() override;

   private:
    SqliteConnection& connection_;
    sqlite3_stmt* statement_;
    int column_ = 0;
  };

  SqliteConnection(std::string path, bool create);

  /// Prepares `sql` on first use, and caches it.
  [[nodiscard]] sqlite3_stmt* prepare(std::string_view sql);
  /// Returns the changed row count.
  std::int64_t execute(sqlite3_stmt* statement, Values values, const RowCallback& on_row = {});

  void execute_script(const std::string& sql);

  [[nodiscard]] sqlite3* handle() const { return handle_.get(); }
  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  struct Close {
    void operator()(sqlite3* handle) const { sqlite3_close(handle); }
    void operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }
  };

  void check_status(int status) const;

  std::string path_;
  std::unique_ptr<sqlite3, Close> handle_;
  std::map<std::string, std::unique_ptr<sqlite3_stmt, Close>, std::less<>> statements_;
};

}  // namespace weir::jobs
