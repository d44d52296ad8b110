#include "storage/block_store.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <thread>
#include <tuple>
#include <vector>

#include "base/buffer.h"
#include "stoker/interrupt.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::size_t kPageBytes = 64 << 10;
constexpr std::size_t kStoredPageBytes = kPageBytes + sizeof(std::uint64_t);
constexpr std::uint64_t kDiskBlockBytes = 4096;
constexpr std::chrono::nanoseconds kTouchInterval = 1min;
constexpr std::chrono::nanoseconds kFullInterval = 1min;
// A rank that is frozen while it holds the lock must not stop the others.
constexpr std::chrono::milliseconds kLockPatience = 2s;

std::int64_t nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }
std::int64_t nanoseconds(std::chrono::system_clock::time_point time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}
std::int64_t now_ns() { return nanoseconds(std::chrono::system_clock::now()); }

// The file system's own idea of now lags, and could put a use before the start of its run.
std::array<timespec, 2> used_now() {
  const std::int64_t now = now_ns();
  return {{{0, UTIME_OMIT}, {now / 1'000'000'000, now % 1'000'000'000}}};
}

std::size_t stored_size(std::size_t size) {
  return size + (size + kPageBytes - 1) / kPageBytes * sizeof(std::uint64_t);
}

std::uint64_t footprint(std::uint64_t file_size) {
  return std::max<std::uint64_t>((file_size + kDiskBlockBytes - 1) / kDiskBlockBytes, 1) * kDiskBlockBytes;
}

std::uint64_t checksum(const Block& block, std::size_t page, std::span<const std::byte> bytes) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), block.key_high + page) ^ block.key_low;
}

int shard_of(const Block& block) { return static_cast<int>(block.key_high % BlockStore::kShards); }

// The job's checkpoints may need the last of the disk.
bool disk_has_room(int file, std::uint64_t bytes) {
  struct statvfs disk {};
  if (::fstatvfs(file, &disk) != 0 || disk.f_blocks == 0) return true;
  const std::uint64_t spared = std::min<std::uint64_t>(disk.f_blocks * disk.f_frsize / 50, 1 << 30);
  return disk.f_bavail * disk.f_frsize >= bytes + spared;
}

}  // namespace

