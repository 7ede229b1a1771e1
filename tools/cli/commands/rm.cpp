#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/command.hpp"
#include "weir/queue.hpp"

namespace weir::cli {
namespace {

/// Throws if unlink(2) would refuse the regular file `path`.
void throw_if_not_removable(const std::string& path) {
  // Linux applies all of unlink's permission checks to rmdir, and only then fails with ENOTDIR.
  int error_number = ::rmdir(path.c_str()) == 0 || errno == ENOTDIR || errno == ENOENT ? 0 : errno;
  struct statx status{};
  if (::statx(AT_FDCWD, path.c_str(), 0, 0, &status) == 0 &&
      (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0) {
    error_number = EBUSY;
  }
  if (error_number != 0) base::throw_system_error("cannot delete " + path, error_number);
}

struct RemoveCommand {
  std::string name;
  std::optional<std::string> subscription;
  bool force = false;

  void declare_options(Command command) {
    command.add_queue_name(name);
    command.add_text("--name,--subscription", subscription,
                     "Remove only this subscription to a broadcast queue");
    command.add_flag("-f,--force", force,
                     "Even if it holds items or is corrupted; no error if missing");
    command.set_examples(
        {"weir rm orders", "weir rm orders --force", "weir rm events --name audit"});
  }

  [[nodiscard]] ExitCode run() const {
    if (subscription) return remove_subscription(Queue::open(name));
    if (!force) {
      const Queue queue = Queue::open(name);
      throw_if_not_empty(queue);
      throw_if_not_removable(queue_directory() / name);  // A close cannot be undone.
      queue.close();
      throw_if_not_empty(queue);  // A push may have completed before the close.
    }
    Queue::remove(name);
    return ExitCode::success;
  }

  void throw_if_not_empty(const Queue& queue) const {
    const QueueInfo info = queue.info({.items = 0});
    std::vector<std::string> contents;
    if (info.depth > 0) contents.push_back(format_count(info.depth, "waiting item"));
    if (info.held > 0) contents.push_back(format_count(info.held, "unacked item"));
    if (info.dead_letters > 0) contents.push_back(format_count(info.dead_letters, "dead letter"));
    if (!contents.empty()) {
      throw make_not_empty_error("queue " + quote_text(name), join_strings(contents, " and "));
    }
  }

  [[nodiscard]] ExitCode remove_subscription(const Queue& queue) const {
    const std::string description =
        std::format("subscription {} to queue {}", quote_text(*subscription), quote_text(name));
    for (const SubscriptionInfo& entry : queue.info({.items = 0}).subscriptions) {
      if (!force && entry.name == *subscription && entry.lag > 0) {
        throw make_not_empty_error(description, format_count(entry.lag, "unread item"));
      }
    }
    if (queue.remove_subscription(*subscription) || force) return ExitCode::success;
    throw CommandError(ExitCode::error, "there is no " + description);
  }

  static CommandError make_not_empty_error(const std::string& description,
                                           const std::string& contents) {
    return {ExitCode::error,
            std::format("{} still has {}; --force discards them", description, contents)};
  }
};

const CommandRegistrar<RemoveCommand> rm_command{"rm", "Remove a queue or a subscription"};

}  // namespace
}  // namespace weir::cli
