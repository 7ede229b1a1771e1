#pragma once

#include <array>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "store/database.hpp"

namespace weir::jobs {

/// Rolls back unless committed. Collects the job count changes and notifications for the commit.
class Transaction {
 public:
  explicit Transaction(Database& database) : database_(database) { database.begin(); }
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() {
    if (!is_committed_) database_.rollback();
  }

  [[nodiscard]] Database& database() const { return database_; }
  Database* operator->() const { return &database_; }

  std::vector<Enqueued> insert(std::span<const JobInsertion> jobs, Micros now);
  void requeue(std::span<const RequeuedJob> jobs);
  /// Deletes a batch of the jobs that reached `state` by `time`. Returns how many.
  std::int64_t prune(State state, Micros time);
  static constexpr std::int64_t kPruneBatchSize = 4096;

  /// Records that `count` jobs changed state.
  void record_transition(std::string_view type, State from, State to, std::int64_t count = 1);
  void add_notification(const Notification& notification) {
    notifications_.push_back(notification.encode());
  }

  void commit();

 private:
  std::int64_t& get_count_delta(std::string_view type, State state);
  void record_available_job(const std::string& key, Position position);

  Database& database_;
  std::map<std::string, std::array<std::int64_t, 5>, std::less<>> count_deltas_;
  std::map<std::string, Position> earliest_positions_;  // Of new jobs, by queue key.
  std::vector<std::string> notifications_;
  bool has_completions_ = false;
  bool is_committed_ = false;
};

[[nodiscard]] JobInsertion make_insertion(std::string_view type, std::string_view payload,
                                          const JobOptions& options, Micros due);

}  // namespace weir::jobs
