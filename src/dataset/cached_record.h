#pragma once

#include <xxhash.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "dataset/saved_form.h"
#include "stoker/storage.h"
#include "storage/cache/disk_cache.h"

namespace stoker {

/// What is known about one version of an object, kept in the cache folder under a checksum.
class CachedRecord {
 public:
  /// `part` tells the object's records apart, and must change with their layout.
  CachedRecord(const char* folder, const ByteSource::Identity& object, std::string_view part,
               std::uint64_t folder_bytes = std::uint64_t{16} << 30)
      : name_(object.location + "\n" + std::string(part)), seed_(hash(name_ + "\n" + object.version, 0)) {
    if (const std::string top = cache_folder(); !top.empty() && !object.location.empty())
      disk_.emplace(top + "/" + folder, folder_bytes);
  }

  std::optional<std::string> load() const {
    std::optional<std::string> record = disk_ ? disk_->load(name_) : std::nullopt;
    if (!record || record->size() < kChecksumBytes) return std::nullopt;
    const std::size_t size = record->size() - kChecksumBytes;
    const std::uint64_t checksum = SavedReader(std::string_view(*record).substr(size)).number();
    record->resize(size);
    if (checksum != hash(*record, seed_)) return std::nullopt;
    return record;
  }

  void store(std::string record) const {
    if (!disk_) return;
    SavedWriter checksum;
    checksum.number(hash(record, seed_));
    disk_->store(name_, record += std::move(checksum).finish());
  }

 private:
  static constexpr std::size_t kChecksumBytes = 8;
  static std::uint64_t hash(std::string_view bytes, std::uint64_t seed) {
    return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
  }

  std::string name_;
  std::uint64_t seed_;
  std::optional<DiskCache> disk_;
};

}  // namespace stoker
