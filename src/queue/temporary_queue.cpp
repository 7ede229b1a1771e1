#include "queue/temporary_queue.hpp"

#include <format>

#include "queue/queue_file.hpp"

namespace weir::detail {
namespace {

constexpr std::string_view kTemporaryPrefix = "temporary-";

std::string get_memfd_name(std::string_view name) {
  return std::format("weir:{}", name);
}

}  // namespace

std::shared_ptr<MappedQueue> create_temporary_queue(const QueueOptions& options) {
  const InstanceId id = make_instance_id();
  const std::string name = std::format("{}{:016x}{:016x}", kTemporaryPrefix, id[0], id[1]);
  const format::Config config = format::configure(name, options, id);
  return with_error_context(name, "create it", [&] {
    return MappedQueue::create(
        name, {},
        os::File::create_memfd(get_memfd_name(name), get_checked_permissions(name, options)),
        config);
  });
}

std::shared_ptr<MappedQueue> open_temporary_queue(std::string_view name) {
  if (!name.starts_with(kTemporaryPrefix) || name.size() != kTemporaryPrefix.size() + 32)
    return nullptr;
  return with_error_context(name, "open it", [&]() -> std::shared_ptr<MappedQueue> {
    std::optional<os::File> file = os::File::find_memfd(get_memfd_name(name));
    if (!file) return nullptr;
    const format::Config config = read_verified_config(name, *file);
    return std::make_shared<MappedQueue>(std::string{name}, "", std::move(*file), config);
  });
}

}  // namespace weir::detail
