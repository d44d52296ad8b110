#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "stoker/errors.h"
#include "stoker/interrupt.h"
#include "stoker/storage.h"
#include "storage/location.h"

namespace stoker {
namespace {

[[noreturn]] void fail_to_open(const std::string& path, int code) {
  const std::string cause = std::generic_category().message(code);
  switch (code) {
    case ENOENT:
    case ENOTDIR: {
      struct stat link {};
      throw DataError(path, ::lstat(path.c_str(), &link) == 0 ? "no such file: it is a broken symbolic link"
                                                              : "no such file");
    }
    case EACCES:
    case EPERM:
    case ELOOP:
    case ENAMETOOLONG:
      throw DataError(path, "cannot be opened: " + cause);
    default:
      throw StorageError(fmt::format("{}: cannot be opened: {}", path, cause));
  }
}

class LocalFile final : public ByteSource {
 public:
  explicit LocalFile(std::string path) : path_(std::move(path)) {
    if (path_.empty()) throw DataError("''", "the path is empty");
    if (path_.find('\0') != std::string::npos)
      throw DataError(path_.substr(0, path_.find('\0')), "the path holds a NUL byte");
    // Look before opening, since opening a pipe or a device can block for ever.
    if (::stat(path_.c_str(), &status_) != 0) fail_to_open(path_, errno);
    if (S_ISDIR(status_.st_mode)) throw DataError(path_, "is a folder, not a file");
    if (!S_ISREG(status_.st_mode)) throw DataError(path_, "is a pipe, socket or device, not a regular file");
    while ((descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC)) < 0 && errno == EINTR)
      poll_interrupt();
    if (descriptor_ < 0) fail_to_open(path_, errno);
    // The name may have gone to another file in between.
    ::fstat(descriptor_, &status_);
  }
  ~LocalFile() override { ::close(descriptor_); }
  LocalFile(const LocalFile&) = delete;
  LocalFile& operator=(const LocalFile&) = delete;

  const std::string& name() const override { return path_; }
  std::uint64_t size() const override { return status_.st_size; }

  Identity identity() const override {
    std::error_code no_working_directory;
    // The inode tells apart files that an archive gave one size and one date, when one replaces the other.
    return {std::filesystem::absolute(path_, no_working_directory).string(),
            fmt::format("{} {}.{} {}", status_.st_size, status_.st_mtim.tv_sec, status_.st_mtim.tv_nsec,
                        status_.st_ino)};
  }

  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    std::size_t done = 0;
    while (done < out.size() && offset < size() && offset + done < size()) {
      const ssize_t count =
          ::pread(descriptor_, out.data() + done, out.size() - done, static_cast<off_t>(offset + done));
      if (count == 0) break;
      if (count > 0) {
        done += count;
      } else if (errno == EINTR) {
        poll_interrupt();
      } else {
        throw StorageError(fmt::format("{}: reading at byte {} failed: {}", path_, offset + done,
                                       std::generic_category().message(errno)));
      }
    }
    return done;
  }

 private:
  std::string path_;
  struct stat status_ {};
  int descriptor_ = -1;
};

class LocalStorage final : public Storage {
 public:
  std::shared_ptr<ByteSource> open(const std::string& location) const override {
    return std::make_shared<LocalFile>(local_path(location));
  }

  std::optional<std::vector<Entry>> list(const std::string& location) const override {
    std::error_code failure;
    std::filesystem::directory_iterator walk(local_path(location), failure);
    if (failure) return std::nullopt;
    std::vector<Entry> entries;
    for (std::error_code unknown; !failure && walk != end(walk); walk.increment(failure))
      entries.push_back({walk->path().filename().string(), walk->is_directory(unknown)});
    if (failure) throw StorageError(fmt::format("{}: cannot be listed: {}", location, failure.message()));
    return entries;
  }
};

}  // namespace

std::shared_ptr<const Storage> default_storage() { return std::make_shared<LocalStorage>(); }

}  // namespace stoker
