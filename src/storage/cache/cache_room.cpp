#include "storage/cache/cache_room.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <numeric>
#include <thread>
#include <tuple>
#include <vector>

#include "stoker/interrupt.h"

// Linux has had them since 3.15, but the wheel is built against an older C library.
#ifndef F_OFD_SETLK
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#endif

namespace stoker {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr std::uint64_t kDiskBlockBytes = 4096;
// A rank that is frozen while it holds the lock must not stop the others.
constexpr std::chrono::milliseconds kLockPatience = 2s;
constexpr std::size_t kMaxShelves = 4096;

// Calls `visit(path, status)` for what the folder holds, until it returns false. True if that never happened.
template <typename Visit>
bool each_entry(const std::string& folder, Visit visit) {
  std::error_code failure;
  for (fs::directory_iterator entry(folder, failure); !failure && entry != end(entry);
       entry.increment(failure)) {
    poll_interrupt();
    struct stat status {};
    if (::lstat(entry->path().c_str(), &status) == 0 && !visit(entry->path(), status)) return false;
  }
  return true;
}

std::int64_t boot_time_ns() {
  timespec uptime{};
  ::clock_gettime(CLOCK_BOOTTIME, &uptime);
  return nanoseconds(std::chrono::system_clock::now()) - nanoseconds(uptime);
}

struct flock span_of(short type, std::uint64_t first, std::uint64_t count) {
  return {.l_type = type,
          .l_whence = SEEK_SET,
          .l_start = static_cast<off_t>(first),
          .l_len = static_cast<off_t>(count)};
}

}  // namespace

Holds::Holds(std::string path)
    : path_(std::move(path)), file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {}

bool Holds::renew() const {
  struct stat status {};
  if (::fstat(file_.get(), &status) == 0 && status.st_nlink > 0) return false;
  // The descriptor keeps its number, since other threads may be using it.
  return ::dup3(Holds(path_).file_.get(), file_.get(), O_CLOEXEC) >= 0;
}

void Holds::take(std::uint64_t first, std::uint64_t count) const {
  const struct flock span = span_of(F_RDLCK, first, count);
  ::fcntl(file_.get(), F_OFD_SETLK, &span);
}

void Holds::drop(std::uint64_t first, std::uint64_t count) const {
  const struct flock span = span_of(F_UNLCK, first, count);
  if (count > 0) ::fcntl(file_.get(), F_OFD_SETLK, &span);  // To the kernel, 0 means all the rest.
}

bool Holds::is_held(std::uint64_t number) const {
  struct flock span = span_of(F_WRLCK, number, 1);
  return ::fcntl(file_.get(), F_OFD_GETLK, &span) != 0 || span.l_type != F_UNLCK;
}

CacheRoom::CacheRoom(const CacheOptions& options)
    : blocks_(fs::absolute(fs::path(options.folder) / "stoker-blocks-1")),
      clips_(fs::absolute(fs::path(options.folder) / "stoker-clips-1")),
      max_bytes_(options.max_bytes),
      // Blocks stay for the whole run, and would take bit by bit all the room that used clips leave.
      max_block_bytes_(options.epochs > 1 ? max_bytes_ / 2 : max_bytes_),
      run_start_ns_(nanoseconds(options.run_start)) {
  std::error_code failure;
  fs::create_directories(blocks_, failure);
  if (failure && failure != std::errc::no_space_on_device)
    throw StorageError(fmt::format("{}: cannot hold a cache: {}", options.folder, failure.message()));
}

std::string CacheRoom::shard_path(int shard) const { return fmt::format("{}/{:02x}", blocks_, shard); }

std::string CacheRoom::shelf_path(std::uint64_t shelf) const {
  return fmt::format("{}/{:016x}", clips_, shelf);
}

Holds CacheRoom::open_holds() const { return Holds(blocks_ + "/holds"); }

std::uint64_t CacheRoom::footprint(std::uint64_t size) {
  return std::max<std::uint64_t>((size + kDiskBlockBytes - 1) / kDiskBlockBytes, 1) * kDiskBlockBytes;
}