// How many bytes each shard holds. It is raised before a file is made and lowered after one is removed, so
// a kill can only leave it too high, until the shard is next swept.
class BlockStore::Ledger {
 public:
  explicit Ledger(std::string folder) : folder_(std::move(folder)) {
    std::error_code ignored;
    fs::create_directories(folder_, ignored);
    file_ = Descriptor(::open((folder_ + "/ledger").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  }
  ~Ledger() { ::flock(file_.get(), LOCK_UN); }  // Closing would not do, if a fork has copied the descriptor.
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;

  int file() const { return file_.get(); }

  bool lock_and_load() {
    for (std::chrono::microseconds pause{100}; ::flock(file(), LOCK_EX | LOCK_NB) != 0; pause += pause / 4) {
      if (errno != EWOULDBLOCK || 4 * pause > kLockPatience) return false;
      poll_interrupt();
      std::this_thread::sleep_for(pause);
    }
    if (::pread(file(), &record_, sizeof record_, 0) != sizeof record_ ||
        record_.checksum != own_checksum()) {
      for (int shard = 0; shard < kShards; ++shard) sweep(shard, 0, 0);
    }
    return true;
  }

  bool save() {
    record_.checksum = own_checksum();
    return write_fully(file(), 0, std::as_bytes(std::span(&record_, 1)));
  }

  std::uint64_t& bytes_in(int shard) { return record_.bytes[shard]; }
  std::uint64_t total() const {
    return std::accumulate(record_.bytes.begin(), record_.bytes.end(), std::uint64_t{0});
  }

  // Counts the shard anew, and frees `bytes` from the files last used before `time`, oldest first.
  // True if none of those is left.
  bool sweep(int shard, std::int64_t time, std::uint64_t bytes) {
    std::vector<std::tuple<std::int64_t, std::uint64_t, fs::path>> idle;
    std::uint64_t count = 0;
    std::error_code failure;
    for (fs::directory_iterator entry(fmt::format("{}/{:02x}", folder_, shard), failure);
         !failure && entry != end(entry); entry.increment(failure)) {
      poll_interrupt();
      struct stat status {};
      if (::lstat(entry->path().c_str(), &status) != 0) continue;
      count += footprint(status.st_size);
      if (nanoseconds(status.st_mtim) < time)
        idle.emplace_back(nanoseconds(status.st_mtim), footprint(status.st_size), entry->path());
    }
    std::sort(idle.begin(), idle.end(), std::greater());
    bytes_in(shard) = count;
    for (; !idle.empty() && count - bytes_in(shard) < bytes; idle.pop_back()) {
      const auto& [used, size, path] = idle.back();
      if (::unlink(path.c_str()) == 0) bytes_in(shard) -= size;
    }
    return idle.empty();
  }

 private:
  // Nothing is synced, so after a power cut the ledger may be too low. It holds for one boot only.
  std::uint64_t own_checksum() const {
    static const std::uint64_t boot = [] {
      std::string id;
      std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
      return XXH3_64bits(id.data(), id.size());
    }();
    return XXH3_64bits_withSeed(record_.bytes.data(), sizeof record_.bytes, boot);
  }

  std::string folder_;
  Descriptor file_;
  struct {
    std::array<std::uint64_t, kShards> bytes{};
    std::uint64_t checksum = 0;
  } record_;
};

BlockStore::BlockStore(const CacheOptions& options)
    : folder_(fs::absolute(fs::path(options.folder) / "stoker-blocks-1")),
      max_bytes_(options.max_bytes),
      run_start_ns_(nanoseconds(options.run_start)) {
  std::error_code failure;
  fs::create_directories(folder_, failure);
  if (failure && failure != std::errc::no_space_on_device)
    throw StorageError(fmt::format("{}: cannot hold a cache: {}", options.folder, failure.message()));
}

std::string BlockStore::path_of(const Block& block) const {
  return fmt::format("{}/{:02x}/{:016x}{:016x}", folder_, shard_of(block), block.key_high, block.key_low);
}

bool BlockStore::is_due_for_touch(const timespec& used) const {
  return nanoseconds(used) < std::max(run_start_ns_, now_ns() - kTouchInterval.count());
}

bool BlockStore::read(const Block& block, std::size_t offset, std::span<std::byte> out) const {
  const Descriptor file(::open(path_of(block).c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0) return false;
  const std::size_t first = offset / kPageBytes;
  const std::size_t end = (offset + out.size() + kPageBytes - 1) / kPageBytes;
  const std::size_t size =
      std::min(end * kStoredPageBytes, stored_size(block.size)) - first * kStoredPageBytes;
  const std::shared_ptr<std::byte> pages = allocate_bytes(size);
  if (!std::cmp_equal(::pread(file.get(), pages.get(), size, static_cast<off_t>(first * kStoredPageBytes)),
                      size))
    return false;
  for (std::size_t page = first; page < end; ++page) {
    const std::span bytes(pages.get() + (page - first) * kStoredPageBytes,
                          std::min(kPageBytes, block.size - page * kPageBytes));
    const std::uint64_t right = checksum(block, page, bytes);
    if (std::memcmp(bytes.data() + bytes.size(), &right, sizeof right) != 0) return false;
    const auto wanted = bytes.subspan(page == first ? offset % kPageBytes : 0);
    const std::size_t count = std::min(wanted.size(), out.size());
    std::memcpy(out.data(), wanted.data(), count);
    out = out.subspan(count);
  }
  if (is_due_for_touch(status.st_mtim)) ::futimens(file.get(), used_now().data());
  return true;
}

bool BlockStore::touch(const Block& block) const {
  const std::string path = path_of(block);
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0 || !std::cmp_equal(status.st_size, stored_size(block.size)))
    return false;
  if (is_due_for_touch(status.st_mtim)) ::utimensat(AT_FDCWD, path.c_str(), used_now().data(), 0);
  return true;
}

void BlockStore::store(const Block& block, std::span<const std::byte> bytes) const {
  const std::string path = path_of(block);
  const Descriptor file = reserve(block, path);
  if (!file) return note_full();
  const std::shared_ptr<std::byte> pages = allocate_bytes(stored_size(block.size));
  for (std::size_t page = 0; page * kPageBytes < bytes.size(); ++page) {
    const auto part =
        bytes.subspan(page * kPageBytes, std::min(kPageBytes, bytes.size() - page * kPageBytes));
    const std::uint64_t sum = checksum(block, page, part);
    std::memcpy(std::copy(part.begin(), part.end(), pages.get() + page * kStoredPageBytes), &sum, sizeof sum);
  }
  if (write_fully(file.get(), 0, {pages.get(), stored_size(block.size)})) {
    ::futimens(file.get(), used_now().data());
  } else {
    ::unlink(path.c_str());
    note_full();
  }
}

Descriptor BlockStore::reserve(const Block& block, const std::string& path) const {
  if (touch(block)) return Descriptor(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  Sweeps& sweeps = sweeps_.get();
  const std::unique_lock turn(sweeps.mutex, std::chrono::system_clock::now() + kLockPatience);
  if (!turn) return Descriptor();
  Ledger ledger(folder_);
  if (!ledger.lock_and_load()) return Descriptor();
  if (touch(block)) return Descriptor(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  const std::uint64_t bytes = footprint(stored_size(block.size));
  const bool fits = make_room(ledger, sweeps, bytes);
  if (fits) ledger.bytes_in(shard_of(block)) += bytes;
  if (!ledger.save() || !fits) return Descriptor();
  ::mkdir(fs::path(path).parent_path().c_str(), 0777);
  Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!file || ::ftruncate(file.get(), static_cast<off_t>(stored_size(block.size))) != 0) return Descriptor();
  return file;
}

bool BlockStore::make_room(Ledger& ledger, Sweeps& sweeps, std::uint64_t bytes) const {
  if (bytes > max_bytes_) return false;
  while (ledger.total() + bytes > max_bytes_ || !disk_has_room(ledger.file(), bytes)) {
    if (sweeps.all_in_use.all()) return false;
    const int shard = std::exchange(sweeps.next, (sweeps.next + 1) % kShards);
    // A quarter of its share at a time, since listing it is the cost.
    if (!sweeps.all_in_use[shard])
      sweeps.all_in_use[shard] =
          ledger.sweep(shard, run_start_ns_, std::max(bytes, max_bytes_ / kShards / 4));
  }
  return true;
}

void BlockStore::note_full() const { full_until_ns_ = now_ns() + kFullInterval.count(); }

bool BlockStore::is_full() const { return now_ns() < full_until_ns_; }

}  // namespace stoker
