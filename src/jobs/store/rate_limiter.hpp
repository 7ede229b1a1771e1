#pragma once

// The stored state of one rate limit (a row of `gates`): the timestamp of the generic cell rate
// algorithm (GCRA), and the end of any halt. Every change is made under `Database::lock_limits`, so
// a rate holds across hosts.

#include <cstdint>
#include <string>
#include <vector>

#include "store/transaction.hpp"

namespace weir::jobs {

class RateLimiter {
 public:
  /// Loads the state and the rate of `name`. The caller must hold `Database::lock_limits`.
  RateLimiter(Database& database, std::string name);

  [[nodiscard]] const std::string& name() const { return name_; }
  /// When the next job may start.
  [[nodiscard]] Micros get_unblock_time() const;
  /// How many jobs may start now.
  [[nodiscard]] std::int64_t get_available_tokens(Micros now) const;

  void consume_tokens(Database& database, std::int64_t count, Micros now);
  void halt(Transaction& transaction, Micros until);

 private:
  void save(Database& database) const;

  std::string name_;
  Micros emission_interval_ = 0;  // Zero if it has no rate.
  std::int64_t burst_ = 1;
  Micros theoretical_arrival_time_ = 0;
  Micros halted_until_ = 0;
};

}  // namespace weir::jobs
