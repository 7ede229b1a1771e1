#include "queue/queue_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include "base/error.hpp"
#include "protocol/wait_queue.hpp"
#include "queue/rebuild.hpp"

namespace weir {

std::filesystem::path queue_directory() {
  const char* directory = std::getenv("WEIR_DIR");
  return directory != nullptr && *directory != '\0' ? directory : "/dev/shm";
}

namespace detail {
namespace {

constexpr std::string_view kMagicText{format::kMagic.data(), format::kMagic.size()};

/// Why `name` is not allowed, or nothing.
std::string find_name_error(std::string_view name) {
  if (name.empty()) return "cannot be empty";
  if (name.size() > limits::kName) {
    return std::format("has at most {} bytes, and this one has {}", limits::kName, name.size());
  }
  if (std::ranges::any_of(name, [](unsigned char c) { return c < 0x20 || c == 0x7f; })) {
    return "cannot contain a control character";
  }
  if (name.contains('/') || name == "." || name == "..") {
    return std::format("cannot be a path, as '{}' is; WEIR_DIR chooses the directory", name);
  }
  return {};
}

}  // namespace

InstanceId make_instance_id() {
  InstanceId id{};
  if (::getentropy(id.data(), sizeof id) != 0)
    base::throw_system_error("cannot make an instance id");
  return id;
}

unsigned get_checked_permissions(std::string_view name, const QueueOptions& options) {
  const unsigned permissions = options.permissions.value_or(0600);
  if ((permissions & ~0777U) != 0 || (permissions & 0600U) != 0600) {
    format::throw_queue_error(name, ErrorCode::invalid_argument,
                              "permissions are {:#o}, but must be from 0600 to 0777", permissions);
  }
  return permissions;
}

format::Config read_verified_config(std::string_view name, const os::File& file) {
  format::Config stored{};
  file.read_prefix(std::as_writable_bytes(std::span{&stored, 1}));
  return format::verify(name, stored, static_cast<std::size_t>(file.get_status().st_size));
}

QueueFile::QueueFile(std::string_view name) : name_(name) {
  if (const std::string error = find_name_error(name); !error.empty()) {
    throw Error{ErrorCode::invalid_argument, "a queue's name " + error};
  }
  path_ = with_error_context(name, "find WEIR_DIR",
                             [&] { return std::filesystem::absolute(queue_directory()) / name; });
}

std::optional<os::File> QueueFile::open_if_queue() const {
  // It repeats only if the name passes to another file meanwhile.
  for (ino_t rejected = 0;;) {
    const std::optional<os::File> entry = os::File::find(path_);
    if (!entry) return std::nullopt;
    const struct stat status = entry->get_status();
    if (!S_ISREG(status.st_mode)) {
      format::throw_queue_error(
          name_, ErrorCode::invalid_argument,
          "{} is {}, so it is not a weir queue; move it, or choose another name", path_.string(),
          S_ISLNK(status.st_mode) ? "a symbolic link" : "not a regular file");
    }
    if (::faccessat(AT_FDCWD, path_.c_str(), R_OK | W_OK, AT_EACCESS) != 0 && errno == EACCES) {
      throw Error{ErrorCode::permission_denied,
                  std::format("queue '{}': permission denied: {} has owner {}, group {} and mode "
                              "{:#o}, and this process is user {}; run as its owner, or create it "
                              "with wider permissions",
                              name_, path_.string(), status.st_uid, status.st_gid,
                              status.st_mode & 0777U, ::geteuid()),
                  std::make_error_code(std::errc::permission_denied)};
    }
    if (os::match_file_prefix({&path_, 1}, kMagicText).front() == status.st_ino) {
      return entry->reopen();
    }
    if (std::exchange(rejected, status.st_ino) == status.st_ino) {
      format::throw_queue_error(name_, ErrorCode::invalid_argument,
                                "{} is not a weir queue; choose another name", path_.string());
    }
  }
}

std::vector<std::string> QueueFile::list() {
  const std::filesystem::path directory = queue_directory();
  std::vector<std::filesystem::path> candidates;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator{directory, error}) {
    struct stat status{};
    if (::lstat(entry.path().c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
        (format::is_possible_file_size(static_cast<std::size_t>(status.st_size)) ||
         os::File::has_marker(entry.path())) &&
        find_name_error(entry.path().filename().native()).empty()) {
      candidates.push_back(entry.path());
    }
  }
  if (error) throw Error{std::format("cannot list {} (check WEIR_DIR)", directory.string()), error};
  std::ranges::sort(candidates);
  std::vector<std::string> names;
  const std::vector<ino_t> inodes = os::match_file_prefix(candidates, kMagicText);
  for (const auto& [path, inode] : std::views::zip(candidates, inodes)) {
    if (inode != 0) names.push_back(path.filename());
  }
  return names;
}

std::filesystem::path QueueFile::get_staging_path() const {
  // Padding makes it longer than `limits::kName`.
  return path_.parent_path() / ("." + name_ + ".rebuild" + std::to_string(name_.size()) +
                                std::string(limits::kName - name_.size(), '_'));
}

std::shared_ptr<MappedQueue> QueueFile::open(const QueueOptions* changes) const {
  const std::string operation = (changes != nullptr ? "resize " : "open ") + path_.string();
  return with_error_context(name_, operation, [&]() -> std::shared_ptr<MappedQueue> {
    while (std::optional<os::File> file = open_if_queue()) {
      const format::Config config = read_verified_config(name_, *file);
      if (changes == nullptr && config.version == format::kFormatVersion) {
        return std::make_shared<MappedQueue>(name_, path_, std::move(*file), config);
      }
      if (auto rebuilt =
              rebuild_queue(*this, *file, config, changes != nullptr ? *changes : QueueOptions{}))
        return rebuilt;
    }
    return nullptr;
  });
}

std::shared_ptr<MappedQueue> QueueFile::create_unlinked(const QueueOptions& options,
                                                        InstanceId id) const {
  const format::Config config = format::configure(name_, options, id);
  const std::filesystem::path directory = path_.parent_path();
  os::File file = os::File::create_unnamed(directory, get_checked_permissions(name_, options));
  const std::size_t size = format::Regions{config}.file_size;
  // A tmpfs with no limit reports a size of zero.
  const std::filesystem::space_info space = std::filesystem::space(directory);
  if (space.capacity != 0 && size > space.available) {
    format::throw_queue_error(
        name_, ErrorCode::no_space,
        "{} needs {} bytes, but {} has {} free; lower memory, free some space, or set WEIR_DIR to "
        "a larger tmpfs",
        std::filesystem::exists(path_) ? "the copy that a resize or migration makes" : "it", size,
        directory.string(), space.available);
  }
  return MappedQueue::create(name_, path_, std::move(file), config);
}

std::shared_ptr<MappedQueue> QueueFile::create(const QueueOptions& options) const {
  return with_error_context(
      name_, "create it in " + path_.parent_path().string(), [&]() -> std::shared_ptr<MappedQueue> {
        if (std::filesystem::exists(std::filesystem::symlink_status(path_))) return nullptr;
        std::shared_ptr<MappedQueue> queue = create_unlinked(options, make_instance_id());
        return queue->file().link(path_) ? queue : nullptr;
      });
}

bool QueueFile::remove() const {
  return with_error_context(name_, "delete " + path_.string(), [this] {
    while (const std::optional<os::File> file = open_if_queue()) {
      const os::ByteLock operation_lock{*file, kOperationByte, os::LockType::shared};
      if (!file->is_at(path_)) continue;
      // Deleting comes first because it can be refused, and then the queue must stay open.
      const os::ByteLock removal_lock{*file, kRemovalByte, os::LockType::shared};
      std::filesystem::remove(get_staging_path());
      const bool removed = std::filesystem::remove(path_);
      try {
        const MappedQueue queue{name_, path_, file->reopen(), read_verified_config(name_, *file)};
        protocol::close(queue.segment());
      } catch (const Error&) {
        // It is corrupted or has an unknown format. Its peers find that it was deleted.
      }
      return removed;
    }
    return false;
  });
}

}  // namespace detail
}  // namespace weir
