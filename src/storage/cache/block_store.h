// Blocks of bytes by key, in a disk cache's folder: bounded, checksummed, and shared between processes.
//
// Note: safety. Each block is a file, made at its full size and counted in the ledger under one lock, and
// then written without it. Each page ends in a checksum of its bytes and its place. A key always stands for
// the same bytes, so a file that a kill or a bad disk has spoilt is simply written over.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <tuple>

#include "storage/cache/cache_room.h"

namespace stoker {

struct Block {
  std::uint64_t key_high = 0;
  std::uint64_t key_low = 0;
  std::size_t size = 0;

  bool operator<(const Block& other) const {
    return std::tie(key_high, key_low) < std::tie(other.key_high, other.key_low);
  }
};

/// Any thread may use it. Once it is made nothing fails: a full or damaged disk only loses blocks.
class BlockStore {
 public:
  /// Throws StorageError if the folder cannot be made.
  explicit BlockStore(const CacheOptions& options) : room_(options) {}

  /// False, with `out` spoilt, unless these bytes of the block are there and sound.
  bool read(const Block& block, std::size_t offset, std::span<std::byte> out) const;
  /// Whether the block seems to be there. That counts as a use.
  bool touch(const Block& block) const;
  void store(const Block& block, std::span<const std::byte> bytes) const;

  /// Whether a block has lately been turned away.
  bool is_full() const;

 private:
  std::string path_of(const Block& block) const;
  Descriptor reserve(const Block& block, const std::string& path) const;
  bool is_due_for_touch(const timespec& used) const;
  void note_full() const;

  CacheRoom room_;
  mutable std::atomic<std::int64_t> full_until_ns_ = 0;
};

}  // namespace stoker
