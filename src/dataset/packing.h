// Records that only the same release of Stoker reads again: cached indexes, and pickled stores.
#pragma once

#include <xxhash.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "stoker/storage.h"
#include "storage/disk_cache.h"

namespace stoker {

class Packer {
 public:
  void number(std::uint64_t value) { bytes_.append(reinterpret_cast<const char*>(&value), sizeof value); }
  void text(std::string_view value) {
    number(value.size());
    bytes_ += value;
  }
  template <typename Range>
  void values(const Range& range) {
    static_assert(std::has_unique_object_representations_v<typename Range::value_type>);
    text({reinterpret_cast<const char*>(range.data()), std::span(range).size_bytes()});
  }

  std::string finish() && { return std::move(bytes_); }

 private:
  std::string bytes_;
};

/// Takes what a Packer was given, in the same order.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

  std::uint64_t number() {
    std::uint64_t value = 0;
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  std::string text() { return std::string(take(number())); }
  template <typename T>
  std::vector<T> values() {
    const std::string_view bytes = take(number());
    std::vector<T> values(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
    return values;
  }

 private:
  std::string_view take(std::uint64_t size) {
    if (size > rest_.size()) throw std::invalid_argument("a saved record is cut short");
    rest_.remove_prefix(size);
    return {rest_.data() - size, size};
  }

  std::string_view rest_;
};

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
    const std::uint64_t checksum = Unpacker(std::string_view(*record).substr(size)).number();
    record->resize(size);
    if (checksum != hash(*record, seed_)) return std::nullopt;
    return record;
  }

  void store(std::string record) const {
    if (!disk_) return;
    Packer checksum;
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
