#pragma once

// The protocol between a processor and its workers. Requests go through a dispatched queue, scoped
// by pool, and reports return through a shared queue. Each item is a struct followed by text.

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "error.hpp"
#include "weir/jobs/job.hpp"
#include "weir/queue.hpp"

namespace weir::jobs {

using Ticket = std::uint64_t;  ///< Identifies one dispatch of one job. Never zero.
using WorkerId = std::uint64_t;

/// Followed by the type, tenant, limit and payload.
struct JobRequest {
  Ticket ticket;
  JobId id;
  std::int64_t timeout;  // Microseconds, or zero.
  std::int32_t attempt;
  std::uint8_t type_size;
  std::uint8_t tenant_size;
  std::uint16_t limit_size;
};

enum class ReportKind : std::uint32_t {
  demand_changed,  ///< The worker's demand has changed.
  started,         ///< Sent before the handler runs, so a crash counts against only this job.
  finished,        ///< With a verdict.
  crashed,         ///< Its command was killed.
  released,        ///< It was not run.
  timed_out,       ///< It exceeded its timeout, and the worker is about to stop it.
};

/// Followed by the verdict's text.
struct WorkerReport {
  WorkerId worker;
  Ticket ticket;
  ReportKind kind;
  std::uint32_t verdict;
  std::int64_t interval;  // Nanoseconds.
};

template <class Header>
void write_header(std::string& item, const Header& header) {
  item.assign(reinterpret_cast<const char*>(&header), sizeof header);
}

template <class Header>
[[nodiscard]] Header read_header(std::string_view& item) {
  Header header{};
  if (item.size() < sizeof header)
    throw_error(ErrorCode::corrupted,
                "an item of {} bytes in a processor's queue is shorter than its "
                "{}-byte header; only weir may push to the queues weir-jobs.*",
                item.size(), sizeof header);
  item.copy(reinterpret_cast<char*>(&header), sizeof header);
  item.remove_prefix(sizeof header);
  return header;
}

struct ChannelQueues {
  Queue requests;
  Queue reports;
};

/// Identifies a worker and its queues.
struct WorkerEndpoint {
  std::string name_prefix;  ///< Of both queues.
  std::string scope;
  WorkerId worker = 0;  ///< Also the name of its consumer.
};
inline constexpr const char* kRequestsSuffix = ".orders";
inline constexpr const char* kReportsSuffix = ".reports";

/// Holds "VERSION NAME_PREFIX SCOPE WORKER" for a linked worker, which exits at end of file on
/// stdin.
inline constexpr const char* kEndpointVariable = "WEIR_JOBS_WORKER";
inline constexpr int kWireVersion = 1;

}  // namespace weir::jobs
