#include <format>

#include "stage/backoff.hpp"
#include "stage/output.hpp"
#include "weir/stage.hpp"

namespace weir::stage {
namespace {

using Produce = std::function<Supply(std::size_t, Emitter&)>;

// Returns `ok` if `produce` returned `done`, and otherwise the outcome that ended the source early.
Outcome run_source(detail::StageOutput& output, const Produce& produce,
                   const SourceOptions& options) {
  Emitter emitter = output.make_emitter();
  while (!options.stop.stop_requested()) {
    const Result<std::size_t> quota = output.acquire_emit_quota();
    if (!quota) return quota.outcome();
    const std::uint64_t previous_count = output.emitted_count();
    try {
      const Supply supply = produce(*quota, emitter);
      if (supply == Supply::done || output.outcome() != Outcome::ok) return output.outcome();
    } catch (const detail::OutputAborted&) {
      return output.outcome();
    }
    if (output.emitted_count() > previous_count) continue;
    detail::sleep_unless_stopped(options.rest, options.stop);
  }
  return Outcome::cancelled;
}

}  // namespace

Report source(const Queue& out, const Produce& produce, const SourceOptions& options) {
  Report report;
  {
    detail::StageOutput output{out, options.stop, options.grace};
    report.outcome = run_source(output, produce, options);
    output.rethrow_queue_error();
    report.emitted = output.emitted_count();
    if (report.outcome == Outcome::ok && options.close_output) output.finish_producer();
  }
  report.cut_short = report.outcome == Outcome::closed;
  if (report.cut_short && !options.allow_closed_output) {
    detail::throw_output_closed(
        out, std::format("before its source was done, after {} emitted items", report.emitted));
  }
  if (report.outcome == Outcome::ok) {
    report.outcome = Outcome::closed;
    if (options.close_output && !detail::expects_producers(out)) detail::close_if_no_producers(out);
  }
  return report;
}

}  // namespace weir::stage
