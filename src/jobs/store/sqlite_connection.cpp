#include "store/sqlite_connection.hpp"

#include <algorithm>
#include <format>
#include <system_error>
#include <utility>

#include "weir/error.hpp"

namespace weir::jobs {

SqliteConnection::Cursor::Cursor(SqliteConnection& connection, sqlite3_stmt* statement,
                                 Values values)
    : connection_(connection), statement_(statement) {
  // A null pointer would bind NULL, not an empty value.
  const auto get_data = [](std::string_view bytes) { return bytes.empty() ? "" : bytes.data(); };
  int index = 0;
  for (const Value& value : values) {
    ++index;
    if (const auto* number = std::get_if<std::int64_t>(&value)) {
      connection.check_status(sqlite3_bind_int64(statement, index, *number));
    } else if (const auto* text = std::get_if<std::string_view>(&value)) {
      connection.check_status(sqlite3_bind_text64(statement, index, get_data(*text), text->size(),
                                                  SQLITE_STATIC, SQLITE_UTF8));
    } else {
      const std::string_view bytes = std::get<Blob>(value).bytes;
      connection.check_status(
          sqlite3_bind_blob64(statement, index, get_data(bytes), bytes.size(), SQLITE_STATIC));
    }
  }
}

bool SqliteConnection::Cursor::next() {
  column_ = 0;
  const int status = sqlite3_step(statement_);
  if (status != SQLITE_ROW && status != SQLITE_DONE) connection_.check_status(status);
  return status == SQLITE_ROW;
}

std::string_view SqliteConnection::Cursor::read_view() {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column_));
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(statement_, column_++))};
}

SqliteConnection::SqliteConnection(std::string path, bool create) : path_(std::move(path)) {
  sqlite3* database = nullptr;
  const int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | (create ? SQLITE_OPEN_CREATE : 0);
  const int status = sqlite3_open_v2(path_.c_str(), &database, flags, nullptr);
  handle_.reset(database);
  check_status(status);
  // weir's writers serialize on the lock file. This timeout covers other programs and WAL recovery.
  sqlite3_busy_timeout(database, 30'000);
}

sqlite3_stmt* SqliteConnection::prepare(std::string_view sql) {
  if (const auto found = statements_.find(sql); found != statements_.end()) {
    return found->second.get();
  }
  std::string numbered_sql{sql};  // In SQLite, $2 is a named parameter and ?2 a positional one.
  std::ranges::replace(numbered_sql, '$', '?');
  sqlite3_stmt* statement = nullptr;
  check_status(sqlite3_prepare_v3(handle(), numbered_sql.c_str(), -1, SQLITE_PREPARE_PERSISTENT,
                                  &statement, nullptr));
  statements_[std::string{sql}].reset(statement);
  return statement;
}

std::int64_t SqliteConnection::execute(sqlite3_stmt* statement, Values values,
                                       const RowCallback& on_row) {
  for (Cursor rows{*this, statement, values}; rows.next();) {
    if (on_row) on_row(rows);
  }
  return sqlite3_changes(handle());
}

void SqliteConnection::execute_script(const std::string& sql) {
  check_status(sqlite3_exec(handle(), sql.c_str(), nullptr, nullptr, nullptr));
}

void SqliteConnection::check_status(int status) const {
  if (status == SQLITE_OK) return;
  const auto format_message = [this](std::string_view remedy) {
    return std::format("job store {}: {}{}", path_, sqlite3_errmsg(handle()), remedy);
  };
  const std::error_code system_error{sqlite3_system_errno(handle()), std::generic_category()};
  switch (status) {
    case SQLITE_FULL:
      throw Error{ErrorCode::no_space,
                  std::format("job store {}: the disk is full; free some space", path_),
                  std::make_error_code(std::errc::no_space_on_device)};
    case SQLITE_NOMEM:
      throw Error{ErrorCode::no_space, format_message("")};
    case SQLITE_BUSY:
      throw Error{ErrorCode::busy, format_message(" by another program")};
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
      throw Error{ErrorCode::corrupted, format_message("; check the path, or restore a backup")};
    case SQLITE_PERM:
    case SQLITE_READONLY:
      throw Error{ErrorCode::permission_denied,
                  format_message("; it and its directory must be writable")};
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN:
      if (system_error) throw Error{format_message(""), system_error};
      throw Error{ErrorCode::system, format_message("")};
    default:
      throw Error{ErrorCode::other, format_message("")};
  }
}

}  // namespace weir::jobs
