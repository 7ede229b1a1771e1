// Streams that pass through the loops of weir::stage.
#include "weir/stage.hpp"

#include <exception>
#include <mutex>

#include "rows/baselines.hpp"

namespace bench {
namespace {

weir::stage::Options make_stage_options(const WorkloadConfig& config) {
  return {.consumer = make_consumer_options(config, 0),
          .threads = config.handler_threads,
          .on_failure = [](const auto& failure) { std::rethrow_exception(failure.exception); }};
}

/// A plain producer, then `stage::consume` or `stage::consume_batches`.
struct ConsumeStage : Weir<> {
  using Weir::Weir;

  class Receiver {
   public:
    Receiver(ConsumeStage& channel, std::size_t /*index*/) : channel_(channel) {}
    template <class OnItem>
    bool receive(Buffer buffer, OnItem on_item) {
      const WorkloadConfig& config = channel_.config();
      std::mutex on_item_mutex;
      const auto handle = [&](weir::Message& message) {
        std::unique_lock lock{on_item_mutex, std::defer_lock};
        if (config.handler_threads > 1) lock.lock();
        on_item(copy_out(message.bytes(), buffer));
      };
      const auto handle_all = [&](weir::Batch& batch) {
        for (weir::Message& message : batch) handle(message);
      };
      if (config.batch == 1) {
        weir::stage::consume(channel_.queue(), handle, make_stage_options(config));
      } else {
        weir::stage::consume_batches(channel_.queue(), {.size = config.batch}, handle_all,
                                     make_stage_options(config));
      }
      return false;
    }

   private:
    ConsumeStage& channel_;
  };
};

/// A plain producer, `stage::transform` in a third process, and a plain consumer.
class TransformStage {
 public:
  explicit TransformStage(const WorkloadConfig& config) : input_(config), output_(config) {}

  struct Sender : Weir<>::Sender {
    explicit Sender(TransformStage& channel) : Weir<>::Sender(channel.input_) {}
  };
  struct Receiver : Weir<>::Receiver {
    Receiver(TransformStage& channel, std::size_t index)
        : Weir<>::Receiver(channel.output_, index) {}
  };

  void serve() const {
    weir::stage::transform(
        input_.queue(), output_.queue(),
        [](weir::Message& message, weir::stage::Emitter& out) { out.emit(message.bytes()); },
        make_stage_options(input_.config()));
  }

 private:
  Weir<> input_;
  Weir<> output_;
};

// `stage::source`, then a plain consumer.
Measurements measure_source(const WorkloadConfig& config) {
  Weir<> channel{config};
  ProgressCounters received{1};
  ProcessGroup group;
  group.add(Core::first, [&] {
    ItemBuffers items{config.size};
    SequenceTag tag = 0;
    group.wait_for_start();
    weir::stage::source(channel.queue(), [&](std::size_t count, weir::stage::Emitter& out) {
      for (std::size_t n = 0; n < count; ++n) {
        write_tag(items[0], tag++);
        out.emit(items[0]);
      }
      return group.is_stopping() ? weir::stage::Supply::done : weir::stage::Supply::more;
    });
    group.wait_for_finish();
  });
  group.add(Core::second, [&] {
    Weir<>::Receiver receiver{channel, 0};
    consume(receiver, config, group, received[0]);
    group.wait_for_finish();
  });
  Measurements measurements = group.run(get_row_duration(), [&] { received.take_snapshot(); });
  require(received.item_count() == channel.queue().info().pushed, "an item was lost");
  measurements["ns"] = received.nanos_per_item();
  measurements["per_second"] = 1e9 / measurements["ns"];
  return measurements;
}

}  // namespace

void add_stage_rows() {
  add_weir_streams<Weir<>>("stage/none", {});
  add_row("stage/source/weir", [] { return measure_source({}); });
  add_weir_streams<ConsumeStage>("stage/consume", {});
  add_weir_streams<ConsumeStage>("stage/batches", {.batch = 100});
  add_weir_streams<ConsumeStage>("stage/pool", {.handler_threads = 2});
  add_weir_streams<TransformStage>("stage/transform", {});
}

}  // namespace bench
