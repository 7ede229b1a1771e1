#include "weir/queue.hpp"

#include <format>

#include "protocol/dead_letters.hpp"
#include "protocol/inspect.hpp"
#include "protocol/peer_table.hpp"
#include "protocol/pending_entries.hpp"
#include "protocol/record_reader.hpp"
#include "protocol/wait_queue.hpp"
#include "queue/queue_file.hpp"
#include "queue/queue_handle.hpp"
#include "queue/queue_options.hpp"
#include "queue/temporary_queue.hpp"

namespace weir {
namespace {

using detail::QueueHandle;

template <class T>
std::string format_option(T value) {
  if constexpr (std::is_enum_v<T>) {
    return std::string{to_string(value)};
  } else if constexpr (std::is_same_v<T, unsigned>) {
    return std::format("{:#o}", value);  // Only `permissions` has this type.
  } else if constexpr (std::is_same_v<T, std::chrono::nanoseconds>) {
    return std::format("{} ms", static_cast<double>(value.count()) / 1e6);
  } else {
    return std::format("{}", value);
  }
}

void check_same_options(const Queue& queue, const QueueOptions& requested) {
  const QueueOptions actual = queue.options();
  detail::for_each_option([&](std::string_view option, auto member) {
    if (!(requested.*member) || requested.*member == actual.*member) return;
    format::throw_queue_error(
        queue.name(), ErrorCode::already_exists,
        "it exists with {} {}, but {} was requested; omit that option, or resize the queue", option,
        format_option(*(actual.*member)), format_option(*(requested.*member)));
  });
}

[[noreturn]] void throw_not_found(const detail::QueueFile& file) {
  format::throw_queue_error(file.name(), ErrorCode::not_found,
                            "it does not exist in {}; create it first, or check WEIR_DIR",
                            file.path().parent_path().string());
}

std::shared_ptr<detail::MappedQueue> open_named_or_temporary(const detail::QueueFile& file) {
  std::shared_ptr<detail::MappedQueue> mapped = file.open();
  return mapped ? mapped : detail::open_temporary_queue(file.name());
}

/// Runs `action(segment)` while holding the lock on `byte`.
template <class Action>
auto run_locked(const Queue& queue, std::string_view operation, std::uint64_t byte, Action action) {
  const auto operation_lock = detail::with_error_context(
      queue.name(), operation, [&] { return std::make_unique<detail::OperationLock>(queue); });
  const os::ByteLock lock{operation_lock->file(), byte};
  return action(operation_lock->segment());
}

/// Passes `letters` to `consume` in chunks, and purges each chunk after its call.
std::size_t drain_in_chunks(const format::Segment& queue,
                            std::span<const protocol::DeadLetter> letters,
                            const Queue::DeadLetterSink& consume) {
  constexpr std::size_t kMaxChunkCount = 256;
  constexpr std::size_t kMaxChunkBytes = std::size_t{1} << 20;
  std::size_t drained_count = 0;
  while (!letters.empty()) {
    std::vector<ItemInfo> items;
    std::size_t count = 0;
    for (std::size_t bytes = 0;
         count < std::min(letters.size(), kMaxChunkCount) && bytes < kMaxChunkBytes; ++count) {
      const auto [position, index] = letters[count];
      if (auto item = protocol::copy_pending_item(queue, index, position, limits::kMessage)) {
        bytes += item->size;
        items.push_back(std::move(*item));
      } else if (queue.entry(index).state.load().is(format::EntryState::kDead) &&
                 queue.entry(index).position.load().position() == position) {
        queue.throw_bad_header();
      }
    }
    if (!items.empty()) consume(items);
    protocol::purge_dead_letters(queue, letters.first(count));
    drained_count += items.size();
    letters = letters.subspan(count);
  }
  return drained_count;
}

}  // namespace

Queue::Queue(std::shared_ptr<detail::MappedQueue> mapped)
    : handle_(std::make_shared<QueueHandle>(std::move(mapped))) {}

Queue Queue::create(std::string_view name, const QueueOptions& options) {
  const detail::QueueFile file{name};
  if (auto created = file.create(options)) return Queue{std::move(created)};
  format::throw_queue_error(name, ErrorCode::already_exists,
                            "{} already exists; open it, or remove it first", file.path().string());
}

Queue Queue::create_temporary(const QueueOptions& options) {
  return Queue{detail::create_temporary_queue(options)};
}

Queue Queue::open(std::string_view name) {
  const detail::QueueFile file{name};
  if (auto opened = open_named_or_temporary(file)) return Queue{std::move(opened)};
  throw_not_found(file);
}

Queue Queue::open_or_create(std::string_view name, const QueueOptions& options) {
  const detail::QueueFile file{name};
  for (;;) {
    if (auto opened = open_named_or_temporary(file)) {
      Queue queue{std::move(opened)};
      check_same_options(queue, options);
      return queue;
    }
    if (auto created = file.create(options)) return Queue{std::move(created)};
  }
}

Queue Queue::resize(std::string_view name, const QueueOptions& options) {
  const detail::QueueFile file{name};
  if (auto resized = file.open(&options)) return Queue{std::move(resized)};
  if (detail::open_temporary_queue(name)) {
    format::throw_queue_error(name, ErrorCode::invalid_argument,
                              "a temporary queue cannot be resized");
  }
  throw_not_found(file);
}

bool Queue::remove(std::string_view name) {
  if (detail::QueueFile{name}.remove()) return true;
  const auto temporary = detail::open_temporary_queue(name);
  if (temporary) protocol::close(temporary->segment());
  return temporary != nullptr;
}

std::vector<std::string> Queue::list() {
  return detail::QueueFile::list();
}

const std::string& Queue::name() const noexcept {
  return handle_->name();
}

QueueOptions Queue::options() const {
  return QueueHandle::get_mapping(*this)->get_options();
}

QueueInfo Queue::info(const InfoOptions& options) const {
  const auto mapped = QueueHandle::get_mapping(*this);
  // This process would recover dead peers anyway. Doing it now makes its peers agree with the
  // result.
  if (mapped->has_peers())
    protocol::recover(mapped->segment(), protocol::RecoveryScope::unmonitored);
  QueueInfo info = protocol::inspect(mapped->segment(), options);
  if (QueueHandle::get_mapping(*this) != mapped) return this->info(options);  // It was resized.
  info.path = mapped->path();
  info.temporary = mapped->is_temporary();
  return info;
}

void Queue::close() const {
  detail::with_error_context(name(), "close it",
                             [this] { protocol::close(detail::OperationLock{*this}.segment()); });
}

bool Queue::closed() const {
  return protocol::is_closed(QueueHandle::get_mapping(*this)->segment());
}

bool Queue::keeps_key_order() const {
  return protocol::is_key_ordered(QueueHandle::get_mapping(*this)->segment());
}

std::size_t Queue::requeue_dead_letters(const Sequences& sequences) const {
  return run_locked(*this, "requeue dead letters", protocol::kMaintenanceGeneration,
                    [&](const format::Segment& queue) {
                      return protocol::requeue_dead_letters(queue, sequences);
                    });
}

std::size_t Queue::purge_dead_letters(const Sequences& sequences) const {
  return run_locked(*this, "purge dead letters", protocol::kMaintenanceGeneration,
                    [&](const format::Segment& queue) {
                      return protocol::purge_dead_letters(
                          queue, protocol::find_dead_letters(queue, sequences));
                    });
}

std::size_t Queue::drain_dead_letters(const DeadLetterSink& consume,
                                      const Sequences& sequences) const {
  return run_locked(*this, "drain dead letters", protocol::kMaintenanceGeneration,
                    [&](const format::Segment& queue) {
                      return drain_in_chunks(queue, protocol::find_dead_letters(queue, sequences),
                                             consume);
                    });
}

bool Queue::remove_subscription(std::string_view subscription) const {
  return run_locked(*this, "remove a subscription",
                    detail::MappedQueue::get_subscription_lock_byte(subscription),
                    [&](const format::Segment& queue) {
                      return protocol::remove_subscription(queue, subscription);
                    });
}

}  // namespace weir
