#include "storage/local_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <utility>

#include "stoker/errors.h"
#include "stoker/interrupt.h"
#include "storage/backends.h"
#include "storage/batched_reads.h"

#if !defined(SYS_preadv2) && defined(__x86_64__)  // The wheel is built with the headers of Linux 3.10.
#define SYS_preadv2 327
#endif

namespace stoker {
namespace {

constexpr int kPopulateForReading = 22;  // MADV_POPULATE_READ, which older headers lack.
constexpr int kOnlyIfCached = 8;         // RWF_NOWAIT, likewise.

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

Descriptor open_regular_file(const std::string& path) {
  if (path.empty()) throw DataError("''", "the path is empty");
  if (path.find('\0') != std::string::npos)
    throw DataError(path.substr(0, path.find('\0')), "the path holds a NUL byte");
  // Look before opening, since opening a pipe or a device can block for ever.
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) fail_to_open(path, errno);
  if (S_ISDIR(status.st_mode)) throw DataError(path, "is a folder, not a file");
  if (!S_ISREG(status.st_mode)) throw DataError(path, "is a pipe, socket or device, not a regular file");
  int number = -1;
  while ((number = ::open(path.c_str(), O_RDONLY | O_CLOEXEC)) < 0 && errno == EINTR) poll_interrupt();
  if (number < 0) fail_to_open(path, errno);
  return Descriptor(number);
}

// A file system that refuses O_DIRECT or mmap is read through the page cache.
class LocalFile final : public ByteSource {
 public:
  LocalFile(Descriptor file, std::string path, LocalReads reads)
      : path_(std::move(path)), file_(std::move(file)), bulk_(reads == LocalReads::kBulk) {
    ::fstat(file_.get(), &status_);
    direct_ = reads == LocalReads::kDirect && ::fcntl(file_.get(), F_SETFL, O_DIRECT) == 0;
    if (reads == LocalReads::kMapped)
      mapping_ = ::mmap(nullptr, status_.st_size, PROT_READ, MAP_SHARED, file_.get(), 0);
  }
  ~LocalFile() override {
    if (mapping_ != MAP_FAILED) ::munmap(mapping_, status_.st_size);
  }
  LocalFile(const LocalFile&) = delete;
  LocalFile& operator=(const LocalFile&) = delete;

  const std::string& name() const override { return path_; }
  std::uint64_t size() const override { return status_.st_size; }
  bool has_latency() const override { return direct_; }

  Identity identity() const override {
    std::error_code no_working_directory;
    return {std::filesystem::absolute(path_, no_working_directory).string(), version_of(status_)};
  }

  std::size_t read_at(std::uint64_t offset, std::span<std::byte> out) const override {
    out = within(size(), offset, out);
    if (out.empty() || copy_from_mapping(offset, out)) return out.size();
    if (direct_) {
      const Read read{offset, out};
      read_many({&read, 1});
      return out.size();
    }
    std::size_t done = 0;
    while (done < out.size()) {
      const ssize_t count =
          ::pread(file_.get(), out.data() + done, out.size() - done, static_cast<off_t>(offset + done));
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

  void read_many(std::span<const Read> reads) const override {
    std::vector<Read> left = within(size(), reads);
    std::erase_if(left, [&](const Read& read) { return copy_from_mapping(read.offset, read.out); });
    if (bulk_) read_around_cache(left);
    if (!read_batch(file_.get(), direct_, left, path_)) fail_as_changed(path_);
  }

  void expect(ByteRange range, Need need) const override {
    if (need != Need::kSoon || direct_ || range.size == 0) return;
    ::posix_fadvise(file_.get(), static_cast<off_t>(range.offset), static_cast<off_t>(range.size),
                    POSIX_FADV_WILLNEED);
  }

 private:
  // Makes the long reads that the page cache cannot serve, and leaves the others in `reads`.
  void read_around_cache(std::vector<Read>& reads) const {
    const auto is_long = [](const Read& read) { return read.out.size() >= kBulkBytes; };
    if (std::none_of(reads.begin(), reads.end(), is_long)) return;
    // O_DIRECT belongs to the open file, which other threads are using.
    const Descriptor again(
        ::open(fmt::format("/proc/self/fd/{}", file_.get()).c_str(), O_RDONLY | O_CLOEXEC));
    if (!again || ::posix_fadvise(again.get(), 0, 0, POSIX_FADV_RANDOM) != 0) return;
    const auto cold = std::stable_partition(reads.begin(), reads.end(), [&](const Read& read) {
      return !is_long(read) || seems_cached(again.get(), read);
    });
    if (cold == reads.end() || ::fcntl(again.get(), F_SETFL, O_DIRECT) != 0) return;
    if (!read_batch(again.get(), /*direct=*/true, {cold, reads.end()}, path_)) fail_as_changed(path_);
    reads.erase(cold, reads.end());
  }

  // mincore() answers only those who may write the file. Asking for a byte may bring its page in, so each
  // look is at other pages; and a fast disk may deliver one within the call, so there are several.
  static bool seems_cached(int file, const Read& read) {
    constexpr std::uint64_t kLooks = 3;
    const std::uint64_t stretch = read.out.size() / kLooks;
    const std::uint64_t jitter = std::chrono::steady_clock::now().time_since_epoch().count() * 4099U;
    for (std::uint64_t look = 0; look < kLooks; ++look) {
      const iovec byte{read.out.data(), 1};
      const std::uint64_t offset = read.offset + look * stretch + jitter % stretch;
      if (::syscall(SYS_preadv2, file, &byte, 1, offset, 0, kOnlyIfCached) != 1) return false;
    }
    return true;
  }

  // Touching a page that the file has lost, or that the disk cannot give, would kill the process. So the
  // kernel is asked for the pages first, and what it refuses is left to an ordinary read and its errors.
  bool copy_from_mapping(std::uint64_t offset, std::span<std::byte> out) const {
    if (mapping_ == MAP_FAILED) return false;
    std::byte* bytes = static_cast<std::byte*>(mapping_) + offset;
    const std::size_t skip = offset % ::sysconf(_SC_PAGESIZE);
    if (::madvise(bytes - skip, skip + out.size(), kPopulateForReading) != 0 && errno != EINVAL) return false;
    struct stat now {};
    if (::fstat(file_.get(), &now) != 0 || std::cmp_less(now.st_size, offset + out.size())) return false;
    std::memcpy(out.data(), bytes, out.size());
    return true;
  }

  std::string path_;
  Descriptor file_;
  bool bulk_;
  struct stat status_ {};
  bool direct_ = false;
  void* mapping_ = MAP_FAILED;
};

}  // namespace

std::shared_ptr<ByteSource> open_local_file(std::string path, LocalReads reads) {
  Descriptor file = open_regular_file(path);
  return std::make_shared<LocalFile>(std::move(file), std::move(path), reads);
}

std::shared_ptr<ByteSource> adopt_local_file(Descriptor file, std::string name) {
  return std::make_shared<LocalFile>(std::move(file), std::move(name), LocalReads::kBuffered);
}

std::string version_of(const struct stat& status) {
  // The inode tells apart files that an archive gave one size and one date, when one replaces the other.
  return fmt::format("{} {}.{} {}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                     status.st_ino);
}

}  // namespace stoker