CacheRoom::Ledger::Ledger(const CacheRoom& room)
    : room_(room),
      sweeps_(room.sweeps_.get()),
      turn_(sweeps_.mutex, std::chrono::system_clock::now() + kLockPatience) {
  if (!turn_) return;
  std::error_code ignored;
  fs::create_directories(room.blocks_, ignored);
  file_ = Descriptor(::open((room.blocks_ + "/ledger").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  locked_ = lock();
  try {
    if (locked_ && !load()) recount();
  } catch (...) {
    ::flock(file_.get(), LOCK_UN);
    throw;
  }
}

// Closing would not do, if a fork has copied the descriptor.
CacheRoom::Ledger::~Ledger() { ::flock(file_.get(), LOCK_UN); }

bool CacheRoom::Ledger::lock() {
  for (std::chrono::microseconds pause{100}; ::flock(file_.get(), LOCK_EX | LOCK_NB) != 0;
       pause += pause / 4) {
    if (errno != EWOULDBLOCK || 4 * pause > kLockPatience) return false;
    poll_interrupt();
    std::this_thread::sleep_for(pause);
  }
  return true;
}

// The file is words: a checksum, a count of shelves, the shards' bytes, and each shelf with its bytes.
bool CacheRoom::Ledger::load() {
  struct stat status {};
  // Nothing is synced, so after a power cut the counts may be too low.
  if (::fstat(file_.get(), &status) != 0 || nanoseconds(status.st_mtim) < boot_time_ns()) return false;
  constexpr std::size_t kFixed = 2 + kShards;
  std::vector<std::uint64_t> words(std::min<std::size_t>(status.st_size / 8, kFixed + 2 * kMaxShelves));
  if (words.size() < kFixed ||
      ::pread(file_.get(), words.data(), 8 * words.size(), 0) != 8 * std::ssize(words))
    return false;
  if (words[1] > (words.size() - kFixed) / 2) return false;
  words.resize(kFixed + 2 * words[1]);
  if (words[0] != XXH3_64bits(&words[1], 8 * (words.size() - 1))) return false;
  std::copy_n(&words[2], kShards, shards_.begin());
  for (std::size_t at = kFixed; at < words.size(); at += 2) shelves_[words[at]] = words[at + 1];
  return true;
}

bool CacheRoom::Ledger::save() {
  std::vector<std::uint64_t> words{0, shelves_.size()};
  words.insert(words.end(), shards_.begin(), shards_.end());
  for (const auto& [shelf, bytes] : shelves_) words.insert(words.end(), {shelf, bytes});
  words[0] = XXH3_64bits(&words[1], 8 * (words.size() - 1));
  return write_fully(file_.get(), 0, std::as_bytes(std::span(words)));
}

void CacheRoom::Ledger::recount() {
  for (int shard = 0; shard < kShards; ++shard) sweep(shard, 0, 0);
  each_entry(room_.clips_, [&](const fs::path& folder, const struct stat&) {
    const std::string name = folder.filename();
    std::uint64_t shelf = 0;
    std::from_chars(name.data(), name.data() + name.size(), shelf, 16);
    if (folder != room_.shelf_path(shelf)) return true;
    std::uint64_t& bytes = shelves_[shelf];
    each_entry(folder, [&](const fs::path&, const struct stat& status) {
      bytes += footprint(status.st_size);
      return true;
    });
    return shelves_.size() < kMaxShelves;
  });
}

std::uint64_t CacheRoom::Ledger::block_bytes() const {
  return std::accumulate(shards_.begin(), shards_.end(), std::uint64_t{0});
}

std::uint64_t CacheRoom::Ledger::clip_bytes() const {
  std::uint64_t total = 0;
  for (const auto& [shelf, bytes] : shelves_) total += bytes;
  return total;
}

std::uint64_t CacheRoom::Ledger::free_bytes() const {
  const std::uint64_t allowed = room_.max_bytes_ - std::min(room_.max_bytes_, block_bytes() + clip_bytes());
  struct statvfs disk {};
  if (::fstatvfs(file_.get(), &disk) != 0 || disk.f_blocks == 0) return allowed;
  // The job's checkpoints may need the last of the disk.
  const std::uint64_t spared = std::min<std::uint64_t>(disk.f_blocks * disk.f_frsize / 50, 1 << 30);
  const std::uint64_t available = disk.f_bavail * disk.f_frsize;
  return std::min(allowed, available - std::min(available, spared));
}

bool CacheRoom::Ledger::add_block(int shard, std::uint64_t size) {
  const std::uint64_t bytes = footprint(size);
  if (bytes > room_.max_block_bytes_) return false;
  while (block_bytes() + bytes > room_.max_block_bytes_) {
    if (!evict_blocks(bytes)) return false;
  }
  if (!make_room(bytes)) return false;
  shards_[shard] += bytes;
  ::mkdir(room_.shard_path(shard).c_str(), 0777);
  return true;
}

bool CacheRoom::Ledger::add_clip(std::uint64_t shelf, std::uint64_t size) {
  while (shelves_.size() >= kMaxShelves && !shelves_.contains(shelf)) {
    if (!evict_clips(size)) return false;
  }
  if (!make_room(footprint(size))) return false;
  shelves_[shelf] += footprint(size);
  std::error_code ignored;
  fs::create_directories(room_.shelf_path(shelf), ignored);
  return true;
}

void CacheRoom::Ledger::forget_clips(std::uint64_t shelf, std::uint64_t bytes) {
  if (const auto found = shelves_.find(shelf); found != shelves_.end())
    found->second -= std::min(found->second, bytes);
}

bool CacheRoom::Ledger::make_room(std::uint64_t bytes) {
  if (bytes > room_.max_bytes_) return false;
  while (free_bytes() < bytes) {
    if (!evict(bytes)) return false;
  }
  return true;
}

bool CacheRoom::Ledger::evict(std::uint64_t bytes) { return evict_clips(bytes) || evict_blocks(bytes); }

bool CacheRoom::Ledger::evict_clips(std::uint64_t bytes, std::uint64_t first, std::uint64_t end) {
  auto shelf = shelves_.lower_bound(first);
  if (shelf == shelves_.end()) return false;
  const Holds holds = room_.open_holds();
  const std::size_t shelves = shelves_.size();
  std::uint64_t freed = 0;
  while (shelf != shelves_.end() && shelf->first < end && freed < bytes) {
    if (holds.is_held(shelf->first)) {
      ++shelf;
      continue;
    }
    const std::string folder = room_.shelf_path(shelf->first);
    const bool emptied = each_entry(folder, [&](const fs::path& file, const struct stat& status) {
      if (::unlink(file.c_str()) != 0) return true;
      forget_clips(shelf->first, footprint(status.st_size));
      freed += footprint(status.st_size);
      return freed < bytes;
    });
    if (!emptied) break;
    shelf = ::rmdir(folder.c_str()) == 0 || errno == ENOENT ? shelves_.erase(shelf) : std::next(shelf);
  }
  return freed > 0 || shelves_.size() < shelves;
}

bool CacheRoom::Ledger::evict_blocks(std::uint64_t bytes) {
  while (!sweeps_.all_in_use.all()) {
    const int shard = std::exchange(sweeps_.next, (sweeps_.next + 1) % kShards);
    if (sweeps_.all_in_use[shard]) continue;
    const std::uint64_t before = shards_[shard];
    // A quarter of its share at a time, since listing it is the cost.
    sweeps_.all_in_use[shard] =
        sweep(shard, room_.run_start_ns_, std::max(bytes, room_.max_bytes_ / kShards / 4));
    if (shards_[shard] < before) return true;
  }
  return false;
}

// Counts the shard anew, and frees `bytes` from the files last used before `time`, oldest first.
// True if none of those is left.
bool CacheRoom::Ledger::sweep(int shard, std::int64_t time, std::uint64_t bytes) {
  std::vector<std::tuple<std::int64_t, std::uint64_t, fs::path>> idle;
  std::uint64_t count = 0;
  each_entry(room_.shard_path(shard), [&](const fs::path& file, const struct stat& status) {
    count += footprint(status.st_size);
    if (nanoseconds(status.st_mtim) < time)
      idle.emplace_back(nanoseconds(status.st_mtim), footprint(status.st_size), file);
    return true;
  });
  std::sort(idle.begin(), idle.end(), std::greater());
  shards_[shard] = count;
  for (; !idle.empty() && count - shards_[shard] < bytes; idle.pop_back()) {
    const auto& [used, size, path] = idle.back();
    if (::unlink(path.c_str()) == 0) shards_[shard] -= size;
  }
  return idle.empty();
}

std::uint64_t checksum_of_piece(std::uint64_t key_high, std::uint64_t key_low, std::uint64_t place,
                                std::span<const std::byte> bytes) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), key_high + place) ^ key_low;
}

}  // namespace stoker
