#include "store/transaction.hpp"

#include <algorithm>
#include <charconv>
#include <format>
#include <utility>

namespace weir::jobs {

std::string Notification::encode() const {
  return std::format("{}{} {} {}", std::to_underlying(kind), position.due, position.id, name);
}

Notification Notification::decode(std::string_view text) {
  if (text.empty()) return {};
  Notification notification{static_cast<Kind>(text.front())};
  const char* next = text.begin();
  for (std::int64_t* number : {&notification.position.due, &notification.position.id}) {
    next = std::from_chars(next + 1, text.end(), *number).ptr;
    if (next == text.end()) return {};
  }
  notification.name.assign(next + 1, text.end());
  return notification;
}

Claim Claim::read(Row& row, ProcessorId owner) {
  Claim claim{row.read_int64(), row.read_int64(), owner, row.read_int(),
              row.read_int(),   row.read_int64(), {},    {}};
  if (row.read_int64() <= kMaxInlinePayloadSize) claim.payload = row.read_string();
  return claim;
}

JobInsertion make_insertion(std::string_view type, std::string_view payload,
                            const JobOptions& options, Micros due) {
  const QueueKey key{std::string{type}, options.tenant, options.limit, options.priority};
  return {type, payload, &options, key.encode(), due};
}

std::vector<Enqueued> Transaction::insert(std::span<const JobInsertion> jobs, Micros now) {
  std::vector<Enqueued> results = database_.insert(jobs, now);
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    if (results[index].duplicate) continue;
    ++get_count_delta(jobs[index].type, State::waiting);
    record_available_job(jobs[index].key, {jobs[index].due, results[index].id});
  }
  return results;
}

void Transaction::requeue(std::span<const RequeuedJob> jobs) {
  if (jobs.empty()) return;
  database_.requeue(jobs);
  for (const RequeuedJob& job : jobs) record_available_job(job.key, job.position);
}

std::int64_t Transaction::prune(State state, Micros time) {
  std::int64_t total = 0;
  for (const auto& [type, count] : database_.prune(state, time, kPruneBatchSize)) {
    get_count_delta(type, state) -= count;
    total += count;
  }
  return total;
}

void Transaction::record_transition(std::string_view type, State from, State to,
                                    std::int64_t count) {
  get_count_delta(type, from) -= count;
  get_count_delta(type, to) += count;
  has_completions_ = has_completions_ || to >= State::done;
}

void Transaction::commit() {
  for (const auto& [type, deltas] : count_deltas_) {
    for (std::size_t state = 0; state < deltas.size(); ++state) {
      if (deltas[state] != 0)
        database_.update_job_count(type, static_cast<State>(state), deltas[state]);
    }
  }
  for (const auto& [key, position] : earliest_positions_)
    add_notification({Notification::Kind::job_available, position, key});
  database_.commit(notifications_, has_completions_);
  is_committed_ = true;
}

std::int64_t& Transaction::get_count_delta(std::string_view type, State state) {
  auto found = count_deltas_.find(type);
  if (found == count_deltas_.end()) found = count_deltas_.try_emplace(std::string{type}).first;
  return found->second[static_cast<std::size_t>(state)];
}

void Transaction::record_available_job(const std::string& key, Position position) {
  Position& earliest = earliest_positions_.try_emplace(key, position).first->second;
  earliest = std::min(earliest, position);
}

}  // namespace weir::jobs
