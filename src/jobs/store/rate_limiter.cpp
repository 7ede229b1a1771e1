#include "store/rate_limiter.hpp"

#include <algorithm>
#include <utility>

#include "store/store_impl.hpp"
#include "validation.hpp"

namespace weir::jobs {
namespace {

/// Discards the tokens consumed at an old rate, which could block a limiter long after the change.
void reset_limiters(Transaction& transaction, std::string_view limit) {
  std::string first{limit};
  std::string last{limit};
  if (limit.ends_with('*')) {
    first.pop_back();
    last = first + "\U0010FFFF";
  }
  transaction->execute("UPDATE gates SET paid = 0, opens = halted WHERE name >= $1 AND name <= $2",
                       {first, last});
  transaction.add_notification({Notification::Kind::limits_changed});
}

}  // namespace

RateLimiter::RateLimiter(Database& database, std::string name) : name_(std::move(name)) {
  const std::string pattern = name_.substr(0, name_.rfind('/') + 1) + '*';
  database.execute(
      "SELECT starts, period, burst FROM rates WHERE name IN ($1, $2) ORDER BY name = $1",
      {name_, pattern}, [this](Row& row) {  // An exact match sorts last, and so applies.
        const std::int64_t count = row.read_int64();
        emission_interval_ = (row.read_int64() + count - 1) / count;
        burst_ = row.read_int64();
      });
  database.execute("SELECT paid, halted FROM gates WHERE name = $1", {name_}, [this](Row& row) {
    theoretical_arrival_time_ = row.read_int64();
    halted_until_ = row.read_int64();
  });
}

Micros RateLimiter::get_unblock_time() const {
  if (emission_interval_ == 0) return halted_until_;
  return std::max(halted_until_, theoretical_arrival_time_ - (burst_ - 1) * emission_interval_);
}

std::int64_t RateLimiter::get_available_tokens(Micros now) const {
  if (get_unblock_time() > now) return 0;
  if (emission_interval_ == 0) return std::numeric_limits<std::int64_t>::max();
  return (burst_ * emission_interval_ - std::max<Micros>(theoretical_arrival_time_ - now, 0)) /
         emission_interval_;
}

void RateLimiter::consume_tokens(Database& database, std::int64_t count, Micros now) {
  if (emission_interval_ == 0 || count == 0) return;
  theoretical_arrival_time_ = std::max(theoretical_arrival_time_, now) + count * emission_interval_;
  save(database);
}

void RateLimiter::halt(Transaction& transaction, Micros until) {
  halted_until_ = std::max(halted_until_, until);
  save(transaction.database());
  transaction.add_notification({Notification::Kind::limiter_halted, {halted_until_}, name_});
}

void RateLimiter::save(Database& database) const {
  database.execute(
      "INSERT INTO gates VALUES ($1, $2, $3, $4)"
      " ON CONFLICT (name) DO UPDATE SET paid = $2, halted = $3, opens = $4",
      {name_, theoretical_arrival_time_, halted_until_, get_unblock_time()});
}

void validate(std::string_view limit, const Rate& rate) {
  validate_limit(limit, true);
  validate_duration("rate.period", rate.period);
  if (rate.count < 1 || rate.burst < 1 || rate.period == Duration{}) {
    throw_invalid_argument(
        "the rate of limit {:?} has count={}, burst={} and period={}s; each must be positive",
        limit, rate.count, rate.burst, to_seconds(rate.period));
  }
  if (rate.period / rate.count > limits::kDuration / rate.burst) {
    throw_invalid_argument(
        "burst={} of limit {:?} takes over 100 years to refill; lower it or raise the rate",
        rate.burst, limit);
  }
}

void Store::set_limit(std::string_view limit, const Rate& rate) const {
  validate(limit, rate);
  impl_->with_transaction([&](Transaction& transaction) {
    transaction->lock_limits();
    const std::int64_t changed_count = transaction->execute(
        "INSERT INTO rates VALUES ($1, $2, $3, $4)"
        " ON CONFLICT (name) DO UPDATE SET starts = $2, period = $3, burst = $4"
        " WHERE (rates.starts, rates.period, rates.burst) <> ($2, $3, $4)",
        {limit, rate.count, to_micros(rate.period), rate.burst});
    if (changed_count > 0) reset_limiters(transaction, limit);
    return true;
  });
}

bool Store::remove_limit(std::string_view limit) const {
  validate_limit(limit, true);
  return impl_->with_transaction([&](Transaction& transaction) {
    transaction->lock_limits();
    std::int64_t row_count = transaction->execute("DELETE FROM rates WHERE name = $1", {limit});
    row_count += transaction->execute("DELETE FROM gates WHERE name = $1 AND halted > $2",
                                      {limit, impl_->now(transaction.database())});
    if (row_count > 0) reset_limiters(transaction, limit);
    return row_count > 0;
  });
}

std::map<std::string, Rate> Store::rates() const {
  const auto read_rate = [](Row& row) {
    return std::pair{row.read_string(),
                     Rate{row.read_int(), to_duration(row.read_int64()), row.read_int()}};
  };
  return {std::from_range,
          impl_->query_rows("SELECT name, starts, period, burst FROM rates", {}, read_rate)};
}

std::vector<Halt> Store::halts() const {
  const auto read_halt = [](Row& row) {
    const std::string limiter = row.read_string();  // See QueueKey::get_limiter_names.
    const Time until = to_time(row.read_int64());
    if (!limiter.contains('\t')) return Halt{.limit = limiter, .until = until};
    const QueueKey key = QueueKey::decode(limiter);
    return Halt{.type = key.type, .tenant = key.tenant, .until = until};
  };
  return impl_->query_rows("SELECT name, halted FROM gates WHERE halted > $1 ORDER BY halted, name",
                           {impl_->now()}, read_halt);
}

}  // namespace weir::jobs
