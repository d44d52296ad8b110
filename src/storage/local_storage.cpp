// The local file system as a store: listing it, and writing files that appear whole or not at all.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <random>
#include <system_error>
#include <thread>
#include <utility>

#include "base/text.h"
#include "stoker/interrupt.h"
#include "storage/backends.h"
#include "storage/local_file.h"
#include "storage/location.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;

constexpr int kUnnamedFile = 020000000 | O_DIRECTORY;  // O_TMPFILE, which older headers lack.

constexpr std::size_t kPageObjects = 1000;

[[noreturn]] void fail(const std::string& path, const char* step, int code = errno) {
  throw StorageError(fmt::format("{}: cannot be {}: {}", path, step, std::generic_category().message(code)));
}

std::string path_to_change(const std::string& location) {
  std::string path = local_path(location);
  if (path.find('\0') != std::string::npos || !fs::path(path).has_filename())
    throw StorageError(fmt::format("'{}' is no name for a file", path.c_str()));
  return path;
}

// Makes the folder and those above it, each durable before anything is put in it.
Descriptor open_or_make_folder(const fs::path& folder, const std::string& path) {
  const auto open = [&] {
    return Descriptor(::open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  };
  if (Descriptor opened = open()) return opened;
  if (errno != ENOENT || folder.empty()) fail(path, "written");
  // pathlib and its like make one slash of a URL's two.
  const std::string name = folder.filename();
  if (is_one_of(name, {"s3:", "s3a:", "s3n:", "gs:", "volume:", "file:"}))
    throw StorageError(fmt::format("{}: looks like a URL that has lost a slash; write {}//", path, name));
  const Descriptor parent = open_or_make_folder(folder.parent_path(), path);
  if (::mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) fail(path, "written");
  ::fsync(parent.get());
  Descriptor made = open();
  if (!made) fail(path, "written");
  return made;
}

// Keeps other writers out between a look at a file's version and its replacement.
class FolderLock {
 public:
  explicit FolderLock(int folder) : folder_(folder) {
    while (::flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      poll_interrupt();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
  ~FolderLock() { ::flock(folder_, LOCK_UN); }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  int folder_;
};

// The file has no name until it is whole, so a kill leaves nothing. Where the file system cannot do that, as
// on NFS, it has a hidden one.
class LocalSink final : public ByteSink {
 public:
  LocalSink(std::string path, WriteOptions options, bool bulk)
      : path_(std::move(path)),
        name_(fs::path(path_).filename()),
        options_(std::move(options)),
        folder_(open_or_make_folder(fs::path(path_).parent_path(), path_)),
        bulk_(bulk) {
    std::random_device entropy;
    hidden_name_ = fmt::format(".stoker-{:08x}{:08x}.part", entropy(), entropy());
    if (::access("/proc/self/fd", X_OK) == 0)
      file_ = Descriptor(::openat(folder_.get(), ".", kUnnamedFile | O_WRONLY | O_CLOEXEC, 0666));
    if (file_) return;
    file_ = Descriptor(
        ::openat(folder_.get(), hidden_name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (!file_) fail(path_, "written");
    named_ = true;
  }
  ~LocalSink() override {
    if (named_ && ::getpid() == process_) ::unlinkat(folder_.get(), hidden_name_.c_str(), 0);
  }
  LocalSink(const LocalSink&) = delete;
  LocalSink& operator=(const LocalSink&) = delete;

  void write(std::span<const std::byte> bytes) override {
    poll_interrupt();
    if (bulk_) bytes = bytes.subspan(write_around_cache(bytes));
    if (!write_fully(file_.get(), size_, bytes)) fail(path_, "written");
    size_ += bytes.size();
    // The disk works while more is made, which leaves little for the commit to wait for.
    if (size_ - flushing_ >= kFlushBytes) {
      ::sync_file_range(file_.get(), static_cast<off_t>(std::exchange(flushing_, size_)), 0,
                        SYNC_FILE_RANGE_WRITE);
    }
  }

  std::string commit() override {
    // The file system's own clock is too coarse to give quick successors different versions.
    std::array<timespec, 2> times{{{0, UTIME_OMIT}, {}}};
    ::clock_gettime(CLOCK_REALTIME, &times[1]);
    ::futimens(file_.get(), times.data());
    struct stat status {};
    if (::fsync(file_.get()) != 0 || ::fstat(file_.get(), &status) != 0) fail(path_, "written");
    publish();
    if (::fsync(folder_.get()) != 0 && errno != EINVAL) fail(path_, "written");
    return version_of(status);
  }

 private:
  static constexpr std::uint64_t kFlushBytes = 16 << 20;

  // Returns how much it wrote. A failure is left to the ordinary write that follows, and to its errors.
  std::size_t write_around_cache(std::span<const std::byte> bytes) {
    constexpr std::size_t kPage = 4096;
    const bool aligned = (size_ | reinterpret_cast<std::uintptr_t>(bytes.data())) % kPage == 0;
    if (!aligned || bytes.size() < kBulkBytes || ::fcntl(file_.get(), F_SETFL, O_DIRECT) != 0) return 0;
    const auto pages = bytes.first(bytes.size() / kPage * kPage);
    bulk_ = write_fully(file_.get(), size_, pages);
    if (::fcntl(file_.get(), F_SETFL, 0) != 0) fail(path_, "written");
    if (!bulk_) return 0;
    size_ += pages.size();
    return pages.size();
  }

  bool link_as(const std::string& name) const {
    if (named_) return ::linkat(folder_.get(), hidden_name_.c_str(), folder_.get(), name.c_str(), 0) == 0;
    return ::linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", file_.get()).c_str(), folder_.get(),
                    name.c_str(), AT_SYMLINK_FOLLOW) == 0;
  }

  void publish() {
    // A link never replaces anything, even among the clients of a file server.
    if (options_.if_version.value_or("").empty()) {
      if (link_as(name_)) return;
      if (errno == EEXIST && options_.if_version) fail_as_conflict(path_, options_);
    }
    const FolderLock lock(folder_.get());
    struct stat old {};
    const bool exists = ::fstatat(folder_.get(), name_.c_str(), &old, 0) == 0;
    if (options_.if_version && *options_.if_version != (exists ? version_of(old) : ""))
      fail_as_conflict(path_, options_);
    if (exists && !S_ISREG(old.st_mode))
      throw StorageError(fmt::format("{}: cannot be written: it is there, and is not a regular file", path_));
    if (exists) ::fchmod(file_.get(), old.st_mode & 0777);
    if (!named_ && !link_as(hidden_name_)) fail(path_, "written");
    named_ = true;
    if (::renameat(folder_.get(), hidden_name_.c_str(), folder_.get(), name_.c_str()) != 0)
      fail(path_, "written");
    named_ = false;
  }

  std::string path_;
  std::string name_;
  WriteOptions options_;
  Descriptor folder_;
  bool bulk_;
  Descriptor file_;
  std::string hidden_name_;
  bool named_ = false;
  pid_t process_ = ::getpid();
  std::uint64_t size_ = 0;
  std::uint64_t flushing_ = 0;
};

// Follows symbolic links, except those that lead back up.
class Walk {
 public:
  explicit Walk(const Storage::Visit& visit) : visit_(visit) {}

  void descend(const fs::path& folder, const struct stat& own, const std::string& prefix) {
    const std::pair id{own.st_dev, own.st_ino};
    if (std::find(above_.begin(), above_.end(), id) != above_.end()) return;
    above_.push_back(id);
    std::error_code failure;
    for (fs::directory_iterator entry(folder, failure); !failure && entry != end(entry);
         entry.increment(failure)) {
      poll_interrupt();
      const std::string name = prefix + entry->path().filename().string();
      struct stat status {};
      if (::stat(entry->path().c_str(), &status) != 0) {
        if (errno != ENOENT && errno != ELOOP) fail(entry->path(), "listed");
        // A broken link is listed, so that whoever opens it hears of it.
        if (::lstat(entry->path().c_str(), &status) == 0) page_.push_back({name});
      } else if (S_ISDIR(status.st_mode)) {
        descend(entry->path(), status, name + "/");
      } else if (S_ISREG(status.st_mode)) {
        page_.push_back({name, static_cast<std::uint64_t>(status.st_size), version_of(status)});
      }
      if (page_.size() >= kPageObjects) flush();
    }
    if (failure) fail(folder, "listed", failure.value());
    above_.pop_back();
  }

  void flush() {
    if (!page_.empty()) visit_(page_);
    page_.clear();
  }

 private:
  const Storage::Visit& visit_;
  std::vector<Storage::Object> page_;
  std::vector<std::pair<dev_t, ino_t>> above_;
};

class LocalStorage final : public Storage {
 public:
  explicit LocalStorage(LocalReads reads) : reads_(reads) {}

  std::shared_ptr<ByteSource> open(const std::string& location) const override {
    return open_local_file(local_path(location), reads_);
  }

  std::optional<std::vector<Entry>> list(const std::string& location) const override {
    std::error_code failure;
    const std::string path = local_path(location);
    fs::directory_iterator entry(path, failure);
    if (std::error_code unknown; failure && !fs::is_directory(path, unknown)) return std::nullopt;
    if (failure == std::errc::permission_denied)
      throw DataError(path, "cannot be listed: " + failure.message());
    std::vector<Entry> entries;
    for (std::error_code unknown; !failure && entry != end(entry); entry.increment(failure))
      entries.push_back({entry->path().filename().string(), entry->is_directory(unknown)});
    if (failure) fail(location, "listed", failure.value());
    return entries;
  }

  bool walk(const std::string& location, const Visit& visit) const override {
    const std::string folder = local_path(location);
    struct stat status {};
    if (::stat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return false;
    Walk walk(visit);
    walk.descend(folder, status, "");
    walk.flush();
    return true;
  }

  std::unique_ptr<ByteSink> create(const std::string& location, const WriteOptions& options) const override {
    return std::make_unique<LocalSink>(path_to_change(location), options, reads_ == LocalReads::kBulk);
  }

  void remove(const std::string& location) const override {
    const std::string path = path_to_change(location);
    if (::unlink(path.c_str()) != 0 && errno != ENOENT && errno != ENOTDIR) fail(path, "removed");
  }

 private:
  LocalReads reads_;
};

}  // namespace

std::shared_ptr<const Storage> local_storage(LocalReads reads) {
  return std::make_shared<LocalStorage>(reads);
}

}  // namespace stoker
