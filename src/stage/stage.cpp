#include "weir/stage.hpp"

#include <format>

#include "stage/backoff.hpp"
#include "stage/output.hpp"
#include "stage/worker.hpp"

namespace weir::stage {
namespace {

void validate_stage(const Queue& in, const Queue* out, const Batching& batching,
                    const Options& options) {
  const auto reject = [&](std::string_view reason) {
    throw Error{ErrorCode::invalid_argument, std::format("queue '{}': {}", in.name(), reason)};
  };
  if (options.threads == 0 || options.threads > kMaxThreads) {
    reject(
        std::format("`threads` is {}; the valid range is 1 to {}", options.threads, kMaxThreads));
  }
  if (options.threads > 1 && options.consumer.partition) {
    reject(
        std::format("`threads` is {}, which would process `consumer.partition` {} out of order; "
                    "use one thread and more partitions",
                    options.threads, *options.consumer.partition));
  }
  if (options.consumer.manual) reject("`consumer.manual` is true; a stage needs automatic demand");
  if (batching.size == 0) reject("`batching.size` is 0; the minimum is 1");
  if (out != nullptr && out->name() == in.name()) {
    reject("it is both `in` and `out` of a stage, which would deadlock; use another output queue");
  }
}

// The stage's other workers are also finishing, and any of them may die before it closes `out`, so
// this one waits until `out` is closed. A producer that remains after they have all detached
// belongs to another stage, which is then responsible for the close.
Outcome propagate_close(const Queue& in, const Queue& out, const std::stop_token& stop) {
  bool was_last_worker = false;
  for (detail::ExponentialBackoff backoff;;) {
    const bool is_last_worker = in.info({.items = 0}).consumers.empty();
    if (detail::close_if_no_producers(out)) return Outcome::closed;
    // Requires two observations: the kernel detaches a dying worker from `in` and `out` separately.
    if (std::exchange(was_last_worker, is_last_worker) && is_last_worker) return Outcome::closed;
    if (!(is_last_worker ? detail::sleep_unless_stopped(backoff.kMaxDelay, stop)
                         : backoff.sleep(stop))) {
      return Outcome::cancelled;
    }
  }
}

template <class Work>
Report run_stage(const Queue& in, const Queue* out, const Batching& batching,
                 detail::StageHandler<Work> handler, const Options& options) {
  validate_stage(in, out, batching, options);
  Report report = detail::StageWorker<Work>{in, out, batching, handler, options}.run();
  if (out != nullptr && options.close_output && report.outcome == Outcome::closed &&
      !detail::expects_producers(*out)) {
    report.outcome = propagate_close(in, *out, options.stop);
  }
  return report;
}

}  // namespace

Report consume(const Queue& in, const std::function<void(Message&)>& handler,
               const Options& options) {
  return run_stage<Message>(in, nullptr, {}, {.consume = &handler}, options);
}

Report consume_batches(const Queue& in, const Batching& batching,
                       const std::function<void(Batch&)>& handler, const Options& options) {
  return run_stage<Batch>(in, nullptr, batching, {.consume = &handler}, options);
}

Report transform(const Queue& in, const Queue& out,
                 const std::function<void(Message&, Emitter&)>& handler, const Options& options) {
  return run_stage<Message>(in, &out, {}, {.transform = &handler}, options);
}

Report transform_batches(const Queue& in, const Queue& out, const Batching& batching,
                         const std::function<void(Batch&, Emitter&)>& handler,
                         const Options& options) {
  return run_stage<Batch>(in, &out, batching, {.transform = &handler}, options);
}

Report map(const Queue& in, const Queue& out,
           const std::function<std::string(const Message&)>& function, const Options& options) {
  const auto handler = [&](const Message& message, Emitter& emitter) {
    emitter.emit(function(message), {.key = message.key(), .type = message.type()});
  };
  return transform(in, out, handler, options);
}

Report filter(const Queue& in, const Queue& out,
              const std::function<bool(const Message&)>& predicate, const Options& options) {
  const auto handler = [&](const Message& message, Emitter& emitter) {
    if (!predicate(message)) return;
    emitter.emit(message.bytes(),
                 {.id = message.id(), .key = message.key(), .type = message.type()});
  };
  return transform(in, out, handler, options);
}

}  // namespace weir::stage
