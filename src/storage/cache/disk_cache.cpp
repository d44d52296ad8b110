#include "storage/cache/disk_cache.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <tuple>
#include <utility>
#include <vector>

#include "stoker/errors.h"
#include "stoker/storage.h"

namespace stoker {
namespace {

namespace fs = std::filesystem;

// Each of the 256 sub-folders keeps to its share, so that no process ever has to list the whole cache.
constexpr int kShards = 256;
constexpr std::uint64_t kLeastFileBytes = 4096;
constexpr std::uint64_t kMaxRecordBytes = std::uint64_t{1} << 30;

void trim_shard(const fs::path& shard, std::uint64_t max_bytes) {
  std::vector<std::tuple<std::int64_t, std::uint64_t, fs::path>> records;
  std::error_code error;
  for (fs::directory_iterator entry(shard, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    struct stat status {};
    if (::lstat(entry->path().c_str(), &status) != 0) continue;
    records.emplace_back(status.st_mtim.tv_sec * 1'000'000 + status.st_mtim.tv_nsec / 1000,
                         std::max<std::uint64_t>(status.st_size, kLeastFileBytes), entry->path());
  }
  std::sort(records.begin(), records.end(), std::greater());
  std::uint64_t total = 0;
  for (const auto& [time, size, path] : records) {
    if (std::exchange(total, total + size) >= max_bytes) fs::remove(path, error);
  }
}

}  // namespace

std::string cache_folder() {
  for (const auto& [variable, below] :
       {std::pair{"STOKER_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/stoker"}, {"HOME", "/.cache/stoker"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return std::string(value) + below;
  }
  return "";
}

DiskCache::DiskCache(std::string folder, std::uint64_t max_bytes)
    : folder_(std::move(folder)), max_bytes_(max_bytes) {}

std::string DiskCache::path_of(std::string_view name) const {
  const XXH128_hash_t hash = XXH3_128bits(name.data(), name.size());
  return fmt::format("{}/{:02x}/{:016x}", folder_, hash.high64 % kShards, hash.low64);
}

std::optional<std::string> DiskCache::load(std::string_view name) const {
  const std::string path = path_of(name);
  if (::access(path.c_str(), R_OK) != 0) return std::nullopt;  // The usual miss, without an exception.
  try {
    const auto file = default_storage()->open(path);
    if (file->size() > kMaxRecordBytes) return std::nullopt;
    std::string record(file->size(), '\0');
    record.resize(file->read_at(0, std::as_writable_bytes(std::span(record))));
    return record;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void DiskCache::store(std::string_view name, std::string_view record) const {
  const fs::path path = path_of(name);
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  std::random_device entropy;
  const std::string temporary = fmt::format("{}.{:08x}{:08x}", path.string(), entropy(), entropy());
  const int file = ::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file < 0) return;
  const bool whole = ::write(file, record.data(), record.size()) == std::ssize(record);
  if (::close(file) != 0 || !whole || ::rename(temporary.c_str(), path.c_str()) != 0)
    ::unlink(temporary.c_str());

  // On average, once for each quarter of a shard's share that is written.
  const std::uint64_t share = std::max(max_bytes_ / kShards, kLeastFileBytes);
  if (entropy() % (share / 4) < std::max<std::uint64_t>(record.size(), kLeastFileBytes))
    trim_shard(path.parent_path(), share);
}

}  // namespace stoker
