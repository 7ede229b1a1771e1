#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "store/transaction.hpp"
#include "weir/jobs/store.hpp"

namespace weir::jobs {

/// Opens connections to one store.
struct ConnectionFactory {
  std::string name;  ///< The location without credentials.
  /// Opens a new connection, and checks the schema.
  std::function<std::unique_ptr<Database>(bool create)> connect;
};

[[nodiscard]] ConnectionFactory make_sqlite_factory(std::string_view path);
[[nodiscard]] ConnectionFactory make_postgres_factory(const std::string& url);

/// The state that the copies of a `Store` share.
struct StoreImpl {
  StoreImpl(ConnectionFactory connection_factory, StoreOptions store_options);
  StoreImpl(const StoreImpl&) = delete;
  StoreImpl& operator=(const StoreImpl&) = delete;
  ~StoreImpl();

  [[nodiscard]] Micros now(Database& database) const {
    return options.clock ? to_micros(options.clock()) : database.now();
  }

  /// Calls `function` with the shared connection, after reconnecting if it is broken.
  auto with_database(const auto& function) const {
    throw_if_forked();
    const std::lock_guard lock{mutex_};
    if (database_->is_broken()) database_ = factory.connect(false);
    return function(*database_);
  }

  /// Calls `function` in a transaction on the shared connection, and commits if it returns true.
  bool with_transaction(const auto& function) const {
    return with_database([&](Database& database) {
      Transaction transaction{database};
      const bool has_changes = function(transaction);
      if (has_changes) transaction.commit();
      return has_changes;
    });
  }

  [[nodiscard]] Micros now() const {
    return with_database([this](Database& database) { return now(database); });
  }
  auto query_rows(std::string_view sql, Values values, const auto& read_row) const {
    return with_database(
        [&](Database& database) { return database.query_rows(sql, values, read_row); });
  }

  const ConnectionFactory factory;
  const StoreOptions options;

 private:
  void throw_if_forked() const;

  pid_t owner_pid_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Database> database_;
};

struct StoreAccess {
  [[nodiscard]] static const StoreImpl& get_impl(const Store& store) { return *store.impl_; }
};

}  // namespace weir::jobs
