// The room in a disk cache's folder, which its blocks and its clips share, as do all processes that use it.
//
// Note: eviction. An epoch reads everything once, in a new order. Whatever a full cache holds will then be
// hit exactly once, so the best rule is to keep it, whereas LRU throws most blocks out before their turn
// comes. So only what is idle makes way: a block that nobody has used since this run began, or a shelf of
// clips that no living loader holds.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "stoker/stores.h"
#include "storage/descriptor.h"
#include "storage/per_process.h"

namespace stoker {

/// Numbers that a process lays claim to for as long as it lives, as locks on the bytes of an empty file. The
/// kernel drops them at a kill, and a network file system shows them to its other machines.
class Holds {
 public:
  explicit Holds(std::string path);

  void take(std::uint64_t first, std::uint64_t count) const;
  void drop(std::uint64_t first, std::uint64_t count) const;
  /// By any Holds but this one. True if that cannot be told.
  bool is_held(std::uint64_t number) const;
  /// If its file has been deleted, moves to the one that others now use, and returns true. It then holds
  /// nothing.
  bool renew() const;

 private:
  std::string path_;
  Descriptor file_;
};

/// Any thread may use it.
class CacheRoom {
  static constexpr int kShards = 256;
  struct Sweeps;

 public:
  /// Throws StorageError if the folder cannot be made.
  explicit CacheRoom(const CacheOptions& options);

  /// Blocks lie in shards by their keys, and clips on shelves. Each is a folder.
  static int shard_of(std::uint64_t key) { return static_cast<int>(key % kShards); }
  std::string shard_path(int shard) const;
  std::string shelf_path(std::uint64_t shelf) const;
  /// Whoever holds a shelf's number keeps it from being evicted.
  Holds open_holds() const;
  std::int64_t run_start_ns() const { return run_start_ns_; }

  /// How many bytes each shard and shelf holds, under a lock for as long as it lives. A count is raised
  /// before a file is made and lowered after one is removed, so a kill can only leave it too high, until that
  /// folder is next swept.
  class Ledger {
   public:
    explicit Ledger(const CacheRoom& room);
    ~Ledger();
    Ledger(const Ledger&) = delete;
    Ledger& operator=(const Ledger&) = delete;

    /// False if the lock was not to be had. Nothing else may then be called.
    explicit operator bool() const { return locked_; }
    /// False if the disk refuses, and no file may then be made.
    bool save();

    // These count a file of that size, if room can be made for it.
    bool add_block(int shard, std::uint64_t size);
    bool add_clip(std::uint64_t shelf, std::uint64_t size);
    void forget_clips(std::uint64_t shelf, std::uint64_t bytes);

    std::uint64_t clip_bytes() const;
    /// What both the cache's size and the disk allow.
    std::uint64_t free_bytes() const;
    /// Frees about `bytes` of what is idle. False if nothing is.
    bool evict(std::uint64_t bytes);
    /// The same, of the shelves from `first` to before `end`.
    bool evict_clips(std::uint64_t bytes, std::uint64_t first = 0, std::uint64_t end = UINT64_MAX);

   private:
    bool lock();
    bool load();
    void recount();
    std::uint64_t block_bytes() const;
    bool make_room(std::uint64_t bytes);
    bool evict_blocks(std::uint64_t bytes);
    bool sweep(int shard, std::int64_t time, std::uint64_t bytes);

    const CacheRoom& room_;
    Sweeps& sweeps_;
    std::unique_lock<std::timed_mutex> turn_;
    Descriptor file_;
    bool locked_ = false;
    std::array<std::uint64_t, kShards> shards_{};
    std::map<std::uint64_t, std::uint64_t> shelves_;
  };

  /// What a file of that size takes of the disk.
  static std::uint64_t footprint(std::uint64_t size);

 private:
  struct Sweeps {
    std::timed_mutex mutex;
    std::bitset<kShards> all_in_use;
    int next = 0;
  };

  std::string blocks_;
  std::string clips_;
  std::uint64_t max_bytes_;
  std::uint64_t max_block_bytes_;
  std::int64_t run_start_ns_;
  PerProcess<Sweeps> sweeps_;
};

/// Ties cached bytes to their key, and to their place under it.
std::uint64_t checksum_of_piece(std::uint64_t key_high, std::uint64_t key_low, std::uint64_t place,
                                std::span<const std::byte> bytes);

inline std::int64_t nanoseconds(const timespec& time) { return time.tv_sec * 1'000'000'000 + time.tv_nsec; }
inline std::int64_t nanoseconds(std::chrono::system_clock::time_point time) {
  return std::chrono::nanoseconds(time.time_since_epoch()).count();
}

}  // namespace stoker
